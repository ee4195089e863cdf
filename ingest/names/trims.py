"""Builds a trim from the tokens that are neither make nor model."""

from functools import lru_cache

from carprice.ingest.names.phrase_matcher import is_emission_class
from carprice.ingest.names.tokenizer import (
    NAME_WORDS,
    TRIM_SPELLINGS,
    Tokens,
    TokenType,
    load_keys,
    normalize_key,
    split_entries,
)

MAX_TRIM_TOKENS = 12
_AMOUNT_UNIT_KEYS = load_keys("amounts")
_INFORMATIVE_TYPES = (TokenType.NAME, TokenType.NUMBER, TokenType.TRIM, TokenType.GENERATION, TokenType.SEPARATOR)
_CONDITION_KEYS = load_keys("condition_words")
# The key and spelling of each known trim word, by the key of any of its spellings.
_CANONICAL_TERMS = {key: (key, spelling) for key, spelling in TRIM_SPELLINGS.items()} | {
    normalize_key(synonym): (normalize_key(spelling), spelling)
    for spelling, synonyms in NAME_WORDS["trim_synonyms"].items()
    for synonym in split_entries(synonyms)
}
_FUEL_LETTERS = ("d", "e", "de", "h", "i")


def build_trim(make: str | None, model: str | None, *sources: Tokens) -> str | None:
    """Join the distinct informative tokens of `sources`, omitting those of `make` and `model`."""
    seen_keys = set(_get_name_keys(make, model))
    spellings: list[str] = []
    for tokens in sources:
        initial_count = len(spellings)
        for key, spelling in _extract_trim_terms(tokens):
            # Text after a separator is promotional, and is stored only in the title.
            if not key and len(spellings) > initial_count:
                break
            if key and key not in seen_keys:
                seen_keys.add(key)
                spellings.append(spelling)
    return " ".join(spellings[:MAX_TRIM_TOKENS]) or None


def _extract_trim_terms(tokens: Tokens) -> list[tuple[str, str]]:
    """Return the key and spelling of each token that describes the car. A separator has an empty key."""
    terms: list[tuple[str, str]] = []
    previous_key = ""
    for index, token in enumerate(tokens):
        key = token.key
        if token.type is TokenType.CONTACT:
            break
        if (
            token.type not in _INFORMATIVE_TYPES
            or (token.type is TokenType.NUMBER and _is_amount(tokens, index))
            or key in _CONDITION_KEYS
        ):
            key = ""
        elif previous_key and key and previous_key + key in _CANONICAL_TERMS:  # "S line", "BS IV"
            terms[-1] = _CANONICAL_TERMS[previous_key + key]
            key = ""
        elif key in _CANONICAL_TERMS:
            terms.append(_CANONICAL_TERMS[key])
        else:
            # The fuel letter of "C 220 d" is lowercase, unlike the trim "E" or "D".
            terms.append((key, key if key in _FUEL_LETTERS and previous_key.isdigit() else token.spelling))
        previous_key = key
    return terms


def _is_amount(tokens: Tokens, index: int) -> bool:
    """Whether `tokens[index]` starts a distance or a price, as in "120 km" and "120 000"."""
    if index + 1 == len(tokens):
        return False
    next_key = tokens[index + 1].key
    return next_key == "000" or (next_key in _AMOUNT_UNIT_KEYS and not is_emission_class(tokens, index + 1))


@lru_cache(maxsize=1 << 13)
def _get_name_keys(make: str | None, model: str | None) -> frozenset[str]:
    names = [name for name in (make, model) if name]
    parts = [part for name in names for part in name.split() if len(part) > 2]
    return frozenset(normalize_key(text) for text in [*names, *parts] if len(text) > 1)
