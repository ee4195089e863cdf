"""Fits the ensemble's estimators on every split."""

import numpy as np

from carprice.pricing.attribution import Explainer
from carprice.pricing.cross_fitting import (
    FULL_DATA_SPLIT,
    TrainingListings,
    make_train_mask,
    select_out_of_fold,
)
from carprice.pricing.features.encoder import DesignMatrix, EncodedFeatures, Encoder
from carprice.pricing.features.imputation import HotDeckImputer
from carprice.pricing.models.ensemble import Ensemble
from carprice.pricing.models.gaussian_process import AgeCurves
from carprice.pricing.models.gaussian_process_fitting import fit_gaussian_process
from carprice.pricing.models.gradient_boosting import ResidualBooster
from carprice.pricing.models.kernel import Kernel
from carprice.pricing.models.kernel_optimization import optimize_kernel
from carprice.pricing.models.kernel_prior import create_initial_kernel
from carprice.pricing.models.mean_function import MeanFunction
from carprice.pricing.models.monotonic_grid import MonotonicGrid
from carprice.pricing.models.noise_features import NoiseEncoder
from carprice.pricing.models.ridge import Ridge, compute_robust_weights
from carprice.pricing.models.training_index import TrainingIndex, compute_model_years, compute_sort_keys

KERNEL_OUTLIER_THRESHOLD = 8  # in median absolute residuals; larger ones are excluded from kernel optimization


def fit_ensemble(
    encoder: Encoder,
    encoded: EncodedFeatures,
    target: np.ndarray,
    listings: TrainingListings,
    previous: "Ensemble | None",
    has_same_prices: bool,
) -> tuple[Ensemble, AgeCurves]:
    """Fit every split on `target` (n_rows,). The rows must be sorted by `compute_listing_keys`.

    The kernel optimization continues from that of `previous`, if it has the same fields. It takes no step if
    `has_same_prices`. The second result is for `Ensemble.predict`.
    """
    folds = listings.folds
    design = encoder.build_design_matrix(encoded)
    train_mask = make_train_mask(folds)
    vocabulary = encoder.vocabulary
    keys = compute_listing_keys(encoder, encoded, design)
    training_index = TrainingIndex(design, keys, encoded.make_index, folds, listings.groups, encoder.year_band_length)
    ridge = Ridge.fit(design, target, train_mask)
    linear = ridge.predict(design)
    robust_weights = compute_robust_weights(target[:, None] - linear, train_mask)
    mean_function = MeanFunction.fit(vocabulary, design, target, robust_weights)
    prior_mean = mean_function.predict(design)
    residuals = target[:, None] - prior_mean

    noise_encoder = NoiseEncoder.fit(encoder, target)
    out_of_fold = select_out_of_fold(linear, folds)
    absolute_errors = np.abs(target - out_of_fold)
    inliers = np.flatnonzero(absolute_errors <= KERNEL_OUTLIER_THRESHOLD * max(np.median(absolute_errors), 0.02))
    noise_features = noise_encoder.transform(design, out_of_fold)
    kernel = create_initial_kernel(encoder, noise_features.shape[1], len(encoded))
    kernel = optimize_kernel(
        kernel,
        design.take(inliers),
        residuals[inliers, FULL_DATA_SPLIT],
        noise_features[inliers],
        previous.gaussian_process.kernel if previous and previous.encoder.has_same_fields(encoder) else None,
        is_converged=has_same_prices,
    )

    robust_noise = compute_robust_noise(kernel, noise_encoder, design, linear, robust_weights)
    del linear, robust_weights, noise_features  # this and the next `del` lower the peak memory
    grid = MonotonicGrid.fit(encoder, design)
    gaussian_process, loo_residuals, solved = fit_gaussian_process(
        kernel, training_index, residuals, robust_noise, grid, mean_function.predict_planes(design, folds)
    )
    del residuals
    ensemble = Ensemble(
        HotDeckImputer.fit(encoder, training_index, encoded),
        Explainer.fit(encoder, ridge, design, encoded.model_index, folds),
        grid,
        mean_function,
        gaussian_process,
        ResidualBooster.fit(vocabulary, design, folds, target, prior_mean, loo_residuals),
        np.abs(loo_residuals).astype(np.float16),
        noise_encoder,
    )
    return ensemble, solved


def compute_listing_keys(encoder: Encoder, encoded: EncodedFeatures, design: DesignMatrix) -> np.ndarray:
    """Return the keys that sort the rows by model, year, power and odometer. `design` is that of `encoded`."""
    return compute_sort_keys(encoder, encoded.model_index, compute_model_years(encoded.registration_day), design)


def compute_robust_noise(
    kernel: Kernel, noise_encoder: NoiseEncoder, design: DesignMatrix, linear: np.ndarray, robust_weights: np.ndarray
) -> np.ndarray:
    """Return each price's noise variance, from the ridge predictions and weights of shape (n_rows, n_splits)."""
    noise = kernel.compute_noise_variance(noise_encoder.transform(design, linear[:, FULL_DATA_SPLIT]))
    return noise / np.sqrt(robust_weights[:, FULL_DATA_SPLIT].clip(0.0001))
