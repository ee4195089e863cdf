import numpy as np
import pytest

from carprice import pricing
from carprice.pricing.incremental import fallback
from tests.support.synthetic_listings import compute_log_ratio, generate_market, predict_values, without_listing_ids


def generate_models(seed):
    """Return more models than a small market can learn, with prices unrelated to their power."""
    rng = np.random.default_rng(seed)
    return [(f"Make{n % 5}", f"Model{n}", 25_000 * np.exp(rng.normal(0, 0.35)), 100, 1) for n in range(90)]


def fit_source_model(models):
    cars = generate_market(700, seed=1, models=models)
    return pricing.fit_model(cars.assign(price=cars["price"] * 80, currency="INR")).model


@pytest.fixture(scope="module")
def target_cars():
    return generate_market(150, models=generate_models(0))


@pytest.fixture(scope="module")
def queries():
    return without_listing_ids(generate_market(400, seed=2, models=generate_models(0)))


@pytest.fixture(scope="module")
def unrelated_source():
    return fit_source_model(generate_models(9))


@pytest.fixture(scope="module")
def local_fit(target_cars):
    return pricing.fit_model(target_cars)


@pytest.fixture(scope="module")
def related_source():
    return fit_source_model(generate_models(0))


@pytest.fixture(scope="module")
def transfer_fit(target_cars, unrelated_source, related_source):
    return pricing.fit_model(target_cars, {"AA": unrelated_source, "BB": related_source})


def test_only_a_source_that_lowers_the_error_is_selected(target_cars, local_fit, transfer_fit, queries):
    restored = pricing.PriceModel.from_bytes(transfer_fit.model.to_bytes())
    before, after = (
        np.abs(compute_log_ratio(predict_values(model, queries), queries["price"]))
        for model in (local_fit.model, restored)
    )
    is_unseen_model = ~queries["model"].isin(target_cars["model"])

    assert transfer_fit.scores["borrowed_from"] == ["BB"]
    assert transfer_fit.scores["error"] < local_fit.scores["error"]
    assert after.mean() < 0.9 * before.mean()
    assert after[is_unseen_model].mean() < 0.6 * before[is_unseen_model].mean()


def test_unhelpful_source_changes_no_value(target_cars, local_fit, unrelated_source):
    assert pricing.fit_model(target_cars, {"AA": unrelated_source}).valuation.frame.equals(local_fit.valuation.frame)


def test_predict_reproduces_the_adjusted_training_valuation(target_cars, transfer_fit):
    assert np.allclose(
        predict_values(transfer_fit.model, target_cars), transfer_fit.valuation.frame["value"], rtol=1e-3
    )


@pytest.mark.parametrize(("column", "step", "max_share"), [("odometer_km", 20_000, 0.01), ("year", -1, 0)])
def test_adjusted_values_fall_with_odometer_and_age(transfer_fit, queries, column, step, max_share):
    aged = queries.assign(**{column: queries[column] + step})
    changes = compute_log_ratio(predict_values(transfer_fit.model, aged), predict_values(transfer_fit.model, queries))
    assert (changes > 0.01).mean() <= max_share


def test_source_without_damaged_cars_keeps_the_damage_discount(target_cars, related_source, queries):
    is_damaged = np.arange(len(target_cars)) % 5 == 0
    cars = target_cars.assign(
        condition=np.where(is_damaged, "damaged", None), price=target_cars["price"] * np.where(is_damaged, 0.75, 1)
    )
    model = pricing.fit_model(cars, {"BB": related_source}).model
    assert model.transfer_adjustments
    ratios = predict_values(model, queries.assign(condition="damaged")) / predict_values(model, queries)
    assert ratios.max() < 0.85


def test_interval_of_a_rare_model_covers_an_unknown_year(local_fit, queries):
    frame = local_fit.model.predict(queries.assign(year=np.nan)).frame
    assert queries["price"].between(frame["low"], frame["high"]).mean() > 0.85


@pytest.mark.parametrize("missing_column", ["odometer_km", "year"])
def test_car_without_year_or_odometer_gets_no_adjustment(local_fit, transfer_fit, queries, missing_column):
    cars = queries.assign(**{missing_column: np.nan})
    assert np.array_equal(predict_values(transfer_fit.model, cars), predict_values(local_fit.model, cars))


def test_update_keeps_the_adjustment(target_cars, transfer_fit, local_fit, queries, monkeypatch):
    monkeypatch.setattr(fallback, "MIN_TRAINING_ROWS", 0)
    tonight = target_cars.assign(price=target_cars["price"].mask(target_cars.index < 3, target_cars["price"] * 0.97))

    update = pricing.update_model(tonight, transfer_fit.model, ["AA", "BB"])

    assert update.scores["borrowed_from"] == ["BB"]
    expected = tonight.iloc[update.valued_rows].pipe(update.model.predict, on=update.model.as_of).frame["value"]
    np.testing.assert_allclose(update.valuation.frame["value"], expected, rtol=1e-3)
    values = predict_values(update.model, queries)
    distances = [
        np.nanmean(np.abs(compute_log_ratio(values, predict_values(fit.model, queries))))
        for fit in (transfer_fit, local_fit)
    ]
    assert distances[0] < distances[1] / 10
