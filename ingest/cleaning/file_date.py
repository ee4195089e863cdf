"""Finds the date of a whole file: in its name, or by inference from its cars."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import NamedTuple

import numpy as np

from carprice.ingest.parsing import file_names
from carprice.ingest.parsing.dates import compute_midnight, compute_year

_NEWEST_YEAR_QUANTILE = 0.997  # excludes mistyped years
_EARLIEST_YEAR = 1980
_MIN_DUMP_AGE_YEARS = 2  # a current stock often has no car of this year
_MIN_DUMP_CAR_COUNT = 1_000
_MIN_SMALL_DUMP_CAR_COUNT = 100
_MIN_NEWEST_CAR_COUNT = 10
_MAX_NEARLY_NEW_KM = 20_000
_MIN_WELL_USED_KM = 50_000
_MIN_ODOMETER_GROWTH = 1.15


SourceDateRow = tuple[str, str, float, float]  # the market, the source, and its first and last time in seconds


@dataclass
class ImportContext:
    """When a file is imported, and the dates of the imports before it. A reclean passes the original values.

    `read_source_dates` scans all ads, so it is called at most once, and only for a file with undated rows.
    """

    imported_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    read_source_dates: Callable[[], Iterable[SourceDateRow]] = list
    _date_ranges: dict[tuple[str, str], tuple[float, float]] | None = field(default=None, init=False)

    def get_date_range(self, market: str, source: str) -> tuple[float, float]:
        """Return the first and the last time in the earlier imports of `source`, in seconds since 1970, or NaN."""
        if self._date_ranges is None:
            self._date_ranges = {(row[0], row[1]): (row[2], row[3]) for row in self.read_source_dates()}
        return self._date_ranges.get((market, source), (np.nan, np.nan))

    def to_json(self, sources: Collection[str]) -> dict[str, object]:
        """Return the time of the import and, if they were read, the dates of `sources`."""
        values: dict[str, object] = {"imported_at": self.imported_at.isoformat()}
        if self._date_ranges is not None:
            values["source_dates"] = [[*key, *times] for key, times in self._date_ranges.items() if key[1] in sources]
        return values


class FileDate(NamedTuple):
    seconds: float
    rule: str  # for the summary
    is_archive: bool = False  # each row is dated by its own posting date


def to_seconds(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()


def to_date(seconds: float) -> date:
    return datetime.fromtimestamp(seconds, UTC).date()


def find_newest_year(years: np.ndarray) -> float:
    """Return the newest of `years` without outliers, or NaN."""
    known_years = years[np.isfinite(years)]
    return float(np.quantile(known_years, _NEWEST_YEAR_QUANTILE, method="higher")) if len(known_years) else np.nan


def find_name_date(
    file_name: str, date_order: str, name_words: Callable[[], Collection[str]], read_years: Callable[[], np.ndarray]
) -> date | None:
    """Return the date in `file_name`, unless it is a model, as in "March 2015", or model years, as in "2008-12"."""
    name_date = file_names.parse_name_date(file_name, date_order, name_words)
    if name_date is None:
        return None
    if not name_date.has_day and find_newest_year(read_years()) > name_date.date.year + 1:
        return None
    return name_date.date


def infer_date_from_cars(
    years: np.ndarray, odometers_km: np.ndarray, name_year: int | None, arrived_at: float
) -> FileDate | None:
    """Return 1 July of a year before that of `arrived_at`, if `name_year` or the cars show that the file is as old."""
    newest_year = find_newest_year(years)
    arrival_year = compute_year(arrived_at)
    # "2019.csv" with mostly cars of 2019 is a selection by model year.
    if name_year and name_year >= newest_year - 1 and np.mean(years == name_year) < 0.5:
        is_earlier = name_year < arrival_year
        return (
            FileDate(float(compute_midnight(name_year, 7, 1)), "from the year in the file's name")
            if is_earlier
            else None
        )
    if newest_year <= arrival_year - _MIN_DUMP_AGE_YEARS and _is_old_dump(years, odometers_km, newest_year):
        return FileDate(
            float(compute_midnight(max(newest_year, _EARLIEST_YEAR), 7, 1)), "inferred from the newest cars"
        )
    return None


def _is_old_dump(years: np.ndarray, odometers_km: np.ndarray, newest_year: float) -> bool:
    """Return whether the newest cars are nearly new, as in an old export but not in a current stock of older cars."""
    car_count = np.isfinite(years).sum()
    has_odometer = np.isfinite(odometers_km)
    newest_km = odometers_km[has_odometer & (years >= newest_year - 1)]
    older_km = odometers_km[has_odometer & (years < newest_year - 1)]
    if min(len(newest_km), len(older_km)) < _MIN_NEWEST_CAR_COUNT:
        return bool(car_count >= _MIN_DUMP_CAR_COUNT and years[years <= newest_year].min() < newest_year - 1)
    median_km = np.median(newest_km)
    if median_km <= _MAX_NEARLY_NEW_KM:
        return bool(car_count >= _MIN_SMALL_DUMP_CAR_COUNT)
    # Odometers that do not grow with age are no evidence.
    is_well_used = median_km >= _MIN_WELL_USED_KM and np.median(older_km) > _MIN_ODOMETER_GROWTH * median_km
    return bool(car_count >= _MIN_DUMP_CAR_COUNT and not is_well_used)
