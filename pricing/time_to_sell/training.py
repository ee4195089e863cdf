"""Fits the hazard model by maximum likelihood of interval-censored, left-truncated spells."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from carprice.core.openmp import load_openmp
from carprice.pricing.errors import InsufficientDataError
from carprice.pricing.time_to_sell.group_rates import GROUPINGS, GroupKeys, GroupRates, hash_groups
from carprice.pricing.time_to_sell.hazard_model import (
    PRICE_RATIO_INDEX,
    HazardModel,
    build_features,
    build_linear_terms,
)
from carprice.pricing.time_to_sell.periods import split_into_periods
from carprice.pricing.time_to_sell.price_features import add_price_features
from carprice.pricing.time_to_sell.spells import Spells

CAR_COLUMNS = ["make", "model", "trim", "fuel", "year", "odometer_km", "value"]
MIN_ENDED_COUNT = 100
MIN_OBSERVED_DAYS = 14
FOLD_COUNT = 5
PRICE_LEVEL_DAYS = 30
MAX_ROUNDS = 200
EARLY_STOPPING_ROUNDS = 15
NEWTON_ITERATIONS = 15
COEFFICIENT_PRIOR_PRECISION = 0.04
LIGHTGBM_PARAMETERS = {
    "learning_rate": 0.1,
    "num_leaves": 12,
    "min_sum_hessian_in_leaf": 30,  # about that many expected ends
    "lambda_l2": 30,
    "feature_fraction": 0.7,
    "max_bin": 63,
    "feature_pre_filter": False,
    "metric": "None",
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


@dataclass(frozen=True)
class HazardFit:
    model: HazardModel
    ended_count: int


@dataclass(frozen=True)
class _Outcomes:
    """The likelihood of each period: survival for `survived_days`, then an end within `end_window_days` unless 0."""

    survived_days: np.ndarray
    end_window_days: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "_Outcomes":
        return _Outcomes(self.survived_days[rows], self.end_window_days[rows])

    def compute_loss(self, log_hazard: np.ndarray) -> float:
        """Return the negative log likelihood."""
        hazard = np.exp(log_hazard)
        window_hazard = (hazard * self.end_window_days)[self.end_window_days > 0]
        return float((hazard * self.survived_days).sum() - np.log(-np.expm1(-window_hazard)).sum())

    def compute_derivatives(self, log_hazard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the Hessian of the loss by `log_hazard`."""
        hazard = np.exp(log_hazard)
        gradient = hazard * self.survived_days
        hessian = gradient.copy()
        ended = np.flatnonzero(self.end_window_days)
        window_hazard = np.minimum(hazard[ended] * self.end_window_days[ended], 50)
        end_term = window_hazard / np.expm1(window_hazard)
        gradient[ended] -= end_term
        hessian[ended] += end_term * (window_hazard + end_term - 1)
        return gradient, hessian

    def fit_linear(self, terms: np.ndarray) -> np.ndarray:
        """Return the coefficients of `terms`, by Newton's method. Only the intercept, the first, may be positive."""
        coefficients = np.zeros(terms.shape[1])
        exposure_days = (self.survived_days + self.end_window_days).sum()
        coefficients[0] = np.log(np.count_nonzero(self.end_window_days) / exposure_days)
        for _ in range(NEWTON_ITERATIONS):
            gradient, hessian = self.compute_derivatives(terms @ coefficients)
            curvature = (terms.T * hessian) @ terms + COEFFICIENT_PRIOR_PRECISION * np.eye(len(coefficients))
            slope = terms.T @ gradient + COEFFICIENT_PRIOR_PRECISION * coefficients
            coefficients -= np.linalg.solve(curvature, slope).clip(-1, 1)
            coefficients[1:] = coefficients[1:].clip(max=0)
        return coefficients


def fit_hazard_model(spells: Spells, cars: pd.DataFrame, prices: pd.DataFrame) -> HazardFit:
    """Fit a model, or raise InsufficientDataError.

    `cars` has `listing_id` and CAR_COLUMNS, and `prices` has `listing_id`, `observed_at` and `price`.
    """
    require_observations(spells)
    periods = split_into_periods(spells).merge(cars[["listing_id", *CAR_COLUMNS]], on="listing_id")
    outcomes = _Outcomes(periods["survived_days"].to_numpy(float), periods["end_window_days"].to_numpy(float))
    has_ended = outcomes.end_window_days > 0
    _require_history(int(has_ended.sum()), periods)
    periods = add_price_features(periods, prices)
    periods["value"] *= _compute_price_levels(periods)

    # A period's own outcome must not be part of the group rates that predict it.
    folds = pd.util.hash_array(periods["listing_id"].to_numpy(np.int64)) % FOLD_COUNT
    group_keys = hash_groups(periods)
    exposure_days = outcomes.survived_days + outcomes.end_window_days / 2
    group_log_rates = np.zeros((len(periods), len(GROUPINGS)))
    for fold in range(FOLD_COUNT):
        mask = folds != fold
        rates = GroupRates.fit(_select_keys(group_keys, mask), has_ended[mask], exposure_days[mask])
        group_log_rates[~mask] = rates.transform(_select_keys(group_keys, ~mask))

    features = build_features(periods, group_log_rates)
    terms = build_linear_terms(features)
    coefficients = outcomes.fit_linear(terms)
    booster_text = _train_booster(features, outcomes, terms @ coefficients, folds == 0)
    model = HazardModel(booster_text, coefficients.tolist(), GroupRates.fit(group_keys, has_ended, exposure_days))
    return HazardFit(model, int(has_ended.sum()))


def require_observations(spells: Spells) -> None:
    """Raise InsufficientDataError if the observation days alone rule out a fit. It needs no cars or prices."""
    if not spells.observation_days:
        raise InsufficientDataError(
            "no source shows which of its ads have ended; that takes repeated crawls, snapshots or a status column"
        )
    _require_day_count(int(np.ptp(np.concatenate(list(spells.observation_days.values())))))


def _require_history(ended_count: int, periods: pd.DataFrame) -> None:
    if ended_count < MIN_ENDED_COUNT:
        raise InsufficientDataError(
            f"{ended_count} ads were seen to end, and at least {MIN_ENDED_COUNT} are required",
            count=ended_count,
            minimum=MIN_ENDED_COUNT,
        )
    last_day = (periods["day"] + periods["survived_days"] + periods["end_window_days"]).max()
    _require_day_count(int(last_day - periods["day"].min()))


def _require_day_count(day_count: int) -> None:
    if day_count < MIN_OBSERVED_DAYS:
        raise InsufficientDataError(
            f"the ads were observed for {day_count} days, and at least {MIN_OBSERVED_DAYS} are required",
            count=day_count,
            minimum=MIN_OBSERVED_DAYS,
        )


def _compute_price_levels(periods: pd.DataFrame) -> pd.Series:
    """Return the factor from a car's current value to its value in each period, when it was younger."""
    buckets = (periods["day"].max() - periods["day"]) // PRICE_LEVEL_DAYS
    levels = (periods["price"] / periods["value"]).groupby(buckets).median()
    return buckets.map(levels / levels.iloc[0]).fillna(1)


def _select_keys(group_keys: GroupKeys, mask: np.ndarray) -> GroupKeys:
    return {name: keys[mask] for name, keys in group_keys.items()}


def _train_booster(features: np.ndarray, outcomes: _Outcomes, offsets: np.ndarray, is_validation: np.ndarray) -> str:
    """Boost from the log hazards `offsets`. Choose the number of rounds on `is_validation`, then train on all rows."""
    load_openmp()
    import lightgbm  # deferred, because the import takes a second

    constraints = [0] * (features.shape[1] - len(GROUPINGS))
    constraints[PRICE_RATIO_INDEX] = -1
    # An out-of-fold rate is low where its own fold ends often, and unconstrained trees would learn that.
    constraints += [1] * len(GROUPINGS)

    def build_parameters(rows: np.ndarray | slice) -> dict[str, object]:
        training = outcomes.select(rows)
        return LIGHTGBM_PARAMETERS | {
            "monotone_constraints": constraints,
            "objective": lambda scores, _: training.compute_derivatives(offsets[rows] + scores),
        }

    validation = outcomes.select(is_validation)
    training_set = lightgbm.Dataset(features[~is_validation])
    round_count = lightgbm.train(
        build_parameters(~is_validation),
        training_set,
        MAX_ROUNDS,
        valid_sets=[training_set.create_valid(features[is_validation])],
        feval=lambda scores, _: ("loss", validation.compute_loss(offsets[is_validation] + scores), False),
        callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
    ).best_iteration
    return lightgbm.train(build_parameters(slice(None)), lightgbm.Dataset(features), round_count).model_to_string()
