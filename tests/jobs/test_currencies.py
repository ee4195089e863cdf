import json
import re
from contextlib import closing
from dataclasses import replace
from datetime import date

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text

from carprice.api.client import Client
from carprice.api.errors import InputError
from carprice.config.exchange_rates import UserRate
from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.db.engine import open_database
from carprice.demo.sample_files import build_dealer_export
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.jobs.import_file import import_file
from carprice.jobs.nightly.alert_filters import build_filter_sql
from carprice.jobs.retrain import roll_back_model
from carprice.jobs.training_plan import is_market_unchanged
from carprice.services import exchange_rates
from carprice.services.market_comparison import restate_in_currency, value_in_all_markets
from carprice.services.valuation import ValuationService
from carprice.services.valuation_input import parse_car_text
from carprice.web.dependencies import AppState
from carprice.web.server import create_app
from tests.conftest import ROOT, CommandLine
from tests.support.dealer_imports import generate_ads, retrain_test_market

LEV_PER_EURO = 1.95583
FRIDAY = date(2024, 5, 3)
SUNDAY = date(2024, 5, 5)
DOLLARS_PER_EURO = 1.0744  # the ECB's rate on FRIDAY
CAR = "2019 Toyota Camry"


def import_prices(engine, directory, ads, market, currency, day, factor=1, **options):
    """Import `ads` with their prices multiplied by `factor` and stated in `currency`."""
    path = directory / f"{market}_{currency}_{len(ads)}.csv"
    prices = (ads["price"] * factor).round().astype(int).astype(str) + f" {currency}"
    build_dealer_export(ads).assign(Price=prices).to_csv(path, index=False)
    import_file(engine, path, ImportOptions(market=market, as_of=day, source=path.stem, **options))


@pytest.fixture(scope="module")
def two_market_settings(settings_factory, tmp_path_factory):
    """The same cars in the US and Germany, where a Camry costs 30% more. The US also has prices in euros."""
    settings = settings_factory()
    directory = tmp_path_factory.mktemp("markets")
    engine = open_database(settings)
    ads = generate_ads(300).assign(vin=None)
    import_prices(engine, directory, ads[:260], "US", "USD", SUNDAY)
    import_prices(engine, directory, ads[260:], "US", "EUR", SUNDAY, 1 / DOLLARS_PER_EURO)
    factors = (1 + 0.3 * (ads["model"] == "Camry")) / DOLLARS_PER_EURO
    import_prices(engine, directory, ads, "DE", "EUR", SUNDAY, factors)
    retrain_test_market(engine, "US")
    retrain_test_market(engine, "DE")
    import_prices(engine, directory, generate_ads(8, first=900), "US", "GBP", SUNDAY, 0.8, own=True)
    engine.dispose()
    return settings


@pytest.fixture
def connection(two_market_settings):
    engine = open_database(two_market_settings)
    with engine.connect() as connection:
        yield connection
    engine.dispose()


def compare_markets(connection, car_text, currency="EUR", **options):
    cars = [parse_car_text(car_text)]
    batch = value_in_all_markets(connection, ValuationService(), cars, ImportOptions(**options), LeaseTerms())
    batch = restate_in_currency(connection, batch, currency)
    return {car.market: (car, result) for car, result in zip(batch.input.get_parsed_cars(), batch.results, strict=True)}


def test_second_currency_is_converted_trained_on_and_rated(connection):
    rows = connection.exec_driver_sql("""
        SELECT v.*, stored.deal AS stored_deal, ad.deal AS ad_deal
        FROM valuations v JOIN listing_values stored USING (listing_id) JOIN ad_valuations ad USING (listing_id)
        WHERE v.market = 'US' AND v.currency = 'EUR' AND v.comparables > 0""").all()

    assert len(rows) > 30
    for row in rows:
        assert (row.value_currency, row.exchange_rate, row.rate_date) == ("USD", DOLLARS_PER_EURO, FRIDAY)
        assert row.converted_price == round(float(row.price) * DOLLARS_PER_EURO)
        assert row.discount == pytest.approx(float(1 - row.converted_price / row.value), abs=1e-4)
        assert row.deal == row.stored_deal == row.ad_deal is not None
    assert connection.exec_driver_sql("SELECT trained_on FROM models WHERE market = 'US'").scalar() == 300


def test_own_stock_in_a_new_currency_is_rated_before_the_next_retrain(connection, two_market_settings, tmp_path):
    rows = connection.exec_driver_sql("SELECT * FROM stock_valuations WHERE comparables > 0").all()

    assert rows
    for row in rows:
        assert (row.currency, row.value_currency, row.rate_date) == ("GBP", "USD", FRIDAY)
        assert row.price_to_market == round(row.converted_price / row.value, 3)
        assert row.deal
        assert row.competitor_count is not None
    assert "2024-05-03" in CommandLine(tmp_path, two_market_settings)("stock").stdout


def test_price_filter_of_alerts_is_in_the_market_currency(connection):
    car = connection.execute(text("SELECT * FROM valuations WHERE rate_date IS NOT NULL AND NOT own")).first()
    query = text(f"SELECT listing_id FROM listings l WHERE {build_filter_sql({'max_price': None})}")

    assert car.listing_id in connection.scalars(query, {"max_price": car.converted_price}).all()
    assert car.listing_id not in connection.scalars(query, {"max_price": car.price}).all()


def test_pages_show_the_converted_price(connection, two_market_settings):
    car = connection.execute(text("SELECT * FROM stock_valuations WHERE deal IS NOT NULL")).first()

    with closing(TestClient(create_app(AppState(connection.engine, two_market_settings)))) as client:
        for path in (f"/listings/{car.listing_id}", "/stock?market=US"):
            assert f"(${car.converted_price:,.0f})" in client.get(path).text


def test_cookbook_query_finds_the_model_whose_price_differs(connection):
    [query] = re.findall(r"```sql\n(WITH cars AS MATERIALIZED.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)

    first, *others = connection.exec_driver_sql(query.replace("'CA'", "'DE'")).all()

    assert (first.model, float(first.difference)) == ("Camry", pytest.approx(0.3, abs=0.03))
    assert others
    assert all(abs(row.difference) < 0.05 for row in others)


def test_all_markets_value_the_same_car_in_one_currency(connection):
    rows = compare_markets(connection, f"{CAR}, 40,000 miles, $20,000")

    assert {(car.odometer_km, car.price, car.currency) for car, _ in rows.values()} == {(64374, 20000, "USD")}
    assert {result.converted_price for _, result in rows.values()} == {round(20000 / DOLLARS_PER_EURO)}
    american, german = rows["US"][1], rows["DE"][1]
    assert (american.value_currency, american.local_currency, american.value_rate_date) == ("EUR", "USD", FRIDAY)
    assert american.value == round(american.local_value / DOLLARS_PER_EURO)
    assert german.value == german.local_value == pytest.approx(1.3 * american.value, rel=0.1)


@pytest.mark.parametrize(("market", "expected_km"), [("US", 64374), ("DE", 40000)])
def test_market_option_determines_the_unit_in_all_markets(connection, market, expected_km):
    rows = compare_markets(connection, f"{CAR}, odometer 40000", market=market)

    assert [car.odometer_km for car, _ in rows.values()] == [expected_km] * 2


@pytest.mark.parametrize(("phrase", "field"), [("odometer 40000", "odometer"), ("price 20000", "price")])
def test_ambiguous_unit_is_an_error_in_all_markets(connection, phrase, field):
    with pytest.raises(CarpriceError, match=f"The {field} .* means different"):
        compare_markets(connection, f"{CAR}, {phrase}")


def test_value_without_a_rate_keeps_its_local_value(connection):
    _, result = compare_markets(connection, CAR, "MUR")["US"]

    assert (result.value, result.reason) == (None, "no exchange rate from USD to MUR is known for 2024-05-05")
    assert result.local_value > 0


def test_value_command_converts_prices_and_compares_markets(two_market_settings, tmp_path):
    carprice = CommandLine(tmp_path, two_market_settings)
    (tmp_path / "carprice.toml").write_text('[[exchange_rate]]\nfrom = "EUR"\nto = "USD"\nrate = 1.25')
    cars = [f"{CAR}, 60,000 km, 16,000 EUR", f"{CAR}, 60,000 km, 900,000 MUR"]

    converted, unconverted = json.loads(carprice("value", *cars, "--market", "US", "--format", "json").stdout)
    rows = json.loads(carprice("value", cars[0], "--all-markets", "--in-currency", "eur", "--format", "json").stdout)

    assert (converted["price"], converted["converted_price"], converted["rate_date"]) == (16000, 20000, "2024-05-05")
    assert converted["deal"]
    assert (unconverted["deal"], unconverted["converted_price"]) == (None, None)
    assert unconverted["value_note"].startswith("no exchange rate from MUR to USD is known for 2024-05-05")
    values = {row["market"]: row["value"] for row in rows}
    assert values.keys() == {"US", "DE"}
    assert values["US"] == round(converted["value"] / 1.25)
    assert 'Unknown currency "EURO"' in carprice.run_expecting_error("value", CAR, "--in-currency", "EURO")


def test_client_converts_prices_and_compares_markets(two_market_settings):
    frame = pd.DataFrame({"make": "Toyota", "model": "Camry", "year": 2019, "price": ["20000 USD", "20000 EUR"]})

    with Client(two_market_settings) as client:
        rated = client.value_cars(frame, market="US")
        compared = client.value_cars(pd.Series({"camry": f"{CAR}, 60,000 km"}), all_markets=True, in_currency="GBP")
        with pytest.raises(InputError, match='Unknown currency "ABC" in in_currency'):
            client.value_cars(CAR, all_markets=True, in_currency="ABC")
        with pytest.raises(InputError, match="cars in words"):
            client.value_cars(frame, all_markets=True)

    assert rated["converted_price"].tolist() == [20000, round(20000 * DOLLARS_PER_EURO)]
    assert rated["rate_date"].dropna().tolist() == [pd.Timestamp(FRIDAY)]
    assert compared.index.tolist() == ["camry"] * 2
    assert compared["value_currency"].tolist() == ["GBP"] * 2
    assert set(compared["local_currency"]) == {"USD", "EUR"}


def test_changeover_switches_the_market_to_its_new_currency(engine, query, tmp_path):
    import_prices(engine, tmp_path, generate_ads(), "BG", "BGN", date(2025, 12, 20), LEV_PER_EURO)
    retrain_test_market(engine, "BG")
    import_prices(engine, tmp_path, generate_ads(20, first=500), "BG", "EUR", date(2026, 1, 10))
    retrain_test_market(engine, "BG", warm_start=True)

    assert query("SELECT currency, trained_on FROM models ORDER BY model_id") == [
        {"currency": "BGN", "trained_on": 150},
        {"currency": "EUR", "trained_on": 170},
    ]
    rated_sql = "SELECT DISTINCT currency, value_currency FROM valuations WHERE deal IS NOT NULL ORDER BY 1"
    assert [tuple(row.values()) for row in query(rated_sql)] == [("BGN", "EUR"), ("EUR", "EUR")]
    [history] = query("""
        SELECT avg(new.value / convert_price(old.value, old.value_currency, 'EUR', old.as_of))::float8 AS ratio
        FROM valuation_history old JOIN valuation_history new USING (listing_id)
        WHERE old.value_currency = 'BGN' AND new.value_currency = 'EUR'""")
    assert history["ratio"] == pytest.approx(1, abs=0.1)

    roll_back_model(engine, "BG", None)

    assert [tuple(row.values()) for row in query(rated_sql)] == [("BGN", "BGN"), ("EUR", "BGN")]


def test_missing_rate_is_reported_and_a_new_user_rate_triggers_a_retrain(settings, engine, query, tmp_path):
    import_prices(engine, tmp_path, generate_ads(), "MU", "MUR", SUNDAY, 46)
    import_prices(engine, tmp_path, generate_ads(20, first=500), "MU", "USD", SUNDAY)
    dollar_sql = "SELECT * FROM valuations WHERE currency = 'USD' AND comparables > 0"

    assert "Prices in USD without an exchange rate: 20, from 2024-05-05" in retrain_test_market(engine, "MU")
    assert {(row["deal"], row["converted_price"], row["value_note"]) for row in query(dollar_sql)} == {
        (None, None, "no exchange rate from USD to MUR is known for 2024-05-05, so the price is not rated")
    }

    rated_engine = open_database(replace(settings, exchange_rates=(UserRate("USD", "MUR", 46, FRIDAY),)))
    with engine.connect() as connection, rated_engine.connect() as rated_connection:
        assert is_market_unchanged(connection, "MU")
        assert not is_market_unchanged(rated_connection, "MU")
    assert "Prices converted from another currency: 20." in retrain_test_market(rated_engine, "MU")
    with rated_engine.connect() as rated_connection:
        assert is_market_unchanged(rated_connection, "MU")
    rated_engine.dispose()

    assert all(row["deal"] and row["converted_price"] == 46 * row["price"] for row in query(dollar_sql))


def test_single_currency_database_reads_no_rates(engine, query, tmp_path):
    exchange_rates._create_exchange_rates.cache_clear()
    import_prices(engine, tmp_path, generate_ads(), "US", "USD", SUNDAY)

    retrain_test_market(engine)

    assert exchange_rates._create_exchange_rates.cache_info().currsize == 0
    assert query("SELECT rates_digest FROM valued_markets") == [{"rates_digest": None}]
    assert query("SELECT FROM valuations WHERE converted_price IS DISTINCT FROM price OR rate_date IS NOT NULL") == []
