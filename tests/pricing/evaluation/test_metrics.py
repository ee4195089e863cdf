import numpy as np
import pandas as pd
import pytest
import sklearn.metrics

from carprice.pricing.evaluation import metrics, segments
from carprice.pricing.evaluation.cross_validation import count_unscored_reasons, select_priced_cars
from tests.support.synthetic_listings import generate_market


@pytest.fixture
def predictions():
    cars = generate_market(400)
    value = cars["true_value"] * 1.03
    return cars[["price"]].assign(value=value, low=value * 0.9, high=value * 1.1, group=cars.index)


def test_metrics_match_scikit_learn(predictions):
    pair = (predictions["price"], predictions["value"])
    result = metrics.compute_metrics(predictions, feature_count=10)
    r2 = sklearn.metrics.r2_score(*pair)
    assert result.to_dict() == pytest.approx(
        {
            "mae": sklearn.metrics.mean_absolute_error(*pair),
            "rmse": sklearn.metrics.root_mean_squared_error(*pair),
            "mape": sklearn.metrics.mean_absolute_percentage_error(*pair),
            "error": sklearn.metrics.mean_absolute_error(*np.log(pair)),
            "r2": r2,
            "adjusted_r2": 1 - (1 - r2) * 399 / 389,
            "coverage": ((predictions["price"] / predictions["value"] - 1).abs() <= 0.1).mean(),
        }
    )
    assert metrics.summarize_predictions(predictions)["bias"] == pytest.approx(0.03, abs=0.01)


def test_bootstrap_interval_matches_theory_and_ignores_duplicates(predictions):
    def compute_mae_interval_width(frame):
        mae = metrics.compute_metric_intervals(frame).loc["mae"]
        return mae["high"] - mae["low"]

    expected = 2 * 1.96 * (predictions["value"] - predictions["price"]).abs().sem()
    assert compute_mae_interval_width(predictions) == pytest.approx(expected, rel=0.15)
    assert compute_mae_interval_width(pd.concat([predictions] * 4, ignore_index=True)) == pytest.approx(
        compute_mae_interval_width(predictions)
    )


def test_constant_prices_have_no_r2(predictions):
    assert np.isnan(metrics.compute_metrics(predictions.assign(price=9_999.0))["r2"])


def test_each_car_is_in_one_segment_even_with_nulls():
    cars = generate_market(400)
    cars.loc[:9, ["make", "year"]] = None
    for segmentation in (
        segments.segment_by_make(cars),
        segments.segment_by_age(cars),
        segments.segment_by_price_band(cars["true_value"]),
    ):
        assert segmentation.notna().all() and segmentation.nunique() > 3
    assert (segments.segment_by_make(cars)[:10] == "Not stated").all() and (
        segments.segment_by_age(cars)[:10] == "Not stated"
    ).all()


def test_every_listing_is_scored_or_counted_under_one_reason():
    cars = generate_market(50)
    cars.loc[0:1, "own"] = True
    cars.loc[1:4, "price"] = np.nan
    cars.loc[5, "vat_included"] = False
    cars.loc[5:7, "currency"] = "EUR"
    expected = {"own stock": 2, "no usable price": 3, "priced without VAT": 1, "priced in another currency": 2}
    assert count_unscored_reasons(cars) == expected
    assert len(select_priced_cars(cars)) == 42
