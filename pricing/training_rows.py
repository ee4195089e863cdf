"""Selects the listings that a model learns from."""

import numpy as np
import pandas as pd

from carprice.pricing.cross_fitting import stable_hash
from carprice.pricing.errors import InsufficientDataError
from carprice.pricing.input_frame import (
    CATEGORICAL_COLUMNS,
    SPECIFICATION_COLUMNS,
    get_epoch_days,
    get_joined_lists,
    get_numbers,
    get_strings,
    is_comparable,
    is_own_stock,
)

MIN_TRAINING_ROWS = 20


def select_training_rows(cars: pd.DataFrame, currency: str) -> np.ndarray:
    """Return the rows with a market price in `currency`, without exact duplicates."""
    rows = drop_exact_duplicates(cars, np.flatnonzero(is_comparable(cars, currency) & ~is_own_stock(cars)))
    require_min_rows(len(rows))
    return rows


def drop_exact_duplicates(cars: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Return one of `rows` for each distinct car and price, in an order set by their content alone."""
    car_hash = _hash_cars(cars, rows)
    # The details only break ties, so they are hashed for the tied rows alone.
    is_tied = pd.Series(car_hash).duplicated(keep=False).to_numpy()
    tied_cars = cars.iloc[rows[is_tied]]
    details_hash = np.zeros(len(rows), np.uint64)
    details_hash[is_tied] = stable_hash(
        *(get_strings(tied_cars, field) for field in (*CATEGORICAL_COLUMNS, "vin", "extras")),
        get_joined_lists(tied_cars, "equipment"),
        *(get_numbers(tied_cars, field) for field in (*SPECIFICATION_COLUMNS, "registration_month")),
    )
    price = get_numbers(cars, "price")[rows]
    order = np.lexsort([price, details_hash, -get_epoch_days(cars, "seen_at")[rows], car_hash])
    is_duplicate = pd.DataFrame({"car": car_hash[order], "price": price[order]}).duplicated().to_numpy()
    return rows[order[~is_duplicate]]


def find_exact_duplicates(cars: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Return a mask of `rows` and of the listings with the same car and price as one of them."""
    price = get_numbers(cars, "price")
    mask = np.isin(price, price[rows])
    if len(rows):
        candidates = np.flatnonzero(mask)
        hashes = _hash_cars(cars, candidates) ^ stable_hash(price[candidates])
        mask[candidates] = np.isin(hashes, hashes[np.isin(candidates, rows)])
    return mask


def _hash_cars(cars: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    names = (get_strings(cars, field)[rows] for field in ("make", "model", "trim", "title", "price_kind"))
    return stable_hash(*names, *(get_numbers(cars, field)[rows] for field in ("year", "odometer_km", "power_kw")))


def require_min_rows(row_count: int) -> None:
    if row_count < MIN_TRAINING_ROWS:
        raise InsufficientDataError(
            f"too few prices to train a model: expected at least {MIN_TRAINING_ROWS}, got {row_count}",
            count=row_count,
            minimum=MIN_TRAINING_ROWS,
        )


def get_newest_day(cars: pd.DataFrame, rows: np.ndarray) -> float:
    observed_days = np.r_[get_epoch_days(cars, "seen_at")[rows], get_epoch_days(cars, "last_seen")[rows]]
    if np.isnan(observed_days).all():
        raise InsufficientDataError("no priced listing has a seen_at or last_seen date")
    return float(np.nanmax(observed_days))
