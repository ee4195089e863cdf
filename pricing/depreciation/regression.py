"""Weighted least squares on log price, with non-negativity constraints, and confidence and prediction intervals."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # submodules load on first use, so a valuation does not import them

IRLS_ITERATIONS = 3
OUTLIER_DEVIATIONS = 4
MIN_ROWS_FOR_SCALE_MODEL = 100  # with fewer rows, the residual scale is constant
_RIDGE_PENALTY = 1e-6  # keeps the normal equations nonsingular with collinear or empty columns
_MIN_RESIDUAL = 1e-4
_GRADIENT_TOLERANCE = 1e-11  # relative to the largest entry of the target
_MAX_PIVOT_COUNT = 1_000


@dataclass(frozen=True)
class Regression:
    coefficients: np.ndarray
    covariance: np.ndarray
    degrees_of_freedom: int
    scale_coefficients: np.ndarray
    mean_leverage: float
    standardized_residuals: np.ndarray  # standardized leave-one-out residuals, including the outliers

    @classmethod
    def fit(cls, design: np.ndarray, log_price: np.ndarray, constrained_count: int, scale_features: np.ndarray) -> Self:
        """Fit `design` (n_rows, n_columns), with the first `constrained_count` coefficients non-negative.

        `scale_features` (n_rows, n_features) are the regressors of the log residual scale.
        """
        row_count, column_count = design.shape
        weight = np.ones(row_count)
        is_free = np.ones(column_count, bool)
        for _ in range(IRLS_ITERATIONS):
            root_weight = np.sqrt(weight)
            weighted = design * root_weight[:, None]
            normal_matrix = weighted.T @ weighted + _RIDGE_PENALTY * np.eye(column_count)
            target = weighted.T @ (root_weight * log_price)
            coefficients, is_free = solve_non_negative(normal_matrix, target, constrained_count, is_free)
            influence = weighted @ np.linalg.inv(normal_matrix)
            leverage = np.einsum("ij,ij->i", influence, weighted).clip(max=0.9)
            residuals = (log_price - design @ coefficients) / (1 - leverage)
            scale_coefficients = _fit_scale_model(residuals, scale_features)
            scale = np.exp(scale_features @ scale_coefficients)
            standardized = residuals / scale
            is_inlier = np.abs(standardized) <= OUTLIER_DEVIATIONS * max(
                1.4826 * _compute_median(np.abs(standardized)), 1
            )
            weight = is_inlier * (_compute_median(scale) / scale) ** 2
        # The HC3 sandwich estimator is valid even if the weights are misspecified.
        score_contributions = influence * (root_weight * residuals)[:, None]
        degrees_of_freedom = max(np.count_nonzero(root_weight) - column_count, 1)
        return cls(
            coefficients,
            score_contributions.T @ score_contributions,
            degrees_of_freedom,
            scale_coefficients,
            float(leverage.mean()),
            standardized,
        )

    def compute_variance(self, design: np.ndarray) -> np.ndarray:
        """Return the variance of each row's prediction. Omitted trailing columns of `design` count as zeros."""
        column_count = design.shape[1]
        return np.einsum("ij,ij->i", design @ self.covariance[:column_count, :column_count], design).clip(0)

    def compute_mean(self, design: np.ndarray) -> np.ndarray:
        return design @ self.coefficients[: design.shape[1]]

    def predict(self, design: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's prediction, and the half-width of its confidence interval."""
        t_quantile = scipy.special.stdtrit(self.degrees_of_freedom, (1 + level) / 2)
        return self.compute_mean(design), t_quantile * np.sqrt(self.compute_variance(design))

    def predict_residual_scale(self, scale_features: np.ndarray) -> np.ndarray:
        return np.exp(scale_features @ self.scale_coefficients)

    def compute_prediction_margins(self, scale_features: np.ndarray, margin: np.ndarray, level: float) -> np.ndarray:
        """Return the lower and upper prediction margins (2, n_rows), given the confidence half-widths `margin`."""
        # Weibull plotting positions give a new observation the coverage `level`.
        quantiles = np.quantile(self.standardized_residuals, [(1 - level) / 2, (1 + level) / 2], method="weibull")
        # Leave-one-out residuals already include the average estimation variance, so remove it before adding `margin`.
        scale = self.predict_residual_scale(scale_features)
        noise_margins = np.outer(np.abs(quantiles), scale) * np.sqrt(1 - self.mean_leverage)
        return np.hypot(noise_margins, margin)


def solve_non_negative(
    matrix: np.ndarray, target: np.ndarray, constrained_count: int, is_free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve the normal equations `matrix` (n, n) and `target` (n,), with the first `constrained_count` terms >= 0.

    `is_free` (n,) is a guess at the terms that are not held at 0, and is returned corrected. This is block principal
    pivoting; importing scipy.optimize takes longer than the fits of a thousand leases.
    """
    tolerance = _GRADIENT_TOLERANCE * np.abs(target).max()
    fewest_violation_count = len(target) + 1
    for _ in range(_MAX_PIVOT_COUNT):
        solution = np.zeros(len(target))
        solution[is_free] = np.linalg.solve(matrix[is_free][:, is_free], target[is_free])
        is_violated = np.where(is_free, solution < 0, matrix @ solution - target < -tolerance)
        violations = np.flatnonzero(is_violated[:constrained_count])
        if not len(violations):
            break
        # Exchanging every violated term can cycle. Exchanging only the last one cannot.
        exchanged = violations if len(violations) < fewest_violation_count else violations[-1:]
        fewest_violation_count = min(fewest_violation_count, len(violations))
        is_free = is_free.copy()
        is_free[exchanged] = ~is_free[exchanged]
    solution[:constrained_count] = solution[:constrained_count].clip(0)
    return solution, is_free


def _compute_median(values: np.ndarray) -> float:
    """Return the median of finite `values`, at a tenth of the fixed cost of np.median."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def _fit_scale_model(residuals: np.ndarray, scale_features: np.ndarray) -> np.ndarray:
    log_errors = np.log(np.abs(residuals) + max(_compute_median(np.abs(residuals)) / 4, _MIN_RESIDUAL))
    if len(residuals) < MIN_ROWS_FOR_SCALE_MODEL:
        return np.array([log_errors.mean(), *[0] * (scale_features.shape[1] - 1)])
    return np.linalg.lstsq(scale_features, log_errors)[0]
