import numpy as np
import pytest

from carprice import pricing
from carprice.ingest.names.catalog import load_makes
from carprice.pricing.abstention import REASON_FEW_CLASSICS
from carprice.pricing.features import collector_priors
from carprice.pricing.features.model_priors import get_model_prior
from tests.support.synthetic_listings import generate_market, without_listing_ids


def compute_premium(model_key, year, age_years):
    arrays = [np.array([value]) for value in (model_key, year, age_years, get_model_prior(model_key).log_price)]
    return collector_priors.compute_classic_premiums(*arrays)[0]


def test_every_classic_has_a_catalog_name():
    catalog_keys = {
        f"{make.name}\t{name}".casefold()
        for make in load_makes().values()
        for name in ("*", *(model.name for model in make.model_names.values()))
    }
    assert sorted(collector_priors.load_classic_prices().keys() - catalog_keys) == []


def test_premium_depends_on_the_generation_and_starts_at_the_classic_age():
    assert compute_premium("ford\tbronco", 1972, 50) > compute_premium("ford\tbronco", 1990, 32) > 0
    assert compute_premium("ford\tbronco", 1990, 25) == 0
    assert compute_premium("ford\tbronco", 1990, 27.5) == pytest.approx(compute_premium("ford\tbronco", 1990, 30) / 2)
    assert compute_premium("toyota\tcorolla", 1990, 32) == 0


def test_highest_badge_sets_the_premium():
    assert collector_priors.get_badge_premium(["coupe"]) == collector_priors.get_badge_premium([]) == 0
    assert collector_priors.get_badge_premium(["coupe", "brabus"]) > 0
    assert collector_priors.get_badge_premium(["roush", "shelby"]) == collector_priors.get_badge_premium(["shelby"])


def test_collectors_car_gets_a_reason_in_a_market_without_classics():
    market = generate_market(150)
    model = pricing.fit_model(market).model
    queries = without_listing_ids(market[:3]).assign(
        make=["Ford", "Toyota", "Ford"], model=["Bronco", "Corolla", "Bronco"], year=[1972, 1994, 2021]
    )
    assert (model.predict(queries).frame["reason"] == REASON_FEW_CLASSICS).tolist() == [True, False, False]
