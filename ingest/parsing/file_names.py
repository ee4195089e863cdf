"""Parses the source name and the date in a file name."""

import re
from collections.abc import Callable, Collection
from datetime import date
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

from carprice.ingest.parsing.lexicon import fold_text, get_lexicon, split_words

_EXTENSIONS = re.compile(r"(?:\.(?:csv|tsv|txt|xls[xmb]?|ods|jsonl?|ndjson|jl|parquet|gz|zip|html?|md|dat))+$", re.I)
_COPY_MARKER = re.compile(r" ?\(\d+\)|[ _-]+(?:copy|kopie|copie|copia)(?: ?\d+)?\b|^copy of ", re.IGNORECASE)
_TIME = r"(?:[T_ -]{1,4}\d\d[-:._h]?\d\d(?:[-:._]?\d\d)?(?:[-.]\d{3,6})?Z?(?!\d))?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTH_NAME = r"(?<![^\W\d_])(?P<name>[^\W\d_]{3,10})"
_DATES = [
    re.compile(rf"(?<!\d){pattern}(?!\d)")
    for pattern in (
        rf"{_YEAR}(?P<mark>[-_. ]?)(?P<month>\d\d)(?P=mark)(?P<day>\d\d){_TIME}",
        rf"{_YEAR}[-_.](?P<month>\d\d?)[-_.](?P<day>\d\d?)",
        rf"(?P<day>\d\d?)[-_. ](?P<other>\d\d?)[-_. ]{_YEAR}{_TIME}",
        rf"(?P<day>\d\d)(?P<other>\d\d){_YEAR}",
        r"(?P<day>\d\d?)[-.](?P<other>\d\d?)[-.](?P<year>\d\d)",
        rf"{_YEAR}[-_.]?(?P<month>\d\d)",
        rf"(?P<month>\d\d)[-_.]{_YEAR}",
    )
] + [
    re.compile(pattern)
    for pattern in (
        rf"(?<!\d)(?P<day>\d\d?)[-_. ]{{0,2}}{_MONTH_NAME}[-_. ]?{_YEAR}(?!\d)",
        rf"{_MONTH_NAME}[-_. ]?(?:(?P<day>\d\d?)[-_., ]{{1,2}})?{_YEAR}(?!\d)",
    )
]
_LONE_YEAR = re.compile(r"(?<![^\W_])20[0-3]\d(?![^\W_])")
_YEAR_RANGE = re.compile(r"(?:19|20)\d\d ?(?:[-–_]|to|bis) ?(?:(?:19|20)\d\d|\d\d)(?![\d:])")


class NameDate(NamedTuple):
    date: date
    has_day: bool


def _get_stem(name: str) -> str:
    return _EXTENSIONS.sub("", PurePath(name).name)


def _find_date(stem: str, order: str) -> tuple[date, re.Match[str]] | None:
    """Return the first valid date in `stem` with its match. `order` resolves an ambiguous day and month."""
    for match in (match for pattern in _DATES for match in pattern.finditer(stem)):
        groups = match.groupdict()
        month = (
            get_lexicon("month").find_exact(groups["name"])
            if "name" in groups
            else groups.get("month") or groups["other"]
        )
        if month is None:
            continue
        year = int(groups["year"]) + (2000 if len(groups["year"]) == 2 else 0)
        candidates = [(int(month), int(groups.get("day") or 1))]
        if "other" in groups:
            candidates.insert(0 if order == "mdy" else 1, candidates[0][::-1])
        for month_and_day in candidates:
            try:
                return date(year, *month_and_day), match
            except ValueError:
                continue
    return None


def parse_name_date(name: str, order: str, get_car_words: Callable[[], Collection[str]]) -> NameDate | None:
    """Return the date in `name`. A month alone gives its first day, unless it is in `get_car_words()`, as "march"."""
    stem = name and _get_stem(name)
    while stem and (date_match := _find_date(stem, order)):
        day, match = date_match
        groups = match.groupdict()
        if groups.get("day"):
            return NameDate(day, has_day=True)
        is_model = "name" in groups and fold_text(groups["name"]) in get_car_words()
        starts_range = "name" in groups and _YEAR_RANGE.match(stem, match.start("year"))
        if not (is_model or starts_range):
            return NameDate(day, has_day=False)
        stem = stem[: match.start()] + stem[match.end() :]
    return None


def parse_name_year(name: str, get_car_words: Callable[[], Collection[str]]) -> int | None:
    """Return the one year in `name`. In a range, or beside a car's name, a year is a model year."""
    stem = _get_stem(name)
    years = _LONE_YEAR.findall(stem)
    if len(years) != 1 or _YEAR_RANGE.search(stem):
        return None
    words = {word for word in split_words(stem) if word.isalpha()}
    return int(years[0]) if words.isdisjoint(get_car_words()) else None


@lru_cache
def parse_source_name(name: str) -> str:
    """Return `name` without dates and copy numbers, so that each day's export has the same source."""
    stem = _COPY_MARKER.sub("", _get_stem(name))
    while date_match := _find_date(stem, "dmy"):
        _, match = date_match
        stem = stem[: match.start()] + stem[match.end() :]
    stem = re.sub(r"([ _.-])[ _.-]+", r"\1", _LONE_YEAR.sub("", stem).replace("()", ""))
    return stem.strip(" _.-").lower() or "file"
