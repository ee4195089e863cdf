import numpy as np
import pandas as pd
import pytest

from carprice import pricing
from tests.support.synthetic_listings import (
    DAY,
    compute_log_ratio,
    generate_market,
    predict_values,
    with_extras,
    without_listing_ids,
)

MONTHLY_RISE = 0.02
CUTOFF = DAY - pd.Timedelta(days=61)


@pytest.fixture(scope="module")
def cars():
    return generate_market(1_200, months=14, monthly_rise=MONTHLY_RISE)


@pytest.fixture(scope="module")
def training_cars(cars):
    return cars[cars["seen_at"] <= CUTOFF].reset_index(drop=True)


@pytest.fixture(scope="module")
def fitted(training_cars):
    return pricing.fit_model(training_cars)


def test_later_ads_in_a_rising_market_are_valued_without_bias(cars, fitted):
    later = without_listing_ids(cars[cars["seen_at"] > CUTOFF])
    assert abs(np.median(compute_log_ratio(predict_values(fitted.model, later), later["price"]))) < 0.02


def test_index_recovers_the_monthly_rise(fitted):
    index = fitted.price_index
    assert [month.isoformat() for month in index["month"].iloc[[0, -1]]] == ["2024-05-01", "2025-04-01"]
    assert index["level"][0] == 100
    assert np.diff(np.log(index["level"]))[1:] == pytest.approx(np.log1p(MONTHLY_RISE), abs=0.01)


def test_old_ads_are_valued_on_as_of_and_not_rated(training_cars, fitted):
    old = training_cars["seen_at"] < CUTOFF - pd.Timedelta(days=300)
    months = (CUTOFF - training_cars["seen_at"][old]).dt.days / 30.44
    expected = training_cars["true_value"][old] * (1 + MONTHLY_RISE) ** months * np.exp(-0.09 * months / 12)
    frame = fitted.valuation.frame[old]
    assert abs(np.median(compute_log_ratio(frame["value"], expected))) < 0.02
    assert frame["deal"].isna().all()


def test_null_seen_at_defaults_to_as_of(training_cars, fitted):
    queries = without_listing_ids(training_cars[:20])
    assert fitted.model.as_of == training_cars["seen_at"].max().date()
    undated = predict_values(fitted.model, queries.assign(seen_at=pd.NaT))
    assert (undated == fitted.model.predict(queries, on=fitted.model.as_of).frame["value"]).all()


def test_interval_widens_with_the_horizon(training_cars, fitted):
    queries = without_listing_ids(training_cars[:50])
    now, later = (
        fitted.model.predict_log_values(queries.assign(seen_at=CUTOFF + pd.Timedelta(days=days))) for days in (0, 700)
    )
    assert (later.log_std > 1.3 * now.log_std).all()


def test_change_in_the_mix_of_cars_does_not_move_the_index():
    cars = generate_market(700, months=8)
    late = cars["seen_at"] > DAY - pd.Timedelta(days=120)
    shifted_mix = cars[(cars["true_value"] > cars["true_value"].median()) == late]
    assert pricing.fit_model(shifted_mix).price_index["level"].to_numpy() == pytest.approx(100, abs=4)


def compute_total_change(cars):
    levels = pricing.fit_model(cars).price_index["level"]
    return np.log(levels.iloc[-1] / levels.iloc[0])


def test_change_in_the_mix_of_an_extra_column_does_not_move_the_index():
    cars = generate_market(600, months=6)
    elapsed_share = cars["seen_at"].rank(pct=True)
    is_worn = np.random.default_rng(0).random(len(cars)) < 0.2 + 0.6 * elapsed_share
    graded_cars = with_extras(cars, paint=np.where(is_worn, "worn", "glossy"))
    change = compute_total_change(graded_cars.assign(price=cars["price"] * np.where(is_worn, 0.8, 1)))
    assert abs(change - compute_total_change(graded_cars)) < 0.02


def test_extra_column_that_follows_time_takes_nothing_from_the_index():
    cars = generate_market(600, months=6, monthly_rise=MONTHLY_RISE)
    change = compute_total_change(with_extras(cars, batch=cars["seen_at"].dt.strftime("batch %b")))
    assert change == pytest.approx(compute_total_change(cars), abs=0.02)
