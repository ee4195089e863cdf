"""Smooths each listing's value from one night to the next.

A few more ads move the estimate of a rare car by several percent, which is noise against its error. So a listing's
value follows the whole market at once, and the rest of its change at a limited rate. A listing that an update
does not value again is *carried*: it follows the market alone, and keeps its interval.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from carprice.pricing.cross_fitting import SortedLookup
from carprice.pricing.input_frame import NO_ID, get_listing_ids
from carprice.pricing.input_hashes import hash_descriptions

# In log price. With these, a lasting change of any size is followed to within 1% in seven days.
DAILY_FOLLOW_SHARE = 0.4
MAX_DAILY_STEP = 0.015
MAX_LAG = 0.09
MAX_SMOOTHED_DAYS = 7


@dataclass(frozen=True)
class SmoothedValues:
    """The value of every listing when the model was fitted or updated. Each array has one row per listing."""

    ids: np.ndarray  # ascending
    car_hashes: np.ndarray  # of the fields that identify the car, so that a corrected car is not smoothed
    log_values: np.ndarray  # on the model's `as_of`, including `lags`
    lags: np.ndarray  # the smoothed minus the estimated log value
    description_hashes: np.ndarray
    quantile_offsets: np.ndarray  # (n_listings, n_quantiles)
    is_carried: np.ndarray

    @classmethod
    def create_empty(cls) -> Self:
        dtypes = (np.int64, np.uint32, np.float32, np.float32, np.uint64, np.float16, bool)
        return cls(*(np.zeros(0, dtype) for dtype in dtypes))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(**{field: column[rows] for field, column in vars(self).items()})

    def update(self, ids: np.ndarray, car_hashes: np.ndarray, log_values: np.ndarray, day_count: int) -> Self:
        """Return the smoothed values of listings whose estimates are `log_values`, `day_count` days later."""
        car_hashes = car_hashes.astype(np.uint32)
        previous_rows = SortedLookup(self.ids).find_rows(ids)
        rows = np.flatnonzero(previous_rows >= 0)
        rows = rows[self.car_hashes[previous_rows[rows]] == car_hashes[rows]]
        lags = np.zeros(len(ids), np.float32)
        if len(rows):
            changes = log_values[rows] - self.log_values[previous_rows[rows]]
            lags[rows] = _compute_lags(changes - np.median(changes), day_count)
        stored = order_stored_rows(ids)
        return replace(
            self.create_empty(),
            ids=ids[stored],
            car_hashes=car_hashes[stored],
            log_values=(log_values + lags)[stored].astype(np.float32),
            lags=lags[stored],
        )

    def add_intervals(self, ids: np.ndarray, description_hashes: np.ndarray, quantile_offsets: np.ndarray) -> Self:
        """Complete the result of `update`. The arguments have one row for each of the same `ids`."""
        stored = order_stored_rows(ids)
        return replace(
            self,
            description_hashes=description_hashes[stored],
            quantile_offsets=quantile_offsets[stored].astype(np.float16),
            is_carried=np.zeros(len(stored), bool),
        )

    def add_carried(self, previous: "SmoothedValues", log_drift: float) -> Self:
        """Return these listings and those of `previous`, whose values change by `log_drift`."""
        log_values = previous.log_values + np.float32(log_drift)
        carried = replace(previous, log_values=log_values, is_carried=np.ones(len(log_values), bool))
        columns = {field: np.concatenate([column, getattr(carried, field)]) for field, column in vars(self).items()}
        return type(self)(**columns).take(np.argsort(columns["ids"], kind="stable"))

    def restore_carried(
        self, cars: pd.DataFrame, mask: np.ndarray, log_values: np.ndarray, quantile_offsets: np.ndarray
    ) -> None:
        """Overwrite the last two arguments with the stored values, for the unchanged carried listings in `mask`."""
        stored_rows = SortedLookup(self.ids).find_rows(get_listing_ids(cars))
        rows = np.flatnonzero(mask & (stored_rows >= 0))
        rows = rows[self.is_carried[stored_rows[rows]]]
        if len(rows):
            rows = rows[self.description_hashes[stored_rows[rows]] == hash_descriptions(cars.iloc[rows])]
            log_values[rows] = self.log_values[stored_rows[rows]]
            quantile_offsets[rows] = self.quantile_offsets[stored_rows[rows]]

    def get_lags(self, ids: np.ndarray) -> np.ndarray:
        """Return the lag of each listing, or 0 for an unknown ID."""
        rows = SortedLookup(self.ids).find_rows(ids)
        lags = np.zeros(len(ids))
        lags[rows >= 0] = self.lags[rows[rows >= 0]]
        return lags


def order_stored_rows(ids: np.ndarray) -> np.ndarray:
    """Return the rows that have an ID, in its order."""
    rows = np.flatnonzero(ids != NO_ID)
    return rows[np.argsort(ids[rows])]


def _compute_lags(changes: np.ndarray, day_count: int) -> np.ndarray:
    """Return the negated part of each change that has not been followed after `day_count` days."""
    remainders = changes
    for _ in range(day_count):
        steps = (DAILY_FOLLOW_SHARE * remainders).clip(-MAX_DAILY_STEP, MAX_DAILY_STEP)
        remainders = (remainders - steps).clip(-MAX_LAG, MAX_LAG)
    return -remainders.clip(-MAX_LAG, MAX_LAG)
