"""Regular expressions that are fast for one text as well as for a large column.

Arrow compiles its RE2 pattern on every call, which takes up to milliseconds, so a short array is matched with a cached
RE2 pattern instead. The engine is the same, and so are the results.
"""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import re2

MAX_SHORT_ARRAY_LENGTH = 64
MIN_PREFILTERED_LENGTH = 80  # `re` alone is faster for a shorter pattern
_LOOKAROUND_STARTS = ("(?=", "(?!", "(?<=", "(?<!")
# An escape, a character class, the start of a lookaround, or any other character.
_PATTERN_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\(\?<?[=!]|[^\\\[()|]+|.", re.DOTALL)
_ASCII_WHITESPACE = r"\t-\r\x1c-\x20"
_UNICODE_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


@cache
def _compile_re2(pattern: str) -> Any:
    return re2.compile(pattern.encode())  # with bytes, the binding does not convert offsets


def _encode_cells(cells: pa.Array) -> list[bytes | None]:
    return [None if cell is None else cell.encode() for cell in cells.to_pylist()]


def match_regex(cells: pa.Array, pattern: str) -> pa.Array:
    """Return whether each of `cells` contains the RE2 `pattern`, with null for null."""
    if len(cells) > MAX_SHORT_ARRAY_LENGTH:
        return pc.match_substring_regex(cells, pattern)
    matches = [None if cell is None else bool(_compile_re2(pattern).search(cell)) for cell in _encode_cells(cells)]
    return pa.array(matches, pa.bool_())


def extract_regex(cells: pa.Array, pattern: str) -> pa.Array:
    """Return the text of the only group of the RE2 `pattern`, named `value`, in each of `cells`, or null."""
    if len(cells) > MAX_SHORT_ARRAY_LENGTH:
        return pc.struct_field(pc.extract_regex(cells, pattern), "value")
    matches = (None if cell is None else _compile_re2(pattern).search(cell) for cell in _encode_cells(cells))
    return pa.array([match and (match[1] or b"") for match in matches], pa.string())


def replace_regex(cells: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """Return `cells` with each match of the RE2 `pattern` replaced. The pattern must not match an empty string."""
    if len(cells) > MAX_SHORT_ARRAY_LENGTH:
        return pc.replace_substring_regex(cells, pattern, replacement)
    replaced = [cell and _compile_re2(pattern).sub(replacement.encode(), cell) for cell in _encode_cells(cells)]
    return pa.array(replaced, pa.string())


def remove_lookarounds(pattern: str) -> str:
    """Return an RE2 pattern that, in ASCII text, matches at least where a match of the `re` `pattern` starts."""
    tokens = _PATTERN_TOKEN.findall(pattern)
    kept_tokens: list[str] = []
    open_groups = []  # the first token of each, and its index in `kept_tokens`
    for token, next_token in zip(tokens, [*tokens[1:], "|"], strict=True):
        if token.startswith("("):
            open_groups.append((token, len(kept_tokens)))
        kept_tokens.append(_translate_token(token))
        if token == ")":
            first_token, start = open_groups.pop()
            # A lookahead that ends an alternative of the whole pattern may as well consume its text.
            if first_token == "(?=" and not open_groups and next_token == "|":
                kept_tokens[start] = "(?:"
            elif first_token in _LOOKAROUND_STARTS:
                kept_tokens[start:] = ["(?:)"]
    return "(?m)" + "".join(kept_tokens)  # in `re`, $ also matches before a final line break


def _translate_token(token: str) -> str:
    """Return `token` in RE2's syntax. In `re`, more ASCII characters are whitespace, and a dotless i folds to i."""
    token = _UNICODE_ESCAPE.sub(r"\\x{\1}", token)
    if token.startswith("["):
        return token.replace(r"\s", _ASCII_WHITESPACE)
    return f"[{_ASCII_WHITESPACE}]" if token == r"\s" else token.replace("ı", "[ıi]")


class PrefilteredPattern:
    """A pattern of `re`, for a long alternation with lookarounds, that RE2 searches for first.

    `re` tries every alternative at every position, and is slow to compile them. RE2 finds the first position at which a
    match may start, or shows that there is none. Its character classes are ASCII, so other text goes to `re` directly.
    """

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern

    @cached_property
    def compiled(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    @cached_property
    def _prefilter(self) -> Any:
        options = re2.Options()
        options.never_capture = True
        return re2.compile(remove_lookarounds(self.pattern).encode(), options)

    def _find_earliest_start(self, text: str) -> int | None:
        if len(self.pattern) < MIN_PREFILTERED_LENGTH or not text.isascii():
            return 0
        match = self._prefilter.search(text.encode())
        return match and match.start()

    def search(self, text: str, start: int = 0) -> re.Match[str] | None:
        earliest = self._find_earliest_start(text)
        return None if earliest is None else self.compiled.search(text, max(start, earliest))

    def finditer(self, text: str) -> Iterator[re.Match[str]]:
        earliest = self._find_earliest_start(text)
        return iter(()) if earliest is None else self.compiled.finditer(text, earliest)

    def sub(self, replacement: str, text: str) -> str:
        return text if self._find_earliest_start(text) is None else self.compiled.sub(replacement, text)
