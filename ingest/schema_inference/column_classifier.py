"""Infers the field of each column: from its header, validated by its content, or else from content alone."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from carprice.core.cost_headers import parse_cost_header
from carprice.core.markets import Market
from carprice.ingest.parsing.attributes import parse_year
from carprice.ingest.parsing.statuses import parse_status
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.schema_inference.column_mapping import EXTRAS, PRIVATE_FIELDS, TableMapping
from carprice.ingest.schema_inference.field_scores import (
    CONTENT_SCORERS,
    FIELD_SCORERS,
    compute_share,
    has_multiple_attributes,
    score_car_names,
    score_name_type,
)
from carprice.ingest.schema_inference.headers import (
    HIGH_CONFIDENCE,
    LOW_CONFIDENCE,
    MEDIUM_CONFIDENCE,
    PRICE_FIELDS,
    FieldCandidate,
    parse_header,
)
from carprice.ingest.schema_inference.row_patterns import (
    holds_ad_ids,
    holds_observation_dates,
    holds_odometers,
    parse_days,
)

_MIN_MATCH_SCORES = {HIGH_CONFIDENCE: 0.4, MEDIUM_CONFIDENCE: 0.6, LOW_CONFIDENCE: 0.7}
# A high-confidence header assigns these fields even if few cells match. The invalid cells are then reported.
_HEADER_ONLY_FIELDS = {*PRICE_FIELDS, "year", "odometer", "vin", "fuel", "transmission", "body", "seen_at", "sold_at"}
# A second column for one of these fills the missing values of the first, as in a file with shifted cells.
_COALESCED_FIELDS = {"odometer", "fuel", "transmission", "engine", "power", "year"}
# Many other columns hold amounts, years and distances, so an unrelated header rules these fields out.
_AMBIGUOUS_CONTENT_FIELDS = {"price", "year", "odometer", "title", "model", "url", "power"}
# A name field is not inferred from content if one of these is already assigned.
_OVERLAPPING_FIELDS = {"title": ("title", "model"), "make": ("title", "make"), "model": ("title", "model")}
_MIN_CONTENT_SCORE = 0.7
_MIN_NAME_SCORE = 0.6
_MIN_UNIQUE_SHARE = 0.95
_MIN_STRONG_SCORE = 0.85
_DATE_FIELDS = ("seen_at", "sold_at", "changed_at", "first_seen", "last_seen", "posted_at")
_ORDINAL = re.compile(r"#?[\d.-]+")


class _Assignment(NamedTuple):
    """A proposed field for a column. The best assignment sorts first, whatever the order of the columns."""

    sort_key: tuple[object, ...]
    header: str
    candidate: FieldCandidate
    score: float


@dataclass
class ColumnClassifier:
    """Adds the unassigned `columns` to a table's mapping. Assignments from an earlier batch are kept.

    `for_valuing` allows a blank price column, and `own` marks the file as the user's own stock.
    """

    table_mapping: TableMapping
    columns: Mapping[str, TextColumn]
    market: Market
    for_valuing: bool
    own: bool

    def assign_fields(self) -> None:
        """Assign every column, greedily: by header, then by content, then by row patterns, and the rest as extras."""
        if self.own:
            for header in filter(parse_cost_header, self._get_unassigned_headers()):
                self._assign(header, EXTRAS, "your own cost")
        assignments = sorted(
            assignment
            for header in self._get_unassigned_headers()
            for assignment in self._propose_assignments(header)
            if assignment
        )
        for _, header, candidate, score in assignments:
            if score >= _MIN_MATCH_SCORES[candidate.confidence] and header not in self.table_mapping.mappings:
                self._assign(header, self._validate_field(header, candidate), "by header")
        if self._get_unassigned_headers():
            self._assign_by_content()
        for _, header, candidate, score in assignments:
            if candidate.confidence == HIGH_CONFIDENCE and candidate.field in _HEADER_ONLY_FIELDS:
                self._assign(header, candidate.field, "by header, although few cells match")
            if (
                candidate.confidence == HIGH_CONFIDENCE
                and candidate.field in _COALESCED_FIELDS
                and score
                and self.table_mapping.has_field(candidate.field)
            ):
                explanation = "by header, for rows where the other column is missing"
                self.table_mapping.assign_field(
                    header, candidate.field, self.columns[header], explanation, allow_duplicate=True
                )
        self._assign_by_row_patterns()
        for header in self._get_unassigned_headers():
            self._assign_to_extras(header)

    def _get_unassigned_headers(self) -> list[str]:
        return sorted(header for header in self.columns if header not in self.table_mapping.mappings)

    def _assign(self, header: str, field: str | None, explanation: str) -> None:
        if field:
            self.table_mapping.assign_field(header, field, self.columns[header], explanation)

    def _propose_assignments(self, header: str) -> list[_Assignment | None]:
        return [self._score_candidate(header, candidate) for candidate in parse_header(header).candidates]

    def _score_candidate(self, header: str, candidate: FieldCandidate) -> _Assignment | None:
        """Return the scored assignment of `header` to the field of `candidate`, or None if it is not eligible."""
        column = self.columns[header]
        field = candidate.field
        # A file to be valued leaves its price blank; otherwise a non-blank column takes precedence.
        is_blank_expected = self.for_valuing and field in PRICE_FIELDS and not column.sample
        if field in ("counter", "vehicle_type", EXTRAS) or not (
            column.sample or candidate.confidence == HIGH_CONFIDENCE or is_blank_expected
        ):
            return None
        score = FIELD_SCORERS[field](column.sample, self.market) if column.sample and field in FIELD_SCORERS else 1
        if (
            field == "status"
            and candidate.confidence == HIGH_CONFIDENCE
            and any(map(parse_status, filter(None, column.texts)))
        ):
            score = 1  # dealers mix "sold" with states of their own, such as "in prep"
        is_sale = field in PRICE_FIELDS and field != "price"
        is_sparse = column.is_present.mean() < (0.9 if is_sale else 0.2) and (is_sale or not is_blank_expected)
        # Stock numbers repeat between dealers, so a site's id is better unless the stock is one's own.
        is_secondary = (
            (field == "price") or (field == "stock_number" and not self.own) or (field == "source_id" and self.own)
        )
        sort_key = (
            field in PRIVATE_FIELDS,
            is_sparse,
            -candidate.confidence,
            score < _MIN_STRONG_SCORE,
            is_secondary,
            candidate.rank,
        )
        return _Assignment(sort_key, header, candidate, score)

    def _get_headers_for(self, field: str, min_confidence: int = LOW_CONFIDENCE) -> list[str]:
        """Return the headers assigned to `field`, or else the unassigned headers that may name it."""
        return [mapping.header for mapping in self.table_mapping.get_mappings(field)] or [
            header
            for header in self._get_unassigned_headers()
            if any(
                candidate.field == field and candidate.confidence >= min_confidence
                for candidate in parse_header(header).candidates
            )
        ]

    def _validate_field(self, header: str, candidate: FieldCandidate) -> str | None:
        """Return the field to assign for `candidate`, or None, using the whole column and the other columns."""
        column = self.columns[header]
        field = candidate.field
        is_confident = candidate.confidence == HIGH_CONFIDENCE
        if not column.sample:
            return field
        match field:
            case "title" | "model" | "description":
                return self._classify_name_column(header, candidate)
            case "source_id" | "stock_number" if not is_confident:
                is_valid = _is_mostly_unique(column) and not _is_row_number(column)
            case "source_id" | "stock_number" | "url":
                is_valid = not (field == "source_id" and _is_row_number(column)) and self._distinguishes_cars(column)
            case "make":
                is_valid = is_confident or score_car_names(column.sample, self.market) > 0.3
            case "contact":
                is_valid = is_confident or compute_share(column.sample, lambda text: any(map(str.isalpha, text))) > 0.3
            case "price":
                # Of two columns that could be the price, a guess would be silently wrong half the time.
                is_valid = candidate.confidence > LOW_CONFIDENCE or len(self._get_headers_for("price")) == 1
            case "initial_price":
                return field if self._get_headers_for("price") else "price"
            case "age":
                is_valid = not self._get_headers_for("year", HIGH_CONFIDENCE)
            case "seen_at":
                is_valid = is_confident or not self._holds_registration_dates(column)
            case _:
                is_valid = True
        return field if is_valid else None

    def _get_samples(self, field: str) -> list[list[str]]:
        """Return a sample of each non-sparse column that holds `field` or is a candidate for it."""
        columns = [self.columns[header] for header in self._get_headers_for(field) if header in self.columns]
        return [column.sample for column in columns if column.is_present.mean() > 0.2]

    def _classify_name_column(self, header: str, candidate: FieldCandidate) -> str | None:
        """Return "title", "make", "model", "trim", "description" or None for a column that may hold names."""
        column = self.columns[header]
        makes = self._get_samples("make")
        models = self._get_samples("model")
        name_score = score_car_names(column.sample, self.market)
        if candidate.field == "description":
            has_name_columns = (makes and models) or self.table_mapping.has_field("title")
            return "title" if name_score > _MIN_NAME_SCORE and not has_name_columns else "description"
        if candidate.field == "model":
            name_descriptions = [
                cells
                for cells in self._get_samples("description")
                if score_car_names(cells, self.market) > _MIN_NAME_SCORE
            ]
            if (
                not (makes or name_descriptions or self._get_samples("title"))
                and score_name_type("title", column.sample) > _MIN_NAME_SCORE
            ):
                return "title"
            # Turkish sites call the model a "series" and the trim a "model".
            return "trim" if any(score_name_type("model", cells) > name_score + 0.3 for cells in models) else "model"
        if not makes and score_name_type("make", column.sample) > 0.8:
            return "make"
        # Beside a model column, a "name" may be the seller's and a "title" the ownership document.
        is_varied = candidate.confidence == HIGH_CONFIDENCE and len(column.values) > min(20, max(3, len(column) / 2))
        has_digits = compute_share(column.sample, lambda text: re.search(r"\d", text)) > 0.3
        return "title" if not models or name_score > 0.3 or is_varied or has_digits else None

    def _holds_registration_dates(self, dates: TextColumn) -> bool:
        years = dates.parse_numbers(parse_year)
        valid_years = years[np.isfinite(years)]
        if not len(valid_years) or np.ptp(np.quantile(valid_years, (0.1, 0.9))) < 3:
            return False
        year_columns = [
            self.columns[header] for header in self._get_headers_for("year", HIGH_CONFIDENCE) if header in self.columns
        ]
        return not year_columns or bool(np.mean(np.abs(year_columns[0].parse_numbers(parse_year) - years) <= 1) > 0.8)

    def _distinguishes_cars(self, identifier: TextColumn) -> bool:
        """Whether rows with one `identifier` are one car. A search URL or a dealer ID would merge many cars."""
        if len(identifier.values) == len(identifier):
            return True
        car_keys = np.zeros(len(identifier), np.int64)
        # In a change log, the row that ends an ad may have only the id.
        describes_car = np.zeros(len(identifier), bool)
        for header, column in self.columns.items():
            fields = {candidate.field for candidate in parse_header(header).candidates}
            # "Date" may be the car's year, but in a change log it differs between the rows of one car.
            if fields & {"title", "model", "year"} and "seen_at" not in fields:
                car_keys = car_keys * 1_000_003 + column.index
                describes_car |= column.is_present
        rows = np.flatnonzero(describes_car & identifier.is_present)
        representative_rows = np.zeros(len(identifier.values), np.int64)
        representative_rows[identifier.index[rows]] = rows
        is_conflict = car_keys[rows] != car_keys[representative_rows[identifier.index[rows]]]
        return bool(is_conflict.sum() < 3 or is_conflict.mean() < 0.3)

    def _assign_by_content(self) -> None:
        for field, scorer in CONTENT_SCORERS.items():
            if any(map(self.table_mapping.has_field, _OVERLAPPING_FIELDS.get(field, (field,)))):
                continue
            scores = {
                header: scorer(cells, self.market)
                for header in self._get_unassigned_headers()
                if (cells := self.columns[header].sample)
                and not (field in _AMBIGUOUS_CONTENT_FIELDS and parse_header(header).is_unrelated)
                and (field != "url" or self._distinguishes_cars(self.columns[header]))
            }
            matching_headers = [header for header, score in scores.items() if score >= _MIN_CONTENT_SCORE]
            if len(matching_headers) == 1 or (matching_headers and field not in ("price", "year", "odometer")):
                self._assign(max(matching_headers, key=lambda header: scores[header]), field, "by content")

    def _assign_by_row_patterns(self) -> None:
        """Assign the date, the odometer and the id where no header names them and exactly one column qualifies."""
        if not self.table_mapping.get_mappings(*_DATE_FIELDS):
            self._assign_unique_match("seen_at", lambda _, column: holds_observation_dates(column))
        year_column = self._get_column("year")
        if year_column and self.table_mapping.has_field("price"):
            self._assign_unique_match(
                "odometer", lambda _, column: holds_odometers(column, year_column.parse_numbers(parse_year))
            )
        if not self.table_mapping.get_mappings("url", "vin"):
            self._assign_unique_match("source_id", self._holds_ad_ids)

    def _holds_ad_ids(self, header: str, column: TextColumn) -> bool:
        dates = self._get_column("seen_at")
        parsed = parse_header(header)
        must_recur = not (parsed.suggests_ad_id or parsed.has_unconfirmed_id)
        if must_recur and not dates:
            return False
        days = parse_days(dates) if dates else None
        return (
            holds_ad_ids(column, days, must_recur) and not _is_row_number(column) and self._distinguishes_cars(column)
        )

    def _get_column(self, field: str) -> TextColumn | None:
        return next((self.columns.get(mapping.header) for mapping in self.table_mapping.get_mappings(field)), None)

    def _assign_unique_match(self, field: str, matches: Callable[[str, TextColumn], bool]) -> None:
        if self.table_mapping.has_field(field):
            return
        headers = [
            header
            for header in self._get_unassigned_headers()
            if self.columns[header].sample and _is_unknown(header, field) and matches(header, self.columns[header])
        ]
        if len(headers) == 1:
            self._assign(headers[0], field, "by content")

    def _assign_to_extras(self, header: str) -> None:
        column = self.columns[header]
        self._assign(header, "counter" if _is_counter(header, column) else EXTRAS, "")
        if column.sample and not parse_header(header).is_unrelated and has_multiple_attributes(column.sample):
            self.table_mapping.mappings[header].has_multiple_attributes = True
            self.table_mapping.mappings[header].add_remark("searched for values that other columns lack")


def _is_unknown(header: str, field: str) -> bool:
    parsed = parse_header(header)
    if parsed.has_unconfirmed_id:
        return field == "source_id"
    if parsed.candidates or parsed.is_index:
        return False
    return field == "source_id" if parsed.suggests_ad_id else not parsed.is_unrelated


def _is_mostly_unique(column: TextColumn) -> bool:
    present = column.index[column.is_present]
    return len(np.unique(present)) >= _MIN_UNIQUE_SHARE * len(present)


def _is_counter(header: str, column: TextColumn) -> bool:
    parsed = parse_header(header)
    if not column.sample or compute_share(column.sample, _ORDINAL.fullmatch) < 0.9:
        return False
    # The index that pandas and R write keeps its numbers when rows are sampled or sorted.
    if parsed.is_index or parsed.has_candidate("counter") or parsed.has_candidate("source_id"):
        return True
    return len(column) > 20 and _is_row_number(column)


def _is_row_number(column: TextColumn) -> bool:
    """Whether `column` numbers the rows, possibly shuffled, with rows removed, or followed by a total."""
    numbers = np.array([float(cell) for cell in column.sample if re.fullmatch(r"\d{1,9}(\.0)?", cell, re.ASCII)])
    if len(column.values) < 0.9 * len(column) or not len(numbers) or numbers.min() > 1 + len(column) / 20:
        return False
    return bool(np.sum(numbers < 2 * len(column)) >= 0.9 * len(column.sample) - (len(column) > 3))
