"""Finds the prices that a row states for a day before its own, for the price history."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.cleaning.observation_dates import StatedDates
from carprice.ingest.hashing import hash_rows
from carprice.ingest.records import CARS_SCHEMA, NO_CARS, TIMESTAMP_TYPE


def build_earlier_prices(
    cars: pa.Table, stated: StatedDates, initial_prices: np.ndarray, is_accepted: np.ndarray
) -> pa.Table:
    """Return copies of rows of `cars`, dated at the initial price and at the start of the current price.

    `initial_prices` and the mask `is_accepted` have shape (n_rows,).
    """
    has_initial_price = np.isfinite(initial_prices)
    has_last_seen = np.isfinite(stated.times["last_seen"])
    if not (has_initial_price | has_last_seen).any():
        return NO_CARS
    seen_at = _get_seconds(cars["seen_at"])
    first_seen = _get_seconds(cars["first_seen"])
    prices = cars["price"].to_numpy()

    price_start = stated.times["changed_at"]
    row_start = stated.times["first_seen"]
    price_start = np.where(np.isnan(price_start) & _is_price_period(cars, row_start), row_start, price_start)
    has_start = has_last_seen & np.isfinite(prices) & (price_start < seen_at)
    has_start &= ~(has_initial_price & (price_start <= first_seen))
    has_initial_price &= first_seen < seen_at
    return pa.concat_tables(
        [
            _copy_rows(cars, has_initial_price & is_accepted, first_seen, initial_prices),
            _copy_rows(cars, has_start & is_accepted, price_start, prices),
        ]
    )


def _get_seconds(timestamps: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(timestamps.cast(pa.int64()).to_numpy() / 1e6)


def _is_price_period(cars: pa.Table, first_seen: np.ndarray) -> np.ndarray:
    """Mark the rows of ads that have several rows with different `first_seen`: one row for each price."""
    keys = hash_rows([cars[name] for name in ("source", "source_id", "url", "cells_hash")])
    _, ad_indices = np.unique(keys, return_inverse=True)
    earliest = np.full(len(keys), np.nan)
    latest = np.full(len(keys), np.nan)
    np.fmin.at(earliest, ad_indices, first_seen)
    np.fmax.at(latest, ad_indices, first_seen)
    return np.asarray((earliest < latest)[ad_indices])


def _copy_rows(cars: pa.Table, rows: np.ndarray, seconds: np.ndarray, prices: np.ndarray) -> pa.Table:
    copies = cars.filter(rows)
    seen_at = pa.array((seconds[rows] * 1e6).astype(np.int64), TIMESTAMP_TYPE)
    replacements = {
        "seen_at": seen_at,
        "first_seen": pc.if_else(pc.less(copies["first_seen"], seen_at), copies["first_seen"], seen_at),
        "last_seen": seen_at,
        "price": pa.array(prices[rows]),
        "status": pa.nulls(len(copies), pa.string()),
    }
    return pa.table([replacements.get(name, copies[name]) for name in CARS_SCHEMA.names], schema=CARS_SCHEMA)
