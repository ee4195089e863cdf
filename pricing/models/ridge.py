"""Robust ridge regression of log price, with an intercept and age and odometer slopes for every token.

The penalty pools partially: a rare model's slopes shrink toward its make's, and those toward the market's.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from carprice.pricing.cross_fitting import FOLD_COUNT, make_train_mask, select_out_of_fold
from carprice.pricing.features.encoder import ODOMETER_COLUMN, DesignMatrix, Encoder
from carprice.pricing.features.extraction import RawFeatures
from carprice.pricing.models.ridge_basis import (
    BASIS_SIZE_PER_FEATURE,
    TOKEN_PRIOR_STD,
    build_slope_factors,
    build_spline_basis,
    predict_centered,
)
from carprice.pricing.models.ridge_solver import BATCH_SIZE, NormalEquations
from carprice.pricing.parallel import map_in_threads, split_rows
from carprice.pricing.sparse_entries import get_entry_rows

IRLS_ITERATIONS = 3
REFIT_ITERATIONS = 2
# The relative residuals at which the conjugate gradient method stops.
TOLERANCE = 1e-3
INTERIM_TOLERANCE = 5e-3
# Both thresholds are multiples of the median absolute residual.
HUBER_THRESHOLD = 2
OUTLIER_THRESHOLD = 10
MIN_RESIDUAL_SCALE = 0.01


@dataclass(frozen=True)
class Ridge:
    """Several fits on different subsets of the same rows. The last axis of each array indexes the fit."""

    intercept: float
    token_coefficients: np.ndarray  # (n_tokens, SLOPE_COUNT, n_fits)
    basis_coefficients: np.ndarray  # (n_basis_columns, n_fits)

    @classmethod
    def fit(
        cls, design: DesignMatrix, target: np.ndarray, train_mask: np.ndarray, iterations: int = IRLS_ITERATIONS
    ) -> Self:
        """Fit by iteratively reweighted least squares. `train_mask` has shape (n_rows, n_fits)."""
        intercept = round(float(np.median(target)))
        equations = NormalEquations(design.categorical, design.numeric, has_basis=True)
        centered = (target - intercept).astype(np.float32)[:, None]
        weight = train_mask.astype(np.float32)
        solution = np.zeros((equations.coefficient_count, train_mask.shape[1]), np.float32)
        for iteration in range(1, iterations + 1):
            if iteration > 1:
                weight = compute_robust_weights(centered - equations.predict(solution), train_mask)
            tolerance = TOLERANCE if iteration == iterations else INTERIM_TOLERANCE
            solution = equations.solve(centered, weight, solution, tolerance)
        token_coefficients, basis_coefficients = equations.split_coefficients(solution)
        return cls(intercept, token_coefficients * TOKEN_PRIOR_STD[:, None], basis_coefficients)

    def refit_tokens(
        self, columns: np.ndarray, design: DesignMatrix, target: np.ndarray, train_mask: np.ndarray
    ) -> Self:
        """Refit the token `columns` with all other coefficients fixed. `design` must hold every row that has them."""
        if not len(columns):
            return self
        equations = NormalEquations(design.categorical[:, columns], design.numeric, has_basis=False)
        has_rows = np.bincount(design.categorical.indices, minlength=len(self.token_coefficients))[columns] > 0
        solution = self.token_coefficients[columns] / TOKEN_PRIOR_STD[:, None] * has_rows[:, None, None]
        solution = solution.reshape(-1, train_mask.shape[1])
        partial_residuals = (target[:, None] - self.predict(design)).astype(np.float32) + equations.predict(solution)
        for _ in range(REFIT_ITERATIONS):
            weight = compute_robust_weights(partial_residuals - equations.predict(solution), train_mask)
            solution = equations.solve(partial_residuals, weight, solution, tolerance=2e-3)
        token_coefficients = self.token_coefficients.copy()
        token_coefficients[columns] = equations.split_coefficients(solution)[0] * TOKEN_PRIOR_STD[:, None]
        return replace(self, token_coefficients=token_coefficients)

    def predict(self, design: DesignMatrix) -> np.ndarray:
        """Return log prices of shape (n_rows, n_fits)."""
        if len(design) > BATCH_SIZE:
            batches = split_rows(len(design), BATCH_SIZE)
            return np.vstack(map_in_threads(lambda rows: self.predict(design.take(rows)), batches))
        centered = predict_centered(
            design.categorical,
            build_slope_factors(design.numeric),
            build_spline_basis(design.numeric),
            self.token_coefficients,
            self.basis_coefficients,
        )
        return self.intercept + centered.astype(float)

    def get_token_effects(self, design: DesignMatrix, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row of each token entry, and its effects (n_entries, 3) in that row's fit."""
        tokens = design.categorical
        rows = get_entry_rows(tokens)
        return rows, self.token_coefficients[tokens.indices, :, fits[rows]] * tokens.data[:, None]

    def predict_surfaces(self, design: DesignMatrix, fits: np.ndarray, grid_nodes: np.ndarray) -> np.ndarray:
        """Return each row's prediction in its fit at every grid node, of shape (n_rows, n_grid_nodes)."""
        rows, effects = self.get_token_effects(design, fits)
        sums = np.column_stack([np.bincount(rows, effect, len(design)) for effect in effects.T])
        other_numeric = design.numeric * (np.arange(design.numeric.shape[1]) > ODOMETER_COLUMN)
        other_effects = build_spline_basis(other_numeric) @ self.basis_coefficients
        sums[:, 0] += self.intercept + select_out_of_fold(other_effects, fits)
        # The basis columns of age, of the odometer and of their product. All are 0 in `other_numeric`.
        grid_coefficients = self.basis_coefficients[[*range(2 * BASIS_SIZE_PER_FEATURE), -2]]
        grid_effects = build_spline_basis(grid_nodes)[:, :-1] @ grid_coefficients
        return sums.astype(np.float32) @ build_slope_factors(grid_nodes).T + grid_effects.T[fits]


def compute_out_of_fold_residuals(features: RawFeatures, target: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return the residuals (n_rows,) of a quick cross-validated ridge fit."""
    encoder = Encoder.fit(features)
    design = encoder.build_design_matrix(encoder.transform(features))
    ridge = Ridge.fit(design, target, make_train_mask(folds)[:, :FOLD_COUNT], iterations=2)
    return target - select_out_of_fold(ridge.predict(design), folds)


def compute_robust_weights(residuals: np.ndarray, train_mask: np.ndarray) -> np.ndarray:
    """Return Huber weights that decay quadratically beyond OUTLIER_THRESHOLD.

    Both arguments and the result have shape (n_rows, n_fits). Rows outside `train_mask` get weight 0.
    """
    weights = np.empty(residuals.shape, np.float32)

    def set_weights(fit: int) -> None:
        mask = train_mask[:, fit]
        magnitudes = np.abs(residuals[:, fit])
        median = np.median(magnitudes[mask]) if mask.any() else 0
        scaled = np.maximum(magnitudes / max(median, MIN_RESIDUAL_SCALE), 1e-6)
        weights[:, fit] = np.minimum(1, HUBER_THRESHOLD / scaled) * np.minimum(1, OUTLIER_THRESHOLD / scaled) * mask

    map_in_threads(set_weights, range(residuals.shape[1]))
    return weights


def solve_weighted_ridge(
    regressors: sparse.csr_array,
    target: np.ndarray,
    weights: np.ndarray,
    penalty: np.ndarray,
    dense_regressors: np.ndarray | None = None,
) -> np.ndarray:
    """Return the coefficients (n_columns,), for `weights` (n_rows,) and a `penalty` (n_columns,) on each square.

    `dense_regressors` (n_rows, n_dense) are further columns, after those of `regressors`.
    """
    from scipy.sparse.linalg import cg  # deferred, so that a valuation does not import it

    dense = np.zeros((len(target), 0)) if dense_regressors is None else dense_regressors
    normal_matrix = sparse.diags_array(penalty, format="csr")
    right_hand_side = np.zeros(len(penalty))
    for rows in split_rows(len(target), BATCH_SIZE):
        batch = regressors[rows].astype(float)
        weighted = batch.T @ sparse.diags_array(weights[rows].astype(float))
        weighted_dense = dense[rows].T * weights[rows].astype(float)
        cross = weighted @ dense[rows]
        normal_matrix += sparse.block_array([[weighted @ batch, cross], [cross.T, weighted_dense @ dense[rows]]])
        right_hand_side += np.r_[weighted @ target[rows], weighted_dense @ target[rows]]
    return cg(normal_matrix, right_hand_side, rtol=1e-8, M=sparse.diags_array(1 / normal_matrix.diagonal()))[0]
