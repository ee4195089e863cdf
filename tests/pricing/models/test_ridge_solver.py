import numpy as np
import pytest
from scipy import sparse

from carprice.pricing.models import ridge_solver
from carprice.pricing.models.ridge_basis import TOKEN_PRIOR_STD, build_slope_factors, build_spline_basis

ROW_COUNT = 2_000


@pytest.mark.parametrize("min_joint_row_count", [0, ROW_COUNT + 1], ids=["joint", "separate"])
def test_each_preconditioner_gives_the_direct_solution(monkeypatch, min_joint_row_count):
    monkeypatch.setattr(ridge_solver, "MIN_JOINT_ROW_COUNT", min_joint_row_count)
    monkeypatch.setattr(ridge_solver, "JOINT_TOKEN_COUNT", 10)
    monkeypatch.setattr(ridge_solver, "JOINT_SAMPLE_SIZE", 500)
    random = np.random.default_rng(0)
    models = random.integers(30, size=ROW_COUNT)
    tokens = np.hstack([np.eye(5)[models % 5], np.eye(30)[models]], dtype=np.float32)  # a make is the sum of its models
    numeric = random.normal(size=(ROW_COUNT, 3)).astype(np.float32)
    target = (models[:, None] / 30 - numeric[:, :1] + random.normal(0, 0.1, (ROW_COUNT, 2))).astype(np.float32)
    weights = random.uniform(0, 1, target.shape).astype(np.float32)
    equations = ridge_solver.NormalEquations(sparse.csr_array(tokens), numeric, has_basis=True)

    solution = equations.solve(target, weights, np.zeros((equations.coefficient_count, 2), np.float32), 1e-5)

    slope_columns = tokens[:, :, None] * (build_slope_factors(numeric) * TOKEN_PRIOR_STD)[:, None]
    regressors = np.hstack([slope_columns.reshape(ROW_COUNT, -1), build_spline_basis(numeric)], dtype=float)
    for fit, predictions in enumerate(equations.predict(solution).T):
        weighted = regressors.T * weights[:, fit]
        expected = np.linalg.solve(weighted @ regressors + np.eye(len(weighted)), weighted @ target[:, fit])
        assert predictions == pytest.approx(regressors @ expected, abs=1e-3)
