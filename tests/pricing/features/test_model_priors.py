import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

from carprice import pricing
from carprice.ingest.names.catalog import load_makes
from carprice.pricing.features import model_priors
from tests.support.synthetic_listings import compute_log_ratio, generate_market, predict_values, without_listing_ids


def test_every_key_is_a_catalog_name():
    catalog_keys = {make.name.casefold() for make in load_makes().values()}
    catalog_keys |= {
        f"{m.name}\t{model.name}".casefold() for m in load_makes().values() for model in m.model_names.values()
    }
    assert sorted(model_priors.load_model_priors().keys() - catalog_keys) == []


def test_no_model_is_listed_twice():
    table = tomllib.loads(Path(model_priors.__file__).with_suffix(".toml").read_text("utf-8"))
    entry_count = sum(len(str(models).split(",")) for make in table.values() for models in make.values())
    assert entry_count == len(model_priors.load_model_priors())


def test_unlisted_model_uses_its_make_prior_and_unlisted_make_has_none():
    assert (
        model_priors.get_model_prior("toyota\tzephyra")
        == model_priors.get_model_prior("toyota")
        != model_priors.get_model_prior("toyota\tyaris")
    )
    assert np.isnan(model_priors.get_model_prior("zephyra\tgt").log_price)


def make_models_priced_by_prior(*names):
    prices = [1_300 * np.exp(model_priors.get_model_prior("\t".join(name).casefold()).log_price) for name in names]
    return [(*name, price, np.nan, 1) for name, price in zip(names, prices, strict=True)]


def test_unseen_model_or_make_is_valued_from_its_prior():
    known = [("Toyota", name) for name in ("Aygo", "Yaris", "Corolla", "Camry", "RAV4", "Land Cruiser")]
    known += [("BMW", name) for name in ("1 Series", "3 Series", "X5", "7 Series")] + [("Fiat", "Panda")]
    model = pricing.fit_model(generate_market(500, models=make_models_priced_by_prior(*known))).model
    others = make_models_priced_by_prior(
        ("Toyota", "Sequoia"), ("Toyota", "iQ"), ("Volvo", "XC90"), ("Dacia", "Duster")
    )
    queries = without_listing_ids(generate_market(100, seed=1, models=others))
    residuals = (
        pd.Series(compute_log_ratio(predict_values(model, queries), queries["true_value"]))
        .groupby(queries["model"])
        .mean()
    )
    assert (residuals.abs() < 0.15).all()

    out_of_range = model.predict(queries[:1].assign(make="Bugatti", model="Chiron")).frame
    assert "far outside" in out_of_range["reason"][0]
