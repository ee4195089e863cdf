"""Weighted inner products between two sets of rows, computed densely for frequent columns and sparsely for the rest."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from carprice.pricing.sparse_entries import build_csr, compact_indices, concatenate_ranges, find_sorted

MIN_DENSE_ROW_SHARE = 0.02  # a token column is multiplied densely if over this share of the right rows have it


@dataclass(frozen=True)
class RowEntries:
    """Rows with sparse token columns and dense numeric columns. The first three arrays have shape (n_entries,)."""

    rows: np.ndarray  # ascending
    columns: np.ndarray
    values: np.ndarray
    numeric: np.ndarray  # (n_rows, n_numeric)

    def take(self, rows: slice) -> "RowEntries":
        start, stop, _ = rows.indices(len(self.numeric))
        entries = slice(*self.rows.searchsorted([start, stop]))
        return RowEntries(self.rows[entries] - start, self.columns[entries], self.values[entries], self.numeric[rows])


@dataclass(frozen=True)
class ColumnIndex:
    """The right rows of the products, stored by column."""

    frequent_columns: np.ndarray  # ascending, as is `rare_columns`
    dense: np.ndarray  # (n_frequent_columns + n_numeric, n_rows)
    rare_columns: np.ndarray
    rare_entries: sparse.csr_array  # (n_rare_columns, n_rows)

    @classmethod
    def build(cls, entries: RowEntries) -> Self:
        row_count = len(entries.numeric)
        columns, entry_columns = compact_indices(entries.columns)
        entry_counts = np.bincount(entry_columns, minlength=len(columns))
        is_frequent = entry_counts > MIN_DENSE_ROW_SHARE * row_count
        frequent_count = int(is_frequent.sum())
        is_dense_entry = is_frequent[entry_columns]
        dense = np.zeros((frequent_count + entries.numeric.shape[1], row_count), np.float32)
        dense_rows = (is_frequent.cumsum() - 1)[entry_columns[is_dense_entry]]
        dense[dense_rows, entries.rows[is_dense_entry]] = entries.values[is_dense_entry]
        dense[frequent_count:] = entries.numeric.T
        rare = np.flatnonzero(~is_dense_entry)
        rare = rare[entry_columns[rare].argsort(kind="stable")]
        rare_entries = build_csr(entries.values[rare], entries.rows[rare], entry_counts[~is_frequent], row_count)
        return cls(columns[is_frequent], dense, columns[~is_frequent], rare_entries)


class RowProducts:
    """The products of every left row with every right row, for several weightings of the columns.

    `token_weights` has shape (n_token_columns, n_weightings), and `numeric_weights` (n_numeric, n_weightings).
    The products are summed in `sum_dtype`, and returned in single precision.
    """

    def __init__(
        self,
        left: RowEntries,
        right: ColumnIndex,
        token_weights: np.ndarray,
        numeric_weights: np.ndarray,
        sum_dtype: type = np.float32,
    ) -> None:
        left_count = len(left.numeric)
        right_count = right.dense.shape[1]
        entries, dense_rows = find_sorted(right.frequent_columns, left.columns)
        left_dense = np.zeros((left_count, len(right.dense)), np.float32)
        left_dense[left.rows[entries], dense_rows] = left.values[entries]
        left_dense[:, len(right.frequent_columns) :] = left.numeric
        is_used = left_dense.any(axis=0)
        self._dense_weights = np.vstack([token_weights[right.frequent_columns], numeric_weights])[is_used].T
        self._left_dense = left_dense[:, is_used]
        # The last two rows are for `compute_shifted`.
        self._right_dense = np.ones((is_used.sum() + 2, right_count), sum_dtype)
        self._right_dense[:-2] = right.dense[is_used]

        # A pair is an entry of a left row and an entry of a right row in the same rare column.
        entries, rare_rows = find_sorted(right.rare_columns, left.columns)
        starts = right.rare_entries.indptr[rare_rows]
        self._pair_counts = right.rare_entries.indptr[rare_rows + 1] - starts
        right_entries = concatenate_ranges(starts, self._pair_counts)
        self._entry_weights = token_weights[left.columns[entries]].T * left.values[entries]
        self._pair_values = right.rare_entries.data[right_entries]
        self._pair_indices = (left.rows[entries] * right_count).repeat(self._pair_counts)
        self._pair_indices += right.rare_entries.indices[right_entries]

    def compute_scaled(self, weighting: int, right_factors: np.ndarray | None) -> np.ndarray:
        """Return the products (n_left, n_right), times `right_factors` (n_right,) if given."""
        products = (self._left_dense * self._dense_weights[weighting]) @ self._right_dense[:-2]
        products = products.astype(np.float32, copy=False)
        self._add_rare_products(products, self._entry_weights[weighting])
        if right_factors is not None:
            products *= right_factors
        return products

    def compute_shifted(
        self, weighting: int, factor: float, left_terms: np.ndarray, right_terms: np.ndarray
    ) -> np.ndarray:
        """Return `factor` times the products, plus `left_terms` (n_left,) and `right_terms` (n_right,)."""
        # One matrix product gives the dense part and both terms.
        left = np.ones((len(left_terms), len(self._right_dense)), np.float32)
        left[:, :-2] = self._left_dense * (factor * self._dense_weights[weighting])
        left[:, -2] = left_terms
        self._right_dense[-1] = right_terms
        products = (left @ self._right_dense).astype(np.float32, copy=False)
        self._add_rare_products(products, factor * self._entry_weights[weighting])
        return products

    def _add_rare_products(self, products: np.ndarray, entry_weights: np.ndarray) -> None:
        np.add.at(products.ravel(), self._pair_indices, entry_weights.repeat(self._pair_counts) * self._pair_values)
