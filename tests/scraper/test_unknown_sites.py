"""Two crawls of sites that have no parser. All scenarios share each crawl's process."""

import json
from functools import partial
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from carprice.db.engine import open_database
from tests.support import mock_pages as pages
from tests.support.mock_pages import generate_cars
from tests.support.mock_site import MockResponse, crawl_in_subprocess

API_PAGE_SIZE = 10
DESCRIPTION = "Ask for Zebedee at the gate"
SHELL = pages.render_html('<div id="root"></div><script src="/app.js"></script>')


def serve_json_api(site, paging):
    """Serve the cars of `site` at /api, paged by "offset" or by "cursor"."""

    def get_response(request):
        start = int(dict(request.query).get(paging, "0").removeprefix("c"))
        end = start + API_PAGE_SIZE
        cursor = f"c{end}" if end < len(site.cars) else None
        fields = {"offset": start, "total": len(site.cars)} if paging == "offset" else {"nextCursor": cursor}
        body = json.dumps({"items": list(map(pages.build_state_record, site.cars[start:end])), **fields})
        return request.path == "/api" and MockResponse(body, headers={"Content-Type": "application/json"})

    site.override_response = get_response


def render_described_results(cars, total, page_count, next_url):
    details = {"description": DESCRIPTION, "equipment": ["Heated seats", "Sunroof"]}
    return pages.render_next_data({"items": [pages.build_state_record(car) | details for car in cars], "total": total})


def render_two_price_results(cars, total, page_count, next_url):
    second_prices = (
        f'<p class="x3">{pages.format_german_number(car.price + car.km % 999 - 500)} €</p></li>' for car in cars
    )
    cards = (
        pages.render_card(car).removesuffix("</li>") + price for car, price in zip(cars, second_prices, strict=True)
    )
    return pages.render_html(f"<ul>{''.join(cards)}</ul>")


def render_alternating_results(cars, total, page_count, next_url):
    """Render the last page in another layout, as a site in an A/B test may."""
    render = pages.render_state_results if next_url else pages.render_redesigned_card_results
    return render(cars, total, page_count, next_url)


@pytest.fixture(scope="module")
def crawls(new_site, settings_factory, tmp_path_factory):
    renderers = {
        "offset": None,
        "cursor": None,
        "alternating": render_alternating_results,
        "sparse": partial(pages.render_card_results, sparse=True),
        "described": render_described_results,
        "two_prices": render_two_price_results,
        "shell": lambda *_: SHELL,
    }
    sites = {name: new_site(generate_cars(28, name), render) for name, render in renderers.items()}
    for paging in ("offset", "cursor"):
        serve_json_api(sites[paging], paging)
    sites["sparse"].render_detail_page = pages.render_plain_detail_page
    searches = [site.search("/cars" if site.render_results else "/api") for site in sites.values()]
    settings = settings_factory()
    feed_path = tmp_path_factory.mktemp("feed") / "ads.jsonl"
    first = crawl_in_subprocess(settings, searches, scrapy_settings={"FEEDS": {str(feed_path): {"format": "jsonl"}}})
    for site in sites.values():
        del site.cars[3]
        site.requests.clear()
    second = crawl_in_subprocess(settings, searches)
    engine = open_database(settings)
    with engine.connect() as connection:
        ads = connection.execute(text("SELECT * FROM ads")).mappings().all()
    engine.dispose()
    return SimpleNamespace(
        sites=sites,
        results=dict(zip(sites, zip(first, second, strict=True), strict=True)),
        ads={name: [ad for ad in ads if ad["source"] == site.source] for name, site in sites.items()},
        feed=feed_path.read_text(),
    )


@pytest.mark.parametrize("scenario", ["offset", "cursor", "alternating", "sparse", "described"])
def test_every_page_is_stored_and_a_sold_car_is_retired(crawls, scenario):
    summaries = [(result.status, result.new, result.retired) for result in crawls.results[scenario]]
    assert summaries == [("ok", 28, 0), ("ok", 0, 1)], crawls.results[scenario]
    stored = {(ad["make"], ad["year"], ad["odometer_km"], ad["price"]) for ad in crawls.ads[scenario] if ad["active"]}
    assert stored == {(car.make, car.year, car.km, car.price) for car in crawls.sites[scenario].cars}
    assert crawls.sites[scenario].get_fetched_ad_ids() == []


@pytest.mark.parametrize(("scenario", "expected_advice"), [("two_prices", "price = '"), ("shell", "render = true")])
def test_unreadable_page_fails_with_advice_and_stores_nothing(crawls, scenario, expected_advice):
    result = crawls.results[scenario][0]
    assert result.failed
    assert expected_advice in result.reason
    assert "Error(" not in result.reason
    assert crawls.ads[scenario] == []


def test_equipment_is_stored_and_the_description_is_not(crawls):
    stored = str([dict(ad) for ad in crawls.ads["described"]])
    for output in (stored, crawls.feed):
        assert "sunroof" in output.lower()
        assert "Zebedee" not in output
