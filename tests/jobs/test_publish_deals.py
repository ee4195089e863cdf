from datetime import timedelta

import pytest

from carprice.db.schema.deals import CURRENT_DEALS_SQL, UNCACHED_MARKETS_SQL
from carprice.jobs import import_maintenance
from carprice.jobs.publish_deals import refresh_deal_cache
from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market

NEXT_DAY = DAY + timedelta(days=1)


def test_deals_are_the_same_with_and_without_the_cache_after_each_change(engine, tmp_path, query):
    def check_deals(expected_uncached_markets):
        assert sorted(row["market"] for row in query(UNCACHED_MARKETS_SQL)) == expected_uncached_markets
        deals = query("SELECT * FROM deals ORDER BY listing_id")
        assert deals == query(f"{CURRENT_DEALS_SQL} ORDER BY listing_id")
        return deals

    def check_and_refresh(expected_uncached_markets):
        deals = check_deals(expected_uncached_markets)
        for market in ("CA", "US"):
            refresh_deal_cache(engine, market)
        assert check_deals([]) == deals
        return deals

    ads = generate_ads(100)
    import_ads(engine, tmp_path, ads)
    import_ads(engine, tmp_path, generate_ads(12, first=1000), market="CA", source="other")
    retrain_test_market(engine)
    retrain_test_market(engine, "CA")
    first_deals = check_and_refresh(["CA", "US"])
    assert first_deals

    import_ads(engine, tmp_path, ads, as_of=NEXT_DAY)
    assert {deal["last_seen"].date() for deal in check_and_refresh(["CA", "US"])} == {NEXT_DAY}

    retrain_test_market(engine, "CA")
    check_and_refresh(["CA"])

    price_cut = import_ads(engine, tmp_path, ads.assign(price=ads["price"] * 9 // 10), as_of=DAY + timedelta(days=2))
    assert len(check_and_refresh(["CA", "US"])) > len(first_deals)

    retrain_test_market(engine, force=True)
    check_and_refresh(["US"])
    import_maintenance.undo_import(engine, price_cut.run_id)
    check_deals(["US"])


@pytest.mark.parametrize("condition", ["true", "market = 'US'"])
def test_best_deals_can_be_read_in_index_order(query, condition):
    explain_sql = f"EXPLAIN SELECT * FROM deals WHERE {condition} ORDER BY discount DESC LIMIT 10"
    query("INSERT INTO cached_deals (market, discount) SELECT 'US', n / 1e5 FROM generate_series(1, 20000) AS n")
    query("INSERT INTO valued_markets (market, valued_at, listings) VALUES ('US', now(), 0)")
    query("ANALYZE cached_deals, valued_markets")

    assert "cached_deals_discount_idx" in str(query(explain_sql))
