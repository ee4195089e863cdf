from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from carprice import pricing
from carprice.pricing.cross_fitting import compute_near_duplicate_keys
from carprice.pricing.incremental import block_selection
from carprice.pricing.models import gaussian_process_fitting
from tests.support.synthetic_listings import (
    DAY,
    compute_log_ratio,
    concat_frames,
    generate_market,
    predict_values,
    with_extras,
    without_listing_ids,
)

ROW_COUNT = 2_400
MODELS = [(f"Make{n % 4}", f"Line{n:02}", 15_000 * 1.04**n, 70 + 3 * (n * 7 % 30), 1) for n in range(24)]


@pytest.fixture(scope="module", autouse=True)
def large_market_settings():
    """Divide a small market as a large one is, so that an update solves few of its blocks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gaussian_process_fitting, "BLOCK_SIZES", ((np.inf, 100, 25),))
        patch.setattr(block_selection, "MIN_ROTATION_ROWS", 0)
        yield


@pytest.fixture(scope="module")
def cars():
    market = generate_market(ROW_COUNT, models=MODELS)
    return with_extras(market, dealer=[f"Dealer {row % 20}" for row in range(ROW_COUNT)])


@pytest.fixture(scope="module")
def fitted(cars, large_market_settings):
    return pricing.fit_model(cars)


def generate_new_ads(count, night=1, models=MODELS):
    return generate_market(count, seed=night, models=models, first_id=night * 10_000)


def advance_one_night(cars, night=1, changed_count=36):
    """Return `cars` on `night`, with `changed_count` lower prices and as many new ads."""
    is_reduced = np.random.default_rng(night).permutation(len(cars)) < changed_count
    reduced = cars.assign(price=(cars["price"] * np.where(is_reduced, 0.97, 1)).round())
    return concat_frames(reduced, generate_new_ads(changed_count, night)).assign(seen_at=DAY + pd.Timedelta(days=night))


def predict_stored_values(model, cars):
    return model.predict(cars, on=model.as_of).frame["value"].to_numpy()


@pytest.fixture(scope="module")
def second_night(cars, fitted):
    tonight = advance_one_night(cars)
    return tonight, pricing.update_model(tonight, fitted.model)


def test_update_values_changed_listings_and_few_others(cars, second_night):
    tonight, update = second_night
    changed_rows = np.flatnonzero(tonight["price"] != cars["price"].reindex(tonight.index))
    assert np.isin(changed_rows, update.valued_rows).all()
    assert len(update.valued_rows) < 0.3 * len(tonight)
    assert str(update.model.as_of) == "2025-07-01"


def test_loaded_model_predicts_valued_and_carried_rows_as_stored(fitted, second_night):
    tonight, update = second_night
    columns = ["value", "low", "high"]
    stored = fitted.valuation.frame[columns].reindex(tonight.index).to_numpy() * np.exp(update.log_drift)
    stored[update.valued_rows] = update.valuation.frame[columns]
    model = pricing.PriceModel.from_bytes(update.model.to_bytes())
    np.testing.assert_allclose(model.predict(tonight, on=model.as_of).frame[columns], stored, rtol=1e-4, atol=1.5)


def test_carried_listing_with_other_odometer_is_predicted(second_night):
    tonight, update = second_night
    carried = tonight.drop(update.valued_rows)[:50]
    driven = carried.assign(odometer_km=carried["odometer_km"] + 100_000)
    assert np.median(predict_values(update.model, driven) / predict_values(update.model, carried)) < 0.9


def test_values_are_stable_overnight(cars, fitted, second_night):
    tonight, update = second_night
    changes = compute_log_ratio(
        predict_stored_values(update.model, tonight[: len(cars)]), fitted.valuation.frame["value"]
    )
    assert np.mean(np.abs(changes) > 0.02) < 0.01


def test_update_does_not_depend_on_row_order_and_leaves_previous_model_unchanged(fitted, second_night):
    tonight, update = second_night
    content = fitted.model.to_bytes()
    shuffled = pricing.update_model(tonight.sample(frac=1, random_state=0), fitted.model)
    assert fitted.model.to_bytes() == content
    np.testing.assert_allclose(
        predict_stored_values(shuffled.model, tonight), predict_stored_values(update.model, tonight), rtol=1e-3
    )


def test_rotation_learns_every_price_and_keeps_accuracy(cars, fitted):
    tonight = advance_one_night(cars, changed_count=200)
    model = pricing.PriceModel.from_bytes(fitted.model.to_bytes())
    for _ in range(block_selection.ROTATION_UPDATE_COUNT):
        update = pricing.update_model(tonight, model)
        model = update.model
    rows = model.training_listings.find_rows(tonight)
    assert sorted(rows) == list(range(len(tonight)))
    np.testing.assert_allclose(model.training_listings.log_prices[rows], np.log(tonight["price"]), rtol=1e-6)
    assert (np.diff(model.ensemble.gaussian_process.training_index.keys) >= 0).all()
    unseen = without_listing_ids(generate_new_ads(400, night=9))
    errors = [
        np.abs(compute_log_ratio(predict_values(candidate, unseen), unseen["true_value"])).mean()
        for candidate in (fitted.model, model)
    ]
    assert errors[1] < 1.05 * errors[0]
    assert 0.87 < update.scores["coverage"] < 0.94


@pytest.mark.parametrize("make", ["Make1", "Aaa", "Zzz"])
def test_new_model_is_learned_in_one_night_and_forgotten_when_deleted(cars, fitted, make):
    models = [(make, "Novel", 45_000, 100, 1)]
    tonight = concat_frames(cars, generate_new_ads(60, models=models))
    update = pricing.update_model(tonight, fitted.model)
    unseen = without_listing_ids(generate_new_ads(40, night=2, models=models))
    frame = update.model.predict(unseen).frame
    assert np.abs(compute_log_ratio(frame["value"], unseen["true_value"])).mean() < 0.06
    assert (frame["comparables"] > 0).all()

    restored = pricing.update_model(cars, update.model).model.predict(unseen).frame
    original = fitted.model.predict(unseen).frame
    assert (restored["comparables"] == 0).all()
    assert np.abs(compute_log_ratio(restored["value"], original["value"])).mean() < 0.05


def test_own_price_and_duplicate_price_are_left_out(cars, fitted):
    ads = generate_new_ads(12, models=[("Make1", "Novel", 25_000, 100, 1)])
    reposted = ads[:1].assign(listing_id=99_999, odometer_km=ads["odometer_km"][0] + 10)
    values = []
    for factor in (1, 1.3):
        new_ads = concat_frames(ads, reposted)
        new_ads.loc[[0, len(ads)], "price"] *= factor
        model = pricing.update_model(concat_frames(cars, new_ads), fitted.model).model
        values.append(predict_stored_values(model, new_ads))
    changes = np.abs(compute_log_ratio(*values))
    assert changes[[0, -1]].max() < 0.005 < changes.max()


@pytest.fixture(scope="module")
def overpriced_market(cars, large_market_settings):
    is_overpriced = (cars["model"] == "Line15") & (cars.index % 3 > 0)
    overpriced = cars.assign(price=cars["price"] * np.where(is_overpriced, 1.5, 1))
    return is_overpriced, overpriced, pricing.fit_model(concat_frames(overpriced, generate_scale_errors())).model


def generate_scale_errors():
    """Return a day's ads at 100 times their prices, each of them twice."""
    ads = generate_new_ads(30, night=5).assign(seen_at=DAY - pd.Timedelta(days=1))
    return concat_frames(ads, ads.assign(listing_id=ads["listing_id"] + 100)).eval("price = price * 100")


def test_scale_errors_and_their_duplicates_stay_excluded(overpriced_market, monkeypatch):
    monkeypatch.setattr(block_selection, "MIN_ROTATION_ROWS", 2 * ROW_COUNT)
    _, overpriced, model = overpriced_market
    update = pricing.update_model(concat_frames(overpriced, generate_scale_errors()), model)
    assert sorted(update.model.training_listings.ids) == overpriced["listing_id"].tolist()


@pytest.mark.parametrize("action", ["delete", "correct", "exclude"])
def test_retracted_prices_stop_counting_in_one_night(cars, overpriced_market, action, monkeypatch):
    monkeypatch.setattr("carprice.pricing.incremental.fallback.check_residuals", lambda *_: None)
    is_overpriced, _, model = overpriced_market
    tonight = {"delete": cars[~is_overpriced], "correct": cars, "exclude": cars.assign(own=is_overpriced)}[action]
    update = pricing.update_model(concat_frames(tonight, generate_scale_errors()), model)
    unseen = without_listing_ids(generate_new_ads(40, models=[MODELS[15]]))
    biases = [
        compute_log_ratio(predict_values(each, unseen), unseen["true_value"]).mean() for each in (model, update.model)
    ]
    assert biases[0] > 0.2
    assert abs(biases[1]) < 0.03
    if action != "correct":
        comparable_ids = update.model.predict(tonight).comparable_ids
        assert not np.isin(comparable_ids, cars["listing_id"][is_overpriced]).any()


def test_corrected_odometer_is_learned_in_one_night(cars, fitted):
    row = cars["odometer_km"].where(cars["model"] == "Line15").idxmax()
    tonight = cars.assign(odometer_km=cars["odometer_km"].mask(cars.index == row, 2_000))
    model = pricing.update_model(tonight, fitted.model).model
    training_rows = model.training_listings.find_rows(tonight.loc[[row]])
    assert model.training_listings.near_duplicate_keys[training_rows] == compute_near_duplicate_keys(tonight.loc[[row]])


def test_market_shift_is_followed_as_prices_change(cars, fitted):
    model = fitted.model
    for night in range(1, 4):
        factor = np.where(cars.index // 20 % 20 < 3 * night, 1.06, 1)
        tonight = cars.assign(price=cars["price"] * factor, seen_at=DAY + pd.Timedelta(days=night))
        model = pricing.update_model(tonight, model).model
    changes = compute_log_ratio(predict_stored_values(model, tonight), fitted.valuation.frame["value"])
    assert changes.mean() == pytest.approx(np.log(factor).mean(), abs=0.006)


def test_higher_markup_of_one_dealer_is_no_part_of_values(cars, fitted, monkeypatch):
    monkeypatch.setattr("carprice.pricing.incremental.fallback.check_residuals", lambda *_: None)
    is_raised = cars.index % 20 == 0
    model = pricing.update_model(cars.assign(price=cars["price"] * np.where(is_raised, 1.3, 1)), fitted.model).model
    unseen = without_listing_ids(generate_new_ads(200))
    assert abs(compute_log_ratio(predict_values(model, unseen), predict_values(fitted.model, unseen)).mean()) < 0.005


def test_listing_is_valued_again_when_its_price_expires(cars, fitted):
    dates = {"seen_at": DAY - pd.to_timedelta(np.where(cars.index % 100 == 0, 60, 0), "D")}
    model = pricing.update_model(cars.assign(**dates), fitted.model).model
    update = pricing.update_model(cars.assign(**dates, last_seen=DAY + pd.Timedelta(days=1)), model)
    deals = update.valuation.frame["deal"].set_axis(update.valued_rows)
    assert deals[cars.index[::100]].isna().all()


def add_ads(cars, count, **columns):
    return concat_frames(cars, generate_new_ads(count).assign(**columns))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda cars: add_ads(cars, 600), "over 20% of the prices changed"),
        (lambda cars: cars[:1_800], "over 20% of the prices changed"),
        (lambda cars: add_ads(cars, 8, price=lambda ads: ads["price"] * 100), "power of ten"),
        (lambda cars: add_ads(cars, 60, price=lambda ads: ads["price"] * 1.3), "do not fit"),
        (lambda cars: add_ads(cars, 60, price=lambda ads: ads["price"].to_numpy()[::-1]), "do not fit"),
        (lambda cars: add_ads(cars, 5, source="other"), "a source or a price kind"),
        (lambda cars: add_ads(cars, 5, price_kind="sold"), "a source or a price kind"),
        (lambda cars: add_ads(cars, 9, model="Zephyra", power_kw=600), "outside the model's range"),
        (lambda cars: cars.assign(currency="EUR"), "currency is no longer USD, but EUR"),
        (lambda cars: cars.assign(seen_at=DAY + pd.Timedelta(days=8)), "not within 7 days"),
        (lambda cars: cars.assign(seen_at=DAY - pd.Timedelta(days=1)), "not within 7 days"),
        (lambda cars: cars.assign(seen_at=pd.NaT), "no priced listing has"),
        (without_listing_ids, "no listing_id"),
    ],
)
def test_full_fit_is_required_by_listings(cars, fitted, change, reason):
    with pytest.raises(pricing.FullFitRequiredError, match=reason):
        pricing.update_model(change(cars), fitted.model)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"changed_count": 1_190}, "since the last full fit"),
        ({"full_fit_day": 0}, "over 60 days old"),
        ({"source_markets": ["DE"]}, "markets to borrow from"),
        ({"targets": np.zeros(999)}, "under 1,000 prices"),
        (None, "earlier format"),
    ],
)
def test_full_fit_is_required_by_model(fitted, second_night, fields, reason):
    model = replace(fitted.model, update_state=fields and replace(fitted.model.update_state, **fields))
    with pytest.raises(pricing.FullFitRequiredError, match=reason):
        pricing.update_model(second_night[0], model)
