"""Splits typed text into one description per car, and normalizes the numbers and word order of each."""

import re
from collections.abc import Sequence
from functools import cache

from carprice.ingest.names import classify_name, split_name
from carprice.ingest.names.catalog import build_make_index
from carprice.ingest.names.tokenizer import TokenType, normalize_key, tokenize
from carprice.ingest.parsing.regex import PrefilteredPattern
from carprice.ingest.readers.classifieds.patterns import YEAR, get_pattern

_GROUPED_INTEGER = re.compile(r"(?<![\d.,'’])[1-9]\d{0,2}(?:[.,'’]\d{3})+(?![\d]|[.,'’]\d)")
_GROUP_SEPARATOR = re.compile(r"[.,'’]")
_SCALED_NUMBER = re.compile(r"\d ?(?:k\b|m\b|lakh|lac|cr|mil|mio|млн|[万萬만億亿])", re.IGNORECASE)
_CAR_SEPARATOR = re.compile(r"[;\n]")
_UNSPACED_YEAR = re.compile(rf"(?<![\d.,])({YEAR})(?:年式?(?:\d\d?月)?|款|년식?| ?г\b\.?)")
_UNSPACED_NUMBER = re.compile(r"(?<=[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af])(?=[\d.,]+(?:[万萬만]|公里|km))")
_MAX_LEADING_WORDS = 12


def ungroup_digits(text: str) -> str:
    """Remove the thousands separators of a typed distance or price, which has no three decimals in any market."""
    if _SCALED_NUMBER.search(text):
        return text
    return _GROUPED_INTEGER.sub(lambda match: _GROUP_SEPARATOR.sub("", match[0]), text)


def separate_numbers(text: str) -> str:
    """Put spaces around the year and amounts of `text` where its script has none: "2018年凯美瑞6.4万公里"."""
    return text if text.isascii() else _UNSPACED_NUMBER.sub(" ", _UNSPACED_YEAR.sub(r" \1 ", text))


def normalize_query_title(title: str) -> str:
    """Return `title` starting with the car's name, without its transmission and conventional fuel."""
    stripped = _get_specification_pattern().sub("", title)
    is_same_name = stripped == title or split_name(stripped)[:2] == split_name(title)[:2]  # "Li Auto" is a make
    return _move_name_to_front(stripped if is_same_name else title)


@cache
def _get_specification_pattern() -> PrefilteredPattern:
    fuel = f"(?!hybrid|plug|phev|electri){get_pattern('phrases', 'fuel')}"
    return PrefilteredPattern(f"(?i){fuel}|{get_pattern('phrases', 'transmission')}")


def _move_name_to_front(title: str) -> str:
    """Rotate the words of `title`, and remove the words and symbols that would end its trim."""
    ending_types = (TokenType.CONTACT, TokenType.SEPARATOR)
    words = [word for word in title.split() if not all(token.type in ending_types for token in tokenize(word))]
    name = split_name(" ".join(words))
    start = 0
    while name.make and start < _MAX_LEADING_WORDS and normalize_key(words[start]) not in build_make_index():
        shorter = split_name(" ".join(words[start + 1 :]))
        # Without a misspelled make, the model still gives the same name, but not with certainty.
        is_same_make = shorter.make == name.make and shorter.is_certain >= name.is_certain
        if not is_same_make or (name.model and shorter.model != name.model):
            break
        start += 1
    return " ".join(words[start:] + words[:start])


def split_car_descriptions(arguments: Sequence[str]) -> list[str]:
    """Group command-line `arguments` into one text per car. The words of one unquoted car stay together."""
    parts = [part.strip() for argument in arguments for part in _CAR_SEPARATOR.split(argument) if part.strip()]
    if parts and all(split_name(part).model for part in parts):
        return parts
    descriptions: list[str] = []
    for part in parts:
        if descriptions and not _starts_another_car(descriptions[-1], part):
            descriptions[-1] += f"{', ' if ' ' in part else ' '}{part}"
        else:
            descriptions.append(part)
    return descriptions or [""]


def _starts_another_car(previous: str, part: str) -> bool:
    if " " not in part:
        return False
    both_start_with_year = all(re.match(rf"{YEAR} [^\W\d]", text) for text in (previous, part))
    return both_start_with_year or bool(split_name(previous).model and classify_name(part) in ("title", "model"))
