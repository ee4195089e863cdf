"""Sites that change after their first crawl. All scenarios share three real crawls."""

import gzip
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.db.engine import open_database
from carprice.jobs.crawl import accept_crawl
from carprice.jobs.import_file import import_file
from tests.support import mock_pages as pages
from tests.support.mock_pages import generate_cars
from tests.support.mock_site import MockResponse, crawl_in_subprocess

ERROR_PAGES = {
    "server_error": MockResponse("Oops", 500),
    "forbidden": MockResponse("No", 403),
    "challenge": MockResponse(pages.CHALLENGE),
    "redesign": MockResponse(pages.REDESIGN),
    "blank": MockResponse(""),
    "binary": MockResponse(b"\x89PNG\0\0", headers={"Content-Type": "image/png"}),
}
DETAIL_RESPONSES = {
    "detail_missing": MockResponse("Gone", 404),
    "detail_blocked": MockResponse(pages.CHALLENGE, 403),
    "detail_of_another_car": MockResponse("", 302, {"Location": "/other"}),
}
CHANGES = ["count", "emptied", "prices_lost", "rates", "language", "capped", "overlap", "imported", "one_on_request"]


def serve_sitemap(site, request):
    if request.path == "/sitemap.xml":
        return MockResponse(f"<sitemapindex><sitemap><loc>{site.base_url}/stock.xml.gz</loc></sitemap></sitemapindex>")
    if request.path == "/stock.xml.gz":
        entries = [(f"/ad/{car.id}", car.price) for car in site.cars] + [("/about", 1)]
        urls = "".join(f"<url><loc>{site.base_url}{path}</loc><lastmod>{day}</lastmod></url>" for path, day in entries)
        return MockResponse(
            gzip.compress(f"<urlset>{urls}</urlset>".encode()), headers={"Content-Type": "application/gzip"}
        )
    return request.path == "/about" and MockResponse(pages.render_html("About us"))


def serve_in_english(site, request):
    if request.page and ("lang", "en") not in request.query:
        return MockResponse("", 302, {"Location": f"/cars?lang=en&page={request.page}"})
    return request.page and MockResponse(
        site.get_default_response(request).body.replace(".", ",").replace("Automatik", "Automatic")
    )


def serve_detail_pages(response, request):
    if request.path == "/other":
        return MockResponse(pages.render_schema_org_detail_page(pages.Car("other", "Fiat", "Panda", 2005, 1_001, 900)))
    return request.path.startswith("/ad/") and response


def apply_changes(sites):
    for name, response in ERROR_PAGES.items():
        sites[name].override_response = lambda request, response=response: request.page == 2 and response
    for name, response in DETAIL_RESPONSES.items():
        sites[name].override_response = partial(serve_detail_pages, response)
    for name in [*DETAIL_RESPONSES, "sparse", "sitemap"]:
        sites[name].cars[0].price -= 500
    for name in ("sparse", "sitemap"):
        sites[name].cars[-1:] = generate_cars(1, "new")
    del sites["count"].cars[10:]
    sites["emptied"].cars.clear()
    sites["prices_lost"].cars = [replace(car, price=None) for car in sites["prices_lost"].cars[:-1]]
    sites["rates"].cars = [replace(car, price=car.price // 4) for car in sites["rates"].cars]
    sites["language"].override_response = partial(serve_in_english, sites["language"])
    sites["capped"].page_cap = 1
    sites["capped"].filters_by_price = False
    sites["one_on_request"].cars[0].price = "on request"
    # One car leaves the narrower search by a price rise, and another is sold.
    cheap = [car for car in sites["overlap"].cars if car.price <= 30_000]
    cheap[0].price = 30_010
    sites["overlap"].cars.remove(cheap[1])


@pytest.fixture(scope="module")
def crawls(new_site, settings_factory, tmp_path_factory):
    sites = {name: new_site(generate_cars(25, name)) for name in [*ERROR_PAGES, *CHANGES]}
    sites |= {
        name: new_site(generate_cars(25, name), pages.render_sparse_results) for name in [*DETAIL_RESPONSES, "sparse"]
    }
    sites["one_on_request"].render_results = pages.render_schema_org_results
    sites["sitemap"] = new_site(generate_cars(25, "sitemap"))
    sites["sitemap"].override_response = partial(serve_sitemap, sites["sitemap"])
    searches = {name: site.search("/sitemap.xml" if name == "sitemap" else "/cars") for name, site in sites.items()}
    searches["narrower"] = sites["overlap"].search("/cars?priceto=30000")
    settings = settings_factory()
    engine = open_database(settings)

    def run_crawl(*names):
        selected = {name: searches[name] for name in names or searches}
        return dict(zip(selected, crawl_in_subprocess(settings, list(selected.values())), strict=True))

    def read_ads(name):
        columns = "source_id, active, price, title, make, model, year, odometer_km, power_kw"
        with engine.connect() as connection:
            rows = connection.execute(text(f"SELECT {columns} FROM ads WHERE source = :s"), {"s": sites[name].source})
            return {row.source_id: row._asdict() for row in rows}

    assert {result.format_summary() for result in run_crawl().values() if result.status != "ok"} == set()
    before = {name: read_ads(name) for name in sites}
    first_fetches = {name: site.get_fetched_ad_ids() for name, site in sites.items()}
    for site in sites.values():
        site.requests.clear()
    apply_changes(sites)
    saved = tmp_path_factory.mktemp("saved") / "ad.html"
    saved.write_text(pages.render_schema_org_detail_page(replace(sites["imported"].cars[0], price=50_000)))
    import_file(engine, saved, ImportOptions(market="DE", source=sites["imported"].source), datetime.now(UTC))
    assert read_ads("imported")["imported0"]["price"] == 50_000
    results = run_crawl()
    after = {name: read_ads(name) for name in sites}
    yield SimpleNamespace(**locals())
    engine.dispose()


def get_inactive_ids(ads):
    return {key for key, ad in ads.items() if not ad["active"]}


@pytest.mark.parametrize("name", [*ERROR_PAGES, "count", "emptied", "prices_lost", "rates"])
def test_a_broken_site_fails_its_search_and_changes_no_ad(crawls, name):
    assert crawls.results[name].failed
    assert len(crawls.before[name]) == 25
    assert crawls.after[name] == crawls.before[name]


def test_anomaly_is_described_in_the_result(crawls):
    assert "15 of its 25 ads are missing" in crawls.results["count"].reason
    assert "0% of its ads have their price" in crawls.results["prices_lost"].reason
    assert "prices moved" in crawls.results["rates"].reason


def test_a_cap_that_cannot_be_split_retires_none(crawls):
    assert (crawls.results["capped"].status, crawls.results["capped"].unread) == ("incomplete", 5)
    assert crawls.after["capped"] == crawls.before["capped"]


def test_a_redirect_to_another_language_changes_no_number(crawls):
    assert crawls.results["language"].status == "ok"
    assert crawls.after["language"] == crawls.before["language"]
    assert not any("Accept-Language" in request.headers for request in crawls.sites["language"].requests)


@pytest.mark.parametrize("name", DETAIL_RESPONSES)
def test_listed_ad_keeps_its_values_if_its_detail_page_fails(crawls, name):
    before = crawls.before[name]
    discounted_id = f"{name}0"
    assert crawls.results[name].status == "ok"
    assert "Comfort" in before[discounted_id]["title"]
    assert crawls.after[name] == before | {
        discounted_id: before[discounted_id] | {"price": before[discounted_id]["price"] - 500}
    }


@pytest.mark.parametrize("name", ["sparse", "sitemap"])
def test_only_new_and_changed_ads_have_detail_requests(crawls, name):
    site = crawls.sites[name]
    after = crawls.after[name]
    assert len(crawls.first_fetches[name]) == 25
    assert site.get_fetched_ad_ids() == ["new0", f"{name}0"]
    assert "/about" not in [request.path for request in site.requests]
    assert get_inactive_ids(after) == {f"{name}24"}
    assert all((after[car.id]["price"], after[car.id]["odometer_km"]) == (car.price, car.km) for car in site.cars)


def test_complete_items_need_no_detail_page(crawls):
    assert crawls.first_fetches["overlap"] == crawls.sites["overlap"].get_fetched_ad_ids() == []


def test_an_ad_is_retired_only_when_every_search_that_found_it_misses_it(crawls):
    active_ids = {car.id for car in crawls.sites["overlap"].cars}
    assert get_inactive_ids(crawls.after["overlap"]) == crawls.before["overlap"].keys() - active_ids != set()


def test_price_overwritten_by_an_import_is_restored(crawls):
    assert crawls.after["imported"]["imported0"]["price"] == crawls.sites["imported"].cars[0].price


def test_single_ad_that_loses_its_price_is_accepted(crawls):
    assert crawls.results["one_on_request"].status == "ok"
    assert crawls.after["one_on_request"]["one_on_request0"]["price"] is None


def test_accept_confirms_a_crawl_with_an_anomaly(crawls):
    pending = crawls.results["count"]
    assert f"carprice accept {pending.run_id}" in pending.reason
    assert accept_crawl(crawls.engine, pending.run_id) == 15
    assert accept_crawl(crawls.engine, crawls.results["rates"].run_id) == 0
    with pytest.raises(CarpriceError, match="has nothing pending confirmation"):
        accept_crawl(crawls.engine, pending.run_id)
    crawls.sites["emptied"].cars = generate_cars(25, "emptied")
    assert [result.status for result in crawls.run_crawl("count", "rates", "emptied").values()] == ["ok"] * 3
    assert len(get_inactive_ids(crawls.read_ads("count"))) == 15
    assert crawls.read_ads("rates")["rates0"]["price"] == crawls.sites["rates"].cars[0].price
    # The site has recovered, so its anomaly can no longer be accepted.
    with pytest.raises(CarpriceError):
        accept_crawl(crawls.engine, crawls.results["emptied"].run_id)
    assert get_inactive_ids(crawls.read_ads("emptied")) == set()
