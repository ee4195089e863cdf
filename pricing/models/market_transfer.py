"""Transfer learning between markets: shifts a small market's values toward a source market's predictions.

The adjustment is applied to the ensemble's output, so its gain is measured on the same values that it changes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from carprice.pricing.calibration import blend_predictions
from carprice.pricing.cross_fitting import Holdout
from carprice.pricing.features.encoder import EncodedFeatures
from carprice.pricing.features.extraction import RawFeatures
from carprice.pricing.models.age_sequence import AgeSequences
from carprice.pricing.models.blend_weight import estimate_blend_weight
from carprice.pricing.models.ensemble import Ensemble, EnsemblePrediction
from carprice.pricing.models.hedonic_baseline import BaselinePrediction, HedonicBaseline

MAX_TARGET_MARKET_ROWS = 20_000
MAX_CANDIDATE_SOURCES = 5
MAX_ADJUSTMENTS = 2
MIN_RELATIVE_GAIN = 0.003
MIN_Z_SCORE = 1.5
MIN_TOTAL_WEIGHT = 20
MAX_LOG_DIFFERENCE = 0.7  # a larger difference suggests that one model name denotes different cars


@dataclass(frozen=True)
class TransferAdjustment:
    source_baseline: HedonicBaseline
    alignment_coefficients: np.ndarray  # predict the source's log value from the local one, age and odometer
    weight: float

    @classmethod
    def fit(
        cls,
        source_baseline: HedonicBaseline,
        source_prediction: BaselinePrediction,
        log_value: np.ndarray,
        target: np.ndarray,
    ) -> Self:
        """Fit the alignment by weighted least squares, then the weight. `log_value` must be out of fold."""
        sqrt_weights = np.sqrt(source_prediction.weight)
        weighted_features = _build_alignment_features(source_prediction, log_value) * sqrt_weights[:, None]
        coefficients = np.linalg.lstsq(weighted_features, source_prediction.log_value * sqrt_weights)[0]
        unshrunk = cls(source_baseline, coefficients, 1)
        full_shift = unshrunk.compute_shift(source_prediction, log_value)
        return replace(unshrunk, weight=estimate_blend_weight(target - log_value, full_shift, max_weight=1))

    def compute_shift(self, source_prediction: BaselinePrediction, log_value: np.ndarray) -> np.ndarray:
        """Return the change in log value: the part of the source's prediction that the alignment does not explain.

        The alignment removes the differences in currency, taxes and depreciation rate between the markets.
        """
        aligned = _build_alignment_features(source_prediction, log_value) @ self.alignment_coefficients
        difference = source_prediction.log_value - aligned
        return self.weight * source_prediction.weight * difference.clip(-MAX_LOG_DIFFERENCE, MAX_LOG_DIFFERENCE)


def select_candidate_sources(
    baselines: Mapping[str, HedonicBaseline], target_row_count: int
) -> dict[str, HedonicBaseline]:
    """Return the baselines with the most training rows, largest first, or none if the target market is large."""
    ranked = sorted(baselines, key=lambda market: (-baselines[market].row_count, market))
    return (
        {market: baselines[market] for market in ranked[:MAX_CANDIDATE_SOURCES]}
        if target_row_count <= MAX_TARGET_MARKET_ROWS
        else {}
    )


def select_adjustments(
    source_baselines: Mapping[str, HedonicBaseline],
    features: RawFeatures,
    out_of_fold: np.ndarray,
    target: np.ndarray,
) -> dict[str, TransferAdjustment]:
    """Keep each adjustment that significantly lowers the out-of-fold error left by those already kept."""
    adjustments: dict[str, TransferAdjustment] = {}
    for market, source_baseline in source_baselines.items():
        source_prediction = source_baseline.predict(features)
        if len(adjustments) == MAX_ADJUSTMENTS or source_prediction.weight.sum() < MIN_TOTAL_WEIGHT:
            continue
        adjustment = TransferAdjustment.fit(source_baseline, source_prediction, out_of_fold, target)
        adjusted = out_of_fold + adjustment.compute_shift(source_prediction, out_of_fold)
        errors = np.abs(target - out_of_fold)
        gain = errors - np.abs(target - adjusted)
        min_gain = max(MIN_RELATIVE_GAIN * errors.mean(), MIN_Z_SCORE * gain.std() / np.sqrt(len(gain)))
        if gain.mean() > min_gain:
            adjustments[market] = adjustment
            out_of_fold = adjusted
    return adjustments


def add_transfer_shift(
    prediction: EnsemblePrediction,
    adjustments: Mapping[str, TransferAdjustment],
    ensemble: Ensemble,
    ridge_weight: float,
    features: RawFeatures,
    holdout: Holdout,
) -> EnsemblePrediction:
    """Return `prediction` with the `transfer_shift` of `predict_with_transfer`."""
    if not adjustments:
        return prediction
    encoded = ensemble.encoder.transform(features)
    adjusted = predict_with_transfer(adjustments, ensemble, ridge_weight, features, encoded, holdout)
    return replace(prediction, transfer_shift=adjusted.transfer_shift)


def predict_with_transfer(
    adjustments: Mapping[str, TransferAdjustment],
    ensemble: Ensemble,
    ridge_weight: float,
    features: RawFeatures,
    encoded: EncodedFeatures,
    holdout: Holdout,
) -> EnsemblePrediction:
    """Return the ensemble's prediction, with the total change from applying `adjustments` in order.

    The adjusted values keep the ensemble's constraints: they do not rise with age, and a damaged car gets the shift of
    the same car without damage, whether or not the source market has damaged cars.
    """
    if not adjustments:
        return ensemble.predict(encoded, holdout)
    sequences = AgeSequences.build(ensemble.encoder, encoded, holdout)
    features = replace(features.take(sequences.input_rows), registration_day=sequences.encoded.registration_day)
    holdout = holdout.take(sequences.input_rows)
    prediction = ensemble.predict(sequences.encoded, holdout)
    log_value = blend_predictions(prediction, ridge_weight)

    is_damaged = ensemble.encoder.vocabulary.find_damaged_rows(sequences.encoded.categorical)
    undamaged_log_value = log_value.copy()
    if is_damaged.any():
        features.categorical["condition"] = features.categorical["condition"].clear_rows(is_damaged)
        rows = np.flatnonzero(is_damaged)
        undamaged = ensemble.predict(ensemble.encoder.transform(features.take(rows)), holdout.take(rows))
        undamaged_log_value[rows] = blend_predictions(undamaged, ridge_weight)

    shift = np.zeros(len(log_value))
    for adjustment in adjustments.values():
        shift += adjustment.compute_shift(adjustment.source_baseline.predict(features), undamaged_log_value + shift)
    adjusted = sequences.enforce_monotonicity(log_value + shift)
    return replace(prediction.take(np.arange(len(encoded))), transfer_shift=adjusted - log_value[: len(encoded)])


def _build_alignment_features(source_prediction: BaselinePrediction, log_value: np.ndarray) -> np.ndarray:
    """Return the alignment's regressors. A quadratic odometer term would make some values rise with the odometer."""
    age, odometer = source_prediction.age_odometer.T
    return np.column_stack([np.ones(len(log_value)), log_value, odometer, age, age**2])
