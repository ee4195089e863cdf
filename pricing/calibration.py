"""Turns ensemble predictions into a value and its quantiles, by normalized conformal prediction.

An error model predicts the size of each car's residual. The quantiles of the out-of-fold residuals, divided by that
size, give the prediction interval and the deal thresholds.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from carprice.pricing.models.blend_weight import estimate_blend_weight
from carprice.pricing.models.ensemble import EnsemblePrediction
from carprice.pricing.parallel import split_rows

# The ends of the 90% prediction interval, and the deal thresholds between them.
QUANTILE_LEVELS = np.array([0.05, 0.1, 0.3, 0.7, 0.9, 0.95])
NORMAL_QUANTILES = np.array([-1.645, -1.282, -0.524, 0.524, 1.282, 1.645])
DEAL_RATINGS = np.array(["suspect", "great", "good", "fair", "high", "overpriced", "suspect"], object)
SUSPECT_INTERVAL_MULTIPLE = 2.2
MIN_SUSPECT_LOG_RATIO = np.log(1.35)
MAX_SUSPECT_LOG_RATIO = np.log(2.5)

MAX_RIDGE_WEIGHT = 0.6
MIN_STD = 0.01
# Out-of-fold residuals do not measure the error on makes and models absent from training, so these are fixed.
MIN_STD_UNSEEN_MODEL = 0.25
MIN_STD_UNSEEN_MAKE = 0.5
STD_PER_EXTRAPOLATION_UNIT = 0.15
MAX_SHIFTED_OFFSET = np.log(4.95)  # inside the factor of 5 at which the model abstains, to allow for rounding
# Columns of `EnsemblePrediction.error_features`, both standardized.
PRICE_LEVEL_FEATURE = 0
AGE_FEATURE = 2
ROWS_PER_BAND = 500
MAX_BANDS = 5
ERROR_MODEL_PSEUDO_COUNT = 10
SMALL_SAMPLE_PSEUDO_COUNT = 30
BASE_INFLATION = 1.025  # a listing's price has a small, indirect effect on its own held-out value
ERROR_MODEL_ITERATIONS = 40
MAX_ERROR_MODEL_ROWS = 100_000
ADDITIVE_SCALE = 0.25  # the mean absolute residual above which the causes of error add up instead of multiplying
# An outlier exceeds both: a multiple of its expected residual, and a difference in log price.
OUTLIER_MULTIPLE = 6
MIN_OUTLIER_RESIDUAL = np.log(2)
MAX_OUTLIER_SHARE = 0.035  # per tail; below the 5% that lie outside the interval


@dataclass(frozen=True)
class Calibration:
    """The blend weight, the error model and the residual quantiles of each price band."""

    ridge_weight: float
    feature_means: np.ndarray  # mean of the error-model features
    feature_bounds: np.ndarray
    coefficients: np.ndarray  # of the error model; the intercept is last
    # Median log value of each price band, since the skew of the residuals varies with price.
    band_log_values: np.ndarray
    band_quantiles: np.ndarray  # (n_bands, n_quantiles), in units of the mean absolute residual
    additive_scale: float | None = None  # None in format 1, whose error model has a log link and no tail features

    @classmethod
    def fit(cls, prediction: EnsemblePrediction, target: np.ndarray, ridge_weight: float) -> Self:
        """Fit on out-of-fold predictions and their `target` log prices (n_rows,).

        `ridge_weight` must be the weight that the transfer adjustments in `prediction` were fitted with.
        """
        log_value = blend_predictions(prediction, ridge_weight) + prediction.transfer_shift
        residuals = target - log_value

        expanded_features = _add_tail_features(prediction.error_features)
        center = expanded_features.mean(axis=0, dtype=float)
        sample = slice(None, None, math.ceil(len(residuals) / MAX_ERROR_MODEL_ROWS))
        coefficients = _fit_error_model(_add_intercept(expanded_features[sample] - center), np.abs(residuals[sample]))
        batches = split_rows(len(residuals), MAX_ERROR_MODEL_ROWS)
        predictors = [_add_intercept(expanded_features[rows] - center) @ coefficients for rows in batches]
        normalized_residuals = residuals / _compute_residual_scale(np.concatenate(predictors), ADDITIVE_SCALE)
        is_outlier = (np.abs(normalized_residuals) > OUTLIER_MULTIPLE) & (np.abs(residuals) > MIN_OUTLIER_RESIDUAL)
        bands = np.array_split(np.argsort(log_value), np.clip(len(residuals) // ROWS_PER_BAND, 1, MAX_BANDS))
        pooled_quantiles = _compute_quantiles(normalized_residuals, is_outlier)
        band_quantiles = [
            pooled_quantiles
            + (_compute_quantiles(normalized_residuals[rows], is_outlier[rows]) - pooled_quantiles)
            * len(rows)
            / (len(rows) + ROWS_PER_BAND)
            for rows in bands
        ]
        band_log_values = np.array([np.median(log_value[rows]) for rows in bands])
        bounds = np.array([prediction.error_features.min(axis=0), prediction.error_features.max(axis=0)])
        # A small sample understates future errors, more so because it also selected the hyperparameters.
        inflation = BASE_INFLATION + SMALL_SAMPLE_PSEUDO_COUNT / (len(residuals) + SMALL_SAMPLE_PSEUDO_COUNT / 2)
        return cls(
            ridge_weight,
            center,
            bounds,
            coefficients,
            band_log_values,
            np.array(band_quantiles) * inflation,
            ADDITIVE_SCALE,
        )

    def predict_log_value(self, prediction: EnsemblePrediction) -> np.ndarray:
        return blend_predictions(prediction, self.ridge_weight) + prediction.transfer_shift

    def predict_quantile_offsets(self, prediction: EnsemblePrediction, extra_variance: np.ndarray) -> np.ndarray:
        """Return each quantile's offset from the log value, of shape (n_rows, n_quantiles)."""
        log_value = self.predict_log_value(prediction)
        clipped_features = prediction.error_features.clip(*self.feature_bounds)
        if self.additive_scale is not None:
            clipped_features = _add_tail_features(clipped_features)
        linear_predictor = _add_intercept(clipped_features - self.feature_means) @ self.coefficients
        residual_scale = _compute_residual_scale(linear_predictor, self.additive_scale)
        interpolated = [np.interp(log_value, self.band_log_values, quantiles) for quantiles in self.band_quantiles.T]
        quantile_offsets = np.column_stack(interpolated)
        quantile_offsets *= residual_scale[:, None]
        extrapolation_std = STD_PER_EXTRAPOLATION_UNIT * prediction.extrapolation_distance
        added_variance = prediction.imputation_variance + extrapolation_std**2 + extra_variance
        min_std = np.select(
            [prediction.make_count + prediction.model_count == 0, prediction.model_count == 0],
            [MIN_STD_UNSEEN_MAKE, MIN_STD_UNSEEN_MODEL],
            MIN_STD,
        )
        magnitudes = np.sqrt(quantile_offsets**2 + added_variance[:, None] * NORMAL_QUANTILES**2)
        magnitudes = np.maximum(magnitudes, min_std[:, None] * np.abs(NORMAL_QUANTILES))
        return shift_skewed_intervals(np.sign(NORMAL_QUANTILES) * magnitudes)


def shift_skewed_intervals(quantile_offsets: np.ndarray) -> np.ndarray:
    """Move an interval up, at the same width, if only its long lower tail reaches beyond MAX_SHIFTED_OFFSET.

    A 90% interval need not have equal tails. The upper tail gains about the share of prices that the lower one loses.
    """
    low, second_lowest, *_, high = quantile_offsets.T
    excess = -MAX_SHIFTED_OFFSET - low
    can_shift = (excess > 0) & (high + excess <= MAX_SHIFTED_OFFSET) & (low + excess < second_lowest)
    shifted = quantile_offsets.copy()
    shifted[:, [0, -1]] += (excess * can_shift)[:, None]
    return shifted


def blend_predictions(prediction: EnsemblePrediction, ridge_weight: float) -> np.ndarray:
    """Return the weighted mean of the boosted and ridge log values, before any transfer adjustment."""
    return prediction.boosted + ridge_weight * (prediction.linear - prediction.boosted)


def fit_ridge_weight(prediction: EnsemblePrediction, target: np.ndarray) -> float:
    return estimate_blend_weight(target - prediction.boosted, prediction.linear - prediction.boosted, MAX_RIDGE_WEIGHT)


def compute_equivalent_std(quantile_offsets: np.ndarray) -> np.ndarray:
    """Return the standard deviation of a normal distribution with the same 90% interval."""
    return (quantile_offsets[:, -1] - quantile_offsets[:, 0]) / (NORMAL_QUANTILES[-1] - NORMAL_QUANTILES[0])


def compute_deal_thresholds(quantile_offsets: np.ndarray) -> np.ndarray:
    """Return the offsets from the log value that separate DEAL_RATINGS, of shape (n_rows, n_ratings - 1)."""
    max_offsets = np.maximum(MAX_SUSPECT_LOG_RATIO, np.abs(quantile_offsets))
    suspect_offsets = (SUSPECT_INTERVAL_MULTIPLE * np.abs(quantile_offsets)).clip(MIN_SUSPECT_LOG_RATIO, max_offsets)
    return np.column_stack([-suspect_offsets[:, 0], quantile_offsets[:, 1:-1], suspect_offsets[:, -1]])


def rate_deals(price: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return each price's rating among its row of `thresholds`, or None where either is NaN."""
    deals = DEAL_RATINGS[(price[:, None] >= thresholds).sum(axis=1)]
    deals[np.isnan(price) | np.isnan(thresholds[:, 0])] = None
    return deals


def _add_tail_features(error_features: np.ndarray) -> np.ndarray:
    """Append terms for the oldest and the cheapest cars, whose errors do not continue the trend of the others."""
    high_age = error_features[:, AGE_FEATURE].clip(min=1)
    low_price_level = error_features[:, PRICE_LEVEL_FEATURE].clip(max=-1)
    return np.column_stack([error_features, high_age**2 / 3, low_price_level**2 / 3])


def _add_intercept(error_features: np.ndarray) -> np.ndarray:
    return np.column_stack([error_features, np.ones(len(error_features))])


def _compute_residual_scale(linear_predictor: np.ndarray, additive_scale: float | None) -> np.ndarray:
    """Return the mean absolute residual, which is exponential in `linear_predictor` at first and then linear.

    With a log link throughout, the factors of a car that is at once old, rare and cheap multiply beyond any residual.
    """
    if additive_scale is None:
        return np.exp(linear_predictor)
    return additive_scale * np.logaddexp(0, linear_predictor - np.log(additive_scale))


def _fit_error_model(error_features: np.ndarray, absolute_residuals: np.ndarray) -> np.ndarray:
    """Fit a ridge-penalized gamma regression with a softplus link, by Fisher scoring.

    Residuals are capped at 4 times their expected size, so that fraudulent prices do not widen the interval.
    """
    penalty = np.diag(np.r_[ERROR_MODEL_PSEUDO_COUNT * np.maximum(error_features[:, :-1].var(axis=0), 0.1), 0])
    inverse = np.linalg.inv(error_features.T @ error_features + penalty)
    coefficients = np.r_[np.zeros(error_features.shape[1] - 1), np.log(absolute_residuals.mean() + 1e-4)]
    for _ in range(ERROR_MODEL_ITERATIONS):
        scale = _compute_residual_scale(error_features @ coefficients, ADDITIVE_SCALE)
        log_scale_slope = -np.expm1(-scale / ADDITIVE_SCALE) * ADDITIVE_SCALE / scale
        ratio = ((absolute_residuals + 1e-4) / scale).clip(max=4)
        coefficients += inverse @ (error_features.T @ (log_scale_slope * (ratio - 1)) - penalty @ coefficients)
    return coefficients


def _compute_quantiles(normalized_residuals: np.ndarray, is_outlier: np.ndarray) -> np.ndarray:
    """Return the quantiles at QUANTILE_LEVELS, with the lower ones kept negative and the upper ones positive.

    An outlier's size is unrelated to its car's expected residual, so it must never be a quantile, which is multiplied
    by that of every car. Each tail therefore counts outliers only up to MAX_OUTLIER_SHARE.
    """
    inliers = normalized_residuals[~is_outlier]
    outliers = normalized_residuals[is_outlier]
    max_count = int(MAX_OUTLIER_SHARE * len(inliers))
    counted = np.r_[inliers, outliers[outliers < 0][:max_count], outliers[outliers > 0][:max_count]]
    signs = np.sign(NORMAL_QUANTILES)
    quantiles = np.quantile(counted, QUANTILE_LEVELS, method="weibull")
    return signs * np.maximum(signs * quantiles, 0.3 * np.abs(NORMAL_QUANTILES))
