import numpy as np
import pytest

from carprice.pricing.models.cholesky import compute_inverse_cholesky, compute_precision


@pytest.mark.parametrize("size", [1, 7, 300])
def test_inverse_and_solution_match_double_precision(size):
    rng = np.random.default_rng(size)
    columns = rng.normal(size=(size, 20))
    noise = rng.uniform(1, 2, size)
    target = rng.normal(size=size)
    covariance = columns @ columns.T
    precision = np.linalg.inv(covariance + np.diag(noise))
    float32_covariance = covariance.astype(np.float32)
    inverse_factor = compute_inverse_cholesky(float32_covariance, noise)
    np.testing.assert_allclose(inverse_factor.T @ inverse_factor, precision, atol=5e-3)
    np.testing.assert_allclose(compute_precision(float32_covariance, noise) @ target, precision @ target, atol=2e-2)
    np.testing.assert_array_equal(float32_covariance, covariance.astype(np.float32))


def test_indefinite_matrix_raises():
    with pytest.raises(np.linalg.LinAlgError):
        compute_inverse_cholesky(np.array([[1, 5], [5, 1]], np.float32), np.zeros(2))
