"""`carprice crawl --dry-run`, and the selection of the ad for `carprice value URL`."""

import json

import pytest

from carprice.config.searches import Search
from carprice.core.errors import CarpriceError
from carprice.scraper.parsing.document import Page
from carprice.scraper.preview import PagePreview, select_own_ad
from tests.support import mock_pages as pages
from tests.support.mock_pages import Car, generate_cars

AD = {"url": "https://cars.example/ad/700101", "title": "VW Golf"}
OTHER_AD = {"url": "https://cars.example/ad/700202", "title": "VW Polo"}


def test_dry_run_fetches_one_page_and_stores_nothing(carprice, new_site, query):
    site = new_site(generate_cars(30), pages.render_card_results)
    output = carprice("crawl", f"{site.base_url}/cars", "--dry-run", "-a", "market=DE", "-s", "DOWNLOAD_DELAY=0").stdout
    car = site.cars[0]
    [row] = [line.split() for line in output.splitlines() if line.endswith(f"/ad/{car.id}")]
    assert {car.make, str(car.year), str(car.km), str(car.price), "EUR"} <= set(row)
    assert "Extractor: generic" in output
    assert "Ads: 20 of 30" in output
    assert f"Next page: {site.base_url}/cars?page=2" in output
    assert [request.path for request in site.requests] == ["/robots.txt", "/cars"]
    assert query("SELECT 1 FROM ads UNION SELECT 1 FROM runs UNION SELECT 1 FROM searches") == []


def test_value_reads_the_ad_at_a_url(read_only_cli, new_site, trained_ads):
    ad = trained_ads.iloc[0]
    car = Car("a1", ad["make"], ad["model"], int(ad["year"]), 80_000, 15_000)
    site = new_site([car])
    site.render_detail_page = lambda car: pages.render_schema_org_detail_page(car).replace("EUR", "USD")
    [row] = json.loads(read_only_cli("value", f"{site.base_url}/ad/a1", "--format", "json").stdout)
    assert (row["make"], row["year"], row["odometer_km"], row["price"]) == (car.make, car.year, car.km, car.price)
    assert row["low"] < row["value"] < row["high"]
    assert site.requests[-1].headers["User-Agent"].startswith("carprice/")


def test_value_obeys_robots_txt(carprice, new_site):
    site = new_site(generate_cars(1))
    site.robots = "User-agent: carprice\nDisallow: /ad/"
    assert "Disallow: /ad/" in carprice.run_expecting_error("value", f"{site.base_url}/ad/a0")
    assert [request.path for request in site.requests] == ["/robots.txt"]


def build_preview(final_url, *ads):
    return PagePreview(Search(AD["url"]), url=final_url, page=Page(list(ads)))


def test_own_ad_is_selected_among_similar_cars():
    assert select_own_ad(build_preview(AD["url"], OTHER_AD, AD)) == AD


@pytest.mark.parametrize(
    ("preview", "expected_message"),
    [
        (build_preview("https://cars.example/search", AD, OTHER_AD), "shows 2 ads"),
        (build_preview(OTHER_AD["url"], OTHER_AD), "redirects to another ad"),
    ],
)
def test_page_that_is_not_the_requested_ad_is_rejected(preview, expected_message):
    with pytest.raises(CarpriceError, match=expected_message):
        select_own_ad(preview)
