import numpy as np
import pytest
from scipy import sparse

from carprice.pricing.features.encoder import DesignMatrix, Vocabulary
from carprice.pricing.models import mean_function
from carprice.pricing.models.mean_function import MeanFunction


def test_token_does_not_take_the_effect_of_the_models_that_have_it():
    rng = np.random.default_rng(0)
    row_count = 4_000
    is_expensive_model = rng.random(row_count) < 0.5
    has_sunroof = rng.random(row_count) < np.where(is_expensive_model, 0.8, 0.2)
    unseen = np.zeros(row_count)
    tokens = np.column_stack([is_expensive_model, ~is_expensive_model, unseen, has_sunroof, unseen])
    vocabulary = Vocabulary({"model": ["expensive", "cheap"], "equipment": ["sunroof"]}, tokens.sum(axis=0))
    design = DesignMatrix(sparse.csr_array(tokens), np.zeros((row_count, 2), np.float32))
    target = 9 + is_expensive_model + 0.05 * has_sunroof + rng.normal(0, 0.05, row_count)

    predicted = MeanFunction.fit(vocabulary, design, target, np.ones((row_count, 1))).predict(design)[:, 0]

    assert predicted[has_sunroof].mean() - predicted[~has_sunroof].mean() == pytest.approx(0.05, abs=0.015)


def test_sample_of_a_large_market_keeps_every_row_of_a_rare_source(monkeypatch):
    monkeypatch.setattr(mean_function, "MAX_SAMPLE_SIZE", 500)
    row_count = 4_000
    is_rare = np.arange(row_count) % 40 == 1  # never a multiple of the sampling stride
    tokens = np.column_stack([~is_rare, is_rare, np.zeros(row_count)])
    vocabulary = Vocabulary({"source": ["large", "rare"]}, tokens.sum(axis=0))
    design = DesignMatrix(sparse.csr_array(tokens), np.zeros((row_count, 2), np.float32))
    target = 9 + 0.2 * is_rare + np.random.default_rng(0).normal(0, 0.05, row_count)

    predicted = MeanFunction.fit(vocabulary, design, target, np.ones((row_count, 1))).predict(design)[:, 0]

    assert predicted[is_rare].mean() - predicted[~is_rare].mean() == pytest.approx(0.2, abs=0.02)
