"""The status of an ad, and the order of its versions."""

import itertools
import random
from datetime import timedelta

import pytest

from carprice.ingest.loading.ad_status import mark_ads_seen
from tests.support.ad_factories import get_day, load_ads, make_ad

PRICES = "SELECT price::int FROM price_history ORDER BY observed_at, run_id"
VIN = "WVWZZZ1KZAW000024"


def make_ad_at(hour, price, on=1):
    timestamp = get_day(on) + timedelta(hours=hour)
    return make_ad("a", price=price, seen_at=timestamp, first_seen=timestamp, last_seen=timestamp)


def get_prices(query):
    return [row["price"] for row in query(PRICES)]


@pytest.mark.parametrize("status", ["sold", "removed"])
@pytest.mark.parametrize("crawled", [False, True])
def test_a_status_ends_an_ad_until_a_later_row_lacks_it(engine, query, status, crawled):
    load_ads(engine, make_ad("a"), crawled=crawled)

    load_ads(engine, make_ad("a", on=2, status=status), crawled=crawled)
    assert query("SELECT active, inactive_reason FROM ads") == [{"active": False, "inactive_reason": status}]
    assert query("SELECT active, status FROM listings") == [{"active": False, "status": status}]

    load_ads(engine, make_ad("a", on=3), crawled=crawled)
    assert query("SELECT active, status, last_seen FROM ads") == [
        {"active": True, "status": None, "last_seen": get_day(3)}
    ]


def test_an_ended_ad_keeps_the_day_of_the_first_report_in_any_import_order(engine, query):
    rows = [{"on": 1}, {"on": 3, "status": "sold"}, {"on": 9, "status": "sold"}]

    for index, ordered_rows in enumerate(itertools.permutations(rows)):
        for fields in ordered_rows:
            load_ads(engine, make_ad(index, **fields))

    assert query("SELECT DISTINCT active, first_seen, last_seen, seen_at FROM ads") == [
        {"active": False, "first_seen": get_day(1), "last_seen": get_day(3), "seen_at": get_day(3)}
    ]


def test_a_listing_is_reserved_if_any_active_ad_is(engine, query):
    load_ads(engine, make_ad("a", vin=VIN), make_ad("b", vin=VIN, source="portal", status="reserved"))
    assert query("SELECT active, status FROM listings") == [{"active": True, "status": "reserved"}]

    load_ads(engine, make_ad("b", on=2, vin=VIN, source="portal", status="removed"))
    assert query("SELECT active, status FROM listings") == [{"active": True, "status": None}]


@pytest.mark.parametrize(("first_hour", "second_hour"), [(15, 0), (0, 15), (15, 15)])
def test_the_later_import_of_a_day_wins(engine, query, first_hour, second_hour):
    load_ads(engine, make_ad_at(first_hour, 1490.0))
    load_ads(engine, make_ad_at(second_hour, 14_900.0))
    assert query("SELECT price FROM ads") == [{"price": 14_900}]

    load_ads(engine, make_ad_at(12, 1490.0, on=0))

    assert query("SELECT price FROM ads") == [{"price": 14_900}]
    assert get_prices(query) == [1490, 14_900]


def test_rows_of_one_file_keep_their_time_order_when_it_is_imported_again(engine, query):
    rows = [make_ad_at(12, 8000.0), make_ad_at(11, 8000.0), make_ad_at(10, 9000.0), make_ad_at(9, 9000.0)]
    load_ads(engine, *rows)
    load_ads(engine, *rows)

    load_ads(engine, make_ad_at(9, 7000.0, on=2))

    assert get_prices(query) == [9000, 8000, 7000]


def test_among_concurrent_crawls_the_later_observation_wins(engine, query):
    load_ads(engine, make_ad_at(10, 9000.0), crawled=True, run_id=6)
    load_ads(engine, make_ad_at(11, 8000.0), crawled=True, run_id=5)

    assert query("SELECT price FROM ads") == [{"price": 8000}]


def test_a_crawl_that_finds_an_ad_unchanged_follows_that_days_import(engine, query):
    load_ads(engine, make_ad_at(10, 9000.0), crawled=True)
    load_ads(engine, make_ad_at(0, 8000.0, on=2))

    with engine.begin() as connection:
        mark_ads_seen(connection, [1], get_day(2) + timedelta(hours=10))

    assert query("SELECT price FROM ads") == [{"price": 9000}]


def test_the_current_price_is_that_of_the_latest_day_import_and_hour(engine, query):
    generator = random.Random(0)
    sightings = {str(index): [] for index in range(150)}

    for run_id in range(1, 9):
        rows = []
        for source_id, ad_sightings in sightings.items():
            for hour in generator.sample(range(4), generator.randint(0, 2)):
                day_number, price = generator.randint(1, 3), generator.choice([7000.0, 8000.0, 9000.0])
                ad_sightings.append((day_number, run_id, hour, price))
                rows.append(make_ad_at(hour, price, on=day_number) | {"source_id": source_id})
        load_ads(engine, *rows, run_id=run_id)

        expected = {source_id: max(ad_sightings)[-1] for source_id, ad_sightings in sightings.items() if ad_sightings}
        assert {row["source_id"]: row["price"] for row in query("SELECT source_id, price FROM ads")} == expected
