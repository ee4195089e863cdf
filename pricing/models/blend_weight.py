"""Estimates how much of a correction to add to a prediction."""

import numpy as np


def estimate_blend_weight(residuals: np.ndarray, correction: np.ndarray, max_weight: float) -> float:
    """Return the posterior mean weight of `correction`, in [0, max_weight], under Laplace errors.

    The maximum-likelihood weight would jump between retrains, and the values with it.
    """
    weights = np.linspace(0, max_weight, 25)
    errors = np.array([np.abs(residuals - weight * correction).mean() for weight in weights]) + 1e-9
    return float(np.average(weights, weights=np.exp(-len(residuals) * np.log(errors / errors.min()))))
