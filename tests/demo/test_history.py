from carprice.demo import open_demo_sources
from carprice.jobs.import_file import import_file


def test_demo_files_hold_ended_ads_price_cuts_auction_prices_and_own_stock(engine, query, tmp_path):
    with open_demo_sources(tmp_path) as demo:
        for path, options in demo.files.items():
            import_file(engine, path, options)

    [log] = query(
        """SELECT count(*) AS ad_count, count(*) FILTER (WHERE NOT active) AS ended_count,
            max(last_seen)::date - min(first_seen)::date AS day_count,
            min(last_seen) FILTER (WHERE active) = max(last_seen) AS is_current
        FROM ads WHERE source = 'synthetic-marketplace'"""
    )
    assert log["ad_count"] == 1000
    assert 500 < log["ended_count"] < 900
    assert log["day_count"] > 120
    assert log["is_current"]
    cut_ads = query(
        "SELECT 1 FROM price_history JOIN ads USING (ad_id) WHERE active AND price_history.price > ads.price"
    )
    assert len(cut_ads) > 50
    assert len(query("SELECT 1 FROM listings WHERE price_kind = 'auction'")) == 400
    stock = query("SELECT * FROM stock_valuations")
    assert len(stock) == 40
    assert all(car["cost"] and car["reconditioning"] for car in stock)
    assert max(car["days_on_market"] for car in stock) > 60
    assert query("SELECT 1 FROM listings WHERE city IS NOT NULL AND latitude IS NULL") == []
