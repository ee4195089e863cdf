"""Optimizes the kernel's hyperparameters on one market's prices.

The objective is a weighted sum of the leave-one-out predictive density under Student's t, which is robust to outliers,
and the marginal likelihood, which overfits less in a small market.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from carprice.pricing.features.encoder import DesignMatrix
from carprice.pricing.models.cholesky import compute_inverse_cholesky
from carprice.pricing.models.kernel import (
    AMPLITUDE_CLIP,
    MAX_SQUARED_DISTANCE,
    NOISE_FLOOR,
    STUDENT_T_DOF,
    Kernel,
    compute_amplitude,
)
from carprice.pricing.models.ridge_basis import SLOPE_COUNT, build_slope_factors

STEPS_BY_ROW_COUNT = {400: 50, 1_000: 90, 8_000: 110}  # three times as many steps do not lower the error
LEARNING_RATE = 0.2
WARM_START_STEP_COUNT = 20
WARM_START_LEARNING_RATE = 0.02
BATCH_SIZE = 400
SLICES_PER_BATCH = 3
AMPLITUDE_LEARNING_RATE_FACTOR = 0.15  # smaller, because the amplitude depends on many features at once
PRIOR_PSEUDO_COUNT = 400  # strength of the Gaussian prior around the initial values
EQUAL_WEIGHT_ROW_COUNT = 1_500  # below this the marginal likelihood has the larger weight
MAX_SPARSE_TOKEN_COUNT = 16  # the row pairs of a rarer token are listed, which is faster than a dense column


def optimize_kernel(
    kernel: Kernel,
    design: DesignMatrix,
    target: np.ndarray,
    noise_features: np.ndarray,
    previous: Kernel | None = None,
    is_converged: bool = False,
) -> Kernel:
    """Maximize the objective with Adam on mini-batches, from `previous` if it has the shape of the initial `kernel`.

    `is_converged` says that `previous` was optimized on the same prices, and is kept as it is.

    The rows are sorted by model, so a batch of a few contiguous slices has both similar and dissimilar pairs.
    """
    rng = np.random.default_rng(0)
    initial = _get_parameters(kernel)
    if previous and _get_parameters(previous).shape == initial.shape:
        parameters = _get_parameters(previous)
        step_count = 0 if is_converged else WARM_START_STEP_COUNT
        learning_rate = WARM_START_LEARNING_RATE
    else:
        parameters = initial.copy()
        step_count = int(np.interp(len(design), list(STEPS_BY_ROW_COUNT), list(STEPS_BY_ROW_COUNT.values())))
        learning_rate = LEARNING_RATE
    precedes_amplitude = np.arange(len(initial)) < len(initial) - len(kernel.amplitude_coefficients)
    learning_rates = learning_rate * np.where(precedes_amplitude, 1, AMPLITUDE_LEARNING_RATE_FACTOR)
    prior_precision = min(PRIOR_PSEUDO_COUNT / len(design), 1) * np.where(precedes_amplitude, 1, 100)
    first_moment = np.zeros_like(initial)
    second_moment = np.zeros_like(initial)
    likelihood_weight = EQUAL_WEIGHT_ROW_COUNT / (EQUAL_WEIGHT_ROW_COUNT + len(design))
    for step in range(1, step_count + 1):
        slice_starts = (rng.random(SLICES_PER_BATCH) * len(design)).astype(int)
        slices = slice_starts[:, None] + np.arange(BATCH_SIZE // SLICES_PER_BATCH)
        rows = np.unique(slices % len(design)) if len(design) > BATCH_SIZE else np.arange(len(design))
        gradient = compute_objective_gradient(
            _with_parameters(kernel, parameters),
            design.take(rows),
            target[rows],
            noise_features[rows],
            likelihood_weight,
        )
        gradient = gradient - prior_precision * (parameters - initial)
        first_moment = 0.85 * first_moment + 0.15 * gradient
        second_moment = 0.98 * second_moment + 0.02 * gradient**2
        scheduled_rate = learning_rates * (1 - step / step_count)
        gradient_scale = np.sqrt(second_moment / (1 - 0.98**step)) + 1e-3
        parameters += scheduled_rate * first_moment / (1 - 0.85**step) / gradient_scale
    return _with_parameters(kernel, parameters)


def _get_parameters(kernel: Kernel) -> np.ndarray:
    return np.r_[
        np.log(kernel.group_weights).ravel(),
        np.log(kernel.signal_variances),
        kernel.noise_coefficients,
        kernel.amplitude_coefficients,
    ]


def _with_parameters(kernel: Kernel, parameters: np.ndarray) -> Kernel:
    boundaries = np.cumsum([kernel.group_weights.size, len(kernel.signal_variances), len(kernel.noise_coefficients)])
    log_weights, log_signal_variances, noise, amplitude_coefficients = np.split(parameters.copy(), boundaries)
    return replace(
        kernel,
        group_weights=np.exp(log_weights).reshape(kernel.group_weights.shape),
        signal_variances=np.exp(log_signal_variances),
        noise_coefficients=noise,
        amplitude_coefficients=amplitude_coefficients,
    )


def compute_objective_gradient(
    kernel: Kernel, design: DesignMatrix, target: np.ndarray, noise_features: np.ndarray, likelihood_weight: float
) -> np.ndarray:
    """Return twice the gradient for the log weights, log signal variances, noise and amplitude coefficients."""
    dense, group, sparse_squares, pair_products = _split_columns(kernel, design)
    weights = kernel.group_weights.astype(np.float32)
    factors = build_slope_factors(design.numeric)
    group_indicators = np.eye(weights.shape[1], dtype=np.float32)[group]
    squares = sparse_squares + dense**2 @ group_indicators
    amplitude = compute_amplitude(design.numeric, kernel.amplitude_coefficients)
    amplitude_products = np.outer(amplitude, amplitude)

    components = []
    for row, signal_variance in zip(weights[:-SLOPE_COUNT], kernel.signal_variances.astype(np.float32), strict=True):
        scaled = dense * np.sqrt(2 * row[group])
        squared_norms = squares @ row
        products = scaled @ scaled.T + (pair_products @ (2 * row)).reshape(len(design), -1)
        exponent = (products - squared_norms[:, None] - squared_norms).clip(-MAX_SQUARED_DISTANCE, 0)
        np.fill_diagonal(exponent, 0)
        components.append(signal_variance * amplitude_products * np.exp(exponent))
    linear_features = np.hstack(
        [
            dense * np.sqrt(row[group]) * factor[:, None]
            for row, factor in zip(weights[-SLOPE_COUNT:], factors.T, strict=True)
        ]
    )
    noise = kernel.compute_noise_variance(noise_features)
    covariance = sum(components, linear_features @ linear_features.T)
    factor_products = [np.outer(factor, factor) for factor in factors.T]
    for row, products in zip(weights[-SLOPE_COUNT:], factor_products, strict=True):
        covariance += (pair_products @ row).reshape(products.shape) * products
    covariance[np.diag_indices(len(design))] += (sparse_squares @ weights[-SLOPE_COUNT:].T * factors**2).sum(axis=1)
    inverse_factor = compute_inverse_cholesky(covariance, noise)
    covariance_gradient = _compute_covariance_gradient(inverse_factor, target.astype(np.float32), likelihood_weight)

    weight_gradients = []
    row_gradients = []
    for component in components:
        component_gradient = covariance_gradient * component
        row_gradients.append(component_gradient.sum(axis=1))
        np.fill_diagonal(component_gradient, 0)
        cross_terms = (dense * (component_gradient @ dense)).sum(axis=0) @ group_indicators
        cross_terms += pair_products.T @ component_gradient.ravel()
        weight_gradients.append(2 * (cross_terms - component_gradient.sum(axis=1) @ squares))
    for factor, products in zip(factors.T, factor_products, strict=True):
        slope_features = dense * factor[:, None]
        weight_gradients.append(
            (slope_features * (covariance_gradient @ slope_features)).sum(axis=0) @ group_indicators
            + (covariance_gradient.diagonal() * factor**2) @ sparse_squares
            + pair_products.T @ (covariance_gradient * products).ravel()
        )
    return np.r_[
        (np.array(weight_gradients) * weights).ravel(),
        np.sum(row_gradients, axis=1),
        (covariance_gradient.diagonal() * (noise - NOISE_FLOOR)) @ noise_features,
        2 * np.sum(row_gradients, axis=0) @ design.numeric.clip(-AMPLITUDE_CLIP, AMPLITUDE_CLIP),
    ]


def _compute_covariance_gradient(
    inverse_factor: np.ndarray, target: np.ndarray, likelihood_weight: float
) -> np.ndarray:
    """Return twice the objective's gradient with respect to the covariance matrix, of shape (n_rows, n_rows)."""
    precision = inverse_factor.T @ inverse_factor
    alpha = precision @ target
    loo_precision = precision.diagonal()
    squared_loo_residuals = alpha**2 / loo_precision
    student_t_weights = (STUDENT_T_DOF + 1) / (STUDENT_T_DOF + squared_loo_residuals)
    cross = np.outer(precision @ (student_t_weights * alpha / loo_precision), alpha)
    scaled = precision * np.sqrt((1 + student_t_weights * squared_loo_residuals) / loo_precision)
    loo_gradient = cross + cross.T - scaled @ scaled.T
    likelihood_gradient = np.outer(alpha, alpha) - precision
    return (1 - likelihood_weight) * loo_gradient + likelihood_weight * likelihood_gradient


def _split_columns(kernel: Kernel, design: DesignMatrix) -> tuple[np.ndarray, np.ndarray, np.ndarray, sparse.coo_array]:
    """Return the frequent columns as a dense matrix, and their groups.

    For the other columns, return each row's sums of squares (n_rows, n_groups), and the products of each pair of
    different rows (n_rows * n_rows, n_groups).
    """
    row_count = len(design)
    group_count = kernel.group_weights.shape[1]
    entries = design.categorical.tocoo()
    counts = np.bincount(entries.col, minlength=entries.shape[1]) * ~kernel.is_unseen_token
    columns = np.flatnonzero(counts > MAX_SPARSE_TOKEN_COUNT)
    dense = np.hstack([design.categorical[:, columns].toarray(), design.numeric])

    selected = np.flatnonzero(counts[entries.col] <= MAX_SPARSE_TOKEN_COUNT)
    selected = selected[np.argsort(entries.col[selected], kind="stable")]
    rows = entries.row[selected]
    tokens = entries.col[selected]
    values = entries.data[selected]
    groups = kernel.token_groups[tokens]
    squares = sparse.coo_array((values**2, (rows, groups)), shape=(row_count, group_count)).toarray()

    # Pair each entry with every other entry of its token.
    pair_counts = counts[tokens]
    left = np.repeat(np.arange(len(tokens)), pair_counts)
    first_pairs = np.cumsum(pair_counts) - pair_counts
    right = np.arange(len(left)) + (np.searchsorted(tokens, tokens) - first_pairs)[left]
    pair_products = sparse.coo_array(
        (values[left] * values[right] * (left != right), (rows[left] * row_count + rows[right], groups[left])),
        shape=(row_count**2, group_count),
    )
    return dense, np.r_[kernel.token_groups[columns], kernel.numeric_groups], squares, pair_products
