"""Translates the expressions of condition.toml and equipment.toml to RE2 patterns, and matches them with Arrow."""

import re
from functools import cache

import numpy as np
import pyarrow as pa

from carprice.ingest.parsing.lexicon import fold_text
from carprice.ingest.parsing.regex import match_regex
from carprice.ingest.parsing.text_column import to_bool_mask

# RE2 has no lookaround and its \b is ASCII only, so a boundary consumes a character. \pL would compile far slower.
_LETTERS = "a-zß-öø-ɏа-џḀ-ỿ"
LETTER = f"[{_LETTERS}]"
WORD_START = f"(?:^|[^{_LETTERS}])"
WORD_END = f"(?:[^{_LETTERS}]|$)"
SPACE = "[ _-]+"
_ACCENTED_LETTER = re.compile("[à-öø-ɏḀ-ỿ]")
_UMLAUTS = "äöü"
_HEADER_PREFIX = "(?:car|vehicle|item|is|has)?"


def _expand_accent(match: re.Match[str]) -> str:
    plain = fold_text(match[0])
    return f"(?:{match[0]}|{plain}e?)" if match[0] in _UMLAUTS else f"[{match[0]}{plain}]"


@cache
def translate_expression(expression: str) -> str:
    """Return the vocabulary's `expression` as a group that matches lower-case text, without word boundaries."""
    pattern = _ACCENTED_LETTER.sub(_expand_accent, expression.replace("\n", ""))
    pattern = pattern.replace(" ?", r"\s?").replace(" ", SPACE).replace("~", f"{LETTER}*")
    return f"(?:{pattern})"


@cache
def build_word_pattern(*expressions: str) -> str:
    """Return a pattern for any of `expressions` as whole words."""
    return f"{WORD_START}(?:{'|'.join(map(translate_expression, expressions))}){WORD_END}"


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    """Return the mask of the lower-case `texts` that contain `pattern`, of shape (n_texts,)."""
    return to_bool_mask(match_regex(texts, pattern))


def match_cell(cell: str, expression: str) -> bool:
    """Whether `expression` matches the whole of `cell`, ignoring the scheme of a URL."""
    return re.fullmatch(f"(?:https?://)?{translate_expression(expression)}", cell.lower()) is not None


def match_header(header_key: str, expression: str) -> bool:
    """Whether `expression` matches `header_key`, a header without spaces and punctuation."""
    return re.fullmatch(_HEADER_PREFIX + translate_expression(expression), header_key) is not None
