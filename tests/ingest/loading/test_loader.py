import json
import random

import pytest

from carprice.ingest.loading import mark_ads_seen, read_known_models, retire_ads
from carprice.ingest.loading.undo import undo_imports
from tests.support.ad_factories import RUN_IDS, get_day, load_ads, make_ad, read_database_contents

VIN = "WVWZZZ1KZAW000001"
OTHER_VIN = "WVWZZZ1KZAW000002"


def get_price_history(query):
    rows = query("SELECT observed_at, price FROM price_history ORDER BY ad_id, observed_at, run_id")
    return [((row["observed_at"] - get_day(0)).days, row["price"]) for row in rows]


def delete_all_ads(query):
    tables = "ad_records ad_versions price_changes merged_listings ad_matches former_listings import_sightings"
    tables += " sighting_blocks"
    query("; ".join(f"DELETE FROM {table}" for table in tables.split()))


@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_each_row_is_new_updated_or_a_duplicate(engine, batch_rows):
    rows = [make_ad(1), make_ad(1), make_ad(2, year=2019), make_ad(1, on=2, price=14_000.0)]
    first, second = (load_ads(engine, *rows, batch_rows=batch_rows) for _ in range(2))
    assert (first.new, first.updated, first.duplicates) == (2, 1, 1)
    assert (second.new, second.updated, second.duplicates) == (0, 0, 4)


def test_history_records_each_change_including_a_recurring_price(engine, query):
    for on, price in enumerate([15_000.0, 15_000.0, 14_000.0, 14_000.0, 15_000.0, 15_000.0], 1):
        load_ads(engine, make_ad(1, on, price=price))
    assert get_price_history(query) == [(1, 15_000), (3, 14_000), (5, 15_000)]
    assert query("SELECT count(*) FROM ad_versions") == [{"count": 3}]
    assert query("SELECT first_seen, last_seen, seen_at FROM listings") == [
        {"first_seen": get_day(1), "last_seen": get_day(6), "seen_at": get_day(6)}
    ]


def test_an_older_file_never_overwrites_a_newer_price(engine, query):
    load_ads(engine, make_ad(1, on=9, price=14_000.0))
    load_ads(engine, make_ad(1, on=1))
    assert query("SELECT price, first_seen FROM listings") == [{"price": 14_000, "first_seen": get_day(1)}]
    assert get_price_history(query) == [(1, 15_000), (9, 14_000)]


def test_later_import_of_the_same_day_sets_the_price(engine, query):
    for price in (15_000.0, 16_000.0, 15_000.0, 15_000.0):
        load_ads(engine, make_ad(1, price=price))
        assert query("SELECT price FROM listings") == [{"price": price}]
    assert get_price_history(query) == [(1, 16_000), (1, 15_000)]


def test_null_values_do_not_overwrite_stored_values(engine, query):
    load_ads(engine, make_ad(1, trim="GTI", extras='{"colour":"red","doors":"5"}'))
    load_ads(engine, make_ad(1, on=2, price=None, year=None, odometer_km=None, extras='{"colour":"blue"}'))
    assert query("SELECT trim, year, odometer_km, price, seen_at, last_seen, extras FROM listings") == [
        {
            "trim": "GTI",
            "year": 2018,
            "odometer_km": 61_234,
            "price": 15_000,
            "seen_at": get_day(1),
            "last_seen": get_day(2),
            "extras": {"colour": "blue", "doors": "5"},
        }
    ]


def test_price_on_request_clears_the_price_but_not_its_history(engine, query):
    load_ads(engine, make_ad(1), make_ad(1, on=2, price=None, dropped_values='{"price":"on request"}'))
    assert query("SELECT price FROM listings") == [{"price": None}]
    assert get_price_history(query) == [(1, 15_000)]


@pytest.mark.parametrize("second_price", [9_000.0, 15_000.0])
def test_a_car_sold_twice_keeps_both_prices_with_their_odometers(engine, query, second_price):
    sale = {"vin": VIN, "price_kind": "sold"}
    load_ads(
        engine, make_ad(None, on=900, odometer_km=120_500, price=second_price, **sale), make_ad(None, on=1, **sale)
    )
    assert query("SELECT price, odometer_km FROM price_history ORDER BY observed_at") == [
        {"price": 15_000, "odometer_km": 61_234},
        {"price": second_price, "odometer_km": 120_500},
    ]
    assert query("SELECT odometer_km, active FROM listings") == [{"odometer_km": 120_500, "active": False}]


@pytest.mark.parametrize(
    ("later_fields", "expected_ad_count"),
    [
        ({"vin": OTHER_VIN}, 2),
        ({"make": "Opel"}, 2),
        ({"model": "Polo", "year": 2015}, 2),
        ({"model": "Golf Plus"}, 1),
        ({"year": 2017}, 1),
        ({"make": None}, 1),
        ({"source": "other"}, 2),
    ],
)
def test_a_reused_stock_number_is_a_new_ad(engine, query, later_fields, expected_ad_count):
    for _ in range(2):
        load_ads(engine, make_ad(7, vin=VIN))
        load_ads(engine, make_ad(7, on=30, **later_fields))
    assert len(query("SELECT FROM ads")) == expected_ad_count


def test_url_shared_by_many_cars_identifies_none(engine, query):
    rows = [make_ad(None, url="https://cars.example/search", year=year) for year in (2015, 2016, 2017)]
    assert [load_ads(engine, *rows).new for _ in range(2)] == [3, 0]


def generate_daily_files(seed, day_count):
    """Return the rows of one file per day, in which ads change at random and are sometimes absent."""
    generator = random.Random(seed)

    def make_random_ad(number, on):
        return make_ad(
            number,
            on,
            year=2000 + number,
            price=generator.choice([15_000.0, 15_000.0, 14_000.0, None]),
            trim=generator.choice(["GTI", "GTD", None]),
            odometer_km=generator.choice([61_234, 61_300, None]),
            extras=generator.choice([None, json.dumps({generator.choice("ab"): generator.choice("xy")})]),
        )

    return [
        [make_random_ad(number, on) for number in range(1, 25) if generator.random() < 0.8]
        for on in range(1, day_count + 1)
    ]


@pytest.mark.parametrize("seed", range(2))
def test_the_order_of_imports_does_not_matter(engine, query, seed):
    files = generate_daily_files(seed, 3)
    results = []
    for order in ("012", "021", "102", "120", "201", "210", "01210"):
        delete_all_ads(query)
        for index in order:
            load_ads(engine, *files[int(index)])
        results.append(read_database_contents(query))
    delete_all_ads(query)
    load_ads(engine, *files[2], *files[0], *files[1], batch_rows=7)
    assert all(result == read_database_contents(query) for result in results)


@pytest.mark.parametrize("undone_index", range(5))
def test_undo_keeps_the_observations_of_other_imports_and_crawls(engine, query, undone_index):
    files = generate_daily_files(undone_index, 5)
    run_ids = [next(RUN_IDS) for _ in range(5)]
    crawl_index = (undone_index + 2) % 5

    def load_files(skipped_index=None):
        for index, rows in enumerate(files):
            if index != skipped_index:
                load_ads(engine, *rows, run_id=run_ids[index], crawled=index == crawl_index)
        return read_database_contents(query)

    expected = load_files(skipped_index=undone_index)
    delete_all_ads(query)
    assert load_files() != expected
    with engine.begin() as connection:
        undo_imports(connection, [run_ids[undone_index]])
    assert read_database_contents(query) == expected


def test_crawls_retire_and_reactivate_an_ad(engine, query):
    def get_ad_state():
        [row] = query("SELECT active, inactive_reason, last_seen FROM ads")
        return tuple(row.values())

    ad_ids = load_ads(engine, make_ad(1), crawled=True, with_ad_ids=True).ad_ids.values()
    for on, return_type in enumerate(["marked", "unchanged", "cheaper"], 2):
        with engine.begin() as connection:
            retire_ads(connection, ad_ids, "gone")
        assert get_ad_state() == (False, "gone", get_day(on - 1))
        if return_type == "marked":
            with engine.begin() as connection:
                mark_ads_seen(connection, ad_ids, get_day(on))
        else:
            load_ads(engine, make_ad(1, on, price=14_000.0 if return_type == "cheaper" else 15_000.0), crawled=True)
        assert get_ad_state() == (True, None, get_day(on))
    assert get_price_history(query) == [(1, 15_000), (4, 14_000)]


def test_market_revision_increments_only_when_an_ad_changes(engine, query):
    def get_revisions():
        return {row["market"]: row["revision"] for row in query("SELECT * FROM market_revisions")}

    load_ads(engine, make_ad(1), make_ad(2, market="CH"))
    load_ads(engine, make_ad(1, on=2), make_ad(2, on=2, market="CH"))
    assert get_revisions() == {"DE": 1, "CH": 1}
    load_ads(engine, make_ad(1, on=3, price=14_000.0), make_ad(2, on=3, market="CH"))
    assert get_revisions() == {"DE": 2, "CH": 1}


def test_a_model_is_learned_from_several_ads_but_not_from_one(engine):
    load_ads(engine, make_ad(1), make_ad(2), make_ad(3), make_ad(4, model="Gulf"), make_ad(5, model=None))
    with engine.connect() as connection:
        assert read_known_models(connection) == {"Volkswagen": {"Golf"}}
