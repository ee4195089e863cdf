import pytest

from carprice.scraper.storage.ad_relinking import StoredAdIndex

GOLF = {"make": "Volkswagen", "model": "Golf", "year": 2019, "odometer_km": 74_983, "price": 15_000}
NO_IDENTIFIERS = {"source_id": None, "url": None, "vin": None}


def build_index(*changes):
    ads = [GOLF | NO_IDENTIFIERS | {"ad_id": ad_id} | change for ad_id, change in enumerate(changes)]
    return StoredAdIndex(ads, {ad["ad_id"]: f"key{ad['ad_id']}" for ad in ads})


def claim_key(index, change):
    match = index.claim_ad(GOLF | NO_IDENTIFIERS | change)
    return match and match[0]


@pytest.mark.parametrize(
    ("stored_changes", "change", "expected_key"),
    [
        ([{}], {"price": 14_500}, "key0"),
        ([{"odometer_km": 75_000}], {"odometer_km": 75_000}, "key0"),
        ([{"odometer_km": 75_000}], {"odometer_km": 75_000, "price": 14_500}, None),
        ([{}, {}], {}, None),
        ([{"source_id": "700101"}, {"source_id": "700202"}], {"url": "https://cars.example/golf-700202"}, "key1"),
        ([{"vin": "WVWZZZAUZKW000001"}], {"vin": "WVWZZZAUZKW000002"}, None),
    ],
)
def test_only_an_unambiguous_stored_ad_is_claimed(stored_changes, change, expected_key):
    assert claim_key(build_index(*stored_changes), change) == expected_key


def test_stored_ad_is_claimed_once():
    index = build_index({})
    assert [claim_key(index, {}), claim_key(index, {})] == ["key0", None]
