import numpy as np
import pytest

from carprice.pricing.features.extraction import extract_features
from carprice.pricing.features.trim_words import TrimVocabulary
from carprice.pricing.seller_markup import estimate_markups
from tests.support.synthetic_listings import generate_market


@pytest.mark.parametrize(("seller_count", "expected_dealers", "expected_markup"), [(8, ["small"], 0.2), (40, [], 0)])
def test_small_source_with_many_sellers_is_a_marketplace(seller_count, expected_dealers, expected_markup):
    cars = generate_market(700)
    is_small = np.arange(len(cars)) < 100
    source = np.where(is_small, "small", "large").astype(object)
    seller = np.where(is_small, (np.arange(len(cars)) % seller_count).astype(str), "").astype(object)
    target = np.log(cars["price"].to_numpy()) + 0.2 * is_small
    features = extract_features(cars, 0, TrimVocabulary.fit(cars))

    dealers, markups = estimate_markups(features, target, cars["price_kind"].to_numpy(), source, {"seller": seller})

    assert dealers == expected_dealers
    assert markups[is_small].mean() == pytest.approx(expected_markup, abs=0.05)
