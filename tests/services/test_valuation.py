import csv
import json
from datetime import date
from io import StringIO

import pytest

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.demo.sample_files import build_dealer_export
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.jobs.import_file import import_file
from carprice.services.input_files import read_records
from carprice.services.valuation import ValuationService
from carprice.services.valuation_input import parse_car_text
from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market

CAMRY = "2020 Toyota Camry LE, 40,000 miles"


@pytest.fixture
def value_file(trained_connection, valuation_service, tmp_path):
    def value(text, terms=None, **options):
        path = tmp_path / "book.csv"
        path.write_text(text, encoding="utf-8")
        return valuation_service.value_file(
            trained_connection, read_records(path), path.name, ImportOptions(**options), terms or LeaseTerms()
        )

    return value


def test_file_rows_keep_their_order_and_columns(read_only_cli):
    (read_only_cli.directory / "cars.csv").write_text(
        "Vehicle,Odometer,value\n"
        "2020 Toyota Camry LE,40000,007\n"
        "Total,,\n"
        "2019 Bugatti Chiron,9000,=1+1\n"
        "2020 Toyota Camry LE,90000,x,a cell too many\n"
        "2020 Toyota Camry LE,90000,x\n"
    )

    rows = list(csv.DictReader(StringIO(read_only_cli("value", "cars.csv", "--format", "csv").stdout)))

    assert list(rows[0])[:6] == ["Vehicle", "Odometer", "value_2", "value", "low", "high"]
    assert [bool(row["value"]) for row in rows] == [True, False, False, False, True]
    assert [bool(row["reason"]) for row in rows] == [False, True, True, True, False]
    assert [row["value_2"] for row in rows[:3]] == ["007", "", "'=1+1"]
    assert int(rows[0]["high"]) > int(rows[0]["value"]) > int(rows[4]["value"]) > int(rows[4]["low"])


def test_typed_car_reports_parsed_fields_and_drift(read_only_cli):
    completed = read_only_cli(
        "value", "2020", "toyota camry le", "40k miles", "--months", 24, "--drift", -3, "--format", "json"
    )

    [row] = json.loads(completed.stdout)
    parsed_fields = [row[name] for name in ("market", "make", "model", "year", "odometer_km", "as_of", "residual_on")]
    assert parsed_fields == ["US", "Toyota", "Camry", 2020, 64_374, str(DAY), "2026-05-01"]
    assert row["residual_low"] < row["residual"] < row["value"]
    assert "fall 3% a year" in completed.stderr


def test_missing_file_is_not_parsed_as_a_car(read_only_cli):
    assert "no such file" in read_only_cli.run_expecting_error("value", "toyota camry 2016.csv")


def test_stored_car_gets_its_held_out_value_at_any_price(value_file, trained_connection, trained_ads):
    stock = build_dealer_export(trained_ads[:40])
    query = "SELECT source_id, value FROM ad_valuations WHERE source = 'dealer'"
    stored = dict(trained_connection.exec_driver_sql(query).all())

    for price in (stock["Price"], "$99,000"):
        results = value_file(stock.assign(Price=price).to_csv(index=False), source="dealer").results

        pairs = [
            (result.value, stored[stock_number])
            for result, stock_number in zip(results, stock["Stock #"], strict=True)
            if stock_number in stored
        ]
        assert len(pairs) >= 39
        assert all(value == pytest.approx(float(held_out), rel=0.001) for value, held_out in pairs)


def test_stored_car_is_not_its_own_comparable(trained_connection, valuation_service):
    query = """SELECT listing_id, year, make, model, "trim", odometer_km, vin FROM listings WHERE vin > '' LIMIT 1"""
    listing_id, year, make, model, trim, km, vin = trained_connection.exec_driver_sql(query).one()
    car = parse_car_text(f"{year} {make} {model} {trim}, {km} km") | {"vin": vin}

    batch = valuation_service.value_records(trained_connection, [car], ImportOptions(), LeaseTerms())

    assert batch.input.get_parsed_cars()[0].listing_id == listing_id
    assert listing_id not in batch.results[0].comparable_ids != []


def test_market_is_inferred_from_text_or_required(engine, tmp_path):
    valuation_service, ads = ValuationService(), generate_ads(120)

    def get_market_and_currency(text, market=None):
        with engine.connect() as connection:
            batch = valuation_service.value_records(
                connection, [parse_car_text(text)], ImportOptions(market), LeaseTerms()
            )
        return batch.input.get_parsed_cars()[0].market, batch.results[0].value_currency

    with pytest.raises(CarpriceError, match="no model yet"):
        get_market_and_currency(CAMRY)
    for market in ("US", "CA"):
        import_ads(engine, tmp_path, ads.assign(vin=None), market, source=market)
        retrain_test_market(engine, market)

    assert get_market_and_currency(CAMRY) == ("US", "USD")
    assert (
        get_market_and_currency("2020 Toyota Camry, 60,000 km") == get_market_and_currency(CAMRY, "CA") == ("CA", "CAD")
    )
    with pytest.raises(CarpriceError, match="several markets") as raised:
        get_market_and_currency("2020 Toyota Camry")
    assert raised.value.hint.option == "market"
    with pytest.raises(CarpriceError, match="no model for DE"):
        get_market_and_currency(CAMRY, "DE")


@pytest.mark.parametrize(
    ("headers", "cells"),
    [
        ("Lease End,Annual Mileage", "2027-05-01,10000"),
        ("end_date,yearly_km", "2027-05-01,16093"),
        ("Maturity Date,Miles per Year", '5/1/2027,"10,000"'),
        ("contractEndDate,km p.a.", "1 May 2027,16093"),
        ("Vertragsende,Jahreslaufleistung", "2027-05-01,16.093 km"),
        ("Date de fin de contrat,Kilométrage annuel", "2027-05-01,16093 km/an"),
        ("Return date,Mileage allowance", "46508,10k"),
        ("Months remaining,mileage/year", "36,10000"),
        ("Start date,Term (months),Annual miles", "2023-05-01,48,10000"),
        ("Lease term,Annual distance", "3 years,10000"),
    ],
)
def test_lease_columns_are_recognized_and_do_not_change_the_current_value(value_file, headers, cells):
    [plain] = value_file("Vehicle,Mileage\n2020 Toyota Camry LE,40000\n").results

    [leased] = value_file(f"{headers},Vehicle,Mileage\n{cells},2020 Toyota Camry LE,40000\n").results

    assert plain.residual is None
    assert (leased.value, leased.as_of, leased.residual.on) == (plain.value, DAY, date(2027, 5, 1))
    assert leased.residual.odometer_km == pytest.approx(70_000 * 1.609344, rel=0.001)
    assert leased.residual.low < leased.residual.value < leased.value


def test_yearly_distance_is_not_read_as_the_odometer(value_file):
    batch = value_file("Car,End date,Annual mileage\n2020 Toyota Camry LE,2026-05-01,10000\n")

    assert batch.input.get_parsed_cars()[0].odometer_km is None
    assert batch.results[0].residual.odometer_km > 80_000


def test_mapped_yearly_distance_uses_the_odometer_unit(value_file):
    column_map = {"Back": "lease_end", "Use": "yearly_distance"}

    [result] = value_file(
        "Car,Odometer (km),Back,Use\n2020 Toyota Camry,60000,2026-05-01,20000\n", column_map=column_map
    ).results

    assert result.residual.odometer_km == pytest.approx(100_000, rel=0.001)


@pytest.mark.parametrize("header", ["End date", "Warranty end date", "km per year", "Term"])
def test_similar_header_is_not_a_lease_column(value_file, header):
    batch = value_file(f"Vehicle,Mileage,{header}\n2020 Toyota Camry LE,40000,12000\n")

    assert not batch.input.has_leases
    assert batch.input.get_parsed_cars()[0].odometer_km == 64_374


def test_invalid_lease_keeps_its_value_and_gives_a_reason(value_file):
    rows = {"2020-01-01,9000": "before", "2044-01-01,9000": "10 years", "soon,9000": '"Lease end"', ",9000": "no end"}
    rows["2026-01-01,12"] = '"Annual miles"'

    batch = value_file("Car,Lease end,Annual miles\n" + "".join(f"2020 Toyota Camry,{row}\n" for row in rows))

    for result, expected_reason in zip(batch.results, rows.values(), strict=True):
        assert result.value
        assert result.residual.value is None
        assert expected_reason in result.residual.reason


def test_real_camry_is_within_8_percent_of_the_published_value(shared, engine, carprice):
    import_file(engine, shared / "data/us_midsize_sedans_2019.csv", ImportOptions("US"))
    retrain_test_market(engine)

    [row] = json.loads(carprice("value", "2016 Toyota Camry LE, 40,000 miles", "--format", "json").stdout)

    [priced] = carprice.sql("SELECT count(price) FROM listings")
    assert row["value"] == pytest.approx(15_590, rel=0.08)
    assert 6250 <= priced["count"] <= 6400
