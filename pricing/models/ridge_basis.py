"""The regressors of the ridge regression: an intercept and two slopes per token, and splines of the numeric columns."""

from functools import cache

import numpy as np
from scipy import sparse

from carprice.pricing.features.encoder import AGE_COLUMN, ODOMETER_COLUMN

# Prior standard deviations of a token's intercept, age slope and odometer slope, relative to the noise.
TOKEN_PRIOR_STD = np.array([0.6, 0.27, 0.15], np.float32)
SLOPE_COUNT = len(TOKEN_PRIOR_STD)
LINEAR_PRIOR_STD = 3.0
HINGE_PRIOR_STD = 0.6
KNOTS = np.array([-1.2, -0.4, 0.4, 1.2, 2.2], np.float32)
BASIS_SIZE_PER_FEATURE = len(KNOTS) + 1


def build_slope_factors(numeric: np.ndarray) -> np.ndarray:
    """Return the multipliers of each token's coefficients, of shape (n_rows, 3): one, age and odometer."""
    factors = np.ones((len(numeric), SLOPE_COUNT), np.promote_types(numeric.dtype, np.float32))
    factors[:, 1:] = numeric[:, : ODOMETER_COLUMN + 1]
    return factors


def build_spline_basis(numeric: np.ndarray) -> np.ndarray:
    """Return a linear term and hinge terms for each numeric column, then age times odometer, then a constant."""
    basis = np.empty((len(numeric), numeric.shape[1] * BASIS_SIZE_PER_FEATURE + 2), np.float32)
    terms = basis[:, :-2]
    terms[:] = numeric.repeat(BASIS_SIZE_PER_FEATURE, axis=1)
    knots, factors, lower_bounds = _get_basis_constants(numeric.shape[1])
    terms -= knots
    terms *= factors
    np.maximum(terms, lower_bounds, out=terms)
    basis[:, -2] = numeric[:, AGE_COLUMN] * numeric[:, ODOMETER_COLUMN]
    basis[:, -1] = 10
    return basis


@cache
def _get_basis_constants(feature_count: int) -> np.ndarray:
    """Return the knot, factor and lower bound of each linear and hinge term, of shape (3, n_terms)."""
    linear_term = (0, LINEAR_PRIOR_STD, -np.inf)
    hinge_terms = [(knot, np.sign(knot) * HINGE_PRIOR_STD, 0) for knot in KNOTS]
    return np.array([linear_term, *hinge_terms] * feature_count, np.float32).T.copy()


def predict_centered(
    tokens: sparse.csr_array,
    factors: np.ndarray,
    basis: np.ndarray,
    token_coefficients: np.ndarray,
    basis_coefficients: np.ndarray,
) -> np.ndarray:
    repeat_slopes, repeat_fits = build_expansion_matrices(token_coefficients.shape[2])
    effects = tokens @ token_coefficients.reshape(len(token_coefficients), -1)
    effects *= factors @ repeat_slopes
    return effects @ repeat_fits.T + basis @ basis_coefficients


@cache
def build_expansion_matrices(fit_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the 0/1 matrices that expand a column per slope, and one per fit, to a column per slope and fit.

    A product with them is several times as fast as broadcasting over such short axes.
    """
    slopes = np.eye(SLOPE_COUNT, dtype=np.float32).repeat(fit_count, axis=1)
    return slopes, np.tile(np.eye(fit_count, dtype=np.float32), SLOPE_COUNT)
