"""A nightly update writes few rows, yet every relation describes the new model on the new day."""

from datetime import timedelta

import numpy as np
import pytest

from carprice.config.import_options import ImportOptions
from carprice.db.backup import restore_backup
from carprice.demo.sample_files import build_dealer_export
from carprice.jobs import publish_valuations
from carprice.jobs.correct_ads import AdSelection, exclude_ads, set_fields
from carprice.jobs.import_file import import_file
from carprice.jobs.import_maintenance import undo_import
from carprice.jobs.retrain import roll_back_model
from carprice.jobs.training_data import read_training_listings
from carprice.pricing.incremental import block_selection
from carprice.services.model_registry import load_current_model
from carprice.services.price_conversion import convert_prices
from tests.jobs.nightly.conftest import NEXT_DAY, UPDATABLE_AD_COUNT, UPDATABLE_MARKET, import_second_night
from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market

CANADIAN_DOLLARS_PER_EURO = 1.47  # about the ECB's rate on NEXT_DAY
RELATIVE_TOLERANCES = {"value": 1e-5, "low": 5e-3, "high": 5e-3}
VALUATIONS_SQL = """
    SELECT listing_id, value::float8, low::float8, high::float8, deal, as_of, model_id,
        (SELECT sum(amount)::float8 FROM valuation_parts part WHERE part.listing_id = v.listing_id) AS parts,
        (SELECT value::float8 FROM valuation_history history WHERE history.listing_id = v.listing_id
         ORDER BY valued_at DESC LIMIT 1) AS recorded_value
    FROM valuations v ORDER BY listing_id"""
ROW_VERSIONS_SQL = "SELECT listing_id, xmin::text FROM listing_values"
FOREIGN_COMPARABLES_SQL = """
    SELECT * FROM valuation_comparables
    WHERE comparable_id NOT IN (SELECT listing_id FROM listings WHERE NOT own AND NOT excluded)"""


@pytest.fixture(autouse=True)
def restore_first_night(engine, first_night_backup, monkeypatch):
    monkeypatch.setattr(block_selection, "MIN_ROTATION_ROWS", 0)
    restore_backup(engine, first_night_backup, overwrite=False)


@pytest.fixture
def check_valuations(engine, query):
    """Return a function that compares every relation with the current model's own prediction."""

    def check_valuations(expected_day):
        with engine.connect() as connection:
            stored = load_current_model(connection, UPDATABLE_MARKET)
            cars = read_training_listings(connection, UPDATABLE_MARKET)
            cars = convert_prices(connection, cars).cars
        expected = stored.model.predict(cars, on=expected_day).frame
        rows = query(VALUATIONS_SQL)
        assert [row["listing_id"] for row in rows] == cars["listing_id"].tolist()
        assert {(row["as_of"], row["model_id"]) for row in rows} == {(expected_day, stored.id)}
        for name, tolerance in RELATIVE_TOLERANCES.items():
            actual = np.array([row[name] for row in rows], float)
            np.testing.assert_allclose(actual, expected[name], rtol=tolerance, atol=1.5, err_msg=name)
        assert np.mean([row["deal"] or "" for row in rows] == expected["deal"].fillna("")) > 0.99
        for row in rows:
            assert row["parts"] == row["value"]
            assert row["value"] is None or row["value"] == pytest.approx(row["recorded_value"], rel=0.02)
        assert query(FOREIGN_COMPARABLES_SQL) == []

    return check_valuations


def test_update_rewrites_few_rows_and_agrees_with_the_model(engine, tmp_path, query, check_valuations):
    row_versions = query(ROW_VERSIONS_SQL)
    import_second_night(engine, tmp_path)

    assert "updated model 1" in retrain_test_market(engine, UPDATABLE_MARKET, warm_start=True)

    assert sum(row in row_versions for row in query(ROW_VERSIONS_SQL)) > UPDATABLE_AD_COUNT / 3
    check_valuations(NEXT_DAY)


def test_carried_values_follow_the_market_into_their_history(engine, tmp_path, query, check_valuations, monkeypatch):
    monkeypatch.setattr(publish_valuations, "HISTORY_CHANGE_THRESHOLD", 0.0001)
    import_second_night(engine, tmp_path, as_of=DAY + timedelta(days=7))

    retrain_test_market(engine, UPDATABLE_MARKET, warm_start=True)

    moves = query("""
        SELECT v.value = history.value AS is_recorded, v.value / stored.value AS ratio
        FROM valuations v JOIN listing_values stored USING (listing_id)
        LEFT JOIN valuation_history history ON (history.listing_id, history.as_of) = (v.listing_id, v.as_of)
        WHERE stored.level = 1 AND v.value > 5000""")
    assert len(moves) > UPDATABLE_AD_COUNT / 4
    assert all(move["is_recorded"] and 0.98 < move["ratio"] < 0.9995 for move in moves)
    check_valuations(DAY + timedelta(days=7))


def test_updates_follow_own_stock_corrections_and_undo(engine, tmp_path, query, check_valuations):
    second_night = import_second_night(engine, tmp_path)
    import_ads(engine, tmp_path, generate_ads(5, first=9000), UPDATABLE_MARKET, source="mine", own=True)
    retrain_test_market(engine, UPDATABLE_MARKET, warm_start=True)
    [first, second] = query("SELECT DISTINCT comparable_id FROM valuation_comparables ORDER BY 1 LIMIT 2")
    exclude_ads(engine, AdSelection(listing_ids=[first["comparable_id"]]))
    set_fields(engine, AdSelection(listing_ids=[second["comparable_id"]]), {"odometer": "150000 mi"})
    import_ads(engine, tmp_path, generate_ads(6, first=9000), UPDATABLE_MARKET, source="mine", own=True, as_of=NEXT_DAY)

    assert "updated model 2" in retrain_test_market(engine, UPDATABLE_MARKET, warm_start=True)
    check_valuations(NEXT_DAY)
    assert query("SELECT * FROM listing_values WHERE is_interim") == []

    undo_import(engine, second_night.run_id)
    retrain_test_market(engine, UPDATABLE_MARKET, warm_start=True)
    check_valuations(DAY)
    assert query("SELECT * FROM valuation_history WHERE listing_id NOT IN (SELECT ad_id FROM ads)") == []


def test_rollback_of_an_update_is_followed_by_a_reported_full_fit(engine, tmp_path, query, check_valuations):
    import_second_night(engine, tmp_path)
    retrain_test_market(engine, UPDATABLE_MARKET, warm_start=True)

    roll_back_model(engine, UPDATABLE_MARKET, None)
    check_valuations(DAY)

    message = retrain_test_market(engine, UPDATABLE_MARKET, warm_start=True)
    assert "a full fit, because the last retrain was rejected or rolled back" in message
    assert query("SELECT message FROM runs ORDER BY run_id DESC LIMIT 1") == [{"message": message}]
    check_valuations(NEXT_DAY)


def test_update_converts_prices_in_another_currency(engine, tmp_path, query, check_valuations):
    ads = generate_ads(10, first=9000)
    prices = (ads["price"] / CANADIAN_DOLLARS_PER_EURO).round().astype(int).astype(str) + " EUR"
    build_dealer_export(ads).assign(Price=prices).to_csv(tmp_path / "euros.csv", index=False)
    import_file(engine, tmp_path / "euros.csv", ImportOptions(UPDATABLE_MARKET, NEXT_DAY, "dealer"))

    message = retrain_test_market(engine, UPDATABLE_MARKET, warm_start=True)

    assert "updated model 1" in message
    assert "Prices converted from another currency: 10." in message
    rows = query("SELECT converted_price::float8, value::float8 FROM valuations WHERE currency = 'EUR'")
    assert np.median([row["converted_price"] / row["value"] for row in rows]) == pytest.approx(1, abs=0.1)
    check_valuations(NEXT_DAY)


def test_bad_prices_after_an_update_are_rejected(engine, tmp_path, query, check_valuations):
    import_second_night(engine, tmp_path)
    retrain_test_market(engine, UPDATABLE_MARKET, warm_start=True)
    values_sql = "SELECT listing_id, value::float8 FROM valuations ORDER BY listing_id"
    before = query(values_sql)
    flood = generate_ads(2 * UPDATABLE_AD_COUNT, first=100_000)
    flood["price"] = np.random.default_rng(0).permutation(flood["price"])
    import_ads(engine, tmp_path, flood, UPDATABLE_MARKET, NEXT_DAY)

    message = retrain_test_market(engine, UPDATABLE_MARKET, warm_start=True)

    assert "Model 2 stays, and model 3 is rejected" in message
    assert query(values_sql)[: len(before)] == [pytest.approx(row, abs=1) for row in before]
    check_valuations(NEXT_DAY)
