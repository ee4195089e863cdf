from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from carprice.pricing.cross_fitting import NO_GROUP
from carprice.pricing.features.encoder import DesignMatrix
from carprice.pricing.models.training_index import TrainingIndex, compute_sort_keys

ROW_COUNT = 500


@pytest.mark.parametrize("band_length", [1, 4])
def test_counts_equal_a_direct_count(band_length):
    rng = np.random.default_rng(0)
    models = rng.integers(3, size=ROW_COUNT)
    years = rng.choice([0, *range(2009, 2022)], ROW_COUNT)
    design = DesignMatrix(sparse.csr_array((ROW_COUNT, 1)), rng.normal(0, 3, (ROW_COUNT, 3)))
    encoder = SimpleNamespace(
        numeric_fields=["odometer_km", "power_kw"],
        design_fields=["age", "odometer_km", "power_kw"],
        year_band_length=band_length,
    )
    keys = compute_sort_keys(encoder, models, years, design)
    order = np.argsort(keys)
    models, years = models[order], years[order]
    groups = rng.integers(100, size=ROW_COUNT)
    index = TrainingIndex(design.take(order), keys[order], models, np.zeros(ROW_COUNT), groups, band_length)
    held_out_groups = np.where(rng.random(ROW_COUNT) < 0.5, groups, NO_GROUP)

    is_counted = (models[:, None] == models) & (held_out_groups[:, None] != groups)
    is_similar = (np.abs(years[:, None] - years) <= 2) | (years[:, None] == 0)
    np.testing.assert_array_equal(index.get_years(slice(None)), years)
    np.testing.assert_array_equal(index.count_model(models, held_out_groups), is_counted.sum(axis=1))
    np.testing.assert_array_equal(
        index.count_similar(models, years, held_out_groups), (is_counted & is_similar).sum(axis=1)
    )
    assert index.count_up_to_year(np.array([2012])) == [((years > 0) & (years <= 2012)).sum()]
