"""Assigns each row the time at which its price was observed.

Times are seconds since 1970, or NaN. Arrays have shape (n_rows,).
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from functools import reduce

import numpy as np
import pyarrow as pa

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError, OptionHint
from carprice.ingest.cleaning.batch import Batch
from carprice.ingest.cleaning.file_date import (
    FileDate,
    ImportContext,
    find_name_date,
    infer_date_from_cars,
    to_date,
    to_seconds,
)
from carprice.ingest.cleaning.notes import Note
from carprice.ingest.parsing import file_names
from carprice.ingest.parsing.dates import SECONDS_PER_DAY, DateColumn
from carprice.ingest.parsing.text_column import TextColumn

# The fields that date a row's price, best first.
_PRICE_DATE_FIELDS = ("sold_at", "seen_at", "last_seen")
# The fields that show only that the ad existed by then.
_POSTING_DATE_FIELDS = ("changed_at", "posted_at", "first_seen")
DATE_FIELDS = (*_PRICE_DATE_FIELDS, *_POSTING_DATE_FIELDS, "stocked_at", "ended_at")
_MAX_OFFER_SECONDS = 180 * SECONDS_PER_DAY  # if most ads are older, the file is an archive and not one day's stock


@dataclass(frozen=True)
class StatedDates:
    """The dates that are explicit in a batch's cells, the options or the file."""

    columns: dict[str, DateColumn]  # by field
    times: dict[str, np.ndarray]  # for each of DATE_FIELDS
    seen_at: np.ndarray
    is_dated_by_end: np.ndarray
    has_end_date: np.ndarray


@dataclass(frozen=True)
class RowDates:
    seen_at: np.ndarray
    first_seen: np.ndarray
    last_seen: np.ndarray


@dataclass(frozen=True)
class CarEvidence:
    """The values of a batch from which the date of an undated file is inferred."""

    sources: pa.Array
    years: np.ndarray
    odometers_km: np.ndarray
    name_words: Callable[[], Collection[str]]  # the words of the cars' names


class RowDater:
    """Dates the rows of one table. Its decisions hold for all later batches."""

    def __init__(
        self,
        options: ImportOptions,
        file_name: str | None,
        arrived: datetime | None,
        context: ImportContext,
        notes: list[Note],
    ) -> None:
        self.now = context.imported_at.timestamp()
        self.latest = self.now + SECONDS_PER_DAY  # it is already tomorrow in some time zone
        self.needs_whole_file = False  # a later batch is likely to change a decision
        self._options = options
        self._file_name = file_name or ""
        self._arrived_at = arrived.timestamp() if arrived else None
        self._context = context
        self._notes = notes
        self._orders: dict[str, str] = {}  # by header
        self._name_dates: dict[str, FileDate | None] = {}  # by market
        self._inferred_dates: dict[str, FileDate] = {}  # by market
        self._newest_row_time = np.nan
        if options.as_of and to_seconds(options.as_of) > self.latest:
            raise CarpriceError(
                f"The as-of date {options.as_of} is in the future: expected the date of the prices.",
                hint=OptionHint("as_of"),
            )

    def get_decisions(self) -> dict[object, object]:
        """Return what was decided for the whole table, to compare with a sample's decisions."""
        decisions: dict[object, object] = {("order", header): order for header, order in self._orders.items()}
        for market, name_date in self._name_dates.items():
            decisions["date", market] = name_date, self._inferred_dates.get(market)
        return decisions

    def read_stated_dates(
        self,
        batch: Batch,
        stated_at: datetime | None,
        name_words: Callable[[], Collection[str]],
        read_years: Callable[[], np.ndarray],
    ) -> StatedDates:
        """Read the stated dates, and reject the rows of a future day."""
        file_date = self._find_stated_date(batch, stated_at, name_words, read_years)
        today = file_date.seconds if file_date else self._arrived_at or self.now
        columns = {field: DateColumn(column) for field in DATE_FIELDS if (column := batch.get_column(field))}
        self._decide_orders(batch, columns)
        # Until the file's day is known, "3 days ago" in a posting date is no evidence of that day.
        times = {
            field: self._parse_field(
                batch, columns, field, today if field in (*_PRICE_DATE_FIELDS, "ended_at") else np.nan
            )
            for field in DATE_FIELDS
        }

        row_times = _coalesce_times(*(times[field] for field in _PRICE_DATE_FIELDS))
        is_dated_by_end = np.isnan(row_times) & (times["ended_at"] <= today)
        if np.isfinite(row_times).any() and not batch.has_canonical_fields:
            self._add_note(f'Each row\'s day is its "{batch.get_columns(*_PRICE_DATE_FIELDS)[0][0].header}".')
            self._newest_row_time = np.fmax(self._newest_row_time, self._find_newest_time(row_times))
            self.needs_whole_file |= self._options.snapshot and not self._options.as_of
        if is_dated_by_end.any() and not batch.has_canonical_fields:
            self._add_note(f'An ended ad\'s day is its "{batch.get_columns("ended_at")[0][0].header}".')

        seen_at = np.where(is_dated_by_end, times["ended_at"], row_times)
        if file_date and np.isnan(seen_at).any():
            seen_at = _coalesce_times(seen_at, file_date.seconds)
            if self._file_name or not batch.has_canonical_fields:
                self._add_note(f"Prices are dated {to_date(file_date.seconds)}, {file_date.rule}.")
        batch.reject(np.fmax(seen_at, times["last_seen"]) > self.latest, "its day is in the future")
        return StatedDates(columns, times, seen_at, is_dated_by_end, times["ended_at"] <= self.now)

    def infer_missing_dates(self, batch: Batch, stated: StatedDates, cars: CarEvidence) -> np.ndarray:
        """Return `stated.seen_at` with a time for every row."""
        is_undated = np.isnan(stated.seen_at)
        if not (is_undated | stated.is_dated_by_end).any():
            return stated.seen_at
        first_imported, last_imported = self._get_source_dates(batch, cars.sources)
        # A source may report an end late, and that report must still follow the last one.
        is_late_report = stated.is_dated_by_end & (stated.seen_at > last_imported - _MAX_OFFER_SECONDS)
        seen_at = np.where(is_late_report, np.fmax(stated.seen_at, last_imported), stated.seen_at)
        if not is_undated.any():
            return seen_at

        posted_at = reduce(np.fmax, (stated.times[field] for field in _POSTING_DATE_FIELDS))
        posted_at = np.where(posted_at <= self.latest, posted_at, np.nan)
        file_date = self._infer_file_date(batch, posted_at, stated.times["stocked_at"], cars)
        if file_date.is_archive:
            # A source whose earlier imports are all recent has slow stock, and is not an archive.
            is_stock = first_imported > np.maximum(posted_at, file_date.seconds - _MAX_OFFER_SECONDS)
            is_stock &= last_imported < file_date.seconds + _MAX_OFFER_SECONDS
            seen_at = _coalesce_times(seen_at, np.where(is_stock, np.nan, posted_at))
            if not is_stock.all():
                self._add_note("The ads span a long time, so each row's day is the day it was posted.")

        is_postponed = np.isnan(seen_at) & (last_imported // SECONDS_PER_DAY > file_date.seconds // SECONDS_PER_DAY)
        if is_postponed.any():
            day = to_date(last_imported[is_postponed].max())
            self._add_inference_note(f"Prices are dated {day}, the day of the source's previous import.")
            seen_at = np.where(is_postponed, last_imported, seen_at)
        if np.isnan(seen_at).any():
            subject = "Prices" if np.isnan(seen_at).all() else "Rows without a date"
            self._add_inference_note(f"{subject} are dated {to_date(file_date.seconds)}, {file_date.rule}.")
        return _coalesce_times(seen_at, file_date.seconds)

    def find_row_dates(self, batch: Batch, stated: StatedDates, seen_at: np.ndarray) -> RowDates:
        """Return each row's first and last day around `seen_at`."""
        starts = [
            self._parse_field(batch, stated.columns, field, seen_at)
            for field in ("first_seen", "posted_at", "stocked_at")
        ]
        if days_listed := batch.get_column("days_listed"):
            starts.append(seen_at - SECONDS_PER_DAY * days_listed.parse_numbers(_parse_day_count))
        return RowDates(seen_at, reduce(np.fmin, starts, seen_at), np.fmax(stated.times["last_seen"], seen_at))

    def _find_stated_date(
        self,
        batch: Batch,
        stated_at: datetime | None,
        name_words: Callable[[], Collection[str]],
        read_years: Callable[[], np.ndarray],
    ) -> FileDate | None:
        if self._options.as_of:
            return FileDate(to_seconds(self._options.as_of), "the given as-of date")
        if stated_at and stated_at.timestamp() <= self.latest:
            return FileDate(stated_at.timestamp(), "the date that the file states")
        market = batch.market
        if market.code not in self._name_dates:
            day = find_name_date(self._file_name, market.date_order, name_words, read_years)
            if day and to_seconds(day) > self.latest:
                raise CarpriceError(f"the file name contains a future date, {day}.", hint=OptionHint("as_of"))
            self._name_dates[market.code] = FileDate(to_seconds(day), "the date in the file's name") if day else None
        if name_date := self._name_dates[market.code]:
            return name_date
        # For a crawl or a saved page, the arrival is the observation.
        return (
            FileDate(self._arrived_at, "the day it arrived")
            if batch.has_canonical_fields and self._arrived_at
            else None
        )

    def _decide_orders(self, batch: Batch, columns: dict[str, DateColumn]) -> None:
        """Decide each column's day and month order. An ambiguous one follows the other columns, or else the market."""
        headers = {field: batch.get_columns(field)[0][0].header for field in columns}
        undecided = {
            header: columns[field].infer_order() for field, header in headers.items() if header not in self._orders
        }
        self._orders |= {header: order for header, order in undecided.items() if order and order != "unclear"}
        for header in (header for header, order in undecided.items() if order == "unclear"):
            if not self._orders:
                first = "day" if batch.market.date_order == "dmy" else "month"
                self._add_note(f'Dates in "{header}" are read {first} first, as usual in {batch.market.code}.')
            self._orders[header] = next(iter(self._orders.values()), batch.market.date_order)
            self.needs_whole_file = True

    def _parse_field(
        self, batch: Batch, columns: dict[str, DateColumn], field: str, today: np.ndarray | float
    ) -> np.ndarray:
        if field not in columns:
            return batch.make_nan_array()
        order = self._orders.get(batch.get_columns(field)[0][0].header, batch.market.date_order)
        return columns[field].to_timestamps(order, today)

    def _infer_file_date(
        self, batch: Batch, posted_at: np.ndarray, stocked_at: np.ndarray, cars: CarEvidence
    ) -> FileDate:
        market = batch.market.code
        if np.isfinite(self._newest_row_time) and not self._arrived_at:
            return FileDate(
                self._newest_row_time // SECONDS_PER_DAY * SECONDS_PER_DAY, "the newest day of the other rows"
            )
        if market not in self._inferred_dates:
            self._inferred_dates[market] = self._decide_file_date(batch, posted_at, stocked_at, cars)
        return self._inferred_dates[market]

    def _decide_file_date(
        self, batch: Batch, posted_at: np.ndarray, stocked_at: np.ndarray, cars: CarEvidence
    ) -> FileDate:
        arrival = FileDate(self._arrived_at or self.now // SECONDS_PER_DAY * SECONDS_PER_DAY, "the day it arrived")
        if self._options.snapshot:
            return arrival
        newest_time = self._find_newest_time(np.concatenate([posted_at, stocked_at]))
        if np.isfinite(newest_time) and not self._arrived_at:
            self.needs_whole_file = True
            is_archive = np.isfinite(posted_at).any() and newest_time - np.nanmedian(posted_at) > _MAX_OFFER_SECONDS
            return FileDate(
                newest_time // SECONDS_PER_DAY * SECONDS_PER_DAY, "the newest date in the file", bool(is_archive)
            )
        if batch.get_columns("age") and not batch.get_columns("year"):
            return arrival._replace(rule=f"{arrival.rule}, with each car's year counted back by its age")
        name_year = file_names.parse_name_year(self._file_name, cars.name_words)
        return infer_date_from_cars(cars.years, cars.odometers_km, name_year, arrival.seconds) or arrival

    def _find_newest_time(self, times: np.ndarray) -> float:
        return float(np.fmax.reduce(times[times <= self.latest], initial=np.nan))

    def _get_source_dates(self, batch: Batch, sources: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last time in the earlier imports of each row's source."""
        column = TextColumn.from_raw_cells(sources)
        ranges = [self._context.get_date_range(batch.market.code, source or "") for source in column.texts]
        first, last = np.array(ranges)[column.index].T
        return first, last

    def _add_note(self, text: str) -> None:
        if Note(text) not in self._notes:
            self._notes.append(Note(text))

    def _add_inference_note(self, text: str) -> None:
        """Replace the note of the same rule, so that a day that advances with each batch is reported once."""
        rule = text.partition(", ")[2]
        self._notes[:] = [note for note in self._notes if not (note.hint and note.text.endswith(rule))]
        self._notes.append(Note(text, OptionHint("as_of")))


def _parse_day_count(text: str) -> int | None:
    days = re.match(r"\d{1,4}(?!\d)", text)
    return int(days[0]) if days else None


def _coalesce_times(*arrays: np.ndarray | float) -> np.ndarray:
    return np.asarray(reduce(lambda first, second: np.where(np.isnan(first), second, first), arrays))
