"""The model's input: a DataFrame with one row per car and the columns of INPUT_COLUMNS."""

import datetime as dt
from collections.abc import Iterable

import numpy as np
import pandas as pd

from carprice.pricing.errors import MissingColumnError

DAYS_PER_YEAR = 365.25
DAYS_PER_MONTH = DAYS_PER_YEAR / 12
DEFAULT_PRICE_KIND = "asking"
DAMAGED = "damaged"  # a value of `condition`
NO_ID = -1
MAX_CONVERTED_ROW_COUNT = 50
_EMPTY_STRING = np.array("", object)
_EPOCH = dt.date(1970, 1, 1)

CATEGORICAL_COLUMNS = (
    "make", "fuel", "transmission", "body", "seller_type", "region", "city", "source", "price_kind",
    "condition", "drivetrain",
)  # fmt: skip
SPECIFICATION_COLUMNS = (
    "power_kw", "engine_cc", "torque_nm", "torque_rpm", "consumption_l_per_100km", "seats", "owners",
)  # fmt: skip
TEXT_COLUMNS = (*CATEGORICAL_COLUMNS, "model", "trim", "title", "vin", "currency", "extras")
NUMERIC_COLUMNS = (*SPECIFICATION_COLUMNS, "listing_id", "price", "year", "registration_month", "odometer_km")
BOOLEAN_COLUMNS = ("own", "vat_included")
LIST_COLUMNS = ("equipment",)
TIMESTAMP_COLUMNS = ("seen_at", "first_seen", "last_seen")
# Every column is required, and any value may be null.
INPUT_COLUMNS = (*TEXT_COLUMNS, *NUMERIC_COLUMNS, *BOOLEAN_COLUMNS, *LIST_COLUMNS, *TIMESTAMP_COLUMNS)


def add_missing_columns(cars: pd.DataFrame) -> pd.DataFrame:
    """Return `cars` with a null column for each of INPUT_COLUMNS that it lacks, for partly described cars."""
    missing = [column for column in INPUT_COLUMNS if column not in cars]
    return cars.reindex(columns=[*cars.columns, *missing])


def require_columns(cars: pd.DataFrame, columns: Iterable[str] = INPUT_COLUMNS) -> None:
    """Raise MissingColumnError if `cars` lacks any of `columns`."""
    present = cars.cells if isinstance(cars, _ConvertedFrame) else cars.columns
    if missing := [column for column in columns if column not in present]:
        raise MissingColumnError(missing)


class _ConvertedFrame(pd.DataFrame):
    """A frame that also holds its cells as Python objects. A frame derived from it is a plain DataFrame."""

    cells: dict[str, tuple[np.ndarray, np.ndarray]]  # the values and the null mask of each column


def convert_columns(cars: pd.DataFrame) -> pd.DataFrame:
    """Return `cars` for read-only use by the getters below. For a few rows, this saves pandas' cost per column."""
    if len(cars) > MAX_CONVERTED_ROW_COUNT or isinstance(cars, _ConvertedFrame):
        return cars
    values = cars.to_numpy(object).T
    converted = _ConvertedFrame(cars)
    cells = dict(zip(cars.columns.tolist(), zip(values, pd.isna(values), strict=True), strict=True))
    object.__setattr__(converted, "cells", cells)  # pandas would take the attribute for a new column
    return converted


def _get_cells(cars: pd.DataFrame, column: str, dtype: type | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of `column` and its null mask."""
    if isinstance(cars, _ConvertedFrame) and column in cars.cells:
        return cars.cells[column]
    require_columns(cars, [column])
    array = cars[column].array
    return np.asarray(array, dtype), np.asarray(array.isna())


def get_numbers(cars: pd.DataFrame, column: str) -> np.ndarray:
    """Return `column` as floats, with NaN for null."""
    values, is_null = _get_cells(cars, column)
    return (np.where(is_null, np.nan, values) if values.dtype == object else values).astype(float, copy=False)


def get_strings(cars: pd.DataFrame, column: str) -> np.ndarray:
    """Return `column` as an object array of strings, with "" for null."""
    if len(cars) > MAX_CONVERTED_ROW_COUNT and column in cars and isinstance(cars[column].dtype, pd.StringDtype):
        # Equal cells share one object, which is created and hashed once.
        codes, distinct = cars[column].array.factorize()
        return np.append(np.asarray(distinct, object), _EMPTY_STRING)[codes]
    values, is_null = _get_cells(cars, column, object)
    return np.where(is_null, _EMPTY_STRING, values)


def factorize_strings(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the code of each of `values`, which has no null, and the distinct values in order of occurrence."""
    return (np.zeros(1, np.intp), values) if len(values) == 1 else pd.factorize(values)


def factorize_tuples(*columns: np.ndarray) -> tuple[np.ndarray, list[tuple]]:
    """Return the code of each row of `columns`, and the distinct rows in order of occurrence."""
    codes = np.zeros(len(columns[0]), np.intp)
    if len(codes) == 1:
        return codes, [tuple(column[0] for column in columns)]
    for column in columns:
        column_codes, distinct = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(distinct) + column_codes)[0]
    rows = np.empty(codes.max(initial=-1) + 1, np.intp)
    rows[codes] = np.arange(len(codes))
    return codes, list(zip(*(column[rows].tolist() for column in columns), strict=True))


def get_joined_lists(cars: pd.DataFrame, column: str) -> np.ndarray:
    """Return a column of string lists, or of PostgreSQL array literals, as comma-separated strings."""
    values = get_strings(cars, column)
    holds_strings = len(cars) > MAX_CONVERTED_ROW_COUNT and isinstance(cars[column].dtype, pd.StringDtype)
    codes, values = pd.factorize(values) if holds_strings else (slice(None), values)
    joined = (value.strip("{}").replace('"', "") if isinstance(value, str) else ",".join(value) for value in values)
    return np.fromiter(joined, object, len(values))[codes]


def get_epoch_days(cars: pd.DataFrame, column: str) -> np.ndarray:
    """Return a timestamp column as whole days since 1970-01-01 UTC, with NaN for null."""
    if isinstance(cars, _ConvertedFrame) and _get_cells(cars, column)[1].all():
        return np.full(len(cars), np.nan)
    require_columns(cars, [column])
    timestamps = cars[column].array
    if not isinstance(timestamps, pd.arrays.DatetimeArray):
        timestamps = pd.to_datetime(timestamps, utc=True).array
    days = np.asarray(timestamps, "datetime64[D]")  # in UTC
    return np.where(np.isnat(days), np.nan, days.astype(float))


def get_listing_ids(cars: pd.DataFrame) -> np.ndarray:
    return fill_missing(get_numbers(cars, "listing_id"), NO_ID).astype(np.int64)


def fill_missing(values: np.ndarray, fill_value: float) -> np.ndarray:
    return np.where(np.isnan(values), fill_value, values)


def to_date(day: float) -> dt.date:
    return _EPOCH + dt.timedelta(days=int(day))


def to_day(date: dt.date) -> float:
    return float(date.toordinal() - _EPOCH.toordinal())


def is_comparable(cars: pd.DataFrame, currency: str) -> np.ndarray:
    """Return a mask of the prices that are comparable with a value: positive, in `currency`, and not net of VAT."""
    price = get_numbers(cars, "price")
    currencies = get_strings(cars, "currency")
    return (
        (price > 0)
        & np.isfinite(price)
        & ((currencies == currency) | (currencies == ""))
        & (get_numbers(cars, "vat_included") != 0)
    )


def infer_market_currency(cars: pd.DataFrame) -> str:
    """Return the most frequent currency of the priced listings. Ties are broken alphabetically."""
    currencies = get_strings(cars, "currency")[(get_numbers(cars, "price") > 0) & ~is_own_stock(cars)]
    codes, distinct = pd.factorize(currencies[currencies != ""], sort=True)
    return str(distinct[np.bincount(codes).argmax()]) if len(codes) else ""


def is_own_stock(cars: pd.DataFrame) -> np.ndarray:
    return get_numbers(cars, "own") == 1
