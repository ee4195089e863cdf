"""Recognizes ids, observation dates and odometers under unknown headers, by how they relate to other columns."""

import re
import time

import numpy as np

from carprice.ingest.parsing.dates import SECONDS_PER_DAY, DateColumn
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.schema_inference.field_scores import compute_share

_FULL_DATE = re.compile(r"20\d\d[./-]\d\d?[./-]\d\d?(?!\d).*|\d\d?[./-]\d\d?[./-]20\d\d(?!\d).*")
_IDENTIFIER = re.compile(r"(?=.*\d)[A-Za-z0-9_-]{4,40}")
_ROUND_NUMBER = re.compile(r"\d+0")
_INTEGER = re.compile(r"\d{1,7}(?:\.0)?", re.ASCII)
_MIN_MATCHING_SHARE = 0.95
_MIN_DISTANCE_PER_YEAR = 3_000
_MAX_DISTANCE_PER_YEAR = 40_000
_MIN_ODOMETER_ROWS = 4
_LARGE_SAMPLE_ROWS = 30
_MIN_CORRELATION_SMALL_SAMPLE = 0.8
_MIN_CORRELATION_LARGE_SAMPLE = 0.4


def parse_days(column: TextColumn) -> np.ndarray:
    """Return the day number of each row, or NaN."""
    return np.floor(DateColumn(column).to_timestamps("dmy", today=time.time()) / SECONDS_PER_DAY)


def holds_observation_dates(column: TextColumn) -> bool:
    """Whether rows come in runs of one past day each, as when daily scrapes are appended to a file."""
    if not column.is_present.all() or compute_share(column.sample, _FULL_DATE.fullmatch) < 1:
        return False
    days = parse_days(column)
    if np.isnan(days).any() or days.max() > time.time() / SECONDS_PER_DAY + 1:
        return False
    run_count = 1 + np.count_nonzero(np.diff(days))
    is_grouped = run_count == len(np.unique(days)) and run_count <= len(days) / 2
    # A file sorted by month of registration or inspection also comes in runs.
    dates = days.astype("datetime64[D]")
    holds_months = run_count > 1 and np.all(dates == dates.astype("datetime64[M]"))
    return bool(is_grouped and not holds_months)


def holds_ad_ids(column: TextColumn, days: np.ndarray | None, must_recur: bool) -> bool:
    """Whether cells are codes that occur once a day. With `must_recur`, some must also occur on several days.

    `days` has shape (n_rows,), or is None for a file without dates.
    """
    if column.is_present.mean() < _MIN_MATCHING_SHARE or compute_share(column.sample, _IDENTIFIER.fullmatch) < 1:
        return False
    keys = column.index.astype(np.int64)
    if days is not None:
        keys = keys + len(column.values) * np.nan_to_num(days).astype(np.int64)
    key_count = len(np.unique(keys))
    if key_count < _MIN_MATCHING_SHARE * len(column):
        return False
    if not must_recur:
        return True
    # Prices and odometers also recur for one car, but vary in length or are round.
    lengths = set(map(len, column.sample))
    is_code = len(lengths) == 1 and min(lengths) > 6 and compute_share(column.sample, _ROUND_NUMBER.fullmatch) < 0.5
    return is_code and key_count > len(column.values)


def holds_odometers(column: TextColumn, years: np.ndarray) -> bool:
    """Whether cells are integers that grow with the age of the car at a typical annual distance.

    `years` has shape (n_rows,).
    """
    if compute_share(column.sample, _INTEGER.fullmatch) < _MIN_MATCHING_SHARE:
        return False
    distances = column.parse_numbers(lambda text: float(text) if _INTEGER.fullmatch(text) else None)
    known = np.isfinite(distances) & np.isfinite(years)
    distances = distances[known]
    years = years[known]
    if len(years) < _MIN_ODOMETER_ROWS or not np.ptp(years) or not np.ptp(distances):
        return False
    ages = np.quantile(years, 0.99) - years + 2
    if not _MIN_DISTANCE_PER_YEAR <= np.median(distances / ages) <= _MAX_DISTANCE_PER_YEAR:
        return False
    is_large = len(years) >= _LARGE_SAMPLE_ROWS
    min_correlation = _MIN_CORRELATION_LARGE_SAMPLE if is_large else _MIN_CORRELATION_SMALL_SAMPLE
    return bool(np.corrcoef(_get_ranks(ages), _get_ranks(distances))[0, 1] >= min_correlation)


def _get_ranks(values: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(values), values)
