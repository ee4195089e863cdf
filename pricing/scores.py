"""The summary of a fit or an update."""

from typing import TypedDict

import numpy as np

from carprice.pricing.scale_errors import ScaleErrorBatch

LINEAR_RESIDUAL_COLUMN = 2  # in the result of `compute_row_scores`


class ErrorScores(TypedDict):
    """Out-of-fold metrics, in log price."""

    error: float
    median_error: float
    bias: float
    coverage: float
    linear_error: float


class TrainingScores(ErrorScores):
    """The keys are stored in `models.scores`."""

    listings: int
    trained_on: int
    kept_out: dict[str, str]  # extra column -> reason for its exclusion as target leakage
    distrusted: list[ScaleErrorBatch]
    borrowed_from: list[str]  # source markets of the transfer adjustments


def compute_row_scores(residuals: np.ndarray, quantile_offsets: np.ndarray, linear_residuals: np.ndarray) -> np.ndarray:
    """Return (n_rows, 3): the out-of-fold residual, 1 if the interval covers it, and the ridge residual."""
    is_covered = (quantile_offsets[:, 0] <= residuals) & (residuals <= quantile_offsets[:, -1])
    return np.column_stack([residuals, is_covered, linear_residuals])


def summarize_row_scores(row_scores: np.ndarray) -> ErrorScores:
    def round_score(score: float) -> float:
        return round(float(score), 4)

    residuals, is_covered, linear_residuals = row_scores.astype(float).T
    return ErrorScores(
        error=round_score(np.abs(residuals).mean()),
        median_error=round_score(np.median(np.abs(residuals))),
        bias=round_score(-np.median(residuals)),
        coverage=round_score(is_covered.mean()),
        linear_error=round_score(np.abs(linear_residuals).mean()),
    )
