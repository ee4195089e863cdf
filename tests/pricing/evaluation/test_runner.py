import numpy as np
import pytest

from carprice import pricing
from carprice.pricing.evaluation import cross_validation, evaluate_model, metrics
from carprice.pricing.evaluation.baselines import BASELINES
from carprice.pricing.evaluation.cross_validation import EvaluationSample
from carprice.pricing.evaluation.feature_importance import FeaturePerturber, estimate_shapley_values
from tests.support.synthetic_listings import NOISE_STD, concat_frames, generate_market, with_extras

IRREDUCIBLE_ERROR = NOISE_STD * np.sqrt(2 / np.pi)  # the error of a model that predicts every true value


@pytest.fixture(scope="module")
def report():
    """Evaluate a market with every car duplicated, one noise column and one leaking column."""
    cars = generate_market(300)
    cars = with_extras(cars, colour=np.random.default_rng(99).choice(["red", "blue"], 300), monthly=cars["price"] // 48)
    duplicates = cars.assign(listing_id=cars["listing_id"] + 1_000, odometer_km=cars["odometer_km"] + 50)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross_validation, "TARGET_TEST_ROW_COUNT", 200)
        return evaluate_model(concat_frames(cars, duplicates), compare=True)


def test_duplicates_and_leaking_columns_do_not_lower_the_error(report):
    assert report.scores.at["error", "high"] > IRREDUCIBLE_ERROR
    assert report.scores.at["error", "score"] < 1.5 * IRREDUCIBLE_ERROR
    assert (report.comparison["error"] > 0.9 * IRREDUCIBLE_ERROR).all()
    assert list(report.training_scores["kept_out"]) == ["monthly"]


def test_large_market_is_scored_on_a_subset_of_folds(report):
    assert (report.fold_count, report.scored_fold_count) == (5, 2)
    assert len(report.predictions) + report.abstention_count == pytest.approx(240, abs=6)
    assert [table["cars"].sum() for table in report.breakdowns.values()] == [len(report.predictions)] * 3


def test_report_calibration_is_computed_from_the_held_out_predictions(report):
    assert report.calibration["observed"][0] == (report.predictions["price"] < report.predictions["low"]).mean()


def test_quantiles_are_calibrated():
    train_count = 1_200
    test_count = 4_000
    model = pricing.fit_model(generate_market(train_count)).model
    calibration = metrics.compute_quantile_calibration(
        cross_validation.predict_with_quantiles(model, generate_market(test_count, seed=1))
    )
    nominal = calibration["promised"]
    # Three binomial standard errors: 0.022 at the 5% quantile.
    tolerance = 3 * np.sqrt(nominal * (1 - nominal) * (1 / train_count + 1 / test_count))
    assert ((calibration["observed"] - nominal).abs() < tolerance).all()


def test_each_importance_ranks_true_features_above_noise(report):
    for method in ("shap", "permutation", "information"):
        ranked = report.feature_importance[method]
        # In this market, power identifies the model.
        assert min(ranked["age"], ranked["model"] + ranked["power_kw"]) > 4 * abs(ranked["extras.colour"])
    assert report.feature_importance.at["extras.colour", "information"] < 0.1
    assert report.feature_importance.at["extras.accident", "permutation"] > 0.01
    assert "extras.monthly" not in report.feature_importance.index


def test_unseen_makes_have_a_higher_error(report):
    scenario = report.holdout_scenarios.loc["Unseen makes"]
    assert scenario["error"] > scenario["usual_error"]


def test_every_installed_baseline_is_compared(report):
    assert {*report.comparison.index, *report.not_installed} == {"carprice", *BASELINES}
    assert report.comparison.at["carprice", "error"] == pytest.approx(report.scores.at["error", "score"], rel=0.05)
    assert (report.comparison["r2"] > 0.5).all()


def test_values_exclude_test_prices_and_shapley_values_sum_to_them():
    sample = EvaluationSample.from_cars(generate_market(120), {})
    test = sample.folds == 0
    inflated = EvaluationSample(
        sample.cars.assign(price=sample.cars["price"] * np.where(test, 3, 1)), sample.groups, sample.folds, {}
    )
    model = sample.fit_without(test).model
    predictions = sample.predict_test_rows(model, test)
    assert predictions["value"].equals(inflated.predict_test_rows(inflated.fit_without(test).model, test)["value"])

    features = ["age", "extras.accident", "model", "odometer_km", "power_kw", "region", "trim"]
    total = estimate_shapley_values(FeaturePerturber(model, sample.cars[test], features), test.sum()).sum(axis=1)
    assert np.polyfit(np.log(predictions["value"]), total, 1)[0] == pytest.approx(1, abs=0.15)


def test_too_small_market_raises_insufficient_data():
    with pytest.raises(pricing.InsufficientDataError) as raised:
        evaluate_model(generate_market(25))
    assert (raised.value.count, raised.value.minimum) == (25, 30)
