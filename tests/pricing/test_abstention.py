"""Properties of abstentions and ratings. Each runs on several synthetic markets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from carprice import pricing
from carprice.core.ratings import MAX_RATED_PRICE_AGE_DAYS, NOTE_NO_COMPARABLES, NOTE_PRICE_TOO_OLD
from carprice.pricing.abstention import MAX_INTERVAL_FACTOR, REASON_WIDE_INTERVAL
from carprice.pricing.price_index import NOTE_CONFOUNDED, NOTE_INTERPOLATED
from tests.support.synthetic_listings import (
    DAY,
    compute_log_ratio,
    concat_frames,
    generate_market,
    predict_values,
    without_listing_ids,
)


@pytest.fixture(scope="module", params=[(0, 4, 1.4, 30), (1, 6, 0.8, 0.01), (2, 2, 1.15, 8)])
def scenario(request):
    return dict(zip(("seed", "gap_years", "level_ratio", "outlier_factor"), request.param, strict=True))


@pytest.fixture(scope="module")
def cars(scenario):
    """Two sources, years apart, each with its own regions. 7% of the prices are outliers."""
    seed = scenario["seed"]
    new_cars = generate_market(250, seed, months=3)
    old_cars = generate_market(150, seed + 10, first_id=1_000)
    old_cars = old_cars.assign(
        seen_at=DAY - pd.DateOffset(years=scenario["gap_years"]),
        year=old_cars["year"] - scenario["gap_years"],
        price=(old_cars["price"] / scenario["level_ratio"]).round(),
        region=old_cars["region"] + "ern",
        source="old site",
    )
    cars = concat_frames(new_cars, old_cars)
    is_outlier = np.random.default_rng(seed).random(len(cars)) < 0.07
    return cars.assign(price=cars["price"] * np.where(is_outlier, scenario["outlier_factor"], 1), is_outlier=is_outlier)


@pytest.fixture(scope="module")
def fitted(cars):
    return pricing.fit_model(cars)


@pytest.fixture(scope="module")
def queries(scenario):
    cars = without_listing_ids(generate_market(60, scenario["seed"] + 20))
    return cars[cars["model"] != "Z4"].assign(source=None, region=None).reset_index(drop=True)


def test_outliers_and_a_gap_do_not_widen_the_intervals(cars, fitted):
    frame = fitted.model.predict(cars).frame
    assert frame["value"].notna().mean() > 0.97
    assert (frame["high"] / frame["low"]).median() < 1.6
    assert cars["price"].between(frame["low"], frame["high"])[~cars["is_outlier"]].mean() > 0.87


def test_interval_over_the_limit_becomes_a_reason(fitted, queries):
    model = fitted.model
    frame = model.predict(queries).frame
    # Widen the intervals until the median one reaches the limit.
    factor = np.log(MAX_INTERVAL_FACTOR) / np.median(compute_log_ratio(frame["high"], frame["low"]) / 2)
    quantiles = model.calibration.band_quantiles
    symmetric = np.sign(quantiles) * (np.abs(quantiles) + np.abs(quantiles[:, ::-1])) / 2
    frame = (
        replace(model, calibration=replace(model.calibration, band_quantiles=factor * symmetric)).predict(queries).frame
    )
    valued = frame.dropna(subset="value")
    assert 0 < (frame["reason"] == REASON_WIDE_INTERVAL).mean() < 1
    assert (frame["value"].isna() == frame["reason"].notna()).all()
    assert (valued["high"] <= MAX_INTERVAL_FACTOR * valued["value"]).all()
    assert (valued["value"] <= MAX_INTERVAL_FACTOR * valued["low"]).all()


@pytest.mark.parametrize("fields", [{"model": "Unknown"}, {"model": None}, {"year": np.nan}])
def test_car_without_comparables_has_a_value_and_a_note_but_no_rating(fitted, queries, fields):
    assert fitted.model.predict(queries).frame["deal"].notna().all()
    frame = fitted.model.predict(queries.assign(**fields)).frame
    assert frame["value"].notna().all()
    assert frame["deal"].isna().all()
    assert (frame["comparables"] == 0).all()
    assert (frame["note"] == NOTE_NO_COMPARABLES).all()


def test_rating_agrees_with_the_value_of_its_row(cars, fitted):
    frame = fitted.valuation.frame
    is_below = cars["price"] < frame["value"]
    assert is_below[frame["deal"].isin(["great", "good"])].all()
    assert not is_below[frame["deal"].isin(["high", "overpriced"])].any()
    is_old = (cars["seen_at"].max() - cars["seen_at"]).dt.days > MAX_RATED_PRICE_AGE_DAYS
    is_ratable = frame["value"].notna() & (frame["comparables"] > 0)
    assert (frame["deal"].isna() == is_old)[is_ratable].all()
    assert ((frame["note"] == NOTE_PRICE_TOO_OLD) == is_old)[is_ratable].all()


def test_day_before_between_or_after_the_data_gets_a_reason(fitted, queries):
    for years in (-10, -1, 1):
        day = DAY + pd.DateOffset(years=years)
        frame = fitted.model.predict(queries.assign(seen_at=day)).frame
        assert frame["value"].isna().all()
        assert frame["reason"].str.contains(f"within 6 months of {day.date()}").all()


def test_index_agrees_with_the_values_and_flags_the_change_of_source(scenario, fitted, queries):
    gap_years = scenario["gap_years"]
    old_queries = queries.assign(seen_at=DAY - pd.DateOffset(years=gap_years), year=queries["year"] - gap_years)
    value_changes = compute_log_ratio(predict_values(fitted.model, queries), predict_values(fitted.model, old_queries))
    index = fitted.price_index
    index_change = np.log(index["level"].iloc[-1] / 100)
    assert index_change == pytest.approx(value_changes.mean(), abs=0.03)
    assert index_change == pytest.approx(np.log(scenario["level_ratio"]), abs=0.05)
    assert index["note"].fillna("").iloc[[0, 1, -1]].tolist() == ["", NOTE_INTERPOLATED, NOTE_CONFOUNDED]
