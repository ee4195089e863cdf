"""Compares tonight's listings with those that a model last saw."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from carprice.pricing.cross_fitting import SortedLookup
from carprice.pricing.incremental.state import ListingRecords
from carprice.pricing.input_frame import get_listing_ids, get_numbers, is_comparable, is_own_stock
from carprice.pricing.input_hashes import hash_descriptions
from carprice.pricing.price_model import PriceModel


@dataclass(frozen=True)
class ListingChanges:
    """Each array has one entry per listing of tonight, unless noted."""

    description_hashes: np.ndarray
    previous_rows: np.ndarray  # the row in the model's `SmoothedValues` and `ListingRecords`, or -1 for a new listing
    training_rows: np.ndarray  # or -1
    is_redescribed: np.ndarray  # True for a new listing too
    is_changed: np.ndarray  # in its description or its price
    is_trainable: np.ndarray
    removed_training_rows: np.ndarray  # those whose listing is gone, or no longer has a market price

    @classmethod
    def detect(cls, cars: pd.DataFrame, model: PriceModel, records: ListingRecords) -> Self:
        description_hashes = hash_descriptions(cars)
        previous_rows = SortedLookup(model.smoothed_values.ids).find_rows(get_listing_ids(cars))
        previous_hashes = model.smoothed_values.description_hashes[previous_rows]
        is_redescribed = (previous_rows < 0) | (previous_hashes != description_hashes)
        is_repriced = np.nan_to_num(get_numbers(cars, "price")) != np.nan_to_num(records.prices[previous_rows])
        is_changed = is_redescribed | is_repriced
        is_scale_error = records.is_scale_error[previous_rows] & ~is_changed
        is_trainable = is_comparable(cars, model.currency) & ~is_own_stock(cars) & ~is_scale_error
        training_rows = model.training_listings.find_rows(cars)
        is_removed = np.ones(len(model.training_listings.ids), bool)
        is_removed[training_rows[is_trainable & (training_rows >= 0)]] = False
        return cls(
            description_hashes,
            previous_rows,
            training_rows,
            is_redescribed,
            is_changed,
            is_trainable,
            np.flatnonzero(is_removed),
        )

    @property
    def changed_price_count(self) -> int:
        """The number of market prices that were added, changed or removed."""
        return int((self.is_changed & self.is_trainable).sum()) + len(self.removed_training_rows)
