"""Detects extra columns that leak the target. A model trained on them would rate every price as fair."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from carprice.pricing.features.extra_columns import NUMERIC_TYPES, parse_numbers

MIN_ROW_COUNT = 20
BIN_COUNT = 12
# A column is excluded if it explains more than this share of the variance of the out-of-fold residuals.
MAX_R2_PRICE_NAMED = 0.05
MAX_R2_NUMERIC = 0.7
MAX_R2_CATEGORICAL = 0.8
MIN_EXPECTED_RUN_COUNT = 12  # below this, a column can have disjoint price ranges by chance
MAX_BAND_OVERLAP = 0.2  # 0 for disjoint price ranges, and 1 for values that are independent of the price
MAX_RATIO_ERROR_SHARE = 0.3  # of the out-of-fold error
RATIO_INLIER_SHARE = 0.8
REASON_PRICE_BAND = "it names the band that the price is in"

# Statistics cannot separate a coarse price rating from an equally predictive feature, so names are checked too.
_PRICE_NAME_PATTERN = re.compile(
    r"pri[cx]e|prix|preis|prezz|pre[cç][io]|cena|\bdeal\b|bargain|saving|discount|rabatt|market|valu|estimat"
    r"|month|monat|mensu|insta[l]+ment|payment|financ|leas(e|ing)|deposit|\b(emi|rate|rata|tax|vat|mwst|tva|fee|duty)\b"
)
_PRICE_RATING_PATTERN = re.compile(r"\bdeal\b|price|preis|prix|prezzo|precio|bargain|market|angebot")
_VEHICLE_NAME_PATTERN = re.compile(
    r"condition|zustand|grade|damage|schaden|accident|unfall|salvage|title|repair|history|\b(new|neu\w*|msrp|showroom)\b"
)


def find_leaks(
    columns: Mapping[str, np.ndarray],
    column_types: Mapping[str, str],
    log_price: np.ndarray,
    residuals: np.ndarray,
    divisors: Sequence[np.ndarray] = (),
) -> dict[str, str]:
    """Return the reason for excluding each leaking column, by column name.

    `residuals` (n_rows,) are the out-of-fold residuals of a model without extra columns. `divisors` are the
    quantities (n_rows,) that a column may divide the price by, such as the odometer.
    """
    leaks = {}
    for name, column_type in column_types.items():
        values = parse_numbers(columns[name], column_type) if column_type in NUMERIC_TYPES else None
        present = columns[name] != "" if values is None else np.isfinite(values)
        if present.sum() < MIN_ROW_COUNT:
            continue
        normalized_name = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).casefold()
        if values is None:
            reason = _check_categorical_column(
                normalized_name, columns[name][present], log_price[present], residuals[present]
            )
        else:
            reason = _check_numeric_column(normalized_name, values[present], log_price[present], residuals[present])
        if not reason and not _VEHICLE_NAME_PATTERN.search(normalized_name):
            if is_price_band(columns[name][present], log_price[present]):
                reason = REASON_PRICE_BAND
            elif values is not None and any(
                _is_price_ratio(values, divisor, log_price, residuals) for divisor in divisors
            ):
                reason = "it gives the price when combined with the car's distance, age or engine"
        if reason:
            leaks[name] = reason
    return leaks


def _check_numeric_column(name: str, values: np.ndarray, log_price: np.ndarray, residuals: np.ndarray) -> str | None:
    bins = (_compute_percentile_ranks(values) * BIN_COUNT).astype(int)
    positive = values > 0
    if positive.sum() >= MIN_ROW_COUNT and np.ptp(values[positive]) > 0:
        log_ratio = log_price[positive] - np.log(values[positive])
        positive_residuals = residuals[positive]
        # The term and deposit add noise to an installment's ratio to the price, but it still follows the residuals.
        tolerance = 1.5 if _has_price_name(name) else 0.9
        if (
            _compute_median_absolute_deviation(log_ratio)
            < tolerance * _compute_median_absolute_deviation(positive_residuals)
            < _compute_median_absolute_deviation(log_price)
        ):
            return "it is close to a fixed share of the price"
    rank_correlation = (
        np.corrcoef(_compute_percentile_ranks(values), _compute_percentile_ranks(log_price))[0, 1]
        if np.ptp(values)
        else 0
    )
    if abs(rank_correlation) > 0.995:
        return "it rises and falls with the price"
    max_r2 = MAX_R2_PRICE_NAMED if _has_price_name(name) else MAX_R2_NUMERIC
    return _check_residual_dependence(name, bins, residuals, max_r2)


def _check_categorical_column(
    name: str, values: np.ndarray, log_price: np.ndarray, residuals: np.ndarray
) -> str | None:
    codes, distinct = pd.factorize(values)
    is_rating = np.array(
        [bool(_PRICE_RATING_PATTERN.search(value.casefold())) and len(value) < 40 for value in distinct]
    )
    if _has_price_name(name) or is_rating[codes].mean() > 0.3:
        if _compute_rank_r2(codes, log_price) > 0.7:
            return REASON_PRICE_BAND
        return _check_residual_dependence(name, codes, residuals, MAX_R2_PRICE_NAMED)
    return _check_residual_dependence(name, codes, residuals, MAX_R2_CATEGORICAL) if len(distinct) > 2 else None


def is_price_band(values: np.ndarray, prices: np.ndarray) -> bool:
    """Return whether `values` split the prices into nearly disjoint ranges, by a runs test in price order.

    Both have shape (n_rows,), without nulls. `prices` may be logarithms.
    """
    if not len(values):
        return False
    codes = pd.factorize(values)[0][np.argsort(prices, kind="stable")]
    counts = np.bincount(codes)
    min_change_count = len(counts) - 1
    excess_count = np.count_nonzero(np.diff(codes)) - min_change_count
    expected_excess_count = len(codes) - (counts**2).sum() / len(codes) - min_change_count
    return bool(
        expected_excess_count >= MIN_EXPECTED_RUN_COUNT and excess_count < MAX_BAND_OVERLAP * expected_excess_count
    )


def _is_price_ratio(values: np.ndarray, divisor: np.ndarray, log_price: np.ndarray, residuals: np.ndarray) -> bool:
    """Return whether `values` and `divisor` alone predict the price far better than the model does."""
    usable = (values > 0) & (divisor > 0)
    if usable.sum() < MIN_ROW_COUNT:
        return False
    divisor = divisor[usable]
    target = log_price[usable]
    # The second logarithm allows for an offset, as in price / (age + 1).
    regressors = np.column_stack([np.log(values[usable]), np.log(divisor), np.log1p(divisor), np.ones(len(target))])
    errors = np.abs(target - regressors @ np.linalg.lstsq(regressors, target)[0])
    inliers = errors <= np.quantile(errors, RATIO_INLIER_SHARE)
    errors = np.abs(target - regressors @ np.linalg.lstsq(regressors[inliers], target[inliers])[0])
    return bool(np.median(errors) < MAX_RATIO_ERROR_SHARE * _compute_median_absolute_deviation(residuals[usable]))


def _check_residual_dependence(name: str, groups: np.ndarray, residuals: np.ndarray, max_r2: float) -> str | None:
    if _VEHICLE_NAME_PATTERN.search(name) and max_r2 > MAX_R2_PRICE_NAMED:
        return None
    r2 = _compute_rank_r2(groups, residuals)
    return "it tells whether the price is high or low for the car" if r2 > max_r2 else None


def _has_price_name(name: str) -> bool:
    return bool(_PRICE_NAME_PATTERN.search(name)) and not _VEHICLE_NAME_PATTERN.search(name)


def _compute_rank_r2(groups: np.ndarray, values: np.ndarray) -> float:
    """Return the adjusted R² of the ranks of `values` on `groups`."""
    ranks = pd.Series(_compute_percentile_ranks(values))
    degrees_of_freedom = len(ranks) - len(np.unique(groups))
    if degrees_of_freedom < MIN_ROW_COUNT / 2 or not ranks.var():
        return 0
    within_variance = np.square(ranks - ranks.groupby(groups).transform("mean")).sum() / degrees_of_freedom
    return float(1 - within_variance / ranks.var())


def _compute_percentile_ranks(values: np.ndarray) -> np.ndarray:
    return (pd.Series(values).rank().to_numpy() - 0.5) / len(values)


def _compute_median_absolute_deviation(values: np.ndarray) -> float:
    return float(np.median(np.abs(values - np.median(values))))
