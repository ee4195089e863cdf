"""Tests the predictions of one fitted model."""

import datetime as dt
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

from carprice import pricing
from carprice.pricing import serialization
from carprice.pricing.calibration import DEAL_RATINGS
from carprice.pricing.chunked_array import ChunkedArray
from carprice.pricing.input_frame import add_missing_columns
from carprice.pricing.models import gaussian_process_fitting
from tests.support import synthetic_listings
from tests.support.synthetic_listings import (
    compute_interval_width,
    compute_log_ratio,
    generate_market,
    predict_values,
    without_listing_ids,
)

CAMRY = {"make": "Toyota", "model": "Camry", "year": 2019, "odometer_km": 90_000}


@pytest.fixture(scope="module")
def cars():
    cars = generate_market(1_200)
    cars.loc[:9, "price"] = (cars["true_value"] * np.tile([0.1, 10], 600)).round()  # scams and typos
    cars.loc[10:14, "price"] = np.nan
    cars.loc[15:19, "currency"] = "CAD"
    cars.loc[20:24, "vat_included"] = False
    return cars


@pytest.fixture(scope="module")
def fitted(cars):
    return pricing.fit_model(cars)


@pytest.fixture(scope="module")
def model(fitted):
    return fitted.model


@pytest.fixture(scope="module")
def test_cars():
    return without_listing_ids(generate_market(1_500, seed=1))


def predict_one(model, /, **car):
    return model.predict(add_missing_columns(pd.DataFrame([car]))).frame.iloc[0]


def test_values_are_accurate_despite_outliers(model, test_cars):
    assert (
        np.abs(compute_log_ratio(predict_values(model, test_cars), test_cars["true_value"])).mean()
        < synthetic_listings.NOISE_STD / 3
    )


def test_interval_coverage_is_90_percent_overall_and_by_segment(model, test_cars):
    frame = model.predict(test_cars).frame
    covered = test_cars["price"].between(frame["low"], frame["high"])
    assert 0.87 <= covered.mean() <= 0.93
    for segment_key in (frame["value"], test_cars["year"]):
        assert covered.groupby(pd.qcut(segment_key, 3)).mean().min() >= 0.85


def test_scores_match_the_out_of_fold_values(fitted, cars):
    residuals = np.abs(np.log(cars["price"]) - fitted.out_of_fold_log_values)
    assert json.loads(json.dumps(fitted.scores))["error"] == pytest.approx(residuals.mean(), abs=1e-4)
    assert fitted.scores["trained_on"] == residuals.count() == 1_185


def test_incomparable_prices_are_valued_but_not_trained_on_or_rated(fitted):
    assert np.isnan(fitted.out_of_fold_log_values[10:25]).all()
    assert fitted.valuation.frame["value"][10:25].notna().all()
    assert fitted.valuation.frame["deal"][10:25].isna().all()


def test_only_outliers_are_rated_suspect(fitted):
    suspect = fitted.valuation.frame["deal"] == "suspect"
    assert suspect[:10].all()
    assert suspect[10:].mean() < 0.005


def test_deal_ratings_have_their_nominal_shares(model, test_cars):
    valuation = model.predict(test_cars)
    shares = valuation.frame["deal"].value_counts(normalize=True)
    assert shares[list(DEAL_RATINGS[1:-1])].to_numpy() == pytest.approx([0.1, 0.2, 0.4, 0.2, 0.1], abs=0.04)
    assert (np.diff(valuation.deal_thresholds) > 0).all()


def test_predict_reproduces_the_training_valuation(fitted, cars):
    result = fitted.model.predict(cars.iloc[::-7]).frame["value"].to_numpy()
    assert result == pytest.approx(fitted.valuation.frame["value"].to_numpy()[::-7], rel=1e-3)


def test_attributions_sum_to_the_value_and_have_the_true_signs(model, test_cars):
    valuation = model.predict(test_cars)
    attributions = pd.DataFrame(valuation.attributions, columns=pricing.ATTRIBUTION_GROUPS)
    assert (attributions.sum(axis=1) == valuation.frame["value"]).all()
    assert (attributions["age"][test_cars["year"] == 2012] < 0).all()
    assert (attributions["distance"][test_cars["odometer_km"] < 30_000] > 0).all()
    assert (attributions["trim"][test_cars["trim"] == "Limited"] > 0).all()
    assert (attributions["region"][test_cars["region"] == "North"] < 0).all()
    assert (attributions["condition"][test_cars["accident"]] < 0).all()
    assert (attributions["comparables"].abs() / valuation.frame["value"]).median() < 0.03


def test_comparables_are_similar_and_exclude_the_car_itself(fitted, cars):
    ids = fitted.valuation.comparable_ids
    assert not (ids == cars["listing_id"].to_numpy()[:, None]).any()
    nearest = cars.set_index("listing_id").loc[ids[:, 0]].reset_index()
    assert (nearest["model"] == cars["model"]).mean() > 0.95
    assert (nearest["year"] - cars["year"]).abs().median() <= 1


def test_comparable_count_covers_the_model_within_two_years(model, fitted, cars):
    similar = np.isfinite(fitted.out_of_fold_log_values) & (cars["model"] == "Camry") & cars["year"].between(2017, 2021)
    assert predict_one(model, **CAMRY)["comparables"] == similar.sum()


def test_sparse_query_is_unbiased_with_a_wider_interval(model, test_cars):
    sparse_predictions = model.predict(add_missing_columns(test_cars[list(CAMRY)])).frame
    assert abs(np.median(compute_log_ratio(sparse_predictions["value"], test_cars["price"]))) < 0.03
    assert test_cars["price"].between(sparse_predictions["low"], sparse_predictions["high"]).mean() > 0.85
    assert np.median(compute_interval_width(sparse_predictions)) > 1.3 * np.median(
        compute_interval_width(model.predict(test_cars).frame)
    )


def test_imputation_keeps_the_given_trim(model):
    difference = compute_log_ratio(
        predict_one(model, **CAMRY, trim="Limited")["value"], predict_one(model, **CAMRY, trim="Base")["value"]
    )
    assert difference == pytest.approx(synthetic_listings.TRIMS["Limited"], abs=0.06)


def test_unseen_model_uses_make_and_power_with_a_wide_interval(model):
    camry = predict_one(model, **CAMRY, power_kw=130)
    small, large = (predict_one(model, **CAMRY | {"model": "Other"}, power_kw=power) for power in (90, 180))
    assert small["value"] < camry["value"] < large["value"]
    assert compute_interval_width(small) > 2 * compute_interval_width(camry)
    assert small["comparables"] == 0


@pytest.mark.parametrize(
    "car",
    [
        {"year": 2019},
        CAMRY | {"make": "Ferrari", "model": "Roma"},
        CAMRY | {"make": "Ferrari", "model": "Roma", "power_kw": 456},
        CAMRY | {"year": 1955},
        CAMRY | {"odometer_km": 2_000_000},
    ],
)
def test_model_abstains_outside_the_training_range(model, car):
    valuation = model.predict(add_missing_columns(pd.DataFrame([car])))
    assert valuation.frame[["value", "low", "high", "deal"]].isna().all(axis=None)
    assert "this market" in valuation.frame["reason"][0]
    assert np.isnan(valuation.attributions).all()
    assert np.isnan(model.predict_log_values(add_missing_columns(pd.DataFrame([car]))).log_value).all()


def test_unseen_make_with_typical_power_has_a_very_wide_interval(model):
    assert compute_interval_width(predict_one(model, **CAMRY | {"make": "Kia", "model": "Optima"}, power_kw=125)) > 1.5


@pytest.mark.parametrize("change", [{"odometer_km": 20_000}, {"year": -1}])
def test_higher_odometer_or_age_lowers_the_value(model, test_cars, change):
    aged = test_cars.assign(**{column: test_cars[column] + step for column, step in change.items()})
    assert (predict_values(model, aged) < predict_values(model, test_cars)).all()


def test_unseen_source_changes_neither_value_nor_interval(model, test_cars):
    known, new = (model.predict(test_cars[:200].assign(source=source)).frame for source in ("site", "my-stock"))
    pd.testing.assert_frame_equal(new, known, rtol=1e-3)


def test_empty_input_gives_empty_output(model, test_cars):
    assert model.predict(test_cars[:0]).frame.empty
    assert model.predict_log_values(test_cars[:0]).log_value.shape == (0,)


def test_serialization_round_trip_keeps_the_values(model, cars, test_cars):
    result = pricing.PriceModel.from_bytes(model.to_bytes())
    assert (result.as_of, result.currency) == (dt.date(2025, 6, 30), "USD")
    for queries in (cars[:100], test_cars[:100], add_missing_columns(test_cars[list(CAMRY)])[:20]):
        pd.testing.assert_frame_equal(result.predict(queries).frame, model.predict(queries).frame)


def test_corrupt_or_newer_archive_raises(model):
    newer = io.BytesIO()
    with zipfile.ZipFile(newer, "w") as archive:
        archive.writestr("outline.json", json.dumps({"format": 999}))
    for content, message in ((newer.getvalue(), "format 999"), (model.to_bytes()[:-100], "corrupt"), (b"", "corrupt")):
        with pytest.raises(pricing.UnreadableModelError, match=message):
            pricing.PriceModel.from_bytes(content)


def test_lazy_model_gives_the_same_valuations(model, cars, test_cars, monkeypatch):
    monkeypatch.setattr(serialization, "ARRAY_CHUNK_BYTES", 1_000)
    content = model.to_bytes()
    unusual_cars = [CAMRY | {"model": "Other"}, CAMRY | {"make": "Kia", "model": "Optima"}, CAMRY | {"year": None}]
    for queries in (cars[:60], test_cars[:1], add_missing_columns(pd.DataFrame([CAMRY, *unusual_cars]))):
        expected = model.predict(queries)
        for loaded in (pricing.PriceModel.open_lazily(io.BytesIO(content)), pricing.PriceModel.from_bytes(content)):
            result = loaded.predict(queries)
            pd.testing.assert_frame_equal(result.frame, expected.frame)
            np.testing.assert_array_equal(result.comparable_ids, expected.comparable_ids)
            np.testing.assert_array_equal(result.attributions, expected.attributions)


def test_lazy_model_reads_no_whole_array_of_the_training_rows(cars, monkeypatch):
    monkeypatch.setattr(gaussian_process_fitting, "BLOCK_SIZES", ((np.inf, 100, 10),))
    monkeypatch.setattr(serialization, "ARRAY_CHUNK_BYTES", 200)
    model = pricing.fit_model(cars[:300]).model
    lengths = []
    read_all = ChunkedArray._read_all
    monkeypatch.setattr(ChunkedArray, "_read_all", lambda self: lengths.append(len(self)) or read_all(self))

    assert predict_one(pricing.PriceModel.open_lazily(io.BytesIO(model.to_bytes())), **CAMRY)["value"] > 0
    assert max(lengths, default=0) < len(model.training_listings.ids)


def test_car_has_the_same_valuation_alone_and_in_a_batch(model, test_cars):
    queries = add_missing_columns(test_cars[[*CAMRY, "trim", "seen_at", "price"]][:60])
    single_frames = pd.concat([model.predict(queries[row : row + 1]).frame for row in range(8)], ignore_index=True)
    pd.testing.assert_frame_equal(single_frames, model.predict(queries).frame[:8], rtol=1e-3)


def test_prediction_imports_no_fitting_library(model, tmp_path):
    (tmp_path / "model").write_bytes(model.to_bytes())
    script = f"""if True:
        import sys, pandas
        from carprice.pricing import PriceModel, input_frame
        model = PriceModel.open_lazily(open(sys.argv[1], "rb"))
        model.predict(input_frame.add_missing_columns(pandas.DataFrame([{CAMRY}])))
        print(sorted(sys.modules.keys() & {{"lightgbm", "sklearn", "scipy.linalg"}}))
    """
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True) == "[]\n"
