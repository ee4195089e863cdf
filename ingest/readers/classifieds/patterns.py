"""Loads the patterns of vocabulary/classifieds.toml, and normalizes text for them."""

import re
from functools import cache

from carprice.ingest.parsing.lexicon import fold_text
from carprice.ingest.vocabulary import load_vocabulary

YEAR = r"(?:19[2-9]\d|20[0-3]\d)"


@cache
def get_pattern(*keys: str) -> str:
    """Return the regular expression at the path `keys` of the vocabulary, restricted to whole words."""
    entry = load_vocabulary("classifieds")
    for key in keys:
        entry = entry[key]
    return r"(?<![a-z])(?:{})(?![a-z])".format(str(entry).replace("\n", ""))


@cache
def _normalize_character(character: str) -> str:
    normalized = fold_text(character)
    return normalized if len(normalized) == 1 else character


def normalize_characters(text: str) -> str:
    """Case-fold `text` and strip its accents, preserving every character's offset."""
    return text.lower() if text.isascii() else "".join(map(_normalize_character, text))


@cache
def _get_non_car_patterns() -> dict[str, re.Pattern[str]]:
    return {
        reason: re.compile(get_pattern("other_ads", reason)) for reason in load_vocabulary("classifieds")["other_ads"]
    }


def find_non_car_reason(text: str) -> str | None:
    """Return the reject reason if `text` advertises anything other than a car for sale."""
    normalized = normalize_characters(text)
    return next((reason for reason, pattern in _get_non_car_patterns().items() if pattern.search(normalized)), None)
