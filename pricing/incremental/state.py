"""What a model records of its input, so that an update can find what changed. No valuation reads it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from carprice.core.ratings import MAX_RATED_PRICE_AGE_DAYS
from carprice.pricing.incremental.markups import SellerMarkups
from carprice.pricing.input_frame import get_epoch_days, get_numbers
from carprice.pricing.input_hashes import hash_columns
from carprice.pricing.models.hedonic_baseline import HedonicBaseline
from carprice.pricing.scores import TrainingScores


@dataclass(frozen=True)
class ListingRecords:
    """One record per listing, trained on or not. Each array has shape (n_listings,)."""

    prices: np.ndarray
    is_price_expired: np.ndarray  # too old to be rated
    is_scale_error: np.ndarray
    sort_keys: np.ndarray  # where the listing belongs among the training rows
    # The error of a new price, or the change of a known one, that the Gaussian process has yet to learn. In log price.
    pending_shifts: np.ndarray

    @classmethod
    def build(cls, cars: pd.DataFrame, day: float, sort_keys: np.ndarray, is_scale_error: np.ndarray) -> Self:
        pending_shifts = np.zeros(len(cars), np.float16)
        return cls(
            get_numbers(cars, "price"), find_expired_prices(cars, day), is_scale_error, sort_keys, pending_shifts
        )

    def take(self, rows: np.ndarray) -> "ListingRecords":
        return ListingRecords(**{field: column[rows] for field, column in vars(self).items()})


@dataclass(frozen=True)
class UpdateState:
    listings: ListingRecords  # in the order of `SmoothedValues.ids`
    targets: np.ndarray  # (n_training_rows,): log price without its markup, at the price level of the full fit
    row_scores: np.ndarray  # (n_training_rows, 3), as from `compute_row_scores`
    block_boundaries: np.ndarray  # (n_blocks + 1,): the training rows at which the blocks start, without their overlap
    sellers: SellerMarkups
    index_baseline: HedonicBaseline  # `PriceModel.baseline` with the extra columns, which other markets lack
    source_kind_hashes: np.ndarray  # the distinct pairs of source and price kind that have prices, ascending
    source_markets: list[str]  # the markets that the full fit could borrow from
    scores: TrainingScores
    full_fit_day: float
    changed_count: int = 0  # prices added, changed or removed since the full fit
    rotation_start: float = 0  # the share of the training rows before those that the next update solves in any case


def find_expired_prices(cars: pd.DataFrame, day: float) -> np.ndarray:
    return day - get_epoch_days(cars, "seen_at") > MAX_RATED_PRICE_AGE_DAYS


def list_source_kinds(cars: pd.DataFrame, mask: np.ndarray) -> np.ndarray:
    """Return `UpdateState.source_kind_hashes` for the rows in `mask`."""
    return np.sort(pd.unique(hash_columns(cars, ["source", "price_kind"])[mask]))
