"""Tests the encoding of the day."""

import numpy as np
import pandas as pd
import pytest

from carprice.pricing.features.encoder import Encoder
from carprice.pricing.features.extraction import extract_features
from carprice.pricing.features.trim_words import TrimVocabulary
from tests.support.synthetic_listings import DAY, generate_market


@pytest.mark.parametrize("months", [1, 8])
def test_a_few_late_prices_do_not_put_the_newest_day_far_from_the_others(months):
    cars = generate_market(500, months=months)
    cars.loc[:3, "seen_at"] = DAY + pd.Timedelta(days=400)
    features = extract_features(cars, np.nan, TrimVocabulary.fit(cars[["make", "model", "trim", "title"]]))
    encoder = Encoder.fit(features)
    newest = encoder.build_design_matrix(encoder.transform(features).with_day(features.day.max()))
    assert np.abs(newest.numeric[:, encoder.design_fields.index("day")]).max() < 2
