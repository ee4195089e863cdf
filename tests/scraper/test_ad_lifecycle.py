"""Which ads a crawl distinguishes or retires. Each scenario is one site, and all share three real crawls."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from carprice.db.engine import open_database
from carprice.jobs.crawl import accept_crawl, expire_removed_searches
from tests.support.mock_pages import render_html, render_json_ld
from tests.support.mock_site import MockResponse, crawl_in_subprocess

NOT_FOUND = MockResponse("Not found", 404)
TEASER = 99


def get_odometer(index):
    return 20_011 + 1_337 * index


def build_car(index, availability="InStock", price=None, **properties):
    offer = {"price": price or 9_000 + 310 * index, "priceCurrency": "EUR", "availability": availability}
    return {
        "@type": "Car",
        "name": "VW Golf 1.5 TSI",
        "url": f"/ad/{index}",
        "vehicleModelDate": 2018,
        "mileageFromOdometer": {"value": get_odometer(index), "unitCode": "KMT"},
        "offers": offer,
    } | properties


def render_results(cars, next_url=None, total=None, body=""):
    items = [build_car(car) if isinstance(car, int) else car for car in cars]
    results = render_json_ld({"@type": "ItemList", "numberOfItems": total, "itemListElement": items})
    return render_html(results + body + (f'<a rel="next" href="{next_url}">Next</a>' if next_url else ""))


def render_detail(car):
    return render_html(render_json_ld(car))


def redirect_to(path):
    return MockResponse("", 302, {"Location": path})


def build_linked_ads(indices, listed_indices=None):
    links = [{"@type": "ListItem", "url": f"/ad/{index}"} for index in listed_indices or indices]
    return {"/s": render_results(links)} | {f"/ad/{index}": render_detail(build_car(index)) for index in indices}


def build_two_pages(first_cars, second_cars):
    return {"/s": render_results(first_cars, "/s?page=2"), "/s?page=2": render_results(second_cars)}


def build_shared_key_pages(indices, discount=0, **shared_properties):
    cars = [build_car(index, price=12_000 + 100 * index - discount, **shared_properties) for index in indices]
    return build_two_pages(cars[:1], cars[1:])


def build_ref_page(discount):
    return {"/s": render_results(build_car(i, price=9_000 - discount, url=f"/car.php?ref={70 + i}") for i in range(6))}


def build_dealer_pages(discount):
    cars = [build_car(index, price=9_000 - discount, sku=str(1001 + index % 3)) for index in range(6)]
    return {"/s": render_results(cars[:3]), "/other": render_results(cars[3:])}


@dataclass
class Scenario:
    """The routes of the first crawl, those that change afterwards, and the cars that are then expected."""

    routes: dict
    changed_routes: dict
    active: object
    inactive: object = ()
    status: str = "ok"
    paths: tuple = ("/s",)


THREE_PAGES = {
    "/s": render_results(range(4), "/s?page=2"),
    "/s?page=2": render_results(range(4, 8), "/s?page=3"),
    "/s?page=3": render_results(range(8, 12)),
}
LOST_PAGES = {
    "redirect_to_home": {"/s?page=3": redirect_to("/"), "/": render_results([TEASER])},
    "first_page_redirect": {"/s": redirect_to("/"), "/": render_results(range(8))},
    "truncated": {"/s?page=2": THREE_PAGES["/s?page=2"].partition("<a ")[0]},
    "error_heading": {"/s?page=3": render_results([8], body="<h1>Ein Fehler ist aufgetreten</h1>")},
    "teaser_without_list": {"/s?page=3": render_detail(build_car(9))},
    "lost_next_link": {"/s?page=2": render_results(range(4, 8))},
    "failing_probe": {"/s?page=2": render_results(range(4, 8)), "/s?page=3": MockResponse("", 500)},
}
SOLD_ITEMS = [
    build_car(0, "https://schema.org/SoldOut"),
    build_car(1, name="VERKAUFT - VW Golf 1.5 TSI"),
    build_car(2, name="*** SOLD *** VW Golf", offers={}),
    build_car(3, "https://schema.org/Reserved"),
]
SPARSE_ITEMS = [build_car(index, mileageFromOdometer=None) for index in range(3)]
SCENARIOS = {
    **{name: Scenario(THREE_PAGES, routes, range(12), status="incomplete") for name, routes in LOST_PAGES.items()},
    "teaser": Scenario(THREE_PAGES, {"/s?page=3": render_results([TEASER])}, [*range(12), TEASER], (), "incomplete"),
    "shrinks_by_a_page": Scenario(
        THREE_PAGES, {"/s?page=2": render_results(range(4, 7)), "/s?page=3": NOT_FOUND}, range(7), range(7, 12)
    ),
    "last_page_has_a_new_ad": Scenario(
        THREE_PAGES,
        {
            "/s": render_results(range(4, 8), "/s?page=2"),
            "/s?page=2": render_results(range(8, 12), "/s?page=3"),
            "/s?page=3": render_results([12]),
        },
        range(4, 13),
        range(4),
    ),
    "three_to_one": Scenario({"/s": render_results(range(3))}, {"/s": render_results([1])}, [1], [0, 2]),
    "one_ad_gone": Scenario({"/s": render_detail(build_car(0, url="/s"))}, {"/s": MockResponse("", 410)}, [], [0]),
    "many_ads_gone": Scenario(
        {"/s": render_results(range(3))}, {"/s": MockResponse("", 410)}, range(3), status="failed"
    ),
    "sold_items": Scenario(
        {"/s": render_results(range(6), total=7)},
        {"/s": render_results([*SOLD_ITEMS, 4, 5], total=7)},
        [3, 4, 5],
        [0, 1, 2],
        "incomplete",
    ),
    "sold_as_price": Scenario(
        {"/s": render_results(range(6))},
        {"/s": render_results([*(build_car(index, price="SOLD") for index in range(5)), 5])},
        [5],
        range(5),
    ),
    "sold_detail_page": Scenario(build_linked_ads(range(3)), {"/ad/0": render_detail(SOLD_ITEMS[0])}, [1, 2], [0]),
    "sold_behind_sparse_items": Scenario(
        build_linked_ads(range(3)) | {"/s": render_results(SPARSE_ITEMS)},
        {
            "/s": render_results(
                [SPARSE_ITEMS[0] | {"name": "VW Golf"}, SPARSE_ITEMS[1] | {"name": "SOLD - VW Golf"}, SPARSE_ITEMS[2]]
            ),
            "/ad/0": render_detail(SOLD_ITEMS[0]),
        },
        [2],
        [0, 1],
    ),
    "redirect_to_listed_ad": Scenario(build_linked_ads(range(3)), {"/ad/0": redirect_to("/ad/2")}, range(3)),
    "redirect_to_unlisted_ad": Scenario(
        build_linked_ads(range(4), range(3)), {"/ad/0": redirect_to("/ad/3")}, range(3)
    ),
    "surrogate": Scenario({"/s": render_results([build_car(0, name="VW Golf \ud83d"), 1])}, {}, range(2)),
    "ref_is_an_id": Scenario(build_ref_page(0), build_ref_page(500), range(6)),
    "two_dealers": Scenario(build_dealer_pages(0), build_dealer_pages(500), range(6), paths=("/s", "/other")),
    "shared_sku": Scenario(
        build_shared_key_pages([0, 1], sku="7"), build_shared_key_pages([1, 0], 500, sku="7"), range(2)
    ),
    "shared_url": Scenario(
        build_shared_key_pages([0, 1], url="/stock"), build_shared_key_pages([1, 0], 500, url="/stock"), range(2)
    ),
    "reused_sku": Scenario(
        {"/s": render_results([build_car(0, sku="7"), 1])},
        {"/s": render_results([build_car(2, sku="7", name="Fiat Panda", vehicleModelDate=2011), 1])},
        [1, 2],
        [0],
    ),
    # The first release dropped `ref`, so it stored these ads with no URL.
    "gains_a_url": Scenario(
        {"/s": render_results(build_car(index, price=9_000, url=None) for index in range(6))},
        build_ref_page(500),
        range(6),
    ),
    "sku_becomes_unique": Scenario(
        {"/s": render_results([build_car(0, sku="7"), build_car(1, sku="7")])},
        {"/s": render_results([build_car(0, sku="7")])},
        [0],
        [1],
    ),
    "sku_becomes_shared": Scenario(
        {"/s": render_results([build_car(0, sku="7")])},
        {"/s": render_results([build_car(1, sku="7"), build_car(0, sku="7")])},
        range(2),
    ),
    "url_becomes_shared": Scenario(
        {"/s": render_results([build_car(0, url="/stock")])},
        {"/s": render_results([build_car(1, url="/stock"), build_car(0, url="/stock")])},
        range(2),
    ),
    "changed_keys": Scenario(
        {"/s": render_results(build_car(index, url=f"/ad/{index}?pos={index}") for index in range(6))},
        {"/s": render_results(build_car(index, url=f"/ad/{index}?pos={index + 1}") for index in range(6))},
        range(6),
    ),
}


def serve_routes(site, routes):
    def get_response(request):
        response = routes.get(request.path + "".join(f"?{name}={value}" for name, value in request.query), NOT_FOUND)
        return MockResponse(response) if isinstance(response, str) else response

    site.override_response = get_response


def read_ads(engine, site):
    with engine.connect() as connection:
        query = text("SELECT * FROM ads WHERE source = :source ORDER BY odometer_km")
        return connection.execute(query, {"source": site.source}).all()


def get_states(ads):
    return [(ad.odometer_km, ad.active) for ad in ads]


@pytest.fixture(scope="module")
def crawls(new_site, settings_factory):
    settings = settings_factory()
    engine = open_database(settings)
    sites = {name: new_site() for name in SCENARIOS}
    searches = [sites[name].search(path) for name, scenario in SCENARIOS.items() for path in scenario.paths]
    results = []
    ads = []
    for crawl_index in range(3):
        for name, scenario in SCENARIOS.items():
            serve_routes(sites[name], scenario.routes | (scenario.changed_routes if crawl_index else {}))
        results_by_url = {result.search: result for result in crawl_in_subprocess(settings, searches)}
        results.append({name: results_by_url[f"{site.base_url}/s"] for name, site in sites.items()})
        ads.append({name: read_ads(engine, site) for name, site in sites.items()})
    yield SimpleNamespace(engine=engine, sites=sites, results=results, ads=ads)
    engine.dispose()


@pytest.mark.parametrize("name", SCENARIOS)
def test_ad_states_match_after_the_change_and_after_the_next_crawl(crawls, name):
    scenario = SCENARIOS[name]
    indices = sorted([*scenario.active, *scenario.inactive])
    expected_states = [(get_odometer(index), index in scenario.active) for index in indices]
    for crawl_index in (1, 2):
        result = crawls.results[crawl_index][name]
        assert result.status == scenario.status, result.format_summary()
        assert get_states(crawls.ads[crawl_index][name]) == expected_states
    assert [crawls.results[crawl_index][name].retired for crawl_index in (1, 2)] == [len(scenario.inactive), 0]


@pytest.mark.parametrize("name", ["ref_is_an_id", "gains_a_url", "two_dealers", "shared_sku", "shared_url"])
def test_each_car_gets_its_own_price_change(crawls, name):
    expected_prices = [(ad.ad_id, ad.price - 500) for ad in crawls.ads[0][name]]
    assert [(ad.ad_id, ad.price) for ad in crawls.ads[1][name]] == expected_prices


def test_sold_items_keep_their_price_and_reserved_is_stored(crawls):
    ads = crawls.ads[2]["sold_items"]
    assert [ad.inactive_reason or ad.status for ad in ads] == ["sold", "sold", "sold", "reserved", None, None]
    assert [ad.price for ad in ads] == [ad.price for ad in crawls.ads[0]["sold_items"]]


def test_accepting_a_suspect_page_retires_the_missing_ads(crawls):
    result = crawls.results[2]["redirect_to_home"]
    assert "redirects to another page" in result.reason
    assert f"carprice accept {result.run_id}" in result.reason
    assert accept_crawl(crawls.engine, result.run_id) == 4


def test_ads_of_a_removed_search_expire_after_30_days(new_site, settings, query):
    site = new_site()
    engine = open_database(settings)
    kept = site.search("/kept")
    removed = site.search("/removed")
    serve_routes(site, {"/kept": render_results([0, 1, 2]), "/removed": render_results([1, 2, 3])})
    crawl_in_subprocess(settings, [kept, removed])

    def backdate_removed_search(day_count):
        query(f"UPDATE searches SET crawled_at = now() - interval '{day_count} days' WHERE url LIKE '%/removed'")

    backdate_removed_search(29)
    serve_routes(site, {"/kept": render_results([0, 1])})
    crawl_in_subprocess(settings, [kept])
    assert all(ad.active for ad in read_ads(engine, site))

    backdate_removed_search(31)
    assert expire_removed_searches(engine, replace(settings, searches=(kept, removed))) == 0
    crawl_in_subprocess(settings, [kept])
    assert [ad.active for ad in read_ads(engine, site)] == [True, True, False, False]
    engine.dispose()
