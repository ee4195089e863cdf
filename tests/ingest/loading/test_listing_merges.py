import pytest

from tests.support.ad_factories import load_ads, make_ad

VIN = "WVWZZZ1KZAW000001"
LISTING_SQL = "SELECT active, status, price, ad_count FROM listings"


@pytest.mark.parametrize("status", ["sold", "removed"])
def test_later_ended_ad_of_the_same_source_ends_the_listing_until_the_first_returns(engine, query, status):
    load_ads(engine, make_ad(1, vin=VIN, status="reserved"))
    load_ads(engine, make_ad(2, on=5, vin=VIN, price=14_000.0, status=status))
    assert query(LISTING_SQL) == [{"active": False, "status": status, "price": 14_000, "ad_count": 2}]
    load_ads(engine, make_ad(1, on=6, vin=VIN, status="reserved"))
    assert query(LISTING_SQL) == [{"active": True, "status": "reserved", "price": 15_000, "ad_count": 2}]


@pytest.mark.parametrize(("source", "sold_day"), [("marketplace", 5), ("dealer", 3), ("dealer", 1)])
def test_ended_ad_of_another_source_or_no_later_day_leaves_the_listing_active(engine, query, source, sold_day):
    load_ads(engine, make_ad(1, on=3, vin=VIN))
    load_ads(engine, make_ad(2, on=sold_day, vin=VIN, source=source, status="sold"))
    assert query(LISTING_SQL) == [{"active": True, "status": None, "price": 15_000, "ad_count": 2}]
