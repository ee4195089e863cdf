"""Keeps each dealer's markup as a running mean between two full fits."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from carprice.pricing.cross_fitting import SortedLookup, stable_hash
from carprice.pricing.features.extra_columns import parse_columns
from carprice.pricing.input_frame import get_strings
from carprice.pricing.input_hashes import hash_columns

SHIFT_PSEUDO_COUNT = 1  # shrinks a small seller's shift toward zero


@dataclass(frozen=True)
class SellerMarkups:
    """A seller is a source, or a value of `columns` within it. Each array has shape (n_sellers,)."""

    columns: list[str]  # of `extras`
    seller_hashes: np.ndarray  # ascending
    row_counts: np.ndarray
    fitted_markups: np.ndarray  # of the full fit
    shifts: np.ndarray  # the change in the seller's mean log price since then
    is_dealer: np.ndarray  # set once the seller has a shift

    @classmethod
    def build(cls, columns: list[str], cars: pd.DataFrame, rows: np.ndarray, markups: np.ndarray) -> Self:
        """Average the `markups` (n_rows,) of the `rows` of `cars` by seller."""
        table = pd.Series(markups).groupby(_identify_sellers(cars, columns)[0][rows]).agg(["size", "mean"])
        no_shifts = np.zeros(len(table))
        row_counts = table["size"].to_numpy()
        return cls(columns, table.index.to_numpy(), row_counts, table["mean"].to_numpy(), no_shifts, no_shifts > 0)

    def update(self, cars: pd.DataFrame, shifts: np.ndarray, is_new: np.ndarray, dealer_sources: list[str]) -> Self:
        """Add the changed listings `cars`. `shifts` holds the residual of a new price, or the change of a known one."""
        hashes, is_named = _identify_sellers(cars, self.columns)
        is_dealer = is_named | cars["source"].isin(dealer_sources).to_numpy()
        seller_hashes = np.union1d(self.seller_hashes, hashes)
        known = np.searchsorted(seller_hashes, self.seller_hashes)
        changed = np.searchsorted(seller_hashes, hashes)

        def sum_by_seller(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
            return np.bincount(rows, values, len(seller_hashes))

        row_counts = (sum_by_seller(known, self.row_counts) + sum_by_seller(changed, is_new)).astype(int)
        mean_shifts = sum_by_seller(changed, shifts) / (row_counts + SHIFT_PSEUDO_COUNT)
        return replace(
            self,
            seller_hashes=seller_hashes,
            row_counts=row_counts,
            fitted_markups=sum_by_seller(known, self.fitted_markups),
            shifts=sum_by_seller(known, self.shifts) + mean_shifts,
            is_dealer=sum_by_seller(known, self.is_dealer) + sum_by_seller(changed, is_dealer) > 0,
        )

    def get_markups(self, cars: pd.DataFrame) -> np.ndarray:
        return self._look_up(cars, self.fitted_markups + self._compute_changes())

    def get_markup_changes(self, cars: pd.DataFrame) -> np.ndarray:
        """Return the change in each car's markup since the full fit."""
        return self._look_up(cars, self._compute_changes())

    def _compute_changes(self) -> np.ndarray:
        """Return each dealer's shift beyond that of the middle half of the prices, which is the market's."""
        order = np.argsort(self.shifts)
        shares = np.r_[0, self.row_counts[order].cumsum()] / self.row_counts.sum()
        market_shift = np.average(self.shifts[order], weights=np.diff(shares.clip(0.25, 0.75)))
        return (self.shifts - market_shift) * self.is_dealer

    def _look_up(self, cars: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        rows = SortedLookup(self.seller_hashes).find_rows(_identify_sellers(cars, self.columns)[0])
        return np.where(rows >= 0, values[rows], 0)


def _identify_sellers(cars: pd.DataFrame, columns: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return a hash of each car's seller, and a mask of the cars that name one in the `columns` of `extras`."""
    source_hashes = hash_columns(cars, ["source"])
    if not columns:
        return source_hashes, np.zeros(len(cars), bool)
    names = list(parse_columns(get_strings(cars, "extras"), columns).values())
    return source_hashes ^ stable_hash(*names), np.any([values != "" for values in names], axis=0)
