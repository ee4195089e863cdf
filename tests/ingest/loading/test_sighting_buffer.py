import random

import pytest

from carprice.db.schema.ads import SIGHTING_BLOCK_SIZE
from carprice.ingest.loading import loader, mark_ads_seen, retire_ads, sighting_blocks
from carprice.ingest.loading.undo import undo_imports
from tests.support.ad_factories import RUN_IDS, get_day, load_ads, make_ad, read_database_contents

AD_TABLES = "ad_records ad_versions price_changes merged_listings ad_matches import_sightings sighting_blocks"


def read_days(query, relation="ads"):
    rows = query(f"SELECT last_seen, seen_at FROM {relation} ORDER BY listing_id")
    assert all(row["last_seen"] == row["seen_at"] for row in rows)
    return [(row["last_seen"] - get_day(0)).days for row in rows]


def make_distinct_ad(number, on=1, **values):
    return make_ad(number, on, odometer_km=20_011 + 7_919 * number, **values)


def test_unchanged_ads_get_new_dates_without_an_update_of_their_rows(engine, query, monkeypatch):
    monkeypatch.setattr(sighting_blocks, "BLOCKS_PER_STATEMENT", 2)
    numbers = range(1, 2 * SIGHTING_BLOCK_SIZE + 10)
    load_ads(engine, *(make_distinct_ad(number) for number in numbers))
    row_versions = query("SELECT xmin::text FROM ad_records ORDER BY ad_id")
    load_ads(engine, *(make_distinct_ad(number, 2) for number in numbers if number % 2))
    counts = load_ads(engine, *(make_distinct_ad(number, 3 + number) for number in numbers if number % 3 == 0))

    expected_days = [3 + number if number % 3 == 0 else 1 + number % 2 for number in numbers]
    assert read_days(query) == read_days(query, "listings") == expected_days
    assert counts.duplicates == len(numbers) // 3
    assert query("SELECT xmin::text FROM ad_records ORDER BY ad_id") == row_versions


@pytest.mark.parametrize(("days", "expected_price"), [((3, 4), 15_000), ((4, 4), 14_000), ((4, 3), 14_000)])
def test_merged_listing_follows_its_newest_ad(engine, query, days, expected_price):
    def load_days(north_day, south_day):
        vin = "WVWZZZ1KZAW000001"
        load_ads(
            engine,
            make_ad(1, north_day, source="north", vin=vin, price=14_000.0),
            make_ad(1, south_day, source="south", vin=vin),
        )

    load_days(1, 2)
    load_days(*days)
    assert query("SELECT price FROM listings") == [{"price": expected_price}]
    assert read_days(query, "listings") == [4]


def test_a_retired_ad_is_inactive_even_if_its_sighting_is_in_the_future(engine, query):
    future_day = 365 * 100
    for on in (1, future_day):
        load_ads(engine, make_ad(1, on))
    with engine.begin() as connection:
        retire_ads(connection, [query("SELECT ad_id FROM ads")[0]["ad_id"]], "gone")
    assert query("SELECT active, last_seen FROM ads") == [{"active": False, "last_seen": get_day(future_day)}]


def run_random_operations(engine, query, seed):
    """Return the contents of the database after each of a seeded sequence of loads, crawls and undos."""
    query("; ".join(f"DELETE FROM {table}" for table in AD_TABLES.split()))
    generator = random.Random(seed)
    prices = dict.fromkeys(range(1, 7), 15_000.0)
    run_ids = []
    contents = []
    for day in range(3, 13):
        prices[generator.randint(1, 6)] = generator.choice([15_000.0, 14_000.0, None])
        rows = [
            # Ads 1 and 2 are one listing, and so are 3 and 4.
            make_distinct_ad(
                (number + 1) // 2, on, price=prices[number], vin=f"WVWZZZ1KZAW00000{min(number + 1, 6) // 2}"
            )
            | {"source_id": str(number), "source": "south" if number == 4 else "north"}
            for number in generator.choices(list(prices), k=7)
            for on in [day - generator.choice([0, 0, 0, 1, 2])]
        ]
        counts = load_ads(engine, *rows, batch_rows=1)
        run_ids.append(next(RUN_IDS) - 1)
        ad_id = generator.choice(query("SELECT ad_id FROM ads ORDER BY source_id, ad_id"))["ad_id"]
        with engine.begin() as connection:
            operation = generator.randrange(6)
            if operation == 0:
                undo_imports(connection, [run_ids.pop(generator.randrange(len(run_ids)))])
            elif operation == 1:
                mark_ads_seen(connection, [ad_id], get_day(day))
        contents.append((counts, read_database_contents(query)))
    return contents


@pytest.mark.parametrize("seed", range(2))
def test_the_buffer_gives_the_same_result_as_updating_each_ad(engine, query, monkeypatch, seed):
    monkeypatch.setattr(loader, "LOOKUP_BATCH_SIZE", 3)
    monkeypatch.setattr(loader, "MAX_STORED_ADS_PER_ROW", 1_000_000)
    buffered = run_random_operations(engine, query, seed)
    assert query("SELECT FROM sighting_blocks")
    monkeypatch.setattr(loader, "MAX_STORED_ADS_PER_ROW", 0)
    assert run_random_operations(engine, query, seed) == buffered
    assert not query("SELECT FROM sighting_blocks")
