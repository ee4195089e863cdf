import re
from xml.etree import ElementTree

import numpy as np
import pytest

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.services.depreciation import build_depreciation_report
from carprice.services.valuation import ValuationService
from carprice.services.valuation_input import parse_car_text
from tests.support.dealer_imports import generate_ads, import_ads, retrain_test_market


def test_command_prints_comparison_and_residual_and_writes_chart(read_only_cli):
    completed = read_only_cli(
        "depreciation", "toyota camry", "2021 Honda Civic, 30,000 miles", "--months", 36, "--chart", "c.svg"
    )

    for title in ("Side by side", "Residual value", "doubling of distance", "Toyota Camry: premium over the LE"):
        assert title in completed.stdout
    assert re.search(r"\$[\d,]+  +\$[\d,]+ to \$[\d,]+", completed.stdout)
    assert "2027-05-01" in completed.stdout
    assert "stay level" in completed.stderr
    labels = set(ElementTree.parse(read_only_cli.directory / "c.svg").getroot().itertext())
    assert {"Toyota Camry", "Honda Civic", "Value (USD)"} <= labels


def test_curves_decrease_and_match_the_synthetic_market(trained_connection, valuation_service, trained_ads):
    [model] = build_depreciation_report(
        trained_connection, valuation_service, ["Toyota Camry LE"], None, LeaseTerms(yearly_distance="11000")
    ).models

    cars = trained_ads.query("model == 'Camry' and trim == 'LE'")
    true_coefficients = np.linalg.lstsq(cars[["year", "miles"]].assign(one=1), np.log(cars["value"]))[0]
    for points in (model.by_age, model.by_distance):
        assert len(points) > 4
        assert [point.value for point in points] == sorted((point.value for point in points), reverse=True)
        for point in points:
            assert point.low < point.mean_low < point.value < point.mean_high < point.high
            assert point.value == pytest.approx(
                np.exp(true_coefficients @ [point.year, point.odometer_km / 1.609344, 1]), rel=0.12
            )


@pytest.mark.parametrize("name", ["Toyota Camry", "Toyota Camry LE", "Honda Civic"])
def test_value_curve_outlook_and_residual_give_one_car_one_value(trained_connection, valuation_service, name):
    def value_car(year, odometer_km):
        fields = parse_car_text(f"{year} {name}, {odometer_km} km")
        return valuation_service.value_records(trained_connection, [fields], ImportOptions(), LeaseTerms())

    terms = LeaseTerms(months=24, yearly_distance="15000 km")
    [model] = build_depreciation_report(
        trained_connection, valuation_service, [f"2021 {name}, 50000 km"], None, terms
    ).models
    batch = value_car(2021, 50_000)
    outlook = valuation_service.project_outlook(trained_connection, batch, terms).by_month

    assert model.given_car.value == model.lease.value == outlook[0].value == batch.results[0].value
    assert model.lease.residual.value == outlook[24].value
    assert outlook[24].value == pytest.approx(value_car(2019, 80_000).results[0].value, rel=0.002)
    for point in (model.by_age[2], model.by_distance[-1]):
        [result] = value_car(point.year, point.odometer_km).results
        assert (point.value, point.low, point.high) == (result.value, result.low, result.high)


def test_market_of_one_model_year_has_no_curve_by_age_and_no_residual(engine, tmp_path):
    ads = generate_ads(900).query("model == 'Camry'")
    import_ads(engine, tmp_path, ads.assign(year=2020))
    retrain_test_market(engine)

    with engine.connect() as connection:
        report = build_depreciation_report(
            connection, ValuationService(), ["Toyota Camry"], None, LeaseTerms(months=36)
        )

    [model] = report.models
    assert model.by_age == []
    assert model.by_distance
    assert "Toyota Camry has no curve by age" in report.notes[0]
    assert model.lease.residual.value is None
    assert "too alike in age" in model.lease.residual.reason


@pytest.mark.parametrize(
    ("names", "terms", "expected_message"),
    [
        (["banana"], {}, "names no model"),
        (["Toyota"], {}, "names no model"),
        (["Fiat Panda"], {}, "Fiat Panda in US: a curve takes 25 cars"),
        (["Toyota Camry"], {"yearly_distance": "far"}, 'Invalid yearly distance "far"'),
        (["Toyota Camry"], {"months": -1}, "months must be between 0 and 120, got -1"),
        (["Toyota Camry"], {"drift_percent": float("nan")}, "percent a year"),
    ],
)
def test_invalid_curve_request_raises_with_its_reason(
    trained_connection, valuation_service, names, terms, expected_message
):
    with pytest.raises(CarpriceError, match=expected_message):
        build_depreciation_report(trained_connection, valuation_service, names, None, LeaseTerms(**terms))
