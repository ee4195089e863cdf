"""Holds each listing's own price, and those of its duplicates, out of its value.

The Gaussian process leaves out only the listing's *group* of possible duplicates, in closed form. The other estimators
are fitted once per *split*: split `f` trains on all folds but `f`, and values the listings of fold `f`. FULL_DATA_SPLIT
trains on every fold, and values cars that are not in the database.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from carprice.pricing.input_frame import NO_ID, get_listing_ids, get_numbers, get_strings

FOLD_COUNT = 5
SPLIT_COUNT = FOLD_COUNT + 1
FULL_DATA_SPLIT = FOLD_COUNT
NO_GROUP = -1

# A reposted car keeps its make, model and year, and its odometer rises by at most this much.
MAX_REPOST_KM = 1_000
ODOMETER_BAND_KM = 2_000
MAX_CHAIN_KM = 5_000
# A larger cluster of near-duplicate keys is mostly distinct cars, so its duplicates must also agree in other fields.
MAX_SPARSE_CLUSTER_SIZE = 3
# An odometer reading that so many rows and model years share is a bin or a default, and identifies no car.
MIN_COMMON_READING_SHARE = 0.02
MIN_COMMON_READING_MODEL_YEARS = 5
_KM_SPAN = 2**26


def stable_hash(*columns: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each row of `columns` that is the same in every process and database."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        values = column if column.dtype == object else np.nan_to_num(column.astype(float), nan=-1)
        hashes = pd.util.hash_array(hashes * np.uint64(31) + pd.util.hash_array(values, categorize=len(values) > 100))
    return hashes


def assign_folds(keys: np.ndarray) -> np.ndarray:
    """Return the fold of each near-duplicate key. Near-duplicates share a fold; price and ID have no effect."""
    return (_hash_band(_find_chain_starts(keys)) % np.uint64(FOLD_COUNT)).astype(np.int8)


def compute_near_duplicate_keys(cars: pd.DataFrame) -> np.ndarray:
    """Return int64 keys that differ by the odometer difference within a model year, and by far more otherwise."""
    odometer_km = get_numbers(cars, "odometer_km")
    # Where the odometer is missing or near zero, only power distinguishes cars of one model year.
    power = np.where(odometer_km >= MAX_REPOST_KM, np.nan, get_numbers(cars, "power_kw").round())
    model_year_hash = stable_hash(
        get_strings(cars, "make"), get_strings(cars, "model"), get_numbers(cars, "year"), power
    )
    reading = np.nan_to_num(odometer_km.clip(0, _KM_SPAN / 4), nan=_KM_SPAN / 2)
    return (model_year_hash >> np.uint64(28)).astype(np.int64) * _KM_SPAN + reading.astype(np.int64)


def _compute_variant_hashes(cars: pd.DataFrame, keys: np.ndarray) -> np.ndarray:
    """Return a hash of each car's model year, odometer band, trim, fuel, transmission and power."""
    names = [get_strings(cars, field) for field in ("trim", "fuel", "transmission")]
    return _hash_band(keys) ^ stable_hash(*names, get_numbers(cars, "power_kw").round())


def _add_price_to_hashes(variant_hashes: np.ndarray, cars: pd.DataFrame) -> np.ndarray:
    return variant_hashes ^ stable_hash(get_numbers(cars, "price"))


def _count_equal_rows(values: np.ndarray) -> np.ndarray:
    """Return the number of occurrences of each of `values` (n_rows,)."""
    codes = pd.factorize(values)[0]
    return np.bincount(codes)[codes]


def _has_uninformative_odometer(keys: np.ndarray) -> np.ndarray:
    """Return a mask of the unused cars, and of those whose reading is common in the market."""
    readings = keys % _KM_SPAN
    distinct_keys, inverse = np.unique(keys, return_inverse=True)
    model_year_counts = _count_equal_rows(distinct_keys % _KM_SPAN)[inverse]
    is_frequent = _count_equal_rows(readings) >= MIN_COMMON_READING_SHARE * len(keys)
    return (readings < MAX_REPOST_KM) | (is_frequent & (model_year_counts >= MIN_COMMON_READING_MODEL_YEARS))


def _hash_band(keys: np.ndarray) -> np.ndarray:
    # The offset keeps rounded odometer readings away from the band boundaries.
    band = (keys % _KM_SPAN + ODOMETER_BAND_KM // 4) // ODOMETER_BAND_KM
    return stable_hash(keys // _KM_SPAN, band)


def _find_chain_starts(keys: np.ndarray) -> np.ndarray:
    """Map each key to the lowest in its chain of close readings, so that no band boundary splits near-duplicates.

    A chain longer than MAX_CHAIN_KM holds many distinct cars, where one duplicate has little effect. It keeps its keys.
    """
    distinct, inverse = np.unique(keys, return_inverse=True)
    is_start = np.r_[True, np.diff(distinct) > MAX_REPOST_KM]
    chain = is_start.cumsum() - 1
    lowest = distinct[is_start][chain]
    highest = distinct[np.roll(is_start, -1)][chain]
    return np.where(highest - lowest <= MAX_CHAIN_KM, lowest, distinct)[inverse]


@dataclass(frozen=True)
class SortedLookup:
    """Finds rows by binary search."""

    sorted_values: np.ndarray
    rows: np.ndarray | None = None  # the row of each sorted value, if that is not its index

    @classmethod
    def build(cls, values: np.ndarray) -> Self:
        order = np.argsort(values, kind="stable")
        return cls(values[order], order)

    def find_rows(self, queries: np.ndarray, tolerance: int = 0) -> np.ndarray:
        """Return the row of the value nearest to each query, or -1 if none is within `tolerance`."""
        values = self.sorted_values
        if not len(values):
            return np.full(len(queries), -1)
        indices = np.searchsorted(values, queries).clip(max=len(values) - 1)
        is_found = values[indices] == queries
        if tolerance:
            below = (indices - 1).clip(0)
            indices = np.where(queries - values[below] <= values[indices] - queries, below, indices)
            is_found = np.abs(values[indices] - queries) <= tolerance
        return np.where(is_found, indices if self.rows is None else self.rows[indices], -1)


@dataclass(frozen=True)
class Holdout:
    """What each car's value excludes. Each array has shape (n_rows,)."""

    splits: np.ndarray
    groups: np.ndarray
    training_rows: np.ndarray  # -1 for any other car, even one that duplicates a training row

    @property
    def is_training_row(self) -> np.ndarray:
        return self.training_rows >= 0

    def take(self, rows: np.ndarray | slice) -> "Holdout":
        return Holdout(self.splits[rows], self.groups[rows], self.training_rows[rows])


@dataclass(frozen=True)
class TrainingListings:
    """The listings that a model was trained on, in training order. Each array has shape (n_listings,)."""

    COLUMNS: ClassVar = [
        "listing_id", "make", "model", "trim", "fuel", "transmission", "year", "odometer_km", "power_kw", "price",
    ]  # fmt: skip

    ids: np.ndarray
    near_duplicate_keys: np.ndarray
    folds: np.ndarray
    log_prices: np.ndarray
    groups: np.ndarray  # consecutive codes; possible duplicates share one
    variant_hashes: np.ndarray  # 0 in a sparse cluster, where every near-duplicate key is a possible duplicate

    @classmethod
    def build(cls, cars: pd.DataFrame, folds: np.ndarray) -> Self:
        """Group the possible duplicates among the training rows `cars`, which need only COLUMNS."""
        keys = compute_near_duplicate_keys(cars)
        cluster_hashes = _hash_band(_find_chain_starts(keys))
        is_sparse = _count_equal_rows(cluster_hashes) <= MAX_SPARSE_CLUSTER_SIZE
        variant_hashes = _compute_variant_hashes(cars, keys)
        # Such cars, like a dealer's new stock, are each other's best comparables. Only an equal price marks a copy.
        is_fleet = _has_uninformative_odometer(keys) & (_count_equal_rows(variant_hashes) > MAX_SPARSE_CLUSTER_SIZE)
        variant_hashes = np.where(is_fleet, _add_price_to_hashes(variant_hashes, cars), variant_hashes)
        variant_hashes[is_sparse] = 0
        groups = pd.factorize(np.where(is_sparse, cluster_hashes, variant_hashes))[0].astype(np.int32)
        log_prices = np.log(get_numbers(cars, "price")).astype(np.float32)
        return cls(get_listing_ids(cars), keys, folds, log_prices, groups, variant_hashes)

    def has_same_prices(self, other: "TrainingListings") -> bool:
        return np.array_equal(self.ids, other.ids) and np.array_equal(self.log_prices, other.log_prices)

    def find_rows(self, cars: pd.DataFrame) -> np.ndarray:
        """Return each car's training row by `listing_id`, or -1."""
        ids = get_listing_ids(cars)
        return np.where(ids != NO_ID, self._id_lookup.find_rows(ids), -1)

    def select_holdout(self, cars: pd.DataFrame) -> Holdout:
        """Return what to exclude for each car: nothing, unless it has a `listing_id`."""
        is_stored = get_listing_ids(cars) != NO_ID
        rows = self.find_rows(cars) if is_stored.any() else np.full(len(cars), -1)
        return self.build_holdout(cars, rows, is_stored)

    def build_holdout(self, cars: pd.DataFrame, own_rows: np.ndarray, is_stored: np.ndarray) -> Holdout:
        """Exclude each car's training row in `own_rows`. Where that is -1 for a stored car, exclude its duplicate."""
        rows = own_rows.copy()
        unmatched = np.flatnonzero(is_stored & (rows < 0))
        if len(unmatched):
            rows[unmatched] = self.find_duplicate_rows(cars.iloc[unmatched])
        splits = np.where(rows >= 0, self.folds[rows], FULL_DATA_SPLIT)
        return Holdout(splits, np.where(rows >= 0, self.groups[rows], NO_GROUP), own_rows)

    def find_duplicate_rows(self, cars: pd.DataFrame) -> np.ndarray:
        """Return the training row of a possible duplicate of each car, or -1."""
        keys = compute_near_duplicate_keys(cars)
        nearest_rows = self._key_lookup.find_rows(keys, MAX_REPOST_KM)
        variant_hashes = _compute_variant_hashes(cars, keys)
        fleet_rows = self._variant_lookup.find_rows(_add_price_to_hashes(variant_hashes, cars))
        variant_rows = np.where(fleet_rows >= 0, fleet_rows, self._variant_lookup.find_rows(variant_hashes))
        return np.where((nearest_rows >= 0) & (self.variant_hashes[nearest_rows] == 0), nearest_rows, variant_rows)

    @cached_property
    def _id_lookup(self) -> SortedLookup:
        return SortedLookup.build(self.ids)

    @cached_property
    def _key_lookup(self) -> SortedLookup:
        return SortedLookup.build(self.near_duplicate_keys)

    @cached_property
    def _variant_lookup(self) -> SortedLookup:
        return SortedLookup.build(self.variant_hashes)


def make_train_mask(folds: np.ndarray) -> np.ndarray:
    """Return a mask of shape (n_rows, n_splits) that is True where the split trains on the row."""
    return folds[:, None] != np.arange(SPLIT_COUNT)


def select_out_of_fold(values: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Return each row's entry of `values` (n_rows, n_splits) in the column that `splits` (n_rows,) gives."""
    return values[np.arange(len(splits)), splits]
