import numpy as np
import pytest
import scipy.optimize

from carprice.pricing.depreciation.regression import solve_non_negative


@pytest.mark.parametrize("seed", range(20))
def test_solution_equals_that_of_bounded_least_squares(seed):
    generator = np.random.default_rng(seed)
    design = generator.random((60, 20)).cumsum(axis=1)  # correlated, as the ramps of a curve are
    target = generator.normal(size=60)
    constrained_count = 15
    lower_bounds = np.where(np.arange(20) < constrained_count, 0, -np.inf)
    expected = scipy.optimize.lsq_linear(design, target, (lower_bounds, np.inf), method="bvls").x

    solution, _ = solve_non_negative(design.T @ design, design.T @ target, constrained_count, np.ones(20, bool))

    assert solution == pytest.approx(expected, abs=1e-7)
