"""Champion-challenger check: detects a candidate model that is significantly worse than the current one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from carprice.pricing.cross_fitting import compute_near_duplicate_keys, stable_hash
from carprice.pricing.input_frame import get_epoch_days, get_numbers, get_strings, is_comparable, is_own_stock, to_day
from carprice.pricing.price_model import PriceModel
from carprice.pricing.training import FitResult

MAX_SAMPLE_SIZE = 20_000
MIN_SAMPLE_SIZE = 20
MAX_ROW_ERROR = 1  # in log price
# A regression must exceed both thresholds, so that neither noise nor a negligible difference blocks promotion.
MIN_Z_SCORE = 3
MIN_RELATIVE_ERROR_INCREASE = 0.05
LEVEL_SHIFT_WINDOW_DAYS = 60
LEVEL_SHIFT_FACTOR = 2
# Prices that depend on the car are predicted with under this share of the error of their median.
MAX_UNEXPLAINED_SHARE = 0.8


@dataclass(frozen=True)
class HeldOutScores:
    """A model's metrics on the listings that it values, or None if there are none."""

    error: float | None
    coverage: float | None


def detect_regression(candidate: FitResult, current: PriceModel, cars: pd.DataFrame) -> str | None:
    """Return a description of how `candidate` is worse than `current`, or None.

    `cars` is the frame that `candidate` was fitted on.
    """
    if candidate.model.currency != current.currency:
        return None
    current_rows = current.training_listings.find_rows(cars)
    is_scored = np.isfinite(candidate.out_of_fold_log_values)
    rows = _sample_rows(cars, is_scored | (current_rows >= 0))
    sample = cars.iloc[rows]
    is_known = current_rows[rows] >= 0
    candidate_values = candidate.model.predict_log_values(sample).log_value
    current_estimate = current.predict_log_values(sample)
    current_values = current_estimate.log_value
    log_changes = (candidate_values - current_values)[is_known]
    is_recent = abs((candidate.model.as_of - current.as_of).days) <= LEVEL_SHIFT_WINDOW_DAYS
    if is_recent and (level_shift := _detect_level_shift(log_changes[np.isfinite(log_changes)])):
        return level_shift

    log_price = np.log(get_numbers(sample, "price").clip(1e-9))
    candidate_errors = _compute_errors(candidate_values, log_price)
    current_errors = _compute_errors(current_values, log_price)
    is_scored = is_scored[rows]
    if regression := _detect_error_increase(candidate_errors[is_scored], current_errors[is_scored], "cars"):
        return regression

    # A candidate trained on many bad prices fits them better than `current` does. So a loss on the unchanged prices
    # is offset only by a gain on prices that are new to `current` in kind, and that depend on the car.
    is_unchanged = is_known & (np.abs(current.training_listings.log_prices[current_rows[rows]] - log_price) < 1e-4)
    source = get_strings(sample, "source")
    is_new_kind = (
        np.isnan(current_values)
        | (current_estimate.comparable_count == 0)
        | ~pd.Series(source).isin(source[is_known]).to_numpy()
        | (np.abs(get_epoch_days(sample, "seen_at") - to_day(current.as_of)) > LEVEL_SHIFT_WINDOW_DAYS)
    )
    is_trusted = is_unchanged.copy()
    new_rows = np.flatnonzero(is_scored & ~is_known & is_new_kind)
    is_trusted[new_rows] = _is_explained(candidate_errors[new_rows], log_price[new_rows], source[new_rows])
    if candidate_errors[is_trusted].sum() < current_errors[is_trusted].sum():
        return None
    return _detect_error_increase(
        candidate_errors[is_unchanged], current_errors[is_unchanged], "cars whose prices have not changed"
    )


def score_model(model: PriceModel, cars: pd.DataFrame) -> HeldOutScores:
    """Return the error and interval coverage of `model` on the market prices of `cars`, each on its own day."""
    sample = cars.iloc[_sample_rows(cars, is_comparable(cars, model.currency) & ~is_own_stock(cars))]
    frame = model.predict(sample).frame.assign(price=get_numbers(sample, "price")).dropna(subset="value")
    if frame.empty:
        return HeldOutScores(None, None)
    error = np.abs(np.log(frame["value"] / frame["price"])).mean()
    coverage = frame["price"].between(frame["low"], frame["high"]).mean()
    return HeldOutScores(round(float(error), 4), round(float(coverage), 4))


def _sample_rows(cars: pd.DataFrame, mask: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(mask)
    return rows[np.argsort(stable_hash(compute_near_duplicate_keys(cars)[rows]), kind="stable")[:MAX_SAMPLE_SIZE]]


def _compute_errors(log_values: np.ndarray, log_price: np.ndarray) -> np.ndarray:
    """Return each row's absolute error. An abstention is scored at the median price, so that it gains nothing."""
    log_values = np.where(np.isnan(log_values), np.nanmedian(log_price), log_values)
    return np.abs(log_values - log_price).clip(max=MAX_ROW_ERROR)


def _is_explained(errors: np.ndarray, log_price: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose source's `errors` are well below those of its median price."""
    medians = pd.Series(log_price).groupby(source).transform("median").to_numpy()
    excess_errors = errors - MAX_UNEXPLAINED_SHARE * np.abs(log_price - medians).clip(max=MAX_ROW_ERROR)
    return pd.Series(excess_errors).groupby(source).transform("mean").to_numpy() < 0


def _detect_level_shift(log_changes: np.ndarray) -> str | None:
    """Describe a median change by LEVEL_SHIFT_FACTOR or more, which indicates bad data however well it is fitted."""
    if len(log_changes) < MIN_SAMPLE_SIZE or abs(np.median(log_changes)) < np.log(LEVEL_SHIFT_FACTOR):
        return None
    return (
        f"it values the same {len(log_changes):,} cars at {np.exp(np.median(log_changes)):.2g} "
        "times the current model's values"
    )


def _detect_error_increase(candidate_errors: np.ndarray, current_errors: np.ndarray, subset_name: str) -> str | None:
    if len(candidate_errors) < MIN_SAMPLE_SIZE:
        return None
    differences = candidate_errors - current_errors
    if differences.mean() <= max(
        MIN_RELATIVE_ERROR_INCREASE * current_errors.mean(), MIN_Z_SCORE * differences.std() / np.sqrt(len(differences))
    ):
        return None
    return (
        f"its held-out error is {candidate_errors.mean():.3f} "
        f"against the current model's {current_errors.mean():.3f}, on {len(differences):,} {subset_name}"
    )
