"""Periods that share no source. Between them, a change of the price level and a change of source look the same."""

import numpy as np
import pandas as pd

MIN_PERIOD_GAP_DAYS = 60  # over a shorter gap the market moves little, so a difference is the sources'
RIDGE_PENALTY = 1.0  # in rows
IRLS_ITERATIONS = 5


def assign_periods(day: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Return each row's period, numbered in time order. `day` and the `source` codes have shape (n_rows,)."""
    spans = pd.Series(day).groupby(source).agg(["min", "max"]).sort_values("min")
    gaps = spans["min"] - spans["max"].cummax().shift()
    return (gaps > MIN_PERIOD_GAP_DAYS).cumsum().loc[source].to_numpy()


def estimate_period_levels(
    period: np.ndarray, model_index: np.ndarray, controls: np.ndarray, log_price: np.ndarray
) -> np.ndarray:
    """Return the log price level of each period, relative to the first, from the models that periods share.

    `controls` (n_rows, n_controls) must be fields that every source states. Any other would absorb the difference.
    """
    period_count = period.max() + 1
    steps = period[:, None] >= np.arange(1, period_count)
    table = pd.DataFrame(np.column_stack([steps, controls, log_price]))
    weight = np.ones(len(table))
    for _ in range(IRLS_ITERATIONS):
        model_sums = table.mul(weight, axis=0).groupby(model_index).transform("sum")
        within_model = table.to_numpy() - model_sums.to_numpy() / np.bincount(model_index, weight)[model_index, None]
        design = within_model[:, :-1]
        target = within_model[:, -1]
        weighted = design * weight[:, None]
        normal_matrix = weighted.T @ design + RIDGE_PENALTY * np.eye(design.shape[1])
        coefficients = np.linalg.solve(normal_matrix, weighted.T @ target)
        errors = np.abs(target - design @ coefficients) + 1e-9
        weight = np.minimum(1, 2 * np.quantile(errors, 0.75) / errors) ** 2
    return np.r_[0, coefficients[: period_count - 1].cumsum()]
