"""Finds the columns of the odometer, and tells them from ranges and distances to the seller."""

import re
from collections.abc import Iterator, Sequence

from carprice.ingest.parsing.quantities import parse_distance
from carprice.ingest.schema_inference.headers import HIGH_CONFIDENCE, LOW_CONFIDENCE, parse_header_unit
from carprice.scraper.extraction.layout import FieldSource
from carprice.scraper.extraction.mapping.columns import PageColumn, VisibleAmounts, select_complementary
from carprice.scraper.extraction.terms import find_terms, split_key
from carprice.scraper.extraction.value_types import MIN_LONG_DISTANCE, ValueType, classify_value

_MIN_UNLABELED_MEDIAN = 3000
_MAX_VALUE_CHARACTERS = 40
_ROUNDING_TOLERANCE = 0.05  # between 50,735 and the "50k" that is shown for it
_NUMBER_RANGE = re.compile(r"\d ?- ?\d")
_DISTANCE_TYPES = (None, ValueType.DISTANCE, ValueType.SHORT_DISTANCE)


def map_odometer(columns: Sequence[PageColumn], visible: VisibleAmounts | None) -> list[FieldSource]:
    ranked = sorted(filter(_holds_odometers, columns), key=_rank_column)
    selected = select_complementary(ranked)
    # A nearly new car has a short distance in the element where the others have their reading.
    elements = {_get_element(column) for column in selected if column.key.value_type}
    short = [column for column in columns if column.key.value_type == ValueType.SHORT_DISTANCE]
    short = [column for column in short if _get_element(column) in elements and not _is_other_distance(column)]
    return [_create_source(column, ranked, columns, visible) for column in select_complementary([*selected, *short])]


def _get_element(column: PageColumn) -> tuple[str, ...]:
    """Return the innermost step of the column's selector, and its label."""
    return column.path[0].rpartition(" ")[2], *column.path[1:2]


def _is_named(column: PageColumn) -> bool:
    key = column.key
    confidence = key.get_confidence("odometer")
    if confidence == HIGH_CONFIDENCE or (confidence == LOW_CONFIDENCE and key.value_type is not None):
        return True
    return "odometer" in key.terms and (confidence > 0 or key.value_type in _DISTANCE_TYPES)


def _is_other_distance(column: PageColumn) -> bool:
    key = column.key
    if "not_odometer" in key.terms or "price" in key.terms:
        return True
    if key.value_type is not None:
        return "distance" in key.terms and not _is_named(column)
    if "distance" in key.terms and key.get_confidence("odometer") < HIGH_CONFIDENCE:
        return True
    return any("not_odometer" in find_terms(classify_value(text, column.market).label) for text in column.sample)


def _holds_odometers(column: PageColumn) -> bool:
    key = column.key
    if not _is_named(column):
        is_distance = key.confidences.keys() <= {"odometer"} and column.compute_type_share(ValueType.DISTANCE) >= 0.5
        median_km = column.median * (10 if column.market.distance_unit == "mil" else 1) if is_distance else 0
        return median_km >= _MIN_UNLABELED_MEDIAN and not _is_other_distance(column)
    if _is_other_distance(column) or "id" in split_key(column.path[-1]):
        return False
    if column.compute_share(lambda text: len(text) < _MAX_VALUE_CHARACTERS and text[0] != "-") <= 0.5:
        return False
    is_labeled = key.value_type is not None and "distance" not in key.terms
    is_certain = is_labeled or key.get_confidence("odometer") == HIGH_CONFIDENCE
    return bool(column.numbers) and (is_certain or column.median >= MIN_LONG_DISTANCE) and column.fits("odometer")


def _rank_column(column: PageColumn) -> tuple[float, ...]:
    amounts = [parse_distance(text, column.market) for text in column.sample]
    is_rounded = any(amount.is_scaled for amount in amounts) or column.compute_share(_NUMBER_RANGE.search) > 0.5
    return (
        column.median < MIN_LONG_DISTANCE,
        not _is_named(column),
        is_rounded,
        column.key.get_confidence("odometer") < HIGH_CONFIDENCE,
        -len(column.cells),
        not any(amount.unit for amount in amounts),
        column.key.depth,
        -column.median if len(column.cells) > 1 else 0,  # on an ad's own page, the first is preferred
    )


def _create_source(
    column: PageColumn, candidates: Sequence[PageColumn], columns: Sequence[PageColumn], visible: VisibleAmounts | None
) -> FieldSource:
    header_unit = parse_header_unit(column.key.header, "odometer", column.market).name
    unit = next(filter(None, _iterate_shown_units(column, candidates, visible)), header_unit)
    unit_path = next((other.path for other in columns if _is_unit_column(other, column)), ())
    # After a number, "mil" means miles or thousands outside Sweden and Norway.
    return FieldSource(column.path, "miltal" if unit == "mil" else unit, unit_path)


def _is_unit_column(column: PageColumn, odometers: PageColumn) -> bool:
    key = column.key
    if key.value_type is not None or column.path[:-1] != odometers.path[:-1] or "unit" not in key.terms:
        return False
    is_related = "odometer" in key.terms or not key.confidences.keys().isdisjoint(("odometer", "odometer_unit"))
    return is_related and parse_distance(f"1 {column.sample[0]}", column.market).unit is not None


def _iterate_shown_units(
    column: PageColumn, candidates: Sequence[PageColumn], visible: VisibleAmounts | None
) -> Iterator[str | None]:
    """Yield the units with which the record or the page formats the numbers of `column`."""
    for index, number in column.numbers.items():
        for other in candidates:
            if abs(other.numbers.get(index, 0) - number) <= _ROUNDING_TOLERANCE * number:
                yield parse_distance(other.cells[index], column.market).unit
        if visible and round(number) in visible.distances:
            yield parse_distance(f"1 {visible.distances[round(number)]}", column.market).unit
