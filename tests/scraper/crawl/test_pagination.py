"""The paginator against the mock site, without Scrapy."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carprice.scraper.crawl.pagination import Paginator
from carprice.scraper.crawl.robots_rules import RobotsRules
from carprice.scraper.items import PreviousCrawlState
from carprice.scraper.parsing.document import Document
from carprice.scraper.sites.registry import parse_result_page
from tests.support import mock_pages as pages
from tests.support.mock_pages import generate_cars
from tests.support.mock_site import MockResponse

PRICE_FILTER = ("pricefrom", "priceto")


def paginate(site, search=None, active_keys=frozenset()):
    paginator = Paginator(search or site.search(), PreviousCrawlState(active_keys=active_keys))
    paginator.robots_rules = RobotsRules(site.robots)
    while url := paginator.next_url:
        assert paginator.robots_rules.is_allowed(url)
        response = site.handle_request(url)
        if response.status == 404:
            paginator.handle_missing_page("HTTP 404")
        else:
            site_parser, page = parse_result_page(Document(response.body, url), paginator.search)
            paginator.process_page(page, site_parser)
        paginator.check_completeness()
    return paginator


def get_ids(cars):
    return {car.id for car in cars}


def is_complete(paginator, cars):
    return (paginator.failure_reason, paginator.incomplete_reason, paginator.unread_count) == (
        None,
        None,
        0,
    ) and paginator.keys >= get_ids(cars)


@pytest.mark.parametrize(
    "render_results", [pages.render_autoscout24_results, pages.render_schema_org_results, pages.render_sparse_results]
)
@pytest.mark.parametrize("car_count", [0, 1, 20, 21, 65])
def test_each_page_is_requested_once(new_site, render_results, car_count):
    site = new_site(generate_cars(car_count), render_results)
    assert is_complete(paginate(site), site.cars)
    assert [request.page for request in site.requests] == list(range(1, max(math.ceil(car_count / 20), 1) + 1))


def test_repeated_filters_are_kept_and_page_is_set_once(new_site):
    site = new_site(generate_cars(200))
    paginator = paginate(site, site.search("/cars?make=BMW&page=3&make=Audi&note=a%2Cb"))
    assert paginator.keys == get_ids(car for car in site.cars if car.make in ("BMW", "Audi"))
    filters = [("make", "BMW"), ("make", "Audi"), ("note", "a,b")]
    assert [request.query for request in site.requests[:3]] == [
        filters,
        [*filters, ("page", "2")],
        [*filters, ("page", "3")],
    ]


def test_promoted_ads_neither_end_the_search_nor_hide_a_cap(new_site):
    site = new_site(generate_cars(43), page_cap=2)
    site.promoted_cars = site.cars[:3]
    assert is_complete(paginate(site), site.cars)


@pytest.mark.parametrize(
    ("render_results", "page_size"),
    [
        (pages.render_autoscout24_results, 20),
        (pages.render_autoscout24_results, 7),
        (pages.render_schema_org_results, 10),
    ],
)
def test_a_search_past_the_page_cap_is_split_by_price(new_site, render_results, page_size):
    site = new_site(generate_cars(300), render_results, page_size, page_cap=3)
    assert is_complete(paginate(site, site.search(price_filter=PRICE_FILTER)), site.cars)
    assert len(site.requests) < 2.5 * 300 / page_size


@pytest.mark.parametrize("response_past_cap", [MockResponse("Not found", 404), None])
def test_unannounced_page_cap_is_detected(new_site, response_past_cap):
    def render_uncapped(cars, total, page_count, next_url):
        return pages.render_autoscout24_results(cars, total, math.ceil(total / 20), next_url)

    site = new_site(generate_cars(150), render_uncapped, page_cap=3)
    site.override_response = lambda request: request.page > 3 and response_past_cap
    assert is_complete(paginate(site), site.cars)


def test_splitting_stays_inside_the_users_own_price_range(new_site):
    site = new_site(generate_cars(300), page_cap=2)
    paginator = paginate(site, site.search("/cars?pricefrom=10000&priceto=30000"))
    assert paginator.keys == get_ids(car for car in site.cars if 10_000 <= car.price <= 30_000)
    assert paginator.incomplete_reason is None


def test_cap_without_a_price_filter_reports_unread_ads(new_site):
    paginator = paginate(new_site(generate_cars(61), pages.render_schema_org_results, page_cap=3))
    assert paginator.incomplete_reason
    assert (len(paginator.keys), paginator.unread_count) == (60, 1)


def test_ignored_price_filter_undoes_the_split(new_site):
    site = new_site(generate_cars(100), page_cap=2)
    site.filters_by_price = False
    paginator = paginate(site)
    assert (paginator.unread_count, len(site.requests)) == (60, 5)


def test_pages_that_robots_txt_disallows_are_reached_by_price_splits(new_site):
    site = new_site(generate_cars(150))
    site.robots = "User-agent: *\nDisallow: /*page=3"
    assert is_complete(paginate(site), site.cars)


@pytest.mark.parametrize(
    ("page_cap", "patterns"), [(2, ["/*price"]), (4, ["/*price", "/*page=3"]), (9, ["/*price", "/*page=3"])]
)
def test_search_that_robots_txt_limits_reads_each_page_once_and_names_the_rules(new_site, page_cap, patterns):
    site = new_site(generate_cars(150), page_cap=page_cap)
    site.robots = "User-agent: *" + "".join(f"\nDisallow: {pattern}" for pattern in patterns)
    paginator = paginate(site, active_keys={"sold"})
    assert [request.page for request in site.requests] == [1, 2]
    assert (paginator.failure_reason, paginator.unread_count) == (None, 110)
    assert all(f'"Disallow: {pattern}"' in paginator.incomplete_reason for pattern in patterns)


def test_more_cars_at_one_price_than_the_cap_are_reported(new_site):
    site = new_site([replace(car, price=9_990) for car in generate_cars(50)] + generate_cars(30, "b"), page_cap=2)
    paginator = paginate(site)
    assert paginator.incomplete_reason
    assert paginator.unread_count == 80 - len(paginator.keys) == 10


def test_cars_with_no_price_that_splitting_cannot_reach_are_reported(new_site):
    site = new_site(generate_cars(100), page_cap=2)
    site.cars[-1].price = None
    assert paginate(site).unread_count == 1


def test_a_page_with_no_new_ad_ends_the_search_as_incomplete(new_site):
    site = new_site()
    site.override_response = lambda request: MockResponse(
        pages.render_autoscout24_results(generate_cars(20), 2093, 108, None)
    )
    paginator = paginate(site)
    assert "no new ad" in paginator.incomplete_reason
    assert (len(site.requests), paginator.unread_count) == (2, 2073)


@pytest.mark.parametrize("render_results", [pages.render_autoscout24_results, pages.render_schema_org_results])
def test_empty_page_in_the_middle_reports_unread_ads(new_site, render_results):
    site = new_site(generate_cars(70), render_results)
    site.override_response = lambda request: request.page == 2 and MockResponse(render_results([], 0, 0, None))
    site.filters_by_price = False
    assert paginate(site).unread_count == 50


def test_a_first_page_that_counts_ads_and_shows_none_fails(new_site):
    site = new_site()
    site.override_response = lambda request: MockResponse(pages.render_autoscout24_results([], 500, 25, None))
    assert "layout" in paginate(site).failure_reason


@pytest.fixture(scope="module")
def shifting_site(new_site):
    return new_site(page_size=10)


@settings(max_examples=60)
@given(
    render_results=st.sampled_from(
        [pages.render_autoscout24_results, pages.render_schema_org_results, pages.render_sparse_results]
    ),
    before_page=st.integers(2, 4),
    sold_indices=st.sets(st.integers(0, 44), max_size=4),
    insert_indices=st.lists(st.integers(0, 40), max_size=3),
    bumped_index=st.none() | st.integers(0, 40),
)
def test_ads_that_shift_in_mid_crawl_are_not_missed(
    shifting_site, render_results, before_page, sold_indices, insert_indices, bumped_index
):
    site = shifting_site
    stock = generate_cars(45)
    site.cars = stock
    site.render_results = render_results
    later_cars = [car for index, car in enumerate(stock) if index not in sold_indices]
    for index, car in zip(insert_indices, generate_cars(3, "new"), strict=False):
        later_cars.insert(index, car)
    if bumped_index is not None:
        later_cars.insert(0, later_cars.pop(bumped_index))

    def shift_cars(request):
        if request.page == before_page:
            site.cars = later_cars

    site.override_response = shift_cars
    assert is_complete(paginate(site, active_keys=get_ids(stock)), [car for car in later_cars if car in stock])
