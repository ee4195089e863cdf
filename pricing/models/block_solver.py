"""Solves one block of the Gaussian process, and derives every held-out prediction from its precision matrix.

With precision P and dual coefficients a, leaving out the rows G gives them the residuals r = inv(P[G, G]) @ a[G],
and changes the dual coefficients by -P[:, G] @ r.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from carprice.pricing.cross_fitting import FULL_DATA_SPLIT
from carprice.pricing.models.cholesky import compute_inverse_cholesky, compute_precision
from carprice.pricing.models.kernel import STUDENT_T_DOF

MIN_PARTIAL_CORRELATION = 0.02  # leaving out a row does not change the robust weight of a row below this


@dataclass(frozen=True)
class BlockSolution:
    dual_coefficients: np.ndarray  # (n_rows, n_splits)
    # (n_rows, n_splits): each row's residual when it and the split's held-out fold are left out.
    loo_residuals: np.ndarray
    holdout_coefficients: np.ndarray  # (n_rows, n_rows): for each row, all dual coefficients without its group


def solve_block(
    covariance: np.ndarray,
    variance: np.ndarray,
    target: np.ndarray,
    noise: np.ndarray,
    folds: np.ndarray,
    groups: np.ndarray,
) -> BlockSolution:
    """Solve for each column of `target` (n_rows, n_splits). `variance` replaces the diagonal of `covariance`."""
    target = target.astype(np.float32)
    unshared_variance = (variance - covariance.diagonal()).clip(0)
    # One reweighting step for Student's t noise: a first solve finds the outliers, and their noise is increased.
    group_pairs = _GroupPairs(groups)
    noise_factors, rows, columns, factor_changes = _compute_noise_factors(
        compute_precision(covariance, noise + unshared_variance), target[:, FULL_DATA_SPLIT], group_pairs
    )
    precision = compute_precision(covariance, noise * noise_factors + unshared_variance)
    dual_coefficients = precision @ target
    group_inverses = group_pairs.invert_submatrices(precision)

    fold_coefficients = dual_coefficients[group_pairs.columns, folds[group_pairs.rows]]
    coefficients = group_pairs.compute_holdout_weights(group_inverses, fold_coefficients) @ precision
    coefficients += np.ascontiguousarray(dual_coefficients.T)[folds]
    # A row also makes its neighbors look more or less like outliers. Each such change is a rank-one update.
    noise_changes = noise[columns] * factor_changes
    updates = -coefficients[rows, columns] * noise_changes / (1 + noise_changes * precision.diagonal()[columns])
    coefficients += _build_sparse_matrix(updates, rows, columns, len(precision)) @ precision
    updated_coefficients = coefficients[group_pairs.rows, group_pairs.columns]
    coefficients += group_pairs.compute_holdout_weights(group_inverses, updated_coefficients) @ precision
    return BlockSolution(dual_coefficients, _compute_loo_residuals(precision, dual_coefficients, folds), coefficients)


class _GroupPairs:
    """The pairs of rows that share a group, as `rows` and `columns` (n_pairs,) in row-major order."""

    def __init__(self, groups: np.ndarray) -> None:
        self.groups = groups
        self.rows, self.columns = _find_true_entries(groups[:, None] == groups)
        sizes = np.bincount(self.rows)
        first_pairs = sizes.cumsum() - sizes
        is_first_member = self.columns[first_pairs] == np.arange(len(groups))
        # For each group size, the pair indices (n_groups, size, size) of the groups' submatrices.
        self._submatrix_pairs = []
        for size in np.unique(sizes):
            members = self.columns[first_pairs[is_first_member & (sizes == size), None] + np.arange(size)]
            self._submatrix_pairs.append(first_pairs[members][:, :, None] + np.arange(size))

    def invert_submatrices(self, precision: np.ndarray) -> list[np.ndarray]:
        """Return inv(P[G, G]) of every group, as one array (n_groups, size, size) per group size."""
        entries = precision[self.rows, self.columns].astype(float)
        return [
            np.linalg.inv(entries[pairs]) if pairs.shape[1] > 1 else 1 / entries[pairs]
            for pairs in self._submatrix_pairs
        ]

    def compute_holdout_weights(self, inverses: list[np.ndarray], coefficients: np.ndarray) -> sparse.csr_array:
        """Return W, such that row i of W @ P is the change in the dual coefficients without the group of row i.

        `coefficients` (n_pairs,) holds, for each row, the dual coefficients of its group's members.
        """
        residuals = np.empty(len(coefficients))
        for pairs, inverse in zip(self._submatrix_pairs, inverses, strict=True):
            residuals[pairs] = coefficients[pairs] @ inverse
        return _build_sparse_matrix(-residuals, self.rows, self.columns, len(self.groups))


def _find_true_entries(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `np.nonzero` for a matrix, several times as fast."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def _build_sparse_matrix(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: int) -> sparse.csr_array:
    """Return a square matrix from its entries in row-major order."""
    row_offsets = np.searchsorted(rows, np.arange(size + 1))
    return sparse.csr_array((values.astype(np.float32), columns, row_offsets), shape=(size, size))


def _compute_noise_factors(
    precision: np.ndarray, target: np.ndarray, group_pairs: _GroupPairs
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's factor on its noise variance, then pairs i, j and its change for j without the group of i."""
    coefficients = precision @ target
    diagonal = precision.diagonal()
    squared_scores = coefficients**2 / diagonal
    thresholds = np.sqrt(diagonal * np.float32(MIN_PARTIAL_CORRELATION))
    scaled = np.abs(precision)
    scaled *= 1 / thresholds
    rows, columns = _find_true_entries(scaled > thresholds[:, None])
    is_other_group = group_pairs.groups[rows] != group_pairs.groups[columns]
    rows = rows[is_other_group]
    columns = columns[is_other_group]
    weights = group_pairs.compute_holdout_weights(
        group_pairs.invert_submatrices(precision), coefficients[group_pairs.columns]
    )
    held_out_coefficients = coefficients[columns] + (weights @ precision)[rows, columns]
    held_out_diagonal = diagonal[columns] - precision[rows, columns] ** 2 / diagonal[rows]
    factor_changes = (held_out_coefficients**2 / held_out_diagonal - squared_scores[columns]) / (STUDENT_T_DOF + 1)
    return (STUDENT_T_DOF + squared_scores) / (STUDENT_T_DOF + 1), rows, columns, factor_changes


def _compute_loo_residuals(precision: np.ndarray, dual_coefficients: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return each split's leave-one-out residuals. The Schur complement of a fold is the precision without it."""
    residuals = dual_coefficients / precision.diagonal()[:, None]
    for fold in np.unique(folds):
        held_out_rows = np.flatnonzero(folds == fold)
        fold_precision = precision[held_out_rows]
        inverse_factor = compute_inverse_cholesky(fold_precision.take(held_out_rows, 1), np.zeros(len(held_out_rows)))
        projection = inverse_factor @ fold_precision
        whitened = inverse_factor @ dual_coefficients[held_out_rows, fold]
        remaining_precision = precision.diagonal() - np.einsum("ij,ij->j", projection, projection)
        remaining_precision[held_out_rows] = 1  # these rows are overwritten below
        residuals[:, fold] = (dual_coefficients[:, fold] - whitened @ projection) / remaining_precision
        residuals[held_out_rows, fold] = whitened @ inverse_factor
    return residuals
