import numpy as np
import pytest

from carprice.core.openmp import load_openmp
from carprice.pricing.models.tree_predictor import TreePredictor


def test_predictions_equal_those_of_the_python_package():
    load_openmp()
    import lightgbm

    table = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(table, table.prod(axis=1)), 5)
    predictor = TreePredictor(booster.model_to_string())

    np.testing.assert_array_equal(predictor.predict(np.asfortranarray(table)), booster.predict(table, num_threads=1))
    with pytest.raises(RuntimeError, match="number of features"):
        predictor.predict(table[:, :2])
