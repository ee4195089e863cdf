from datetime import date
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from parsel import Selector

from benchmarks.markets import generate_market_batches, write_market
from carprice.config.import_options import ImportOptions
from carprice.demo import open_demo_sources
from carprice.demo.synthetic_market import SyntheticMarket
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.parsing.vin import normalize_vins
from carprice.ingest.readers import read_file
from carprice.scraper.parsing.saved_pages import read_saved_page

DAY = date(2025, 6, 2)


def read_cleaned_cars(path):
    cleaner = Cleaner(ImportOptions(market="US"), file_name=path.name)
    return pa.concat_tables(cleaner.clean(records).cars for records in read_file(path)).to_pandas()


def test_the_seed_determines_the_ads():
    ads = SyntheticMarket(DAY).generate_ads(500)
    pd.testing.assert_frame_equal(ads, SyntheticMarket(DAY).generate_ads(500))
    assert not ads["price"].equals(SyntheticMarket(DAY, seed=1).generate_ads(500)["price"])


def test_each_car_has_a_unique_valid_vin_across_batches():
    market = SyntheticMarket(DAY, vin_share=1)
    ads = pd.concat([market.generate_ads(2000), market.generate_ads(2000, first_id=900_000)])
    assert normalize_vins(pa.array(ads["vin"].tolist())).null_count == 0
    assert ads["vin"].nunique() == ads["car"].nunique() == 3800


def test_prices_follow_the_value_and_its_drift():
    ads = SyntheticMarket(DAY, day_count=365, monthly_drift=0.01).generate_ads(5000)
    ads_without_drift = SyntheticMarket(DAY, day_count=365).generate_ads(5000)
    months = (ads["seen"] - ads["seen"].max()).dt.days / 30.44
    assert np.polyfit(months, np.log(ads["value"] / ads_without_drift["value"]), 1)[0] == pytest.approx(0.01, abs=0.001)
    price_ratios = (ads["price"] / ads["value"]).groupby(ads["bargain"]).median()
    assert price_ratios.to_dict() == pytest.approx({False: 1, True: 0.8}, abs=0.02)


def test_cleaning_a_benchmark_file_recovers_the_ground_truth(tmp_path):
    write_market(tmp_path / "market.csv", 3000)
    [truth] = generate_market_batches(3000)
    cars = read_cleaned_cars(tmp_path / "market.csv")
    for field in ("make", "model", "year"):
        assert cars[field].tolist() == truth[field].tolist()
    has_price = cars["price"].notna()
    assert has_price.mean() > 0.98
    assert cars["price"][has_price].tolist() == truth["price"][has_price].tolist()


def test_the_next_day_changes_only_the_requested_share(tmp_path):
    write_market(tmp_path / "first.csv", 4000)
    write_market(tmp_path / "second.csv", 4000, changed=0.1)
    first, second = (
        pd.read_csv(tmp_path / name, index_col="id", keep_default_na=False).drop(columns="scraped_at")
        for name in ("first.csv", "second.csv")
    )
    common_ids = first.index.intersection(second.index)
    changed_shares = (first.loc[common_ids] != second.loc[common_ids]).mean()
    assert len(second) == 4000
    assert len(common_ids) / 4000 == pytest.approx(0.95, abs=0.01)
    assert changed_shares[changed_shares > 0].to_dict() == pytest.approx({"price": 0.05}, abs=0.015)


def test_the_demo_site_and_files_contain_every_ad(tmp_path):
    fetch = build_opener(ProxyHandler({})).open
    with open_demo_sources(tmp_path) as demo:
        online_ads = []
        url = demo.search_url
        while url:
            page = fetch(url).read()
            online_ads += Selector(page.decode()).css("li::text").getall()
            assert read_saved_page(page, "search.html").cells["price"].null_count == 0
            next_path = Selector(page.decode()).css("link[rel=next]::attr(href)").get()
            url = next_path and urljoin(url, next_path)
        assert b"User-agent" in fetch(urljoin(demo.search_url, "/robots.txt")).read()
        with pytest.raises(HTTPError):
            fetch(demo.search_url + "?page=99")
    paths = {path.name.split("-")[1]: path for path in demo.files}
    inventory_cars, classified_cars = (read_cleaned_cars(paths[name]) for name in ("dealer", "newspaper"))
    assert (len(online_ads), len(inventory_cars), len(classified_cars)) == (1188, 260, 12)
    assert (
        pd.concat([inventory_cars, classified_cars])[["model", "year", "odometer_km", "price"]].notna().all(axis=None)
    )
