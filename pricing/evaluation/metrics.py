"""Error metrics. `predictions` has the columns `price` and `value`, and for some metrics `low`, `high` or `group`."""

import numpy as np
import pandas as pd

from carprice.pricing.evaluation.cross_validation import QUANTILES

BOOTSTRAP_RESAMPLE_COUNT = 400
PERCENTILES = (10, 25, 50, 75, 90, 95, 99)


def compute_metrics(predictions: pd.DataFrame, feature_count: int = 0) -> pd.Series:
    """Return the error metrics. `feature_count` is the number of predictors in the adjusted R²."""
    return _compute_metrics_from_sums(_compute_row_terms(predictions).sum().to_frame().T, feature_count).iloc[0]


def compute_metric_intervals(predictions: pd.DataFrame, feature_count: int = 0) -> pd.DataFrame:
    """Return one row per metric, with its 95% bootstrap interval."""
    bounds = bootstrap_metrics(predictions, feature_count).quantile([0.025, 0.975])
    return pd.DataFrame(
        {"score": compute_metrics(predictions, feature_count), "low": bounds.iloc[0], "high": bounds.iloc[1]}
    )


def bootstrap_metrics(predictions: pd.DataFrame, feature_count: int = 0) -> pd.DataFrame:
    """Return the metrics of each cluster-bootstrap resample of the duplicate groups.

    The seed is fixed, so methods that are scored on the same cars get paired resamples.
    """
    sums = _compute_row_terms(predictions).groupby(predictions["group"]).sum()
    rng = np.random.default_rng(0)
    table = sums.to_numpy()
    group_count = len(sums)
    draws = [
        np.bincount(rng.integers(group_count, size=group_count), minlength=group_count) @ table
        for _ in range(BOOTSTRAP_RESAMPLE_COUNT)
    ]
    return _compute_metrics_from_sums(pd.DataFrame(draws, columns=sums.columns), feature_count)


def _compute_row_terms(predictions: pd.DataFrame) -> pd.DataFrame:
    price = predictions["price"]
    value = predictions["value"]
    residuals = value - price
    deviation = price - price.mean()
    terms = {
        "cars": 1.0,
        "mae": residuals.abs(),
        "squared": residuals**2,
        "mape": residuals.abs() / price,
        "error": np.log(value.clip(lower=1) / price).abs(),
        "deviation": deviation,
        "variance": deviation**2,
    }
    if "low" in predictions:
        terms["coverage"] = _is_covered(predictions).astype(float)
    return pd.DataFrame(terms)


def _compute_metrics_from_sums(sums: pd.DataFrame, feature_count: int) -> pd.DataFrame:
    row_count = sums["cars"]
    means = sums.div(row_count, axis=0)
    variance = means["variance"] - means["deviation"] ** 2
    unexplained = means["squared"] / variance.where(variance > 1e-6)
    degrees_of_freedom = (row_count - feature_count - 1).where(row_count > feature_count + 1)
    derived = {"rmse": means["squared"] ** 0.5, "r2": 1 - unexplained}
    derived["adjusted_r2"] = 1 - unexplained * (row_count - 1) / degrees_of_freedom
    return means.drop(columns=["cars", "squared", "deviation", "variance"]).assign(**derived)


def _is_covered(predictions: pd.DataFrame) -> pd.Series:
    return predictions["price"].between(predictions["low"], predictions["high"])


def compute_suspect_error_share(predictions: pd.DataFrame) -> float:
    squared = (predictions["value"] - predictions["price"]) ** 2
    return float(squared[predictions["suspect"]].sum() / max(squared.sum(), 1))


def compute_error_percentiles(predictions: pd.DataFrame) -> pd.DataFrame:
    residuals = (predictions["value"] - predictions["price"]).abs()
    table = pd.DataFrame({"share": residuals / predictions["price"], "amount": residuals})
    return table.quantile(np.array(PERCENTILES) / 100)


def summarize_predictions(predictions: pd.DataFrame) -> dict[str, float]:
    """Return the metrics that compare segments. `bias` is positive where values exceed prices."""
    valued = predictions.dropna(subset="value")
    ratio = valued["value"] / valued["price"]
    return {
        "cars": len(predictions),
        "valued": len(valued),
        **compute_metrics(valued)[["error", "r2", "coverage"]],
        "miss": (valued["value"] - valued["price"])
        .abs()
        .median(),  # the median, because one typo would dominate a mean
        "bias": ratio.median() - 1,
        "under": (valued["low"] / valued["value"]).median() - 1,
        "over": (valued["high"] / valued["value"]).median() - 1,
    }


def summarize_by_segment(predictions: pd.DataFrame, segments: pd.Series) -> pd.DataFrame:
    """Return one row of metrics per category of `segments`, in category order."""
    rows = {segment: summarize_predictions(cars) for segment, cars in predictions.groupby(segments, observed=True)}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), tupleize_cols=False))


def compute_quantile_calibration(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each quantile's nominal level (`promised`) and the share of prices below it (`observed`)."""
    observed = [(predictions["price"] < predictions[name]).mean() for name in QUANTILES]
    return pd.DataFrame({"promised": list(QUANTILES.values()), "observed": observed})
