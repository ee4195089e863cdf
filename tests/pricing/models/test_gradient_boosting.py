import numpy as np
import pytest
from scipy import sparse

from carprice.pricing.cross_fitting import FOLD_COUNT, SPLIT_COUNT
from carprice.pricing.features.encoder import DesignMatrix, Vocabulary
from carprice.pricing.models.gradient_boosting import ResidualBooster


@pytest.mark.parametrize(("step_size", "min_weight", "max_weight"), [(0, 0, 0.5), (0.3, 0.9, 1.2)])
def test_weight_is_low_unless_the_residuals_have_a_pattern(step_size, min_weight, max_weight):
    rng = np.random.default_rng(0)
    row_count = 1_000
    numeric = rng.normal(size=(row_count, 3)).astype(np.float32)
    design = DesignMatrix(sparse.csr_array(np.tile([1.0, 0.0], (row_count, 1))), numeric)
    vocabulary = Vocabulary({"make": ["audi"]}, np.array([row_count, 0]))
    target = step_size * np.sign(numeric[:, 2]) + rng.normal(0, 0.1, row_count)
    residuals = np.tile(target[:, None], SPLIT_COUNT)
    folds = np.arange(row_count) % FOLD_COUNT

    booster = ResidualBooster.fit(vocabulary, design, folds, target, np.zeros_like(residuals), residuals)

    assert min_weight <= booster.weight <= max_weight
