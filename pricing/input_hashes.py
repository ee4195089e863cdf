"""Hashes the rows of an input frame, to detect the listings that changed between two nights."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from carprice.pricing.cross_fitting import ODOMETER_BAND_KM
from carprice.pricing.input_frame import (
    INPUT_COLUMNS,
    LIST_COLUMNS,
    TEXT_COLUMNS,
    TIMESTAMP_COLUMNS,
    get_joined_lists,
    get_numbers,
)

_DESCRIPTION_COLUMNS = [name for name in INPUT_COLUMNS if name not in ("listing_id", "price", *TIMESTAMP_COLUMNS)]
_IDENTITY_COLUMNS = ("make", "model", "trim", "condition", "price_kind", "year", "power_kw")
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_descriptions(cars: pd.DataFrame) -> np.ndarray:
    """Return a hash of every input of each car but its ID, price and dates."""
    return hash_columns(cars, _DESCRIPTION_COLUMNS)


def hash_identities(cars: pd.DataFrame) -> np.ndarray:
    """Return a hash of the fields whose change makes a listing another car."""
    odometer_bands = np.nan_to_num(get_numbers(cars, "odometer_km") // ODOMETER_BAND_KM, nan=-1)
    return hash_columns(cars, _IDENTITY_COLUMNS) ^ pd.util.hash_array(odometer_bands)


def hash_columns(cars: pd.DataFrame, columns: Iterable[str]) -> np.ndarray:
    """Return a uint64 hash of each row that does not depend on the columns' dtypes. Null text equals empty text."""
    hashes = np.zeros(len(cars), np.uint64)
    for column in columns:
        hashes *= _HASH_MULTIPLIER
        hashes += _hash_column(cars, column)
    return hashes


def _hash_column(cars: pd.DataFrame, column: str) -> np.ndarray:
    if column not in (*TEXT_COLUMNS, *LIST_COLUMNS):
        # Single precision, so that a number is the same whether or not it was stored as `real`.
        return pd.util.hash_array(np.nan_to_num(get_numbers(cars, column), nan=-1).astype(np.float32))
    holds_lists = column in LIST_COLUMNS and cars[column].dtype == object
    codes, distinct = pd.factorize(get_joined_lists(cars, column) if holds_lists else cars[column])
    texts = np.append(np.asarray(distinct, object), "")  # the code of null is -1
    if column in LIST_COLUMNS:
        texts = get_joined_lists(pd.DataFrame({column: texts}), column)
    return pd.util.hash_array(texts, categorize=False)[codes]
