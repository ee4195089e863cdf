"""Tests which inputs may change a market's values."""

import numpy as np
import pandas as pd
import pytest

from carprice import pricing
from carprice.pricing import parallel
from carprice.pricing.input_frame import add_missing_columns
from carprice.pricing.models import gaussian_process, gaussian_process_fitting
from tests.support import synthetic_listings
from tests.support.synthetic_listings import (
    DAY,
    compute_interval_width,
    compute_log_ratio,
    concat_frames,
    generate_market,
    predict_values,
    with_extras,
    without_listing_ids,
)


@pytest.fixture(scope="module")
def cars():
    return generate_market(350)


@pytest.fixture(scope="module")
def fitted(cars):
    return pricing.fit_model(cars)


def compute_value_changes(after, before):
    count = len(before.valuation.frame)
    return np.abs(compute_log_ratio(after.valuation.frame["value"][:count], before.valuation.frame["value"]))


def test_values_are_independent_of_row_order_ids_and_thread_count(cars, fitted, monkeypatch):
    monkeypatch.setattr(parallel, "MAX_THREADS", 1)
    shuffled = cars.sample(frac=1, random_state=1).assign(listing_id=np.arange(len(cars)) + 5_000)
    refitted = pricing.fit_model(shuffled).valuation.frame.set_axis(shuffled.index).sort_index()
    pd.testing.assert_frame_equal(refitted, fitted.valuation.frame)


def test_own_stock_is_valued_but_not_trained_on(cars, fitted):
    stock = cars[:60].assign(listing_id=np.arange(60) + 1_000, own=True, price=cars["price"][:60] * 1.1)
    after = pricing.fit_model(concat_frames(cars, stock))
    assert compute_value_changes(after, fitted).max() < 1e-3
    assert after.valuation.frame["deal"][len(cars) :].notna().all()
    assert after.valuation.comparable_ids.max() < 1_000


def test_value_excludes_own_price_and_near_duplicate_prices(cars):
    # The model has only these two listings, so any leakage between them would be visible.
    listing = cars[:1].assign(listing_id=900, model="Rare", odometer_km=61_400.0)
    duplicate = listing.assign(listing_id=901, odometer_km=61_700.0, source="other", price=listing["price"] + 100)
    pair = concat_frames(listing, duplicate)
    original, raised = (
        pricing.fit_model(concat_frames(pair.assign(price=pair["price"] * factor), cars)) for factor in (1, 1.3)
    )
    assert compute_value_changes(raised, original)[:2].max() < 0.015
    assert 901 not in raised.valuation.comparable_ids[0]
    # A car without a listing ID uses the full-data fit, which includes them. A stored repost does not.
    assert (
        compute_log_ratio(
            predict_values(raised.model, without_listing_ids(listing)),
            predict_values(original.model, without_listing_ids(listing)),
        )
        > 0.05
    )
    repost = listing.assign(listing_id=902, odometer_km=62_000.0)
    assert abs(compute_log_ratio(predict_values(raised.model, repost), predict_values(original.model, repost))) < 0.015


@pytest.mark.parametrize(("source", "days_later", "count"), [("new", 0, 150), ("site", 1, 700)])
def test_batch_with_a_scale_error_changes_no_other_value(cars, fitted, source, days_later, count):
    batch = generate_market(count, seed=2, first_id=1_000)
    batch = batch.assign(price=batch["price"] * 10, source=source, seen_at=DAY + pd.Timedelta(days=days_later))
    after = pricing.fit_model(concat_frames(cars, batch))
    assert compute_value_changes(after, fitted).max() < 0.02
    batch_frame = after.valuation.frame[len(cars) :]
    assert ((batch_frame["deal"] == "suspect") == (batch_frame["comparables"] > 0)).all()
    assert [(summary["source"], summary["cars"], summary["factor"]) for summary in after.scores["distrusted"]] == [
        (source, count, 10)
    ]


def test_source_of_expensive_cars_is_no_scale_error(cars):
    exotic = generate_market(40, seed=3, models=[("Ferrari", "Roma", 400_000, 456, 1)], first_id=1_000).assign(
        source="dealer"
    )
    after = pricing.fit_model(concat_frames(cars, exotic))
    assert after.scores["distrusted"] == []
    assert abs(np.median(compute_log_ratio(after.valuation.frame["value"][len(cars) :], exotic["true_value"]))) < 0.05


def test_price_kinds_are_valued_separately(cars):
    sales = generate_market(350, seed=4, first_id=1_000)
    model = pricing.fit_model(
        concat_frames(cars, sales.assign(price=sales["price"] * 0.7, price_kind="auction", source="hall"))
    ).model
    queries = without_listing_ids(generate_market(200, seed=5)).assign(source=None)
    for input_kind, expected_kind, share in ((None, "asking", 1), ("auction", "auction", 0.7), ("sold", "asking", 1)):
        frame = model.predict(queries.assign(price_kind=input_kind)).frame
        assert set(frame["price_kind"]) == {expected_kind}
        assert abs(np.median(compute_log_ratio(frame["value"], queries["true_value"] * share))) < 0.02


def test_query_weights_sources_by_share_not_by_trim_spelling(cars):
    small = generate_market(70, seed=4, first_id=1_000)
    small = small.assign(price=small["price"] * 0.7, source="cheap")
    model = pricing.fit_model(concat_frames(cars.assign(trim=cars["trim"] + " FWD"), small)).model
    queries = without_listing_ids(generate_market(200, seed=5))
    unsourced, cheap, large = (
        predict_values(model, queries.assign(source=source)) for source in (None, "cheap", "site")
    )
    assert np.median(compute_log_ratio(unsourced, cheap)) > 2 * abs(np.median(compute_log_ratio(large, unsourced)))


def test_leaking_columns_are_excluded(cars, fitted):
    verdict = pd.cut(cars["price"] / cars["true_value"], [0, 0.96, 1.04, 9], labels=["Great Deal", "Fair Deal", "High"])
    after = pricing.fit_model(with_extras(cars, x=(cars["price"] / 52).round(), badge=verdict))
    assert set(after.scores["kept_out"]) == {"x", "badge"}
    assert compute_value_changes(after, fitted).max() < 1e-3


def test_values_fall_with_odometer_even_if_prices_rise(cars):
    rising_prices = cars.assign(price=cars["price"] * np.exp(0.3 * cars["odometer_km"] / 100_000))
    model = pricing.fit_model(rising_prices).model
    queries = without_listing_ids(generate_market(400, seed=6))
    further = queries.assign(odometer_km=queries["odometer_km"] + 20_000)
    assert (compute_log_ratio(predict_values(model, further), predict_values(model, queries)) > 0.01).mean() < 0.01


def test_many_blocks_are_as_accurate_as_one(cars, fitted, monkeypatch):
    monkeypatch.setattr(gaussian_process_fitting, "BLOCK_SIZES", ((np.inf, 90, 20),))
    queries = without_listing_ids(generate_market(300, seed=7))
    one_block_error, many_blocks_error = (
        np.abs(compute_log_ratio(predict_values(m, queries), queries["price"])).mean()
        for m in (fitted.model, pricing.fit_model(cars).model)
    )
    assert many_blocks_error < 1.1 * one_block_error


def test_values_are_the_same_without_factorizing_the_grid(cars, fitted, monkeypatch):
    queries = without_listing_ids(cars[:40])
    expected = predict_values(fitted.model, queries)
    monkeypatch.setattr(gaussian_process, "BLOCK_CACHE_SIZE", 0)
    monkeypatch.setattr(gaussian_process, "MAX_UNFACTORIZED_ROW_COUNT", np.inf)
    assert predict_values(fitted.model, queries) == pytest.approx(expected, abs=1)


def test_rare_model_has_a_wider_interval():
    rng = np.random.default_rng(0)
    rare = [("Ford", f"Special {n}", 25_000 * np.exp(rng.normal(0, 0.25)), 120, 0.008) for n in range(40)]
    cars = generate_market(400, models=[*synthetic_listings.MODELS[:3], *rare])
    frame = pricing.fit_model(cars).valuation.frame
    widths = compute_interval_width(frame)
    is_rare = cars.groupby("model")["model"].transform("size") <= 3
    assert np.median(widths[is_rare]) > 1.2 * np.median(widths[cars["model"] == "Camry"])
    assert cars["price"].between(frame["low"], frame["high"])[cars["make"] == "Ford"].mean() > 0.87


def test_car_without_make_and_model_has_a_wide_interval(cars):
    unnamed = cars[:3].assign(make=None, model=None, listing_id=[900, 901, 902])
    frame = pricing.fit_model(concat_frames(cars, unnamed)).model.predict(without_listing_ids(unnamed)).frame
    assert (compute_interval_width(frame) > 1).all()


def test_interval_of_a_car_without_a_model_allows_for_any_model(cars, fitted):
    queries = without_listing_ids(cars[:20])
    unseen_widths, unnamed_widths = (
        compute_interval_width(fitted.model.predict(queries.assign(model=model)).frame) for model in ("Unseen", None)
    )
    assert (unnamed_widths > np.maximum(unseen_widths, 1.3)).all()


def test_values_are_stable_when_a_few_ads_change(cars, fitted):
    after = pricing.fit_model(concat_frames(cars[:-5], generate_market(5, seed=9, first_id=1_000)))
    change = compute_log_ratio(after.valuation.frame["value"][:-5], fitted.valuation.frame["value"][:-5])
    assert (np.abs(change) > 0.02).mean() < 0.1


def test_small_market_intervals_keep_their_coverage():
    cars = generate_market(30)
    queries = without_listing_ids(generate_market(400, seed=8))
    frame = pricing.fit_model(cars).model.predict(queries).frame.dropna(subset="value")
    assert queries["price"][frame.index].between(frame["low"], frame["high"]).mean() > 0.87


@pytest.mark.parametrize(
    ("cars", "count", "minimum"),
    [
        (generate_market(12), 12, 20),
        (generate_market(50).assign(price=np.nan), 0, 20),
        (generate_market(50).assign(own=True), 0, 20),
        (generate_market(50)[:0], 0, 20),
        (concat_frames(*[generate_market(1)] * 50).assign(price=np.arange(50) + 9_000), 1, 3),
    ],
)
def test_insufficient_data_error_has_count_and_minimum(cars, count, minimum):
    with pytest.raises(pricing.InsufficientDataError) as raised:
        pricing.fit_model(cars)
    assert (raised.value.count, raised.value.minimum) == (count, minimum)


@pytest.mark.parametrize("columns", [["make", "model", "year"], ["year"], ["title", "year", "odometer_km"]])
def test_mostly_null_columns_still_give_a_model(columns):
    cars = generate_market(80)
    cars = add_missing_columns(cars.assign(title=cars["model"])[["listing_id", "price", "seen_at", *columns]])
    fitted = pricing.fit_model(cars)
    assert fitted.valuation.frame["value"].notna().all()
    assert fitted.scores["error"] < np.abs(compute_log_ratio(cars["price"], cars["price"].median())).mean()
