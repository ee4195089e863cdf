"""Grouped cross-validation, in which the whole model is refitted without each test fold."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from carprice.pricing.calibration import QUANTILE_LEVELS, rate_deals
from carprice.pricing.evaluation.splits import assign_stratified_folds, find_duplicate_groups
from carprice.pricing.input_frame import get_numbers, infer_market_currency, is_comparable, is_own_stock
from carprice.pricing.price_model import PriceModel
from carprice.pricing.training import FitResult, fit_model

QUANTILES = dict(zip(["low", "q10", "q30", "q70", "q90", "high"], QUANTILE_LEVELS, strict=True))
# This many test rows estimate the error to about 1% of itself, so a large market needs only some folds.
TARGET_TEST_ROW_COUNT = 15_000


@dataclass(frozen=True)
class EvaluationSample:
    """The cars with a comparable price, with their duplicate groups and folds."""

    cars: pd.DataFrame
    groups: np.ndarray
    folds: np.ndarray
    source_models: Mapping[str, PriceModel]

    @classmethod
    def from_cars(cls, cars: pd.DataFrame, source_models: Mapping[str, PriceModel]) -> "EvaluationSample":
        groups = find_duplicate_groups(cars)
        return cls(cars, groups, assign_stratified_folds(get_numbers(cars, "price"), groups), source_models)

    def select_scored_folds(self) -> list[int]:
        sizes = np.bincount(self.folds)
        return np.flatnonzero(sizes.cumsum() - sizes < TARGET_TEST_ROW_COUNT).tolist()

    def fit_without(self, withheld: np.ndarray) -> FitResult:
        return fit_model(
            self.cars[~np.isin(self.groups, self.groups[withheld])].reset_index(drop=True), self.source_models
        )

    def predict_test_rows(self, model: PriceModel, test: np.ndarray) -> pd.DataFrame:
        return predict_with_quantiles(model, self.cars[test]).assign(group=self.groups[test])


def select_priced_cars(cars: pd.DataFrame) -> pd.DataFrame:
    return cars[is_comparable(cars, infer_market_currency(cars)) & ~is_own_stock(cars)].reset_index(drop=True)


def count_unscored_reasons(cars: pd.DataFrame) -> dict[str, int]:
    """Count the cars that cannot be scored, each under the first reason that applies."""
    reasons = {
        "excluded by a correction": get_numbers(cars.reindex(columns=["excluded"]), "excluded") == 1,
        "own stock": is_own_stock(cars),
        "no usable price": ~(get_numbers(cars, "price") > 0),
        "priced without VAT": get_numbers(cars, "vat_included") == 0,
        "priced in another currency": ~is_comparable(cars, infer_market_currency(cars)),
    }
    first_reason = np.select(list(reasons.values()), list(reasons), "")
    return {reason: int((first_reason == reason).sum()) for reason in reasons if reason in first_reason}


def mask_price_and_id(cars: pd.DataFrame) -> pd.DataFrame:
    """Return `cars` as queries, with null `price` and `listing_id`."""
    return cars.assign(price=np.nan, listing_id=np.nan).reset_index(drop=True)


def predict_with_quantiles(model: PriceModel, cars: pd.DataFrame) -> pd.DataFrame:
    """Return each car's price, and its value and quantiles on its `seen_at` day (NaN where the model abstains)."""
    valuation = model.predict(mask_price_and_id(cars))
    price = get_numbers(cars, "price")
    predictions = valuation.frame
    thresholds = valuation.deal_thresholds
    quantiles = np.column_stack([predictions["low"], thresholds[:, 1:-1], predictions["high"]])
    frame = pd.DataFrame(quantiles, cars.index, list(QUANTILES))
    is_suspect = rate_deals(price, thresholds) == "suspect"
    return frame.assign(price=price, value=predictions["value"].to_numpy(), suspect=is_suspect)
