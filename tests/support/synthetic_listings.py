"""Small synthetic markets with known true values."""

import json

import numpy as np
import pandas as pd

from carprice.pricing.input_frame import add_missing_columns

DAY = pd.Timestamp("2025-06-30", tz="UTC")
# Make, model, price when new, power, share of the market.
MODELS = [
    ("Toyota", "Camry", 30_000, 130, 0.30),
    ("Toyota", "Corolla", 22_000, 100, 0.20),
    ("Honda", "Civic", 24_000, 110, 0.20),
    ("Ford", "Focus", 19_000, 90, 0.15),
    ("BMW", "5 Series", 55_000, 190, 0.14),
    ("BMW", "Z4", 48_000, 170, 0.01),
]
TRIMS = {"Base": 0.0, "Sport": 0.08, "Limited": 0.2}
REGIONS = {"North": -0.05, "South": 0.0, "West": 0.06}
AGE_EFFECT_PER_YEAR = -0.09
ODOMETER_EFFECT_PER_100_000_KM = -0.2
ACCIDENT_EFFECT = -0.2
NOISE_STD = 0.06
DAMAGE_EFFECT = -0.4
DETAILED_TRIMS = {"Base": 0.0, "Sport Touring": 0.1, "Limited Touring": 0.35}
MARKET_SHAPES = ("few models", "many models", "several months")


def generate_market(count, seed=0, *, months=0, monthly_rise=0.0, models=MODELS, first_id=1):
    """Return `count` listings seen in the `months` before DAY. `true_value` is the price without noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(models, columns=["make", "model", "new_price", "power_kw", "share"])
    cars = table.sample(count, replace=True, weights="share", random_state=seed).reset_index(drop=True)
    days_ago = rng.integers(0, months * 30 + 1, count)
    cars["seen_at"] = DAY - pd.to_timedelta(days_ago, "D")
    cars["year"] = rng.integers(2012, 2024, count).astype(float)
    age = DAY.year - cars["year"] - days_ago / 365.25
    cars["odometer_km"] = (age * rng.uniform(6_000, 24_000, count)).round()
    cars["trim"] = rng.choice(list(TRIMS), count, p=[0.25, 0.5, 0.25])
    cars["region"] = rng.choice(list(REGIONS), count)
    cars["accident"] = rng.random(count) < 0.2
    cars["extras"] = [json.dumps({"accident": "yes" if has_accident else "no"}) for has_accident in cars["accident"]]
    depreciation = (
        AGE_EFFECT_PER_YEAR * age
        + ODOMETER_EFFECT_PER_100_000_KM * cars["odometer_km"] / 100_000
        + ACCIDENT_EFFECT * cars["accident"]
    )
    level = cars["trim"].map(TRIMS) + cars["region"].map(REGIONS) - np.log1p(monthly_rise) * days_ago / 30.44
    cars["true_value"] = cars["new_price"] * np.exp(depreciation + level)
    cars["price"] = (cars["true_value"] * np.exp(rng.normal(0, NOISE_STD, count))).round()
    constants = {"currency": "USD", "price_kind": "asking", "source": "site", "own": False, "vat_included": True}
    cars = cars.drop(columns=["new_price", "share"]).assign(listing_id=np.arange(count) + first_id, **constants)
    return add_missing_columns(cars)


def generate_detailed_market(shape, count, seed=0, first_id=1):
    """Return a market of one of MARKET_SHAPES, with condition, drivetrain and equipment.

    The top trim is frequent only in even years, so the mean price of a model does not fall with every year.
    """
    rng = np.random.default_rng([seed, MARKET_SHAPES.index(shape)])
    many_models = [
        (f"Make{n % 4}", f"Line{n}", 15_000 * 1.04**n, 70 + 3 * (n * 7 % 30), 1 / (n + 3)) for n in range(30)
    ]
    options = {"many models": {"models": many_models}, "several months": {"months": 5}}.get(shape, {})
    cars = generate_market(count, int(rng.integers(10_000)), first_id=first_id, **options)
    is_top_trim = rng.random(count) < np.where(cars["year"] % 2 == 0, 0.7, 0.05)
    trim = pd.Series(np.where(is_top_trim, "Limited Touring", rng.choice(["Base", "Sport Touring"], count)))
    is_damaged, is_awd, has_sunroof = rng.random((3, count)) < [[0.12], [0.3], [0.4]]
    effect = trim.map(DETAILED_TRIMS) - cars["trim"].map(TRIMS) + DAMAGE_EFFECT * is_damaged
    factor = np.exp(effect + 0.1 * is_awd + 0.08 * has_sunroof)
    return cars.assign(
        trim=trim,
        condition=np.where(is_damaged, "damaged", "used"),
        drivetrain=np.where(is_awd, "awd", "fwd"),
        equipment=[["radio", "sunroof"] if sunroof else ["radio"] for sunroof in has_sunroof],
        true_value=cars["true_value"] * factor,
        price=(cars["price"] * factor).round(),
    )


def without_listing_ids(cars):
    return cars.assign(listing_id=np.nan)


def concat_frames(*frames):
    return pd.concat(frames, ignore_index=True)


def with_extras(cars, **columns):
    new_extras = pd.DataFrame(columns).astype(str).to_dict("records")
    return cars.assign(
        extras=[json.dumps(json.loads(old) | new) for old, new in zip(cars["extras"], new_extras, strict=True)]
    )


def predict_values(model, cars):
    return model.predict(cars).frame["value"].to_numpy()


def compute_log_ratio(first, second):
    return np.log(np.asarray(first, float) / np.asarray(second, float))


def compute_interval_width(frame):
    return compute_log_ratio(frame["high"], frame["low"])
