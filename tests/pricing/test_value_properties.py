"""Metamorphic tests of single values. Each runs on several synthetic markets."""

import numpy as np
import pandas as pd
import pytest

from carprice import pricing
from carprice.pricing.input_frame import add_missing_columns
from tests.support.synthetic_listings import (
    DAMAGE_EFFECT,
    DAY,
    MARKET_SHAPES,
    compute_log_ratio,
    concat_frames,
    generate_detailed_market,
    predict_values,
    with_extras,
    without_listing_ids,
)

LISTING_COUNT = 400
TYPED_COLUMNS = ["make", "model", "year", "odometer_km"]


@pytest.fixture(scope="module", params=MARKET_SHAPES)
def shape(request):
    return request.param


@pytest.fixture(scope="module")
def cars(shape):
    return generate_detailed_market(shape, LISTING_COUNT)


@pytest.fixture(scope="module")
def fitted(cars):
    return pricing.fit_model(cars)


@pytest.fixture(scope="module")
def queries(shape):
    cars = without_listing_ids(generate_detailed_market(shape, 150, seed=1))
    return cars[cars["condition"] != "damaged"].reset_index(drop=True)


def get_values(fit_result):
    return fit_result.valuation.frame["value"].to_numpy()


def compute_error(values, prices):
    return np.nanmean(np.abs(compute_log_ratio(values, prices)))


def move_days(cars, day_count):
    return cars.assign(seen_at=cars["seen_at"] + pd.Timedelta(days=day_count))


@pytest.mark.parametrize(
    "reword",
    [
        lambda cars: cars.assign(title="CHEVY *must see* call today " + cars["trim"]),
        lambda cars: cars.assign(trim=cars["trim"].str.split().str[::-1].str.join(" ").str.upper()),
        lambda cars: cars.assign(trim="qwerty " + cars["trim"] + " zxcv"),
        lambda cars: cars.assign(trim=cars["trim"].str.replace("Limited", "Limted").str.replace("Touring", "Tuoring")),
        lambda cars: cars.assign(trim=cars["model"] + " " + cars["trim"]),
    ],
    ids=["title", "word order", "unknown words", "typos", "repeated model"],
)
def test_wording_changes_no_value(fitted, queries, reword):
    pd.testing.assert_frame_equal(fitted.model.predict(reword(queries)).frame, fitted.model.predict(queries).frame)


@pytest.mark.parametrize(
    ("column", "basic", "better"),
    [("trim", "Base", "Limited Touring"), ("drivetrain", "fwd", "awd"), ("equipment", ["radio"], ["radio", "sunroof"])],
)
def test_informative_fields_change_the_value(fitted, queries, column, basic, better):
    basic_values, better_values = (
        predict_values(fitted.model, queries.assign(**{column: [value] * len(queries)})) for value in (basic, better)
    )
    assert np.nanmedian(compute_log_ratio(better_values, basic_values)) > 0.04


@pytest.mark.parametrize("columns", [TYPED_COLUMNS, None], ids=["typed", "whole ad"])
def test_every_damaged_car_is_valued_clearly_lower(fitted, queries, columns):
    sound = add_missing_columns(queries[columns]) if columns else queries.assign(condition=None)
    discounts = compute_log_ratio(
        *(predict_values(fitted.model, car) for car in (sound.assign(condition="damaged"), sound))
    )
    assert np.nanmax(discounts) < np.log(0.85)
    assert np.nanmedian(discounts) == pytest.approx(DAMAGE_EFFECT, abs=0.1)


def test_damaged_listings_are_no_deals_against_sound_cars(fitted, cars):
    assert (fitted.valuation.frame["deal"][cars["condition"] == "damaged"] == "great").mean() < 0.25


def test_damaged_car_has_no_value_in_a_market_with_few(cars):
    is_damaged = cars["condition"] == "damaged"
    frame = pricing.fit_model(concat_frames(cars[is_damaged][:5], cars[~is_damaged][:60])).valuation.frame
    assert frame[["value", "deal"]][:5].isna().all(axis=None)
    assert frame["reason"][:5].str.contains("damaged").all()


@pytest.mark.parametrize("identified_by", ["source", "column"])
def test_dealer_markup_is_no_part_of_value_or_deal(shape, cars, fitted, identified_by):
    stock = generate_detailed_market(shape, 60, seed=2, first_id=1_000)
    stock = stock.assign(price=stock["price"] * 1.3, city="Dealerville", trim=stock["trim"] + " Certified")
    if identified_by == "source":
        listings = concat_frames(cars, stock.assign(source="dealer.example"))
    else:
        names = [f"Dealer {row % 20}" for row in range(len(cars))] + ["Expensive"] * len(stock)
        listings = with_extras(concat_frames(cars, stock), dealer_name=names)
    after = pricing.fit_model(listings)
    frame = after.valuation.frame[len(cars) :]
    market_values = fitted.model.predict(without_listing_ids(stock), on=after.model.as_of).frame["value"]
    assert abs(np.nanmedian(compute_log_ratio(frame["value"], market_values))) < 0.04
    assert frame["deal"].dropna().isin(["high", "overpriced", "suspect"]).mean() > 0.85
    assert abs(np.nanmedian(compute_log_ratio(get_values(after)[: len(cars)], get_values(fitted)))) < 0.015


def test_price_level_of_a_whole_marketplace_counts(shape, cars, queries):
    other = generate_detailed_market(shape, 320, seed=3, first_id=1_000)
    model = pricing.fit_model(concat_frames(cars, other.assign(price=other["price"] * 0.8, source="other"))).model
    ratios = compute_log_ratio(*(predict_values(model, queries.assign(source=name)) for name in ("other", "site")))
    assert np.nanmedian(ratios) == pytest.approx(np.log(0.8), abs=0.04)


@pytest.mark.parametrize(
    "columns",
    [TYPED_COLUMNS, [*TYPED_COLUMNS, "trim"], ["make", "model", "year"], None],
    ids=["no trim", "trim", "no odometer", "whole ad"],
)
def test_a_year_more_never_raises_a_value(fitted, queries, columns):
    years = np.arange(2025, 2008, -1)
    described = add_missing_columns(queries[columns]) if columns else queries
    grid = described.iloc[np.arange(12).repeat(len(years))].assign(year=np.tile(years, 12))
    log_values = fitted.model.predict_log_values(grid).log_value.reshape(-1, len(years))
    assert np.nanmax(np.diff(log_values)) < 1e-3


def test_stored_listing_is_valued_as_accurately_as_an_unseen_car(shape, cars, fitted):
    # Both values of each car come from the same other prices, apart from the few that are held out with it.
    held_out = np.arange(len(cars)) % 10 == 0
    model = pricing.fit_model(cars[~held_out]).model
    unseen_values = model.predict(without_listing_ids(cars[held_out]), on=fitted.model.as_of).frame["value"]
    stored_error = compute_error(get_values(fitted)[held_out], cars["price"][held_out])
    assert stored_error < 1.05 * compute_error(unseen_values, cars["price"][held_out])


def test_own_price_does_not_move_a_listings_value(cars, fitted):
    is_changed = np.arange(len(cars)) % 20 == 0
    changes = is_changed * np.where(np.arange(len(cars)) % 40 == 0, 0.15, -0.15)
    after = pricing.fit_model(cars.assign(price=cars["price"] * np.exp(changes)))
    responses = compute_log_ratio(get_values(after), get_values(fitted))[is_changed] / changes[is_changed]
    assert abs(np.nanmean(responses)) < 0.06


def test_source_of_another_year_does_not_lower_accuracy(shape, cars, fitted):
    rng = np.random.default_rng(0)
    earlier = move_days(generate_detailed_market(shape, LISTING_COUNT, seed=4, first_id=1_000), -4 * 365)
    noisy_prices = earlier["price"] * 0.75 * np.exp(rng.normal(0, 0.25, len(earlier)))
    earlier = earlier.assign(year=earlier["year"] - 4, price=noisy_prices, source="earlier")
    after = pricing.fit_model(concat_frames(cars, earlier))
    errors = [
        compute_error(np.exp(result.out_of_fold_log_values[: len(cars)]), cars["price"]) for result in (after, fitted)
    ]
    assert errors[0] < 1.05 * errors[1]


def test_three_percent_more_ads_move_few_values(shape, cars, fitted):
    listings = move_days(concat_frames(cars, generate_detailed_market(shape, 12, seed=5, first_id=1_000)), 1)
    after = pricing.fit_model(listings, previous_model=fitted.model)
    changes = compute_log_ratio(get_values(after)[: len(cars)], get_values(fitted))
    assert (np.abs(changes) > 0.02).mean() < 0.03
    restored = pricing.PriceModel.from_bytes(after.model.to_bytes())
    np.testing.assert_allclose(restored.predict(listings, on=restored.as_of).frame["value"], get_values(after), 1e-3)


def test_shift_of_the_market_and_of_one_make_is_followed_within_a_week(cars, fitted):
    is_shifted_make = (cars["make"] == cars["make"].value_counts().index[-1]).to_numpy()
    shifts = 0.1 + 0.08 * is_shifted_make
    shifted = cars.assign(price=cars["price"] * np.exp(shifts))
    first_night = pricing.fit_model(move_days(shifted, 1), previous_model=fitted.model)
    changes = compute_log_ratio(get_values(first_night), get_values(fitted))
    assert np.nanmedian(changes[~is_shifted_make]) == pytest.approx(0.1, abs=0.015)
    seventh_night = pricing.fit_model(move_days(shifted, 7), previous_model=first_night.model)
    changes = compute_log_ratio(get_values(seventh_night), get_values(fitted))
    assert np.nanmedian(changes[is_shifted_make]) == pytest.approx(0.18, abs=0.025)


def test_continuing_on_the_same_listings_changes_no_value(cars, fitted):
    after = pricing.fit_model(cars, previous_model=fitted.model)
    np.testing.assert_allclose(get_values(after), get_values(fitted), atol=1)


def test_previous_model_of_other_listings_is_ignored(cars, fitted):
    listings = cars[:60].assign(seen_at=DAY)
    continued, fresh = (pricing.fit_model(listings, previous_model=model) for model in (fitted.model, None))
    pd.testing.assert_frame_equal(continued.valuation.frame, fresh.valuation.frame)
