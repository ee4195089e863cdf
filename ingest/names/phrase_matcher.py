"""Longest-match lookup of known names in a token sequence, ignoring spaces and hyphens."""

import re
from typing import Generic, NamedTuple, TypeVar

from carprice.ingest.names.tokenizer import UNIT_KEYS, Tokens, TokenType, create_token, load_keys

T = TypeVar("T")

# Chinese, Japanese and Korean put no space after a name.
_UNSPACED_SCRIPT = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_MAX_PREFIX_LENGTH = 6
# Shorter names are too similar to each other for approximate matching.
_MIN_APPROXIMATE_LENGTH = 5
_EMISSION_LEVEL = re.compile(r"[1-7](?![\d.])")
_LETTER_TRIM_WORDS = load_keys("letter_trim_words")


class PhraseMatch(NamedTuple, Generic[T]):
    """The value of a matched name, the tokens that spell it, and the tokens after it."""

    value: T
    matched: Tokens
    following: Tokens


class PhraseMatcher(Generic[T]):
    """Matches concatenated token keys against the keys of `values_by_key`."""

    def __init__(self, values_by_key: dict[str, T]) -> None:
        self.values_by_key = values_by_key
        self._prefixes = {key[:end] for key in values_by_key for end in range(1, len(key) + 1)}

    def match_at(self, tokens: Tokens, start: int = 0) -> PhraseMatch[T] | None:
        """Return the longest name that begins at `start`. It may end inside a token, as "RX" does in "RX450h"."""
        if start >= len(tokens) or tokens[start].key[:1] not in self._prefixes:
            return None
        longest_match = None
        key = ""
        for end in range(start, len(tokens)):
            token = tokens[end]
            if key + token.key not in self._prefixes:
                return longest_match or self._match_partial_token(tokens, start, end, key)
            key += token.key
            if key in self.values_by_key and token.key and not is_quantity(tokens, end):
                if longest_match and _starts_trim_name(tokens, end):
                    break
                longest_match = PhraseMatch(self.values_by_key[key], tokens[start : end + 1], tokens[end + 1 :])
        return longest_match

    def _match_partial_token(self, tokens: Tokens, start: int, end: int, key_prefix: str) -> PhraseMatch[T] | None:
        """Match a name that ends inside `tokens[end]`. `key_prefix` is the key of `tokens[start:end]`."""
        token = tokens[end]
        if token.type is not TokenType.NAME and not token.key[:3].isdigit():
            return None
        parts = token.parts if token.text.isascii() or not _UNSPACED_SCRIPT.search(token.text) else tuple(token.text)
        split_index = len(token.text)
        for part in parts[:0:-1]:
            split_index = token.text.rindex(part, 0, split_index)
            head = create_token(token.text[:split_index].rstrip("-."))
            tail = create_token(token.text[split_index:])
            key = key_prefix + head.key
            if key not in self.values_by_key:
                continue
            is_number_with_unit = len(key) < 3 and key.isdigit() and (len(tail.key) > 1 or tail.key in UNIT_KEYS)
            if not is_number_with_unit:
                return PhraseMatch(self.values_by_key[key], (*tokens[start:end], head), (tail, *tokens[end + 1 :]))
        return None

    def match_after_prefix(self, tokens: Tokens) -> PhraseMatch[T] | None:
        """Match a name inside the first token, where an unspaced script joins a prefix to it: "LF쏘나타"."""
        text = tokens[0].text if tokens else ""
        if not _UNSPACED_SCRIPT.search(text):
            return None
        for index in range(1, min(len(text) - 1, _MAX_PREFIX_LENGTH + 1)):
            if text[index - 1 : index + 1].isascii():
                continue
            match = self.match_at((create_token(text[index:]), *tokens[1:]))
            if match and len(match.matched[0].text) > 1:
                return match._replace(following=(create_token(text[:index]), *match.following))
        return None

    def match_with_suffix(self, tokens: Tokens) -> PhraseMatch[T] | None:
        """Match a name that is followed by two or three more letters in the first token: "yukonslt"."""
        for split_index in (-2, -3):
            text = tokens[0].text if tokens and tokens[0].type is TokenType.NAME else ""
            if (
                len(text[:split_index]) >= _MIN_APPROXIMATE_LENGTH
                and text.isalpha()
                and (head := create_token(text[:split_index])).key in self.values_by_key
            ):
                return PhraseMatch(
                    self.values_by_key[head.key], (head,), (create_token(text[split_index:]), *tokens[1:])
                )
        return None

    def match_with_typo(self, tokens: Tokens) -> PhraseMatch[T] | None:
        """Match the only name that is one edit away from the first token."""
        if not tokens or tokens[0].type is not TokenType.NAME:
            return None
        input_key = tokens[0].key
        if len(input_key) < _MIN_APPROXIMATE_LENGTH or input_key[-1].isdigit():
            return None
        candidates = {
            value
            for key, value in self.values_by_key.items()
            if len(key) >= _MIN_APPROXIMATE_LENGTH and _is_one_edit_apart(input_key, key)
        }
        return PhraseMatch(candidates.pop(), tokens[:1], tokens[1:]) if len(candidates) == 1 else None


def is_quantity(tokens: Tokens, index: int) -> bool:
    """Whether `tokens[index]` is a number with a unit, as in "5 door" and "100 PS" but not "206 CC"."""
    if tokens[index].type is not TokenType.NUMBER or index + 1 == len(tokens):
        return False
    if is_emission_class(tokens, index + 1):
        return False
    unit = tokens[index + 1].key
    return unit == "000" or (unit in UNIT_KEYS and (len(tokens[index].key) < 3 or unit != "cc"))


def is_emission_class(tokens: Tokens, index: int) -> bool:
    """Whether "Euro 6" or the like starts at `index`, so that the number before it is not a price."""
    return (
        tokens[index].key == "euro" and index + 1 < len(tokens) and bool(_EMISSION_LEVEL.match(tokens[index + 1].key))
    )


def _starts_trim_name(tokens: Tokens, index: int) -> bool:
    """Whether the word at `index` is the letter of a trim such as "S line", and so not the end of "TT S"."""
    return len(tokens[index].key) == 1 and index + 1 < len(tokens) and tokens[index + 1].key in _LETTER_TRIM_WORDS


def _is_one_edit_apart(text: str, name: str) -> bool:
    """Whether the Damerau-Levenshtein distance is at most 1. A `name` that ends in a digit never matches."""
    if abs(len(text) - len(name)) > 1 or name[-1].isdigit():
        return False
    mismatches = (index for index, (left, right) in enumerate(zip(text, name, strict=False)) if left != right)
    prefix_length = next(mismatches, min(len(text), len(name)))
    text_suffix = text[prefix_length:]
    name_suffix = name[prefix_length:]
    # A substitution often turns a short name into another valid name: Vento, Venta, Cento.
    is_substitution = text_suffix[1:] == name_suffix[1:] and len(name) > _MIN_APPROXIMATE_LENGTH
    if is_substitution or text_suffix[1:] == name_suffix or text_suffix == name_suffix[1:]:
        return True
    return text_suffix[:2] == name_suffix[1::-1] and text_suffix[2:] == name_suffix[2:]
