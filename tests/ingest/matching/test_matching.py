import json

import pytest

from carprice.ingest.loading import retire_ads
from carprice.ingest.matching import candidate_queries, find_listings, spill_buffer
from tests.support.ad_factories import get_day, load_ads, make_ad, make_cars_table, read_database_contents
from tests.support.listing_clusters import get_clusters

VIN = "WVWZZZ1KZAW000001"
OTHER_VIN = "WVWZZZ1KZAW000002"
RED = json.dumps({"colour": "red"})
FIRST_DEALER = {"trim": "GTI", "region": "SH", "extras": '{"colour":"red","interior":"tan","dealer":"Nord Autos"}'}
RESELLER = FIRST_DEALER | {"extras": '{"colour":"red","interior":"tan","dealer":"Hafen Motors"}'}
OTHER_SOURCE = {"source": "portal"}
ATTRIBUTES = {"trim": "GTI", "city": "Kiel", "extras": RED}


@pytest.mark.parametrize(
    ("first", "second", "is_match"),
    [
        ({}, OTHER_SOURCE, True),
        ({}, {"on": 20, "price": 14_200.0}, True),
        ({"trim": "GTI"}, {"trim": "2.0 TSI GTI 5dr", **OTHER_SOURCE}, True),
        (ATTRIBUTES, {**ATTRIBUTES, "on": 30, "odometer_km": 61_410, "price": 14_500.0}, True),
        ({"vin": VIN}, {"vin": VIN, "model": "Golf GTI", "odometer_km": 99_000, **OTHER_SOURCE}, True),
        ({"vin": VIN}, {"vin": VIN, "make": None, "year": None}, True),
        ({"vin": VIN}, OTHER_SOURCE, True),
        ({"model": None}, {"model": None, **OTHER_SOURCE}, True),
        ({"make": None, "model": None}, {"make": None, "model": None, **OTHER_SOURCE}, True),
        ({"odometer_km": 612, **ATTRIBUTES}, {"odometer_km": 612, **ATTRIBUTES, **OTHER_SOURCE}, True),
        (FIRST_DEALER, {**RESELLER, "on": 25, "odometer_km": 61_310, "price": 16_200.0}, True),
        (FIRST_DEALER, {**RESELLER, "odometer_km": 61_310, "price": 16_200.0}, False),  # resold on one day
        (FIRST_DEALER, {**FIRST_DEALER, "on": 4, "odometer_km": 63_510, "price": 14_900.0}, False),  # too far, too soon
        ({"odometer_km": 612, **ATTRIBUTES}, {"odometer_km": 655, "on": 20, **ATTRIBUTES}, False),
        ({"vin": VIN}, {"vin": OTHER_VIN}, False),
        ({"vin": VIN}, {"vin": VIN, "make": "Opel"}, False),
        ({"vin": VIN}, {"vin": VIN, "model": "Polo", "year": 2011}, False),
        ({"odometer_km": 50_000}, {"odometer_km": 50_000, **OTHER_SOURCE}, False),
        ({"odometer_km": 80_467}, {"odometer_km": 80_467, **OTHER_SOURCE}, False),  # 50,000 miles
        ({"odometer_km": 123_456}, {"odometer_km": 123_456, **OTHER_SOURCE}, False),
        ({"odometer_km": 12, **ATTRIBUTES}, {"odometer_km": 12, **ATTRIBUTES}, False),
        ({"odometer_km": None}, {"odometer_km": None}, False),
        (ATTRIBUTES, {**ATTRIBUTES, "on": 30, "odometer_km": 60_900}, False),
        (ATTRIBUTES, {"odometer_km": 61_410, "on": 30, "trim": "TDI", "extras": '{"colour":"blue"}'}, False),
        ({}, {"year": 2017}, False),
        ({}, {"market": "CH"}, False),
    ],
)
def test_pair_has_the_same_result_in_one_load_and_in_two(engine, query, first, second, is_match):
    expected = ["ab"] if is_match else ["a", "b"]
    load_ads(engine, make_ad("a", **first), make_ad("b", **second))
    assert get_clusters(query) == expected
    query("DELETE FROM ad_records; DELETE FROM merged_listings")
    load_ads(engine, make_ad("a", **first))
    load_ads(engine, make_ad("b", **second))
    assert get_clusters(query) == expected


def test_identical_rows_with_no_id_are_one_car_under_two_file_names(engine, query):
    for source in ("cars", "export"):
        load_ads(engine, make_ad(None, source=source, odometer_km=50_000, cells_hash=5))
    assert query("SELECT ad_count FROM listings") == [{"ad_count": 2}]


def test_values_shared_by_a_fleet_are_not_evidence(engine, query):
    fleet = [make_ad(f"{n:02}", on=n, odometer_km=61_003 + 170 * n, **ATTRIBUTES) for n in range(40)]
    load_ads(engine, *fleet)
    assert len(get_clusters(query)) == 40


def test_sparse_ad_does_not_bridge_cars_of_two_colors(engine, query):
    later = make_ad("c", on=20, odometer_km=61_290, price=14_700.0, **ATTRIBUTES)
    sparse = make_ad("b", trim="GTI", city="Kiel", **OTHER_SOURCE)
    load_ads(engine, sparse, later)
    assert get_clusters(query) == ["bc"]
    query("DELETE FROM ad_records; DELETE FROM merged_listings")
    load_ads(engine, make_ad("a", **ATTRIBUTES | {"extras": '{"colour":"blue"}'}), sparse, later)
    assert get_clusters(query) == ["ab", "c"]


def test_an_ad_never_bridges_two_vins(engine, query):
    load_ads(engine, make_ad("a", vin=VIN), make_ad("b", vin=OTHER_VIN), make_ad("c", **OTHER_SOURCE))
    assert get_clusters(query) == ["a", "b", "c"]


def test_listing_splits_when_an_ad_gains_a_second_vin(engine, query):
    load_ads(engine, make_ad("a", vin=VIN), make_ad("b", **OTHER_SOURCE))
    assert get_clusters(query) == ["ab"]
    load_ads(engine, make_ad("b", on=2, vin=OTHER_VIN, **OTHER_SOURCE))
    assert get_clusters(query) == ["a", "b"]
    assert query("SELECT ad_count FROM listings") == [{"ad_count": 1}] * 2
    assert query("SELECT FROM ad_matches") == []


def test_merge_keeps_the_older_id_and_aliases_the_newer(engine, query):
    load_ads(engine, make_ad("a", vin=VIN), make_ad("b", odometer_km=None, **OTHER_SOURCE))
    older, newer = (row["listing_id"] for row in query("SELECT listing_id FROM listings ORDER BY 1"))
    load_ads(engine, make_ad("b", on=2, vin=VIN, **OTHER_SOURCE), make_ad("c", on=2, vin=VIN))
    assert query("SELECT listing_id, ad_count FROM listings") == [{"listing_id": older, "ad_count": 3}]
    assert query("SELECT * FROM listing_aliases") == [{"old_id": newer, "listing_id": older}]
    assert query("SELECT DISTINCT listing_id FROM price_history") == [{"listing_id": older}]


def test_match_stores_its_odds_and_reason(engine, query):
    load_ads(engine, make_ad("a", **ATTRIBUTES), make_ad("b", on=9, price=14_500.0, **ATTRIBUTES))
    assert query("SELECT reason, odds > 6 AS likely FROM ad_matches") == [
        {"reason": "both at 61,234 km; same make, model, year, trim, city, colour; other price", "likely": True}
    ]


def test_a_listing_has_the_price_of_its_newest_active_ad_and_the_lowest_on_a_tie(engine, query):
    counts = load_ads(
        engine,
        make_ad("a", on=1, vin=VIN, price=13_000.0, own=True, extras='{"colour":"blue","doors":"5"}'),
        make_ad("b", on=5, vin=VIN, price=15_500.0, trim="GTI"),
        make_ad("c", on=5, vin=VIN, price=15_200.0, extras=RED, **OTHER_SOURCE),
        crawled=True,
        with_ad_ids=True,
    )
    assert query("SELECT source, trim, own, first_seen, last_seen, extras FROM listings") == [
        {"source": "portal", "trim": "GTI", "own": True, "first_seen": get_day(1), "last_seen": get_day(5)}
        | {"extras": {"colour": "red", "doors": "5"}}
    ]
    for line, price, active in [(3, 15_500, True), (2, 13_000, True), (1, 15_200, False)]:
        with engine.begin() as connection:
            retire_ads(connection, [counts.ad_ids[line]], "gone")
        assert query("SELECT price, active FROM listings") == [{"price": price, "active": active}]


def make_distinct_ads(count):
    return [make_ad(n, model=f"Model {n % 7}", year=2010 + n % 3, odometer_km=10_001 + 997 * n) for n in range(count)]


def test_spilled_load_matches_like_an_in_memory_load(engine, query, monkeypatch):
    ads = make_distinct_ads(90) + [row | OTHER_SOURCE for row in make_distinct_ads(90)[::3]]
    assert load_ads(engine, *ads).merged == 30
    expected = read_database_contents(query)
    query("DELETE FROM ad_records; DELETE FROM merged_listings")
    monkeypatch.setattr(spill_buffer, "MAX_ADS_IN_MEMORY", 20)
    load_ads(engine, *ads, batch_rows=16)
    assert read_database_contents(query) == expected


def test_new_ad_reads_only_its_neighbors(engine, monkeypatch):
    load_ads(engine, *make_distinct_ads(2000))
    tables = []
    read_table = candidate_queries.read_table

    def read_and_record(*arguments):
        tables.append(read_table(*arguments))
        return tables[-1]

    monkeypatch.setattr(candidate_queries, "read_table", read_and_record)
    assert load_ads(engine, make_distinct_ads(2000)[1001] | OTHER_SOURCE).merged == 1
    assert 0 < sum(map(len, tables)) < 30


def test_find_listings_works_on_a_read_only_connection(engine, query):
    load_ads(engine, make_ad("a", vin=VIN), make_ad("b", year=2015), make_ad("c", year=2012, odometer_km=None))
    listing_ids = [row["listing_id"] for row in query("SELECT listing_id FROM ads ORDER BY source_id")]
    undated = {"price": None, "seen_at": None, "first_seen": None, "last_seen": None}
    query_rows = [
        make_ad(None, vin=VIN, year=None, source="query"),
        make_ad(None, year=2015, source="query"),
        make_ad("c", year=2012),
        make_ad(None, year=2015, odometer_km=90_111, source="query", trim='"{quoted}\\'),
        make_ad(None, make=None, model=None, source=None, market=None),
    ]
    with engine.connect().execution_options(postgresql_readonly=True) as connection:
        result = find_listings(connection, make_cars_table(row | undated for row in query_rows))
    assert result.to_pylist() == [*listing_ids, None, None]
