"""A fast hedonic regression of one market. It estimates the price index, and is the source model for transfer."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from carprice.pricing.features.encoder import AGE_COLUMN, ODOMETER_COLUMN, DesignMatrix, Encoder
from carprice.pricing.features.extraction import RawFeatures
from carprice.pricing.features.version_years import VERSION_YEAR_FIELDS
from carprice.pricing.input_frame import DAYS_PER_MONTH
from carprice.pricing.models.ridge import Ridge, compute_robust_weights
from carprice.pricing.models.ridge_basis import build_spline_basis
from carprice.pricing.price_index import PriceIndex
from carprice.pricing.source_periods import assign_periods, estimate_period_levels

MIN_INDEX_SPAN_DAYS = 14
MIN_MONTHLY_SAMPLE_SIZE = 1_000
BACKFITTING_ITERATIONS = 3
CONTROL_ITERATIONS = 4
MIN_RESIDUAL_SCALE = 0.02
# The extrapolation distance at which a prediction's weight halves. A smaller one makes some values rise with age.
HALF_WEIGHT_DISTANCE = 2


@dataclass(frozen=True)
class BaselinePrediction:
    log_value: np.ndarray
    weight: np.ndarray  # from 0 to 1: how well the source market's training data covers the car
    age_odometer: np.ndarray  # (n_rows, 2), standardized

    def take(self, rows: np.ndarray) -> "BaselinePrediction":
        return BaselinePrediction(self.log_value[rows], self.weight[rows], self.age_odometer[rows])


@dataclass(frozen=True)
class HedonicBaseline:
    encoder: Encoder
    ridge: Ridge
    row_count: int

    @classmethod
    def fit(
        cls, features: RawFeatures, log_price: np.ndarray, source: np.ndarray, price_index: PriceIndex
    ) -> tuple[Self, PriceIndex]:
        """Fit the regression and the price index by backfitting: each in turn on the other's residuals."""
        encoder, design = _encode_static_features(features)
        source_codes = pd.factorize(source)[0]
        period = assign_periods(features.day, source_codes)
        price_index = price_index.with_observations(features.day, period)
        if period.any():
            # Backfitting from a flat index would leave the difference with the tokens that only one source has.
            price_kinds = features.categorical["price_kind"].build_matrix().toarray()
            controls = np.column_stack([build_spline_basis(design.numeric[:, :2]), price_kinds])
            levels = estimate_period_levels(period, pd.factorize(features.model_key)[0], controls, log_price)
            initial_weight = np.full(len(period), MIN_RESIDUAL_SCALE**-2)
            price_index = price_index.refit(features.day, source_codes, levels[period], initial_weight)
        iteration_count = BACKFITTING_ITERATIONS if np.ptp(features.day) >= MIN_INDEX_SPAN_DAYS else 0
        ridge, price_index = _backfit(design, features.day, log_price, source_codes, price_index, iteration_count)
        return cls(encoder, ridge, len(design)), price_index

    def add_controls(
        self, features: RawFeatures, log_price: np.ndarray, source: np.ndarray, price_index: PriceIndex
    ) -> tuple[Self, PriceIndex]:
        """Continue the backfitting with more `features`, so that a change in their mix is no change in price.

        It starts from the fitted `price_index`, so a column that merely follows time takes nothing from the index.
        """
        if np.ptp(features.day) < MIN_INDEX_SPAN_DAYS:
            return self, price_index
        encoder, design = _encode_static_features(features)
        source_codes = pd.factorize(source)[0]
        ridge, price_index = _backfit(design, features.day, log_price, source_codes, price_index, CONTROL_ITERATIONS)
        return replace(self, encoder=encoder, ridge=ridge), price_index

    def refit_index(
        self, price_index: PriceIndex, features: RawFeatures, log_price: np.ndarray, source: np.ndarray
    ) -> PriceIndex:
        """Return `price_index` fitted to later prices. Its levels are relative to that at which `ridge` predicts."""
        partial_residuals = log_price - self.predict_own_market(features)
        weight = _compute_index_weights(partial_residuals - price_index.get_log_level(features.day))
        if np.ptp(features.day) >= MIN_INDEX_SPAN_DAYS:
            price_index = price_index.refit(features.day, pd.factorize(source)[0], partial_residuals, weight)
        offset = np.average(partial_residuals - price_index.get_log_level(features.day), weights=weight)
        return replace(price_index, levels=price_index.levels + offset)

    def predict_own_market(self, features: RawFeatures) -> np.ndarray:
        encoded = self.encoder.transform(_drop_source_and_day(features))
        return self.ridge.predict(self.encoder.build_design_matrix(encoded))[:, 0]

    def predict(self, features: RawFeatures) -> BaselinePrediction:
        """Predict the log price that another market's cars would have in this market."""
        encoded = self.encoder.transform(_drop_source_and_day(features))
        design = self.encoder.build_design_matrix(encoded)
        design.numeric[:, len(self.encoder.scale) :] = 0  # missing-value indicators do not transfer between markets
        has_age_and_odometer = ~self.encoder.get_missing_mask(encoded)[:, [AGE_COLUMN, ODOMETER_COLUMN]].any(axis=1)
        name_coverage = (1.0 * encoded.is_known_model + (encoded.make_index >= 0)) / 2
        weights = name_coverage / (
            1 + (self.encoder.compute_extrapolation_distance(encoded) / HALF_WEIGHT_DISTANCE) ** 2
        )
        age_odometer = design.numeric[:, [AGE_COLUMN, ODOMETER_COLUMN]].astype(float)
        return BaselinePrediction(self.ridge.predict(design)[:, 0], weights * has_age_and_odometer, age_odometer)


def sample_by_month(day: np.ndarray, sample_size: int) -> np.ndarray:
    """Return a mask that keeps the first rows of each month, up to an equal share of `sample_size`."""
    month = pd.Series(day // DAYS_PER_MONTH)
    quota = max(sample_size // month.nunique(), MIN_MONTHLY_SAMPLE_SIZE)
    return (month.groupby(month).cumcount() < quota).to_numpy()


def _compute_index_weights(residuals: np.ndarray) -> np.ndarray:
    """Return the inverse variance of each price, lowered for outliers."""
    residuals = residuals - np.median(residuals)
    residual_scale = max(1.6 * np.median(np.abs(residuals)), MIN_RESIDUAL_SCALE)
    return compute_robust_weights(residuals[:, None], np.ones((len(residuals), 1), bool))[:, 0] / residual_scale**2


def _encode_static_features(features: RawFeatures) -> tuple[Encoder, DesignMatrix]:
    static_features = _drop_source_and_day(features)
    encoder = Encoder.fit(static_features)
    return encoder, encoder.build_design_matrix(encoder.transform(static_features))


def _backfit(
    design: DesignMatrix,
    day: np.ndarray,
    log_price: np.ndarray,
    source_codes: np.ndarray,
    price_index: PriceIndex,
    iteration_count: int,
) -> tuple[Ridge, PriceIndex]:
    train_mask = np.ones((len(log_price), 1), bool)
    ridge = Ridge.fit(design, log_price - price_index.get_log_level(day), train_mask)
    for _ in range(iteration_count):
        partial_residuals = log_price - ridge.predict(design)[:, 0]
        weight = _compute_index_weights(partial_residuals - price_index.get_log_level(day))
        price_index = price_index.refit(day, source_codes, partial_residuals, weight)
        ridge = Ridge.fit(design, log_price - price_index.get_log_level(day), train_mask)
    return ridge, price_index


def _drop_source_and_day(features: RawFeatures) -> RawFeatures:
    """Remove the source, day and version years, which would absorb changes in the price level. Ages are unchanged."""
    return replace(
        features.drop_fields("source", *VERSION_YEAR_FIELDS),
        registration_day=features.registration_day - features.day,
        day=np.zeros(len(features.day)),
    )
