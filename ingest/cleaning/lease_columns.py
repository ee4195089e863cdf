"""Parses the lease columns of a lessor's portfolio, and removes them before cleaning.

The cleaner could otherwise mistake an end date for the observation date, a yearly distance for the odometer, or a list
price for an asking price.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from carprice.core.errors import CarpriceError
from carprice.core.markets import Market, get_market
from carprice.core.units import KM_PER_UNIT
from carprice.ingest.cleaning.lease_amounts import (
    AMOUNT_FIELDS,
    CONTRACT_PERCENT,
    CONTRACT_RESIDUAL,
    LIST_PRICE,
    LeaseColumn,
    infer_amount_field,
    read_amounts,
)
from carprice.ingest.parsing.dates import SECONDS_PER_DAY, DateColumn
from carprice.ingest.parsing.lexicon import fold_text, invert_table, parse_entries
from carprice.ingest.parsing.quantities import parse_distance
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.records import Records
from carprice.ingest.schema_inference.column_mapping import EXTRAS, IGNORED, ColumnMapping, format_headers
from carprice.ingest.schema_inference.headers import get_header_aliases, parse_header, parse_header_unit
from carprice.ingest.vocabulary import load_vocabulary

MAX_LEASE_MONTHS = 120
_MIN_DRIFT_PERCENT = -50
_MAX_DRIFT_PERCENT = 200
_MAX_YEARLY_KM = 200_000
_MIN_YEARLY_KM = 100  # a smaller value such as "12" has an unknown scale
_END_FIELDS = {"lease_end", "lease_months", "months_left"}
_MONTHS = re.compile(r"(\d{1,3})(?:[.,]0+)? ?(?:(m\w*)|(y\w*|j\w*|a\w*))?\.?")


@dataclass(frozen=True)
class LeaseTerms:
    """The lease terms for cars whose rows do not have their own."""

    months: int | None = None
    yearly_distance: str | None = None  # user input, in the market's unit unless it names one
    drift_percent: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= (self.months or 0) <= MAX_LEASE_MONTHS:
            raise CarpriceError(f"months must be between 0 and {MAX_LEASE_MONTHS}, got {self.months}.")
        if not _MIN_DRIFT_PERCENT <= self.drift_percent <= _MAX_DRIFT_PERCENT:
            raise CarpriceError(
                f"drift must be between {_MIN_DRIFT_PERCENT} and {_MAX_DRIFT_PERCENT} percent a year, "
                f"got {self.drift_percent:g}. Use -2 for prices that fall by 2% a year."
            )

    def compute_yearly_km(self, conventions: Market) -> float:
        """Return the yearly distance in km, or the default for the market `conventions` if it is not set."""
        default_distance = "12000 mi" if conventions.distance_unit == "mi" else "15000 km"
        km = _parse_yearly_km(self.yearly_distance or default_distance, conventions, conventions.distance_unit)
        if km is None:
            raise CarpriceError(
                f'Invalid yearly distance "{self.yearly_distance}": expected 0, or {_MIN_YEARLY_KM} to '
                f'{_MAX_YEARLY_KM:,} km, written like "{default_distance}".'
            )
        return km


class LeaseReader:
    """Finds and parses lease columns. `column_map` may name them, and `terms` supplies missing values."""

    def __init__(self, column_map: Mapping[str, str], terms: LeaseTerms) -> None:
        fields = {*load_vocabulary("leases")["fields"], *AMOUNT_FIELDS}
        self.non_lease_map = {
            name: target for name, target in column_map.items() if target.partition(":")[0] not in fields
        }
        self._column_map = column_map
        self._terms = terms
        self.notes: list[str] = []

    def find_columns(self, records: Records) -> dict[str, str]:
        """Return the field of each lease column by its header, or nothing unless `records` describe leases.

        "End date" or "term" alone is not enough, because auction files have those too.
        """
        headers = records.cells.column_names
        targets = self._resolve_column_map(headers)
        fields_by_header = {
            header: target.partition(":")[0]
            for header, target in targets.items()
            if target not in self.non_lease_map.values()
        }
        is_lease = bool(fields_by_header) or self._terms.months is not None or self._terms.yearly_distance is not None
        inferred = [(*_infer_field(header), header) for header in headers if header not in targets]
        for field, is_unambiguous, header in sorted(inferred, key=lambda candidate: not candidate[1]):
            if field and field not in fields_by_header.values():
                fields_by_header[header] = field
            elif field in AMOUNT_FIELDS:
                fields_by_header[header] = IGNORED  # it would otherwise be read as the price
            is_lease |= is_unambiguous
        fields = set(fields_by_header.values())
        is_contract = LIST_PRICE in fields and bool(fields & {CONTRACT_RESIDUAL, CONTRACT_PERCENT})
        has_end = bool(_END_FIELDS & fields) or self._terms.months is not None
        return fields_by_header if is_contract or (is_lease and has_end) else {}

    def read_leases(
        self, records: Records, fields_by_header: Mapping[str, str], cars: pa.Table, mappings: Iterable[ColumnMapping]
    ) -> pd.DataFrame:
        """Return `lease_end`, `months_left`, `yearly_km` and `lease_problem` for `cars`, indexed by line.

        If there is a list price or a contract residual, the columns of `read_amounts` follow. `fields_by_header` is
        the result of `find_columns`, and `mappings` are the cleaner's column mappings.
        """
        headers_by_field = {field: header for header, field in fields_by_header.items() if field != IGNORED}
        targets = self._resolve_column_map(records.cells.column_names)
        unit_texts = {header: targets.get(header, "").partition(":")[2] or header for header in fields_by_header}
        lines = cars["line"].to_numpy()
        rows = pd.Index(records.lines).get_indexer(lines)
        codes = cars["market"].to_numpy()
        mappings_by_field = {mapping.field: mapping for mapping in reversed(list(mappings))}
        frames = []
        for code in dict.fromkeys(codes):
            indices = np.flatnonzero(codes == code)
            market_cells = records.cells.take(rows[indices])
            columns = {
                field: LeaseColumn(header, unit_texts[header], TextColumn.from_cells(market_cells[header]))
                for field, header in headers_by_field.items()
            }
            frame = self._read_terms(columns, get_market(code), mappings_by_field.get("odometer"), len(indices))
            if not columns.keys().isdisjoint(AMOUNT_FIELDS):
                currency = mappings_by_field.get("currency")
                currency_cells = TextColumn.from_cells(market_cells[currency.header]) if currency else None
                default_currencies = cars["currency"].to_numpy()[indices]
                frame = frame.join(read_amounts(columns, currency_cells, default_currencies, get_market(code)))
            frames.append(frame.set_index(lines[indices]))
        if fields_by_header and not records.has_canonical_fields:
            self._add_note(
                f"Lease columns: {', '.join(f'{name!r} is {field}' for name, field in fields_by_header.items())}."
            )
        return pd.concat(frames)

    def _resolve_column_map(self, headers: list[str]) -> dict[str, str]:
        """Return the target of each of `headers` that the column map names."""
        headers_by_key = {parse_header(header).key: header for header in headers}
        targets = {}
        for name, target in self._column_map.items():
            # "RV" and "RV %" have the same key, so an exact match comes first.
            if header := name if name in headers else headers_by_key.get(parse_header(name).key):
                targets[header] = target
            elif name not in self.non_lease_map:
                raise CarpriceError(f'Invalid map: column "{name}" not found among {format_headers(headers)}.')
        return targets

    def _read_terms(
        self, columns: dict[str, LeaseColumn], conventions: Market, odometer: ColumnMapping | None, row_count: int
    ) -> pd.DataFrame:
        values = dict.fromkeys(load_vocabulary("leases")["fields"], np.full(row_count, np.nan))
        errors = np.full(row_count, None, object)
        for field, (header, unit_text, cells) in columns.items():
            if field in AMOUNT_FIELDS:
                continue
            if field == "yearly_distance":
                values[field] = self._parse_distances(cells, unit_text, conventions, odometer)
            elif field in ("lease_end", "lease_start"):
                values[field] = self._parse_days(cells, header, conventions)
            else:
                values[field] = cells.parse_numbers(_parse_months)
            errors[cells.is_present & np.isnan(values[field])] = f'its "{header}" cannot be read'
        end = pd.Series(values["lease_end"]).fillna(
            pd.Series(add_months(values["lease_start"], values["lease_months"]))
        )
        # A term with no start is that of a lease which begins now.
        months = pd.Series(values["months_left"]).fillna(np.nan if self._terms.months is None else self._terms.months)
        if "lease_start" not in columns and "lease_end" not in columns:
            months = pd.Series(values["months_left"]).fillna(pd.Series(values["lease_months"])).fillna(months)
        default_km = self._terms.compute_yearly_km(conventions)
        if np.isnan(values["yearly_distance"]).any() and not self._terms.yearly_distance:
            default_distance = default_km / KM_PER_UNIT[conventions.distance_unit]
            self._add_note(
                f"A car with no yearly distance is assumed to drive "
                f"{default_distance:,.0f} {conventions.distance_unit}."
            )
        yearly = np.nan_to_num(values["yearly_distance"], nan=default_km)
        return pd.DataFrame({"lease_end": end, "months_left": months, "yearly_km": yearly, "lease_problem": errors})

    def _parse_days(self, column: TextColumn, header: str, conventions: Market) -> np.ndarray:
        dates = DateColumn(column)
        order = dates.infer_order()
        if order == "unclear":
            first = "day" if conventions.date_order == "dmy" else "month"
            self._add_note(f'Dates in "{header}" are read {first} first, as usual in {conventions.code}.')
        return (
            dates.to_timestamps(order if order in ("dmy", "mdy") else conventions.date_order, np.nan) // SECONDS_PER_DAY
        )

    def _parse_distances(
        self, column: TextColumn, unit_text: str, conventions: Market, odometer: ColumnMapping | None
    ) -> np.ndarray:
        """Return each row's yearly km. The default unit is the header's, else the odometer's, else the market's."""
        header_unit = parse_header_unit(unit_text, "odometer", conventions)
        units = [header_unit.name]
        if odometer:
            units += [parse_distance(cell, conventions).unit for cell in odometer.samples[:1]]
            units += [parse_header_unit(odometer.unit, "odometer", conventions).name]
        unit = next(filter(None, units), conventions.distance_unit)
        return column.parse_numbers(lambda cell: _parse_yearly_km(cell, conventions, unit, header_unit.scale or 1))

    def _add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def drop_lease_columns(records: Records, fields_by_header: Mapping[str, str]) -> Records:
    """Return `records` without the lease columns."""
    headers = [header for header, field in fields_by_header.items() if not (field == LIST_PRICE and _is_extra(header))]
    return replace(records, cells=records.cells.drop_columns(headers)) if headers else records


def _is_extra(header: str) -> bool:
    """Whether cleaning never reads `header` as a price. The model may have been trained on such a column: "MSRP"."""
    parsed = parse_header(header)
    return parsed.is_unrelated and all(candidate.field == EXTRAS for candidate in parsed.candidates)


def add_months(day: np.ndarray, months: np.ndarray) -> np.ndarray:
    """Add `months` to `day`, in days since 1970. Both have shape (n_rows,), with NaN for a missing value.

    The result is clipped to the end of its month: a month after 31 January is the last day of February.
    """
    start = np.nan_to_num(day).astype("int64").astype("datetime64[D]")
    month = start.astype("datetime64[M]")
    later = month + np.nan_to_num(months).astype("int64")
    end = np.minimum(later + (start - month), (later + 1) - np.timedelta64(1, "D"))
    return np.where(np.isnan(day + months), np.nan, end.astype(float))


def _parse_months(cell: str) -> float | None:
    match = _MONTHS.fullmatch(fold_text(cell))
    return int(match[1]) * (12 if match[3] else 1) if match else None


def _parse_yearly_km(cell: str, conventions: Market, unit: str, scale: float = 1) -> float | None:
    amount = parse_distance(re.sub(r"(?i)(?<=km)/", " ", cell), conventions)  # "km/" otherwise starts a fuel economy
    km = amount.value * (1 if amount.is_scaled else scale) * KM_PER_UNIT[amount.unit or unit]
    return km if km == 0 or _MIN_YEARLY_KM <= km <= _MAX_YEARLY_KM else None


@cache
def _get_word_categories() -> dict[str, set[str]]:
    table = load_vocabulary("leases")
    categories: dict[str, set[str]] = {word: set() for word in parse_entries(table["stop_words"])}
    return categories | {
        word: set(category.split()) for word, category in invert_table(table["compounds"] | table["categories"]).items()
    }


def _infer_field(header: str) -> tuple[str | None, bool]:
    """Return the lease field that `header` names, and whether the header can only refer to a lease."""
    if parse_header(header).key not in get_header_aliases() and (amount_field := infer_amount_field(header)):
        return amount_field, amount_field != LIST_PRICE
    words = parse_header(header).words
    if not all(word in _get_word_categories() for word in words):
        return None, False
    categories = set().union(*(_get_word_categories()[word] for word in words))
    # A header with only the words "lease" and "date" is the start date.
    signature = " ".join(sorted(categories - {"lease", "date"})) or ("start" if len(categories) == 2 else "")
    field = invert_table(load_vocabulary("leases")["fields"]).get(signature)
    return field, bool(field and "lease" in categories) or field in ("months_left", "yearly_distance")
