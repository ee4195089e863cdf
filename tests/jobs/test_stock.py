import csv
import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import text

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.db.engine import open_database
from carprice.demo.sample_files import build_dealer_export
from carprice.ingest.loading import retire_ads
from carprice.jobs import time_to_sell
from carprice.jobs.import_file import import_file
from carprice.jobs.import_maintenance import undo_import
from carprice.scraper.storage.missing_ads import EXPIRED_REASON, MISSING_REASON
from carprice.services.queries.stock import list_stock
from carprice.services.queries.supply import list_supply
from carprice.services.time_to_sell import load_hazard_model, predict_days_to_sell
from tests.conftest import CommandLine
from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market
from tests.support.synthetic_history import import_snapshots

OWN_COUNT = 12


def build_own_stock(first=5_000):
    """Return a dealer's file. Its first car is priced 60% above the market, and its second has no price."""
    ads = generate_ads(OWN_COUNT, first)
    prices = ads["price"].to_numpy().copy()
    prices[0] *= 1.6
    stock = build_dealer_export(ads.assign(price=prices))
    stock.iloc[1, stock.columns.get_loc("Price")] = None
    return stock.assign(**{"Total Cost": "$9,000", "Recon": "450", "Days in stock": 20})


def import_own_stock(engine, directory, stock, as_of=DAY):
    stock.to_csv(directory / "mine.csv", index=False)
    options = ImportOptions(market="US", as_of=as_of, source="mine", own=True, snapshot=True)
    return import_file(engine, directory / "mine.csv", options)


def read_stock(engine, **options):
    with engine.connect() as connection:
        return list_stock(connection, **options)


@pytest.fixture(scope="module")
def market(settings_factory, tmp_path_factory):
    """A trained market with history. The own stock arrives after the retrain."""
    settings = settings_factory()
    directory = tmp_path_factory.mktemp("history")
    engine = open_database(settings)
    ads = import_snapshots(engine, directory)
    retrain_test_market(engine)
    time_to_sell.update_time_to_sell(engine, "US")
    import_own_stock(engine, directory, build_own_stock())
    yield {"engine": engine, "ads": ads, "cli": CommandLine(directory, settings)}
    engine.dispose()


def test_own_stock_is_advised_on_import(market):
    rows = read_stock(market["engine"])

    overpriced = rows[0]
    assert len(rows) == OWN_COUNT
    price_ratios = [round(row["suggested_price"] / row["price"], 2) for row in rows if row["price_rank"]]
    assert price_ratios == sorted(price_ratios)
    assert overpriced["source_id"] == build_own_stock()["Stock #"].iloc[0]
    assert overpriced["price_to_market"] == round(overpriced["price"] / overpriced["value"], 3) > 1.1
    assert overpriced["price_rank"] > overpriced["competitor_count"] / 2 > 0
    assert overpriced["suggested_price"] < overpriced["price"]
    assert overpriced["suggested_days_to_sell"] < overpriced["expected_days_to_sell"]
    assert overpriced["days_on_market"] == 20
    assert overpriced["margin"] == overpriced["price"] - 9_000 - 450
    [unpriced] = [row for row in rows if row["price"] is None]
    assert unpriced["low"] <= unpriced["suggested_price"] <= unpriced["value"]
    assert (unpriced["expected_days_to_sell"], unpriced["price_rank"], unpriced["margin"]) == (None, None, None)


def test_shorter_target_lowers_the_price_until_it_is_unreachable(market):
    short, medium, long = (
        {row["ad_id"]: row for row in read_stock(market["engine"], target_days=days) if row["comparables"]}
        for days in (1, 40, 365)
    )

    assert len(short) > OWN_COUNT / 2
    for ad_id, row in short.items():
        prices = [row["low"], *(rows[ad_id]["suggested_price"] for rows in (short, medium, long)), row["high"]]
        assert prices == sorted(prices)
        assert (row["target_reached"], long[ad_id]["target_reached"], long[ad_id]["reason"]) == (False, True, None)
        assert "target of 1 days" in row["reason"]
    with pytest.raises(CarpriceError, match="between 1 and 365 days, got 0"):
        read_stock(market["engine"], target_days=0)


def test_supply_counts_the_market_without_own_stock(market):
    with market["engine"].connect() as connection:
        supply = pd.DataFrame(list_supply(connection, "US"))

    ended = market["ads"]["ended"]
    assert (supply["active_count"].sum(), supply["ended_count"].sum()) == ((ended > 0).sum(), (ended <= 0).sum())
    expected = (supply["active_count"] / supply["ended_count"] * 30).where(supply["ended_count"] >= 3)
    assert supply["market_days_supply"].tolist() == pytest.approx(expected.tolist(), abs=0.06, nan_ok=True)
    assert supply["reason"].isna().equals(expected.notna())


def test_days_to_sell_of_a_car_that_is_not_on_offer(market):
    with market["engine"].connect() as connection:
        model = load_hazard_model(connection, "US").model
    car = {"make": "Toyota", "model": "Camry", "trim": None, "fuel": "petrol", "year": 2019, "odometer_km": 80_000}

    days = predict_days_to_sell(model, pd.DataFrame([car | {"value": 18_000}, car]), DAY)

    assert days[0] == pytest.approx(40, rel=0.35)
    assert np.isnan(days[1])


def test_command_prints_each_format(market):
    rows = json.loads(market["cli"]("stock", "--format", "json").stdout)
    csv_rows = list(csv.DictReader(market["cli"]("stock", "--format", "csv").stdout.splitlines()))
    table = market["cli"]("stock", "--target-days", 2)

    assert sorted(rows, key=lambda row: row["ad_id"]) == market["cli"].sql("SELECT * FROM stock_valuations ORDER BY 3")
    assert [row["source_id"] for row in csv_rows] == [row["source_id"] for row in rows]
    assert len(table.stdout.splitlines()) == OWN_COUNT + 2
    assert "no price inside the interval reaches the target of 2 days" in table.stderr


def test_retrain_command_fits_the_model(carprice, engine, tmp_path, query):
    ended_count = (import_snapshots(engine, tmp_path, count=300)["ended"] <= 0).sum()

    assert f"modeled on {ended_count} ended ads" in carprice("retrain").stdout
    assert query("SELECT left(booster, 4) AS header FROM hazard_models") == [{"header": "tree"}]


def test_car_without_comparables_gets_no_advice(market):
    with market["engine"].connect() as connection:  # rolled back
        connection.execute(text("UPDATE listing_values SET comparables = 0"))
        time_to_sell.write_stock_advice(connection, "US")
        rows = list_stock(connection)

    assert {(row["suggested_price"], row["expected_days_to_sell"], row["price_rank"]) for row in rows} == {(None,) * 3}
    assert {row["reason"] for row in rows} == {"the market has no comparable cars"}


def test_advice_on_a_former_price_is_not_shown(market):
    with market["engine"].connect() as connection:  # rolled back
        connection.execute(text("UPDATE ad_records SET price = 12345 WHERE own"))
        rows = list_stock(connection)

    assert {(row["expected_days_to_sell"], row["margin"]) for row in rows} == {(None, 12_345 - 9_450)}


def test_market_without_history_has_values_and_a_reason(engine, tmp_path, query):
    import_own_stock(engine, tmp_path, build_own_stock())
    assert {row["reason"].split(";")[0] for row in read_stock(engine)} == {"its market has no values yet"}
    import_ads(engine, tmp_path, generate_ads(400))
    retrain_test_market(engine)

    assert time_to_sell.update_time_to_sell(engine, "US") == []

    row = read_stock(engine)[0]
    assert row["price_to_market"] > 1.1
    assert (row["expected_days_to_sell"], row["suggested_price"], row["market_days_supply"]) == (None, None, None)
    assert "no source shows which of its ads have ended" in row["reason"]
    assert query("SELECT sum(active_count) AS count FROM market_supply") == [{"count": 400}]


def test_second_day_and_its_undo_update_the_list(engine, tmp_path):
    stock = build_own_stock()
    import_own_stock(engine, tmp_path, stock)

    result = import_own_stock(engine, tmp_path, stock[2:].assign(Recon="800"), DAY + timedelta(days=1))
    assert [row["reconditioning"] for row in read_stock(engine)] == [800] * (OWN_COUNT - 2)

    undo_import(engine, result.run_id)
    assert [row["reconditioning"] for row in read_stock(engine)] == [450] * OWN_COUNT


@pytest.mark.parametrize("header", ["Cost", "Einkaufspreis", "Price paid", "Prix d'achat"])
def test_cost_is_not_mistaken_for_a_missing_price(engine, tmp_path, header):
    stock = build_dealer_export(generate_ads(OWN_COUNT)).drop(columns="Price")

    import_own_stock(engine, tmp_path, stock.assign(**{header: range(9_000, 9_000 + 100 * OWN_COUNT, 100)}))

    rows = read_stock(engine)
    assert {row["price"] for row in rows} == {None}
    assert sorted(row["cost"] for row in rows) == list(range(9_000, 9_000 + 100 * OWN_COUNT, 100))


def test_failure_is_reported_and_keeps_the_previous_model(market, monkeypatch):
    def raise_error(*_):
        raise MemoryError("out of memory")

    monkeypatch.setattr(time_to_sell, "fit_hazard_model", raise_error)

    [line] = time_to_sell.update_time_to_sell(market["engine"], "US")

    assert "not updated" in line
    with market["engine"].connect() as connection:
        assert load_hazard_model(connection, "US").ended_count == (market["ads"]["ended"] <= 0).sum()


def test_model_of_a_large_market_is_refitted_weekly(engine, tmp_path, query, monkeypatch):
    monkeypatch.setattr(time_to_sell, "MAX_NIGHTLY_REFIT_SPELLS", 0)
    import_snapshots(engine, tmp_path, count=300)
    time_to_sell.update_time_to_sell(engine, "US")

    def is_refitted(model_age_days):
        [before] = query(f"UPDATE hazard_models SET as_of = as_of - {model_age_days} RETURNING trained_at")
        query("DELETE FROM market_supply")
        [line] = time_to_sell.update_time_to_sell(engine, "US")
        assert "is modeled" in line
        assert query("SELECT * FROM market_supply")
        return query("SELECT trained_at FROM hazard_models") != [before]

    assert [is_refitted(day_count) for day_count in (6, 1, -1)] == [False, True, True]


def test_market_without_values_or_without_ads_is_updated(engine, tmp_path, query):
    import_snapshots(engine, tmp_path, count=300)
    [line] = time_to_sell.update_time_to_sell(engine, "US")
    assert "is modeled" in line

    for run in query("SELECT run_id FROM imports"):
        undo_import(engine, run["run_id"])

    assert time_to_sell.update_time_to_sell(engine, "US") == []
    assert query("SELECT * FROM market_supply") == []


def test_only_a_crawl_that_misses_an_ad_ends_it(engine, tmp_path, query):
    import_ads(engine, tmp_path, generate_ads(3))
    query("UPDATE ad_records SET crawled = true")
    with engine.begin() as connection:
        retire_ads(connection, [1], MISSING_REASON)
        retire_ads(connection, [2], EXPIRED_REASON)

        spells = time_to_sell.read_spells(connection, "US").frame

    assert spells["end_day"].notna().tolist() == [True, False, False]
