"""A piecewise-constant hazard: a constant price elasticity, corrected by LightGBM."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from carprice.core.openmp import load_openmp
from carprice.pricing.input_frame import DAYS_PER_YEAR, get_numbers
from carprice.pricing.time_to_sell.group_rates import GroupRates, hash_groups

if TYPE_CHECKING:
    import lightgbm

PRICE_RATIO_INDEX = 0  # in the feature matrix
DAYS_SO_FAR_INDEX = 1
EPOCH_YEAR = 1970
MAX_LOG_PRICE_RATIO = 0.25  # beyond it, a ratio is more often an error in the value than a decision of the seller
# The days ahead at which the hazard is evaluated again. The last is the horizon of the expected days.
FORECAST_DAYS = np.array([0, 7, 14, 21, 28, 42, 56, 84, 120, 180, 365])


def build_features(cars: pd.DataFrame, group_log_rates: np.ndarray) -> np.ndarray:
    """Return the feature matrix of `cars` on each row's `day`."""
    price = get_numbers(cars, "price")
    value = get_numbers(cars, "value")
    day = get_numbers(cars, "day")
    columns = [
        # A missing ratio would be routed around the monotone constraint.
        np.nan_to_num(np.log(price / value)),
        day - get_numbers(cars, "start_day"),
        get_numbers(cars, "is_start_unknown"),
        np.nan_to_num(np.log(price / get_numbers(cars, "first_price"))),
        np.nan_to_num(get_numbers(cars, "cut_count")),
        np.log(np.where(np.isnan(value), price, value)),
        EPOCH_YEAR + day // DAYS_PER_YEAR - get_numbers(cars, "year"),
        get_numbers(cars, "odometer_km"),
    ]
    return np.column_stack([*columns, group_log_rates]).astype(np.float32)


def build_linear_terms(features: np.ndarray) -> np.ndarray:
    """Return the intercept and the log price ratio, shape (n_rows, 2). Trees alone are flat in a small market."""
    log_ratio = features[:, PRICE_RATIO_INDEX].clip(-MAX_LOG_PRICE_RATIO, MAX_LOG_PRICE_RATIO)
    return np.column_stack([np.ones(len(features)), log_ratio])


@dataclass(frozen=True)
class HazardModel:
    """Predicts from `cars` with `make`, `model`, `trim`, `fuel`, `year`, `odometer_km`, `value`, `price`,
    `first_price`, `cut_count`, `start_day`, `is_start_unknown` and `day`, the day from which to predict.
    """

    booster_text: str
    coefficients: list[float]  # of `build_linear_terms`: the log daily hazard, and its price elasticity
    group_rates: GroupRates

    def predict_end_probability(self, cars: pd.DataFrame, horizon_days: float) -> np.ndarray:
        """Return the probability that each car's offer ends within `horizon_days`, shape (n_rows,)."""
        edges = np.append(FORECAST_DAYS[horizon_days > FORECAST_DAYS], horizon_days)
        hazards = self._predict_hazards(self._build_features(cars), edges[:-1])
        return np.asarray(-np.expm1(-hazards @ np.diff(edges)))

    def predict_expected_days(self, cars: pd.DataFrame, prices: np.ndarray) -> np.ndarray:
        """Return the mean remaining days on offer at each of `prices`. Both have shape (n_rows, n_prices).

        The price cuts so far are held fixed, so that a lower price never takes longer.
        """
        features = np.repeat(self._build_features(cars), prices.shape[1], axis=0)
        features[:, PRICE_RATIO_INDEX] = np.nan_to_num(np.log(prices / get_numbers(cars, "value")[:, None])).ravel()
        hazards = self._predict_hazards(features, FORECAST_DAYS[:-1])
        increments = hazards * np.diff(FORECAST_DAYS)
        survival_at_start = np.exp(increments - increments.cumsum(axis=1))
        return np.asarray((survival_at_start * -np.expm1(-increments) / hazards).sum(axis=1).reshape(prices.shape))

    def _build_features(self, cars: pd.DataFrame) -> np.ndarray:
        return build_features(cars, self.group_rates.transform(hash_groups(cars)))

    def _predict_hazards(self, features: np.ndarray, days_ahead: np.ndarray) -> np.ndarray:
        """Return the daily hazards, shape (n_rows, len(days_ahead))."""
        scores = []
        for day_count in days_ahead:
            future = features.copy()
            future[:, DAYS_SO_FAR_INDEX] += day_count
            scores.append(self._booster.predict(future, raw_score=True, num_threads=1))
        offsets = build_linear_terms(features) @ self.coefficients
        return np.asarray(np.exp(offsets[:, None] + np.column_stack(scores)))

    @cached_property
    def _booster(self) -> "lightgbm.Booster":
        load_openmp()
        import lightgbm  # deferred, because the import takes a second

        return lightgbm.Booster(model_str=self.booster_text)
