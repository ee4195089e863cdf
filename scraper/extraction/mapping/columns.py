"""The columns of a table of records, and the amounts that a page shows."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from carprice.core.markets import Market
from carprice.ingest.parsing.lexicon import fold_text
from carprice.ingest.parsing.numbers import find_number_tokens
from carprice.ingest.parsing.text_column import normalize_cell
from carprice.ingest.schema_inference.field_scores import FIELD_SCORERS
from carprice.scraper.extraction.dom.segments import AMOUNT_TYPES, Segment
from carprice.scraper.extraction.layout import ColumnPath, FieldSource, Representation, Row
from carprice.scraper.extraction.mapping.column_keys import ColumnKey, PriceRank, parse_column_key
from carprice.scraper.extraction.terms import get_label_field
from carprice.scraper.extraction.value_types import ValueType, classify_value

URL_PATTERN = re.compile(r"(?:https?:)?/\S+")
_SAMPLE_SIZE = 8
_MIN_FIELD_SCORE = 0.6
_MAX_VISIBLE_AMOUNTS = 5000


def parse_number(text: str, market: Market) -> float:
    """Return the first number in `text`, or NaN."""
    if text.isdecimal():
        return float(text)
    numbers = find_number_tokens(fold_text(normalize_cell(text)), market)
    return numbers[0].value if numbers else math.nan


def _has_words(text: str) -> bool:
    return text != "true" and any(map(str.isalpha, text)) and not URL_PATTERN.fullmatch(text)


@dataclass(eq=False)
class PageColumn:
    key: ColumnKey
    market: Market
    cells: dict[int, str] = field(default_factory=dict)  # by row index

    @property
    def path(self) -> ColumnPath:
        return self.key.path

    @cached_property
    def sample(self) -> list[str]:
        texts = list(self.cells.values())
        return texts[:: len(texts) // _SAMPLE_SIZE + 1]

    @cached_property
    def numbers(self) -> dict[int, float]:
        """The positive numbers by row index. Zero stands for a missing value."""
        parsed = {index: parse_number(text, self.market) for index, text in self.cells.items()}
        return {index: number for index, number in parsed.items() if number > 0}

    @cached_property
    def median(self) -> float:
        return statistics.median(self.numbers.values()) if self.numbers else 0

    @property
    def is_unique(self) -> bool:
        """Whether the values differ from row to row. A promoted ad may be listed twice."""
        return len(set(self.cells.values())) >= 0.75 * len(self.cells)

    @cached_property
    def has_words(self) -> bool:
        """Whether most values are text other than URLs and booleans."""
        return self.compute_share(_has_words) > 0.5

    def fits(self, field_name: str, min_score: float = _MIN_FIELD_SCORE) -> bool:
        """Return whether the values suit `field_name`, by the scores that the columns of files get."""
        return FIELD_SCORERS[field_name](self.sample, self.market) >= min_score

    def compute_share(self, predicate: Callable[[str], object]) -> float:
        return sum(1 for text in self.sample if predicate(text)) / len(self.sample)

    def compute_type_share(self, *value_types: ValueType) -> float:
        return self.compute_share(lambda text: classify_value(text, self.market).type in value_types)

    def overlaps(self, other: "PageColumn") -> bool:
        return not self.cells.keys().isdisjoint(other.cells)


def build_columns(rows: Sequence[Row], representation: Representation, market: Market) -> list[PageColumn]:
    """Return the columns in the order of their first appearance."""
    cells: dict[ColumnPath, dict[int, str]] = defaultdict(dict)
    for index, row in enumerate(rows):
        for path, text in row.items():
            # Of the many flags in state, only those for a status are of use.
            if text != "true" or (get_label_field(path[-1]) or "").endswith("_flag"):
                cells[path][index] = text
    return [PageColumn(parse_column_key(path, representation), market, column) for path, column in cells.items()]


class VisibleAmounts:
    """The numbers that a page shows with a currency sign or a distance unit."""

    def __init__(self, segments: Iterable[Segment], market: Market) -> None:
        self.prices: dict[int, str] = {}  # the currency sign by rounded amount
        self.other_amounts: set[int] = set()  # rates, former prices and estimates
        self.distances: dict[int, str] = {}  # the unit by rounded distance
        numeric = [
            segment for segment in segments if segment.type in AMOUNT_TYPES or segment.type is ValueType.DISTANCE
        ]
        for segment in numeric[:_MAX_VISIBLE_AMOUNTS]:
            number = parse_number(segment.text, market)
            if not number > 0:
                continue
            unit = classify_value(segment.text, market).unit
            key = parse_column_key((segment.selector, segment.label, segment.type, "0"), Representation.CARDS)
            if segment.type is ValueType.DISTANCE:
                self.distances[round(number)] = unit
            elif key.price_rank is PriceRank.EXCLUDED:
                self.other_amounts.add(round(number))
            else:
                self.prices[round(number)] = unit


def select_complementary(columns: Iterable[PageColumn]) -> list[PageColumn]:
    """Return the first column, and each later one that has values only in rows that the earlier ones lack."""
    selected: list[PageColumn] = []
    for column in columns:
        if not any(map(column.overlaps, selected)):
            selected.append(column)
    return selected


def create_sources(columns: Iterable[PageColumn]) -> list[FieldSource]:
    return [FieldSource(column.path) for column in columns]
