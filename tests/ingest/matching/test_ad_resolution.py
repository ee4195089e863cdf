import pytest

from carprice.ingest.loading import loader
from carprice.ingest.matching import ad_resolution
from tests.support.ad_factories import load_ads, make_ad

VIN = "WVWZZZ1KZAW000001"
SEARCH_URL = "https://cars.example/search"
SHARED_IDENTIFIERS = [{"source_id": None, "url": SEARCH_URL}, {"source_id": "1001"}]


def get_odometers_and_prices(query):
    return sorted((row["odometer_km"], row["price"]) for row in query("SELECT odometer_km, price FROM ads"))


def test_a_key_holds_only_while_the_facts_agree(engine, query):
    cases = [
        # The first row, the row of the next day, and the expected number of ads.
        ({}, {"odometer_km": 61_900, "price": 14_000.0}, 1),
        ({}, {"odometer_km": 61_000}, 1),
        ({}, {"odometer_km": 612_340}, 1),
        ({}, {"odometer_km": None, "year": None, "model": None, "price": 14_000.0}, 1),
        ({}, {"year": 2017, "price": 14_500.0}, 1),
        ({"url": "https://a.example/golf-7"}, {"url": "https://a.example/golf-gti-7", "price": 14_000.0}, 1),
        ({"url": f"{SEARCH_URL}?source=x"}, {"url": f"{SEARCH_URL}?ref=a&source=x", "odometer_km": 61_500}, 1),
        ({"vin": VIN}, {"vin": VIN, "odometer_km": 16_234}, 1),
        ({"title": "Golf Plus"}, {"title": "Golf Plus", "make": "VW", "model": "Golf Plus"}, 1),
        ({"title": "Golf Plus"}, {"title": "Golf Plus", "model": "Golf Plus", "odometer_km": 62_000}, 1),
        ({}, {"odometer_km": 31_234}, 2),
        ({}, {"odometer_km": 91_234}, 2),
        ({}, {"model": "Polo", "odometer_km": 61_500}, 2),
        ({}, {"year": 2019, "odometer_km": 61_500}, 2),
        ({"odometer_km": None}, {"odometer_km": None, "model": "Polo"}, 2),
        ({}, {"market": "AT"}, 2),
        ({}, {"own": True, "odometer_km": 61_500}, 2),
        ({"city": "Bonn"}, {"city": "Kiel", "odometer_km": 61_500}, 2),
        ({"url": "https://a.example/north/7"}, {"url": "https://a.example/south/7", "odometer_km": 61_500}, 2),
    ]
    for _ in range(2):
        load_ads(engine, *(make_ad(index, **first) for index, (first, _, _) in enumerate(cases)))
        load_ads(engine, *(make_ad(index, on=2, **second) for index, (_, second, _) in enumerate(cases)))
        rows = query("SELECT count(*) FROM ads GROUP BY source_id ORDER BY source_id::int")
        assert [row["count"] for row in rows] == [ad_count for _, _, ad_count in cases]


@pytest.mark.parametrize("identifier", SHARED_IDENTIFIERS)
@pytest.mark.parametrize("lookup_row_count", [1, 1000])
def test_a_shared_identifier_identifies_no_car_on_any_day(engine, query, monkeypatch, identifier, lookup_row_count):
    monkeypatch.setattr(loader, "LOOKUP_BATCH_SIZE", lookup_row_count)

    def import_cars(on, cars):
        rows = [make_ad(on=on, odometer_km=odometer_km, price=price, **identifier) for odometer_km, price in cars]
        counts = load_ads(engine, *rows, batch_rows=1)
        return counts.new, counts.updated

    cars = [(61_234, 15_000.0), (61_300, 15_000.0), (61_234, 15_500.0), (61_350, 14_000.0)]
    assert import_cars(5, cars) == (4, 0)
    assert import_cars(5, cars[::-1]) == (0, 0)
    assert import_cars(6, [(61_350, 13_500.0)]) == (0, 1)
    assert import_cars(7, [(61_400, 13_500.0)]) == (1, 0)
    assert import_cars(1, [(61_234, 16_000.0), (61_234, 16_100.0), (61_234, 16_200.0)]) == (1, 2)
    assert get_odometers_and_prices(query) == sorted([*cars[:3], (61_350, 13_500), (61_400, 13_500), (61_234, 16_200)])


@pytest.mark.parametrize("odometer_km", [None, 10, 50_000])
def test_cars_under_one_url_that_differ_only_in_price_stay_apart(engine, odometer_km):
    rows = [make_ad(None, url=SEARCH_URL, odometer_km=odometer_km, price=15_000.0 + 100 * index) for index in range(5)]
    assert [load_ads(engine, *rows).new for _ in range(2)] == [5, 0]


def test_an_ambiguous_parameter_may_be_an_id_or_a_tracking_parameter(engine, query):
    def build_row(reference, on, odometer_km, price=15_000.0):
        return make_ad(
            None, on, url=f"https://cars.example/car.php?ref={reference}", odometer_km=odometer_km, price=price
        )

    assert load_ads(engine, build_row(1, 1, 61_234), build_row(2, 1, 61_300)).new == 2
    assert load_ads(engine, build_row(3, 2, 61_250), build_row(2, 2, 61_700, 14_000.0)).new == 1
    assert load_ads(engine, build_row(9, 3, 61_234, 13_000.0)).new == 0
    assert get_odometers_and_prices(query) == [(61_234, 13_000), (61_250, 15_000), (61_700, 14_000)]


def test_comparisons_under_one_url_grow_linearly(engine, monkeypatch):
    comparisons = []
    for name in ("is_same_car", "is_identical_car"):
        compare = getattr(ad_resolution, name)
        monkeypatch.setattr(ad_resolution, name, lambda *pair, compare=compare: comparisons.append(1) or compare(*pair))
    row_count = 1000
    for on, price in ((1, 15_000.0), (2, 14_000.0)):
        rows = [
            make_ad(None, on, url=SEARCH_URL, odometer_km=20_001 + 7 * index, price=price) for index in range(row_count)
        ]
        counts = load_ads(engine, *rows)
    assert (counts.new, counts.updated) == (0, row_count)
    assert row_count < len(comparisons) < 10 * row_count


def test_ads_whose_keys_a_migration_reset_are_found_again(engine, query):
    # Schema 0001 stored these URLs without `ref`, and crawls kept the `srsltid`.
    stored_urls = ["https://cars.example/car.php"] * 3 + ["https://cars.example/ad/1?srsltid=x"]
    current_urls = [*(f"https://cars.example/car.php?ref={index}" for index in range(3)), "https://cars.example/ad/1"]

    def import_urls(urls, on, price):
        rows = [make_ad(None, on, url=url, odometer_km=61_234 + index, price=price) for index, url in enumerate(urls)]
        return load_ads(engine, *rows)

    import_urls(stored_urls, 1, 15_000.0)
    query("UPDATE ad_records SET ad_key = 0")
    assert import_urls(current_urls, 2, 14_000.0).new == 0
    assert [row["url"] for row in query("SELECT url FROM ads ORDER BY odometer_km")] == current_urls


@pytest.mark.parametrize("is_id_recognized", [False, True])
def test_legacy_ads_are_found_when_other_columns_are_recognized(engine, query, is_id_recognized):
    odometers_km = [50_000, 50_000, 61_234]
    load_ads(engine, *(make_ad(None, odometer_km=km, cells_hash=2 * index) for index, km in enumerate(odometers_km)))
    query("UPDATE ad_records SET has_legacy_key = true")
    rows = [
        make_ad(index if is_id_recognized else None, on=2, odometer_km=km, cells_hash=100 + 2 * index)
        for index, km in enumerate([*odometers_km, 50_000, 70_000])
    ]
    assert [load_ads(engine, *rows, batch_rows=2).new for _ in range(2)] == [2, 0]
    assert not query("SELECT FROM ads WHERE last_seen < '2024-01-02'")


@pytest.mark.parametrize(
    ("elapsed_days", "change_km", "expected_ad_count"),
    [(125, 30_000, 1), (10, 9_000, 1), (10, -1_234, 1), (10, 13_000, 2), (125, -10_000, 2)],
)
def test_only_an_impossible_odometer_change_splits_an_id(engine, query, elapsed_days, change_km, expected_ad_count):
    load_ads(engine, make_ad(1, odometer_km=61_234))
    load_ads(engine, make_ad(1, on=1 + elapsed_days, odometer_km=61_234 + change_km, price=13_000.0))
    assert len(query("SELECT FROM ads")) == expected_ad_count
