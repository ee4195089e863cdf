import threading
from datetime import timedelta

import numpy as np
import pytest

from carprice.core.errors import CarpriceError
from carprice.core.ratings import NOTE_NO_COMPARABLES, NOTE_PRICE_TOO_OLD
from carprice.db.engine import open_database
from carprice.jobs import import_maintenance
from carprice.jobs.retrain import roll_back_model
from carprice.jobs.training_data import read_training_listings
from carprice.jobs.training_plan import TrainingTask, is_market_unchanged, plan_training_rounds
from carprice.pricing import serialization
from carprice.services import model_registry
from carprice.services.market_registry import read_market_registry
from carprice.services.queries.listing_index import ListingFilter, ListingIndex, ListingMatches
from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market

VALUATIONS_SQL = "SELECT listing_id, value, low, high, deal FROM valuations ORDER BY listing_id"
NEXT_DAY = DAY + timedelta(days=1)


@pytest.fixture(scope="module")
def valued_settings(settings_factory, tmp_path_factory):
    settings = settings_factory()
    engine = open_database(settings)
    import_ads(engine, tmp_path_factory.mktemp("stock"), generate_ads())
    retrain_test_market(engine)
    engine.dispose()
    return settings


@pytest.fixture
def template_settings(request):
    return request.getfixturevalue("valued_settings") if "valued_ads" in request.fixturenames else None


@pytest.fixture
def valued_ads():
    """The ads that the test's database holds and has valued."""
    return generate_ads()


def test_every_listing_gets_value_interval_rating_comparables_and_attributions(valued_ads, query):
    rows = query("""
        SELECT *, (SELECT sum(amount) FROM valuation_parts p WHERE p.listing_id = v.listing_id) AS parts,
               ARRAY(SELECT comparable_id FROM valuation_comparables c JOIN listings l ON l.listing_id = comparable_id
                     WHERE c.listing_id = v.listing_id ORDER BY rank) AS nearest
        FROM valuations v
    """)

    assert len(rows) == len(valued_ads)
    valued_rows = [row for row in rows if row["value"]]
    assert len(valued_rows) > 0.9 * len(rows)
    assert all(row["reason"] for row in rows if not row["value"])
    for row in valued_rows:
        assert row["low"] < row["value"] == row["parts"] < row["high"]
        assert bool(row["deal"]) == (row["comparables"] > 0) == (row["value_note"] is None)
        assert row["listing_id"] not in row["nearest"]
        assert (row["value_currency"], row["as_of"]) == ("USD", DAY)
    assert sum(bool(row["nearest"]) for row in valued_rows) > 0.9 * len(valued_rows)
    assert query("SELECT status, trained_on FROM models") == [{"status": "current", "trained_on": len(valued_ads)}]
    assert query("SELECT * FROM price_index") == [{"market": "US", "month": DAY, "level": 100, "note": None}]


@pytest.mark.parametrize(
    "update_sql", ["UPDATE listing_values SET comparables = 2", "UPDATE ad_records SET model = NULL"]
)
def test_car_without_model_or_comparables_is_not_a_deal(valued_ads, query, update_sql):
    [best] = query("SELECT listing_id FROM deals WHERE comparables > 2 ORDER BY discount DESC LIMIT 1")

    query(f"{update_sql} WHERE listing_id = {best['listing_id']}")

    assert best not in query("SELECT listing_id FROM deals")
    assert best in query("SELECT listing_id FROM valuations WHERE deal IN ('great', 'good')")


def test_price_changed_since_the_retrain_agrees_with_its_discount_and_deal(valued_ads, engine, tmp_path, query):
    factors = np.random.default_rng(0).uniform(0.85, 1.15, len(valued_ads))
    import_ads(engine, tmp_path, valued_ads.assign(price=(valued_ads["price"] * factors).astype(int)), as_of=NEXT_DAY)

    rows = query("SELECT price::float8, value::float8, discount, deal FROM valuations WHERE deal IS NOT NULL")
    assert len(rows) > len(valued_ads) / 2
    for row in rows:
        assert row["discount"] == pytest.approx(1 - row["price"] / row["value"], abs=1e-4)
        assert row["deal"] not in (("high", "overpriced") if row["discount"] > 0 else ("good", "great"))
    with engine.connect() as connection:
        index = ListingIndex(connection, read_market_registry(connection).get_market("US"))
        listing_ids = ListingMatches(connection, index, ListingFilter(deals_only=True)).get_ids("discount", 5, 0)
    page = [{"listing_id": listing_id} for listing_id in listing_ids]
    assert page == query("SELECT listing_id FROM deals ORDER BY discount DESC, listing_id LIMIT 5")


@pytest.mark.parametrize(
    ("update_sql", "expected_note"),
    [
        ("UPDATE listing_values SET comparables = 0", NOTE_NO_COMPARABLES),
        ("UPDATE models SET as_of = as_of + 61", NOTE_PRICE_TOO_OLD),
    ],
)
def test_views_give_a_note_instead_of_a_rating(valued_ads, query, update_sql, expected_note):
    query(update_sql)

    for view in ("valuations", "ad_valuations"):
        assert query(f"SELECT * FROM {view} WHERE deal IS NOT NULL") == []
        assert {"value_note": expected_note} in query(f"SELECT value_note FROM {view}")
    assert query("SELECT * FROM valuations WHERE discount IS NOT NULL") == []


def test_retrain_of_an_empty_database_fails_and_changes_nothing(carprice, query):
    assert "no listings" in carprice.run_expecting_error("retrain")
    assert query("SELECT * FROM runs") == []


def test_tiny_market_gets_reasons_instead_of_values(engine, tmp_path, query):
    import_ads(engine, tmp_path, generate_ads(12))

    retrain_test_market(engine)

    rows = query("SELECT value, reason FROM valuations")
    assert len(rows) == 12
    assert all(row["value"] is None and row["reason"] for row in rows)


def test_retrain_is_deterministic_across_databases(valued_ads, query, settings_factory, tmp_path):
    other = open_database(settings_factory())
    import_ads(other, tmp_path, valued_ads)
    retrain_test_market(other)

    with other.connect() as connection:
        assert [dict(row) for row in connection.exec_driver_sql(VALUATIONS_SQL).mappings()] == query(VALUATIONS_SQL)


def test_own_stock_markup_changes_its_rating_and_no_value(valued_ads, engine, tmp_path, query):
    stock = generate_ads(20, first=1000)
    import_ads(engine, tmp_path, stock, source="mine", own=True)
    retrain_test_market(engine)
    own = "SELECT source_id, deal FROM ad_valuations WHERE own AND value IS NOT NULL ORDER BY source_id"
    before, rated = query("SELECT listing_id, value FROM valuations ORDER BY 1"), query(own)

    import_ads(engine, tmp_path, stock.assign(price=stock["price"] * 11 // 10), source="mine", own=True)
    rated_after_import = query(own)
    retrain_test_market(engine)

    assert query("SELECT listing_id, value FROM valuations ORDER BY 1") == before
    assert rated != rated_after_import == query(own)
    assert {row["source_id"] for row in rated} <= {f"S{10_000 + ad}" for ad in stock["ad"]}


def test_history_records_first_values_and_changes_over_two_percent(valued_ads, engine, tmp_path, query):
    [first] = query("SELECT count(*) FROM valuation_history")
    assert [first] == query("SELECT count(value) FROM valuations")
    retrain_test_market(engine)
    assert query("SELECT count(*) FROM valuation_history") == [first]

    import_ads(engine, tmp_path, valued_ads.assign(price=valued_ads["price"] * 105 // 100))
    retrain_test_market(engine)

    moves = query("""
        SELECT later.value / earlier.value AS ratio FROM valuation_history earlier
        JOIN valuation_history later USING (listing_id) WHERE earlier.model_id = 1 AND later.model_id = 3
    """)
    assert len(moves) > 0.9 * first["count"]
    assert all(abs(move["ratio"] - 1) > 0.02 for move in moves)


def test_regressed_candidate_is_rejected_and_reported(valued_ads, engine, tmp_path, query, carprice):
    before = query(VALUATIONS_SQL)
    flood = generate_ads(600, first=1000)
    flood["price"] = np.random.default_rng(0).permutation(flood["price"])
    import_ads(engine, tmp_path, flood, as_of=NEXT_DAY)

    retrain_test_market(engine)

    assert [row["status"] for row in query("SELECT status FROM models ORDER BY model_id")] == ["current", "rejected"]
    assert query("SELECT count(*), max(model_id) FROM valuations") == [{"count": 750, "max": 1}]
    assert [row["value"] for row in query(VALUATIONS_SQL)[:150]] == pytest.approx(
        [row["value"] for row in before], abs=1
    )
    assert "model 2 is rejected" in carprice("status").stdout
    [measured] = query("SELECT avg(abs(ln(value / price)))::float8 AS error FROM valuations")
    assert query("SELECT error FROM models WHERE status = 'current'") == [pytest.approx(measured, abs=0.002)]

    retrain_test_market(engine, force=True)
    assert query("SELECT DISTINCT model_id FROM valuations") == [{"model_id": 3}]


def test_rollback_restores_the_earlier_values(valued_ads, engine, tmp_path, query, carprice):
    before = query(VALUATIONS_SQL)
    assert "no earlier model" in carprice.run_expecting_error("rollback")
    import_ads(engine, tmp_path, generate_ads(100, first=1000))
    retrain_test_market(engine)
    assert query(VALUATIONS_SQL)[:150] != before

    assert "model 1" in carprice("rollback").stdout

    assert [row["value"] for row in query(VALUATIONS_SQL)[:150]] == pytest.approx(
        [row["value"] for row in before], abs=1
    )
    assert query("SELECT count(*), max(model_id) FROM valuations") == [{"count": 250, "max": 1}]


def test_open_model_outlasts_one_retrain_and_then_reports_its_deletion(valued_ads, engine, monkeypatch):
    monkeypatch.setattr(serialization, "ARRAY_CHUNK_BYTES", 500)
    monkeypatch.setattr(model_registry, "READ_BUFFER_BYTES", 1_000)
    monkeypatch.setattr(model_registry, "CHUNK_BYTES", 10_000)
    monkeypatch.setattr(model_registry, "MODEL_RETENTION_COUNT", 2)
    retrain_test_market(engine)
    with engine.begin() as connection:
        cars = read_training_listings(connection, "US")[:5]
        expected_values = model_registry.load_model(connection, 2).model.predict(cars).frame["value"]
        first, second = (model_registry.open_model(connection, 2).model for _ in range(2))
    retrain_test_market(engine)
    with engine.begin() as connection:
        # After a rollback to model 2, it is both the outgoing model and the oldest.
        model_registry.set_current_model(connection, "US", 2)
    retrain_test_market(engine)
    assert first.predict(cars).frame["value"].equals(expected_values)

    retrain_test_market(engine)
    with pytest.raises(CarpriceError, match="Model 2 was deleted"):
        second.predict(cars)


def test_only_the_newest_model_files_are_retained(valued_ads, engine, query, monkeypatch):
    monkeypatch.setattr(model_registry, "MODEL_RETENTION_COUNT", 2)
    retrain_test_market(engine)
    retrain_test_market(engine)

    assert query("SELECT DISTINCT model_id FROM model_files ORDER BY 1") == [{"model_id": 2}, {"model_id": 3}]
    with pytest.raises(CarpriceError, match="not kept"):
        roll_back_model(engine, None, 1)


def test_undone_market_leaves_no_valuations(valued_ads, engine, query):
    import_maintenance.undo_import(engine, 1)
    assert query("SELECT * FROM valuations") == []

    retrain_test_market(engine)

    for relation in ("listing_values", "valuation_history", "price_index", "valued_markets"):
        assert query(f"SELECT * FROM {relation}") == []


def test_market_is_unchanged_until_a_listing_changes(valued_ads, engine, tmp_path):
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        import_ads(engine, tmp_path, valued_ads, as_of=NEXT_DAY)
        assert is_market_unchanged(connection, "US")
        import_ads(engine, tmp_path, valued_ads.head(1).assign(price=9999), as_of=NEXT_DAY)
        assert not is_market_unchanged(connection, "US")


def test_source_markets_are_trained_first(engine, tmp_path):
    for market, count in (("CA", 10), ("US", 40), ("AU", 30)):
        import_ads(engine, tmp_path, generate_ads(count, first=count * 100), market=market, source=market)

    with engine.connect() as connection:
        assert plan_training_rounds(connection) == [
            [TrainingTask("US"), TrainingTask("AU")],
            [TrainingTask("CA", ("US", "AU"))],
        ]


def test_reader_is_never_blocked_and_sees_one_model_at_a_time(valued_ads, engine, tmp_path, query):
    query("CREATE VIEW public.mine AS SELECT listing_id, value, model_id FROM valuations")
    query("GRANT SELECT ON valuations TO PUBLIC")
    import_ads(engine, tmp_path, generate_ads(50, first=1000))
    poll_sql = "SET LOCAL lock_timeout = 1; SELECT count(*), min(model_id), max(model_id), sum(value) FROM mine"
    training = threading.Thread(target=retrain_test_market, args=[engine])

    with engine.connect() as slow_reader:
        slow_reader.exec_driver_sql("SELECT count(*) FROM valuations")  # its transaction stays open
        observed_states = {tuple(query(poll_sql)[0].values())}
        training.start()
        while training.is_alive():
            observed_states.add(tuple(query(poll_sql)[0].values()))
        observed_states.add(tuple(query(poll_sql)[0].values()))

    assert sorted(state[:3] for state in observed_states) == [(150, 1, 1), (200, 2, 2)]
    assert query("SELECT has_table_privilege('public', 'valuations', 'SELECT') AS may") == [{"may": True}]
