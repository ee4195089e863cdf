"""Finds the columns of the model year or the first registration."""

import re
from collections.abc import Sequence

from carprice.ingest.parsing.attributes import parse_year
from carprice.ingest.schema_inference.headers import HIGH_CONFIDENCE, LOW_CONFIDENCE, MEDIUM_CONFIDENCE
from carprice.scraper.extraction.layout import FieldSource
from carprice.scraper.extraction.mapping.columns import PageColumn, create_sources, select_complementary
from carprice.scraper.extraction.terms import split_key
from carprice.scraper.extraction.value_types import YEAR_IN_TEXT, ValueType

_YEAR_OR_DATE = re.compile(r"(?<!\d)(?:19|20)\d\d(?:0[1-9]|1[0-2])?(?!\d)|^\d\d?/\d\d$")
_MAX_DATE_CHARACTERS = 30
_MIN_COMPARED_TITLES = 3


def map_year(columns: Sequence[PageColumn], titles: PageColumn | None) -> list[FieldSource]:
    candidates = [column for column in columns if _holds_years(column) and not _contradicts_titles(column, titles)]
    ranked = sorted(candidates, key=_rank_column)
    named = [column for column in ranked if column.key.get_confidence("year") == HIGH_CONFIDENCE]
    return create_sources(dict.fromkeys([*select_complementary(ranked), *named]))


def _is_year_or_date(text: str) -> bool:
    return len(text) < _MAX_DATE_CHARACTERS and _YEAR_OR_DATE.search(text) is not None


def _holds_years(column: PageColumn) -> bool:
    key = column.key
    confidence = key.get_confidence("year")
    if "not_year" in key.terms or (key.confidences and not confidence):
        return False
    # With no accents, the Swedish for year is the Hungarian for price.
    if "price" in key.terms and confidence < HIGH_CONFIDENCE:
        return False
    if confidence == HIGH_CONFIDENCE or (confidence == LOW_CONFIDENCE and key.value_type is None):
        return column.compute_share(_is_year_or_date) >= 0.5 and column.fits("year", min_score=0.5)
    if key.value_type is None and confidence != MEDIUM_CONFIDENCE:
        # With no name, only values that vary show that they are not a constant or a code.
        if len(set(column.cells.values())) <= 2 or "id" in split_key(column.path[-1]):
            return False
    elif key.value_type not in (None, ValueType.YEAR):
        return False
    return column.compute_type_share(ValueType.YEAR) >= 0.9 and column.fits("year")


def _contradicts_titles(column: PageColumn, titles: PageColumn | None) -> bool:
    """Return whether `column` has no name of its own, and differs from the years in most titles."""
    if titles is None or column.key.get_confidence("year") == HIGH_CONFIDENCE:
        return False
    differences = [
        abs(int(match[0]) - (parse_year(text) or 0))
        for index, text in column.cells.items()
        if (match := YEAR_IN_TEXT.match(titles.cells.get(index, "")))
    ]
    return len(differences) >= _MIN_COMPARED_TITLES and sum(value > 1 for value in differences) > len(differences) / 2


def _rank_column(column: PageColumn) -> tuple[int, ...]:
    key = column.key
    # A page shows the model year or the first registration, and keeps the day of manufacture for its details.
    is_manufacture_date = "manufacture_date" in key.terms and key.value_type is None and len(column.sample[0]) > 4
    # Of two unlabeled years, the later is that of an inspection or of the ad.
    mean_year = sum(parse_year(text) or 0 for text in column.sample) // len(column.sample)
    confidence = max(key.get_confidence("year"), LOW_CONFIDENCE)
    is_constant = len(set(column.cells.values())) == 1
    tie_breakers = (0, 0) if key.confidences else (is_constant, mean_year)
    return -confidence, is_manufacture_date, -len(column.cells), key.depth, *tie_breakers
