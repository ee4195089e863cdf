import json

import numpy as np
import pandas as pd
import pytest

from carprice import pricing
from carprice.pricing.features.extra_columns import infer_column_types
from carprice.pricing.features.target_leakage import find_leaks, is_price_band
from tests.support.synthetic_listings import generate_market, with_extras

ROW_COUNT = 600
RNG = np.random.default_rng(0)
NEW_PRICE = np.exp(RNG.normal(10.3, 0.4, ROW_COUNT))
CONDITION = RNG.integers(1, 6, ROW_COUNT)
DAMAGED = RNG.random(ROW_COUNT) < 0.4
RESIDUALS = 0.04 * (CONDITION - 3) - 0.25 * DAMAGED + RNG.normal(0, 0.06, ROW_COUNT)
PRICE = NEW_PRICE * np.exp(-0.1 * RNG.uniform(0, 12, ROW_COUNT) + RESIDUALS)


def infer_types(name, values):
    return infer_column_types(np.array([json.dumps({name: str(text)}) for text in values], object), [name])


def generate_price_ratings(*labels):
    noisy_residuals = RESIDUALS + RNG.normal(0, 0.15, ROW_COUNT)  # a site's rating comes from its own model
    return np.array(labels)[np.digitize(noisy_residuals, [-0.2, 0])]


@pytest.mark.parametrize(
    ("name", "values", "is_leak"),
    [
        ("column_7", (PRICE * 0.19).round(2), True),
        ("monthly", [f"£{amount:,.0f}/mo" for amount in PRICE / RNG.choice([42, 48, 60], ROW_COUNT)], True),
        ("stamp", (PRICE**1.5 / 1e4 + 300).round(), True),
        ("mmr", (PRICE * np.exp(RNG.normal(0, 0.08, ROW_COUNT))).round(), True),
        ("score", (50 - 100 * RESIDUALS + RNG.normal(0, 4, ROW_COUNT)).round(), True),
        ("below_market", (-PRICE * RESIDUALS).round(), True),
        ("badge", generate_price_ratings("Great Deal", "Fair Deal", "Overpriced"), True),
        ("priceRating", generate_price_ratings("A", "B", "C"), True),
        ("price_range", np.array(["low", "mid", "top"])[np.digitize(PRICE, [12_000, 24_000])], True),
        ("condition", CONDITION, False),
        ("hit", np.where(DAMAGED, "yes", "no"), False),
        ("present_price", NEW_PRICE.round(), False),
        ("tax", RNG.choice([0, 30, 145, 200], ROW_COUNT), False),
        ("colour", RNG.choice(["red", "blue", "grey"], ROW_COUNT), False),
    ],
)
def test_find_leaks_flags_only_columns_derived_from_the_price(name, values, is_leak):
    column_types = infer_types(name, values)
    assert name in column_types
    leaks = find_leaks({name: np.array([str(text) for text in values], object)}, column_types, np.log(PRICE), RESIDUALS)
    assert (name in leaks) == is_leak


def test_price_bands_and_ratios_with_neutral_names_are_excluded_in_a_small_market():
    cars = generate_market(200, 0)
    price = cars["price"]
    age_years = cars["seen_at"].dt.year - cars["year"]
    leaking_columns = {
        "interval": pd.cut(price, 30).astype(str),
        "code": pd.cut(price, 8, labels=False),
        "tier": pd.qcut(price, 4, labels=list("ABCD")).astype(str),
        "upper_half": (price > price.median()).astype(str),
        "per_mile": (price / cars["odometer_km"] * 1.609).round(3),
        "per_year": (price / (age_years + 1)).round(),
        "per_kw": (price / cars["power_kw"]).round(1),
    }
    other_columns = {"brand_group": cars["make"], "usage": (cars["odometer_km"] / (age_years + 1)).round()}
    columns = {name: column.tolist() for name, column in (leaking_columns | other_columns).items()}
    assert set(pricing.fit_model(with_extras(cars, **columns)).scores["kept_out"]) == set(leaking_columns)


@pytest.mark.filterwarnings("error")
def test_empty_column_is_not_a_price_band():
    assert not is_price_band(np.array([], object), np.array([]))
