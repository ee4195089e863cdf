"""One market's trained price model and its predictions."""

import datetime as dt
import io
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Self

import numpy as np
import pandas as pd

from carprice.pricing import abstention, serialization
from carprice.pricing.attribution import ATTRIBUTION_GROUPS, convert_to_currency
from carprice.pricing.calibration import (
    Calibration,
    compute_deal_thresholds,
    compute_equivalent_std,
    rate_deals,
)
from carprice.pricing.cross_fitting import Holdout, TrainingListings
from carprice.pricing.features.encoder import EncodedFeatures
from carprice.pricing.features.preprocessor import Preprocessor
from carprice.pricing.incremental.state import UpdateState
from carprice.pricing.input_frame import (
    DAYS_PER_MONTH,
    NO_ID,
    convert_columns,
    get_epoch_days,
    get_listing_ids,
    get_numbers,
    get_strings,
    is_comparable,
    require_columns,
    to_date,
    to_day,
)
from carprice.pricing.models.ensemble import COMPARABLE_COUNT, Ensemble, EnsemblePrediction
from carprice.pricing.models.hedonic_baseline import HedonicBaseline
from carprice.pricing.models.market_transfer import TransferAdjustment, predict_with_transfer
from carprice.pricing.parallel import limit_blas_threads, map_in_threads, split_rows
from carprice.pricing.price_index import PriceIndex
from carprice.pricing.smoothing import SmoothedValues

DRIFT_STD_PER_MONTH = 0.008  # in log price, per month outside the training period
DISTRIBUTION_BATCH_SIZE = 20_000
VALUATION_COLUMNS = ["value", "low", "high", "reason", "deal", "comparables", "price_kind", "note"]
NUMERIC_COLUMNS = ("value", "low", "high", "comparables")


@dataclass(frozen=True)
class Estimate:
    """Log values of shape (n_rows,), with NaN where the model abstains."""

    log_value: np.ndarray
    log_std: np.ndarray  # approximate standard deviation of log price
    comparable_count: np.ndarray


@dataclass(frozen=True)
class Valuation:
    """One row per input car, with NaN where the model abstains."""

    columns: dict[str, np.ndarray]  # VALUATION_COLUMNS; a missing text is None
    comparable_ids: np.ndarray  # (n_rows, n_comparables), nearest first, padded with -1
    attributions: np.ndarray  # (n_rows, n_groups), in currency; each row sums to its value
    deal_thresholds: np.ndarray  # (n_rows, 6): the prices that separate the deal ratings

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The `columns` as a frame. Building it costs a tenth of the time to value one car."""
        return pd.DataFrame(self.columns, copy=False)


@dataclass(frozen=True)
class PriceModel:
    """A trained model. Its fields, and those of the dataclasses under it, are the keys of the serialized form."""

    currency: str
    preprocessor: Preprocessor
    training_listings: TrainingListings
    price_index: PriceIndex
    ensemble: Ensemble
    transfer_adjustments: dict[str, TransferAdjustment]
    calibration: Calibration
    baseline: HedonicBaseline
    smoothed_values: SmoothedValues
    update_state: UpdateState | None = None

    @property
    def as_of(self) -> dt.date:
        return to_date(self.price_index.last_day)

    def to_bytes(self) -> bytes:
        return serialization.serialize(self)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return serialization.deserialize(io.BytesIO(content), cls)

    @classmethod
    def open_lazily(cls, file: IO[bytes]) -> Self:
        """Return a model for prediction only, which reads the rows that it needs from the seekable `file`."""
        return serialization.deserialize(file, cls, lazy=True)

    def predict_log_values(self, cars: pd.DataFrame) -> Estimate:
        """Return each car's log value on its `seen_at` day, or on `as_of` if that is null."""
        require_columns(cars)
        if not len(cars):
            return Estimate(np.zeros(0), np.zeros(0), np.zeros(0, int))
        cars = convert_columns(cars)
        with limit_blas_threads():
            encoded, prediction = self._predict_ensemble(cars, self.training_listings.select_holdout(cars))
        prediction = prediction.shift(self.smoothed_values.get_lags(get_listing_ids(cars)))
        log_value, quantile_offsets = self.predict_distribution(prediction, encoded.day)
        nan_mask = np.where(pd.isna(abstention.find_car_reasons(self.ensemble, cars, encoded, prediction)), 1, np.nan)
        return Estimate(
            log_value * nan_mask, compute_equivalent_std(quantile_offsets) * nan_mask, prediction.similar_count
        )

    def predict(self, cars: pd.DataFrame, on: dt.date | None = None) -> Valuation:
        """Value each car on the day `on`, by default its `seen_at` day. Its price is rated against that value."""
        require_columns(cars)
        if not len(cars):
            columns = {name: np.zeros(0, float if name in NUMERIC_COLUMNS else object) for name in VALUATION_COLUMNS}
            return Valuation(
                columns, np.zeros((0, COMPARABLE_COUNT), int), np.zeros((0, len(ATTRIBUTION_GROUPS))), np.zeros((0, 6))
            )
        cars = convert_columns(cars)
        with limit_blas_threads():
            holdout = self.training_listings.select_holdout(cars)
            encoded, observed_prediction = self._predict_ensemble(cars, holdout)
            redated = encoded if on is None else encoded.with_day(to_day(on))
            prediction = self.ensemble.predict_redated(observed_prediction, encoded, redated, holdout)
        return self.build_valuation(cars, redated, prediction)

    def build_valuation(
        self, cars: pd.DataFrame, encoded: EncodedFeatures, prediction: EnsemblePrediction
    ) -> Valuation:
        """Build the result from the ensemble's `prediction` for `encoded`, whose day is the day to value."""
        listing_ids = get_listing_ids(cars)
        has_stored_cars = (listing_ids != NO_ID).any()
        if has_stored_cars:
            prediction = prediction.shift(self.smoothed_values.get_lags(listing_ids))
        log_value, quantile_offsets = self.predict_distribution(prediction, encoded.day)
        if has_stored_cars:
            is_on_last_day = encoded.day == self.price_index.last_day
            self.smoothed_values.restore_carried(cars, is_on_last_day, log_value, quantile_offsets)
        value = np.exp(log_value).round().clip(1)
        low = np.floor(np.exp(log_value + quantile_offsets[:, 0])).clip(1)
        high = np.ceil(np.exp(log_value + quantile_offsets[:, -1]))
        reason = abstention.find_car_reasons(self.ensemble, cars, encoded, prediction)
        reason = abstention.add_interval_reasons(reason, value, low, high)
        reason = abstention.add_day_reasons(reason, encoded.day, self.price_index)
        has_value = pd.isna(reason)
        value, low, high = np.where(has_value, [value, low, high], np.nan)

        thresholds = (value[:, None] * np.exp(compute_deal_thresholds(quantile_offsets))).round(2)
        # Without a year, a low price is as likely an old car as a bargain.
        is_identified = (get_strings(cars, "model") != "") & ~np.isnan(encoded.registration_day)
        comparable_count = prediction.similar_count * is_identified
        note = abstention.find_rating_notes(comparable_count, encoded.day - get_epoch_days(cars, "seen_at"))
        note[~has_value] = None
        price_kinds = self.preprocessor.resolve_price_kinds(cars)
        input_kinds = get_strings(cars, "price_kind")
        is_same_kind = (input_kinds == price_kinds) | (input_kinds == "")
        is_ratable = is_comparable(cars, self.currency) & is_same_kind & pd.isna(note)
        columns = {
            "value": value,
            "low": low,
            "high": high,
            "reason": reason,
            "deal": rate_deals(np.where(is_ratable, get_numbers(cars, "price"), np.nan), thresholds),
            "comparables": comparable_count,
            "price_kind": price_kinds,
            "note": note,
        }
        contributions = prediction.contributions.copy()
        contributions[:, ATTRIBUTION_GROUPS.index("base")] += self.price_index.get_log_level(encoded.day)
        has_neighbor = (prediction.neighbor_rows >= 0) & has_value[:, None]
        comparable_ids = np.where(has_neighbor, self.training_listings.ids[prediction.neighbor_rows], NO_ID)
        return Valuation(columns, comparable_ids, convert_to_currency(contributions, value), thresholds)

    def predict_distribution(self, prediction: EnsemblePrediction, day: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log values (n_rows,) at the price level of `day`, and their offsets (n_rows, n_quantiles)."""
        if len(day) > DISTRIBUTION_BATCH_SIZE:
            batches = split_rows(len(day), DISTRIBUTION_BATCH_SIZE)
            results = map_in_threads(lambda rows: self.predict_distribution(prediction.take(rows), day[rows]), batches)
            log_values, offsets = zip(*results, strict=True)
            return np.concatenate(log_values), np.concatenate(offsets)
        months_outside = np.abs(day - day.clip(self.price_index.first_day, self.price_index.last_day)) / DAYS_PER_MONTH
        drift_std = np.minimum(DRIFT_STD_PER_MONTH * months_outside, 4 * DRIFT_STD_PER_MONTH * np.sqrt(months_outside))
        log_value = self.calibration.predict_log_value(prediction) + self.price_index.get_log_level(day)
        return log_value, self.calibration.predict_quantile_offsets(prediction, drift_std**2)

    def _predict_ensemble(self, cars: pd.DataFrame, holdout: Holdout) -> tuple[EncodedFeatures, EnsemblePrediction]:
        features = self.preprocessor.transform(cars)
        encoded = self.ensemble.encoder.transform(features)
        return encoded, predict_with_transfer(
            self.transfer_adjustments, self.ensemble, self.calibration.ridge_weight, features, encoded, holdout
        )
