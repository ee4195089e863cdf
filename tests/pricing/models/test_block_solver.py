"""Compares the closed-form held-out results with refits on the remaining rows."""

import numpy as np
import pytest

from carprice.pricing.cross_fitting import FOLD_COUNT, SPLIT_COUNT
from carprice.pricing.models import block_solver

ROW_COUNT = 60


@pytest.mark.parametrize("seed", range(3))
def test_held_out_results_equal_refits(seed, monkeypatch):
    monkeypatch.setattr(block_solver, "STUDENT_T_DOF", 1e9)  # Gaussian noise, so that a refit has the same weights
    rng = np.random.default_rng(seed)
    points = rng.normal(size=ROW_COUNT)
    covariance = np.exp(-(np.subtract.outer(points, points) ** 2))
    noise = rng.uniform(0.2, 0.4, ROW_COUNT)
    target = rng.normal(size=(ROW_COUNT, SPLIT_COUNT))
    groups = rng.integers(0, 35, ROW_COUNT)
    folds = groups % FOLD_COUNT

    def refit(mask, split):
        coefficients = np.zeros(ROW_COUNT)
        coefficients[mask] = np.linalg.solve((covariance + np.diag(noise))[mask][:, mask], target[mask, split])
        return coefficients

    solution = block_solver.solve_block(covariance.astype(np.float32), np.ones(ROW_COUNT), target, noise, folds, groups)
    for row, fold in enumerate(folds):
        np.testing.assert_allclose(solution.holdout_coefficients[row], refit(groups != groups[row], fold), atol=0.02)
        for split in range(SPLIT_COUNT):
            prediction = covariance[row] @ refit((folds != split) & (np.arange(ROW_COUNT) != row), split)
            assert solution.loo_residuals[row, split] == pytest.approx(target[row, split] - prediction, abs=0.01)
