import random

import pytest

from carprice.config.import_options import ImportOptions
from carprice.jobs.import_file import import_file
from tests.support.ad_factories import load_ads, make_ad
from tests.support.listing_clusters import get_clusters

RARE_KEY = {"odometer_km": 87_000, "price": 14_950.0}
RED = {"extras": '{"colour":"red"}'}
BLUE = {"extras": '{"colour":"blue"}'}


def count_listings(query):
    return query("SELECT count(*) AS listing_count FROM listings")[0]["listing_count"]


def make_common_cars(source, seed, count=300):
    """Return ads of one model and year, with odometers and prices so round that many collide by chance."""
    rng = random.Random(seed)
    return [
        make_ad(
            f"{source}{number}",
            source=source,
            odometer_km=5000 * rng.randint(6, 30),
            price=500.0 * rng.randint(20, 40),
            power_kw=rng.choice([63, 85, 110]),
            owners=rng.randint(1, 3),
        )
        for number in range(count)
    ]


@pytest.mark.parametrize(
    ("first", "second", "is_match"),
    [
        ({}, {}, True),
        (
            {"title": "VW Golf 1.4 Hatchback", "trim": "1.4 Hatchback", "url": "https://a.example/1"},
            {"title": "GOLF TSI 2018", "trim": "TSI", "url": "https://b.example/7"},
            True,
        ),
        ({"engine_cc": 1395}, {"engine_cc": 1300}, True),
        ({}, {"model": None}, True),
        ({"model": None}, {}, True),
        ({}, {"model": "Polo"}, False),
        ({}, {"model": None, "make": "Opel"}, False),
        ({}, {"model": None, "price": 13_450.0}, False),
        ({}, {"price": 13_450.0}, False),
        ({}, {"currency": "CHF"}, False),
        ({"fuel": "diesel"}, {"fuel": "petrol"}, False),
        (RED, BLUE, False),
        ({"odometer_km": 100}, {"odometer_km": 100}, False),
        ({"vin": "WVWZZZ1KZAW000001"}, {"vin": "WVWZZZ1KZAW000002"}, False),
    ],
)
@pytest.mark.parametrize("load_count", [1, 2])
def test_pair_with_rounded_odometer(engine, query, first, second, is_match, load_count):
    ads = [make_ad("a", **RARE_KEY | first), make_ad("b", source="portal", **RARE_KEY | second)]
    for batch in [ads] if load_count == 1 else [ads[:1], ads[1:]]:
        load_ads(engine, *batch)
    assert get_clusters(query) == (["ab"] if is_match else ["a", "b"])


@pytest.mark.parametrize("models", [("Golf", None), (None, "Golf")])
def test_ad_without_model_matches_in_large_database(engine, query, models):
    others = [make_ad(number, model=f"Model {number % 9}", odometer_km=10_001 + 997 * number) for number in range(100)]
    load_ads(engine, *others, make_ad("a", model=models[0], **RARE_KEY))
    assert load_ads(engine, make_ad("b", source="portal", model=models[1], **RARE_KEY)).merged == 1
    assert query("SELECT model FROM listings WHERE ad_count = 2") == [{"model": "Golf"}]
    assert query("SELECT reason FROM ad_matches") == [{"reason": "both at 87,000 km; same make, year, price"}]


@pytest.mark.parametrize(
    ("first", "bridge", "second"),
    [({}, {"model": None}, {"model": "Polo"}), (RED, {}, BLUE)],
)
def test_sparse_ad_does_not_bridge_two_cars(engine, query, first, bridge, second):
    overrides = {"a": first, "b": bridge, "c": second}
    load_ads(engine, *(make_ad(name, source=name, **RARE_KEY | fields) for name, fields in overrides.items()))
    assert get_clusters(query) in (["ab", "c"], ["a", "bc"])


@pytest.mark.parametrize(("year", "fleet_size"), [(2023, 2), (2018, 3)])
def test_fleet_on_two_sites_keeps_a_listing_per_car(engine, query, year, fleet_size):
    for source in ("dealer", "portal"):
        load_ads(engine, *(make_ad(number, source=source, year=year, **RARE_KEY) for number in range(fleet_size)))
    assert count_listings(query) >= fleet_size


def test_unrelated_sources_do_not_match_on_chance_collisions(engine):
    first = make_common_cars("dealer", seed=1)
    second = make_common_cars("portal", seed=2)
    first_keys = {(row["odometer_km"], row["price"]) for row in first}
    assert sum((row["odometer_km"], row["price"]) in first_keys for row in second) > 100
    load_ads(engine, *first)
    assert load_ads(engine, *second).merged == 0


def test_copy_of_a_source_matches_most_of_the_same_common_cars(engine):
    load_ads(engine, *make_common_cars("dealer", seed=1))
    assert load_ads(engine, *make_common_cars("portal", seed=1)).merged > 150


@pytest.mark.parametrize("order", [1, -1])
def test_make_only_file_matches_its_full_copy(engine, query, shared, order):
    for name in ["in_usercardata.csv", "in_cardekho_v3.csv"][::order]:
        import_file(engine, shared / "data" / name, ImportOptions(market="IN"))
    [result] = query("""
        SELECT avg((source_count = 2)::int) AS matched_share, max(model_count) AS max_model_count
        FROM (
            SELECT count(DISTINCT source) AS source_count, count(DISTINCT model) AS model_count
            FROM ads GROUP BY listing_id HAVING bool_or(source = 'in_cardekho_v3')
        ) AS clusters""")
    # The make-only file lacks 3% of the cars.
    assert result["matched_share"] > 0.95
    assert result["max_model_count"] == 1
