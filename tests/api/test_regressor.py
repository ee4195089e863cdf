import pickle
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import carprice
from carprice.api.frame_cleaner import FrameCleaner
from carprice.config.import_options import ImportOptions
from tests.support.synthetic_listings import generate_market

RUPEES_PER_DOLLAR = 40


def generate_raw_cars(count, seed=0):
    """Return cars as an Indian data set has them, and their prices in rupees."""
    market = generate_market(count, seed)
    prices = (market["price"] * RUPEES_PER_DOLLAR).round(-3)
    cars = {
        "name": market["make"] + " " + market["model"] + " " + market["trim"],
        "year": market["year"],
        "kms_driven": market["odometer_km"].map("{:,.0f} kms".format),
        "Price": (prices / 1e5).map("{:.2f} Lakh".format),
    }
    return pd.DataFrame(cars), prices


def compute_error(values, prices):
    return np.abs(np.log(values / prices)).mean()


@pytest.fixture(scope="module")
def model():
    cars, prices = generate_raw_cars(150)
    cars["monthly_rate"] = prices / 60
    cars.loc[3, "Price"] = "Ask For Price"
    cars.loc[4, "name"] = "Royal Enfield Classic 350"
    cars = pd.concat([cars, cars.iloc[10:]], ignore_index=True).rename("row {}".format)
    return carprice.PriceRegressor(market="IN").fit(cars, cars["Price"])


@pytest.fixture(scope="module")
def unseen_cars():
    cars, prices = generate_raw_cars(100, seed=1)
    return cars.assign(monthly_rate=1.0), prices


def test_text_prices_give_values_and_intervals_in_whole_units(model, unseen_cars):
    cars, prices = unseen_cars

    low, high = model.predict_interval(cars).T

    assert compute_error(model.predict(cars), prices) < 0.15
    assert 0.75 < ((low <= prices) & (prices <= high)).mean() < 1
    assert model.score(cars, cars["Price"]) > 0.8
    np.testing.assert_allclose(model.parse_prices(cars, cars["Price"]), prices)
    assert model.skipped_rows_.to_dict() == {"row 3": "it has no usable price", "row 4": "it is a motorcycle"}


def test_neither_price_columns_nor_duplicates_leak(model, unseen_cars):
    cars, prices = unseen_cars

    values = model.predict(cars.drop(columns="Price").assign(monthly_rate=prices / 60))

    np.testing.assert_array_equal(values, model.predict(cars.assign(Price="1 Lakh")))
    assert model.scores_["error"] > 0.7 * compute_error(values, prices)


def test_pickled_model_reads_one_row_as_it_reads_many(model, unseen_cars):
    cars, _ = unseen_cars
    restored = pickle.loads(pickle.dumps(model))

    single_values = [restored.predict(cars.iloc[[index], ::-1])[0] for index in range(5)]

    np.testing.assert_allclose(single_values, model.predict(cars)[:5], rtol=1e-3)


def test_row_without_a_reliable_value_gets_a_reason_and_the_fallback(model, unseen_cars):
    cars = unseen_cars[0].head(3).reindex([0, 9, 2]).assign(name=["Toyota Camry", None, "Bajaj Pulsar 150"])
    nan_model = pickle.loads(pickle.dumps(model)).set_params(fallback="nan")

    details = model.value_cars(cars)
    with pytest.warns(carprice.NoValueWarning, match="2 of 3 rows.*median"):
        values = model.predict(cars)
    with pytest.warns(carprice.NoValueWarning, match="NaN"):
        nan_values = nan_model.predict(cars)

    assert details["reason"].dropna().to_dict() == {9: "it is empty", 2: "it is a motorcycle"}
    assert values[0] == details["value"][0]
    assert values[1] == values[2] == pytest.approx(generate_raw_cars(150)[1].median(), rel=0.05)
    np.testing.assert_array_equal(nan_values, details["value"])
    assert model.predict(cars.head(0)).shape == (0,)


def test_pipeline_cross_validates_in_the_units_of_a_numeric_target():
    cars, prices = generate_raw_cars(120)
    pipeline = make_pipeline(
        FunctionTransformer(lambda frame: frame.rename(columns=str.upper)), carprice.PriceRegressor("IN")
    )

    scores = cross_val_score(
        pipeline, cars, prices.to_numpy() / 1e5, cv=2, scoring="neg_mean_absolute_percentage_error"
    )

    assert scores.min() > -0.2


@pytest.mark.parametrize("divisor", [1, 1e3, 1e5, 1e7])
def test_numeric_target_of_any_scale_keeps_its_units(divisor):
    cars, prices = generate_raw_cars(40)
    cleaner = FrameCleaner(ImportOptions(market="IN"))

    cleaned, _ = cleaner.fit_cars(cars, list(prices / divisor))

    np.testing.assert_allclose(cleaned["price"] / cleaner.price_scale, prices / divisor)
    assert cleaned["price"].median() > 1e5


@pytest.mark.parametrize("header", ["Price", "sale_price", "Selling Price", "target"])
def test_price_column_of_any_name_is_ignored_and_never_replaces_the_target(header):
    cars, prices = generate_raw_cars(40)
    copies = prices if header == "target" else prices * 0.9
    cleaner = FrameCleaner(ImportOptions(market="IN"))

    cleaned, _ = cleaner.fit_cars(cars.drop(columns="Price").assign(**{header: copies}), prices)

    assert cleaned["price"].tolist() == prices.tolist()
    assert cleaned["extras"].isna().all()


def test_bands_of_the_price_are_ignored_and_other_categories_are_kept():
    cars, prices = generate_raw_cars(60)
    cars = cars.assign(tier=pd.cut(prices, 8), is_premium=prices > prices.median(), paint=["red", "blue"] * 30)
    cleaner = FrameCleaner(ImportOptions(market="IN"))

    cleaned, _ = cleaner.fit_cars(cars, prices)

    assert set(cleaned["extras"]) == {'{"paint":"red"}', '{"paint":"blue"}'}
    assert cleaner.clean_cars(cars.drop(columns=["tier", "is_premium"]))[1] == {}


def test_price_column_and_market_are_inferred_without_a_target():
    cars, prices = generate_raw_cars(40)
    cleaner = FrameCleaner(ImportOptions())

    cleaned, _ = cleaner.fit_cars(cars.assign(Price="₹ " + cars["Price"]), None)

    assert cleaner.market == "IN"
    np.testing.assert_allclose(cleaned["price"], prices)


def test_rows_dated_after_the_fit_are_accepted_on_a_later_day(monkeypatch):
    cars, prices = generate_raw_cars(40)
    cleaner = FrameCleaner(ImportOptions(market="IN"))
    cleaner.fit_cars(cars.assign(scraped_at=pd.Timestamp.now()), prices)
    later_day = pd.Timestamp.now() + pd.Timedelta(days=10)
    monkeypatch.setattr(time, "time", later_day.timestamp)

    _, reject_reasons = cleaner.clean_cars(cars.assign(scraped_at=later_day))

    assert reject_reasons == {}


def test_invalid_input_raises_a_typed_error(model, unseen_cars):
    cars, prices = unseen_cars
    unfitted = clone(model)

    with pytest.raises(NotFittedError):
        unfitted.predict(cars)
    with pytest.raises(carprice.InputError, match='lacks columns of the training frame: "year"'):
        model.predict(cars.drop(columns="year"))
    with pytest.raises(carprice.InputError, match=r"DataFrame.*got ndarray"):
        unfitted.fit(cars.to_numpy(), prices)
    with pytest.raises(carprice.InputError, match="each of the 100 rows of X, got 99"):
        unfitted.fit(cars, prices[1:])
    with pytest.raises(carprice.InputError, match=r"price column.*column_map="):
        unfitted.fit(cars[["name", "year", "kms_driven"]])
    with pytest.raises(carprice.InsufficientDataError, match="got 5"):
        unfitted.fit(cars.head(5), prices.head(5))
    with pytest.raises(carprice.InsufficientDataError, match="got 0"):
        unfitted.fit(cars, prices * np.nan)


def test_real_file_with_prices_in_lakhs(shared):
    cars = pd.read_csv(shared / "data/in_cardekho_301.csv").sample(frac=1, random_state=0)

    model = carprice.PriceRegressor(market="IN").fit(cars[:220], cars["Selling_Price"][:220])

    assert compute_error(model.value_cars(cars[220:])["value"], cars["Selling_Price"][220:]) < 0.15
