"""The crawl stays on its site. All targets are loopback servers and temporary files that the tests create."""

import asyncio

import pytest
from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.resolver import dnscache

from carprice.config.searches import Search
from carprice.scraper.crawl.search_urls import is_same_site
from carprice.scraper.middlewares.offsite import SameSiteMiddleware
from tests.support import mock_pages as pages
from tests.support.mock_pages import generate_cars
from tests.support.mock_site import MockResponse, crawl_in_subprocess


@pytest.fixture(scope="module")
def other_site(new_site):
    return new_site(generate_cars(3, "other"))


@pytest.fixture(scope="module")
def file_url(tmp_path_factory):
    path = tmp_path_factory.mktemp("offsite") / "local.html"
    path.write_text(pages.render_schema_org_results(generate_cars(3, "local"), 3, 1, None))
    return f"file://127.0.0.1{path}"  # with the mock sites' host, so that only the scheme differs


@pytest.fixture(scope="module")
def completed_crawl(new_site, crawl_sites, other_site, file_url):
    other_url = other_site.base_url
    cars = generate_cars(2)
    responses = {
        "redirect": MockResponse("", 302, {"Location": f"{other_url}/cars"}),
        "meta_refresh": MockResponse(pages.render_html("", f'<meta http-equiv="refresh" content="0;url={other_url}">')),
        "next_link": MockResponse(pages.render_schema_org_results(cars, 9, 2, f"{other_url}/cars")),
        "detail_links": MockResponse(pages.render_sparse_results(cars, 2, 1, None).replace("/ad/", f"{other_url}/ad/")),
        "sitemap": MockResponse(f"<sitemapindex><sitemap><loc>{other_url}/</loc></sitemap></sitemapindex>"),
        "redirect_to_file": MockResponse("", 302, {"Location": file_url}),
        "next_link_to_file": MockResponse(pages.render_schema_org_results(cars, 9, 2, file_url)),
        "robots_redirect": MockResponse("", 302, {"Location": f"{other_url}/robots.txt"}),
    }
    sites = {name: new_site(cars) for name in responses}
    for name, response in responses.items():
        path = "/robots.txt" if name == "robots_redirect" else "/cars"
        sites[name].override_response = lambda request, path=path, response=response: request.path == path and response
    return crawl_sites(sites)


def check_request(url, search_url):
    asyncio.run(SameSiteMiddleware().process_request(Request(url, meta={"search_url": search_url})))


def test_other_server_receives_no_request(completed_crawl, other_site):
    assert other_site.requests == []
    result = completed_crawl.results["detail_links"]
    assert (result.status, result.new) == ("ok", 2)


@pytest.mark.parametrize(
    ("scenario", "expected_reason"),
    [
        ("redirect", "leads off the site"),
        ("next_link", "leads off the site"),
        ("sitemap", "leads off the site"),
        ("robots_redirect", "leads off the site"),
        ("meta_refresh", "no car ads"),
        ("redirect_to_file", "HTTP 302"),
    ],
)
def test_offsite_target_fails_the_search_with_a_reason(completed_crawl, scenario, expected_reason):
    result = completed_crawl.results[scenario]
    assert result.failed
    assert expected_reason in result.reason


# Three independent checks keep the crawl away from local files. Each test below bypasses the others.


def test_parser_drops_a_next_link_to_a_local_file(completed_crawl):
    result = completed_crawl.results["next_link_to_file"]
    assert (result.status, result.ads) == ("incomplete", 2)


def test_middleware_rejects_a_file_url_with_the_search_host(file_url):
    with pytest.raises(IgnoreRequest, match="leads off the site"):
        check_request(file_url, "http://127.0.0.1/cars")


def test_downloader_has_no_handler_for_local_files(settings, file_url, query):
    [result] = crawl_in_subprocess(
        settings, [Search(file_url, market="DE", source="local")], scrapy_settings={"ROBOTSTXT_OBEY": False}
    )
    assert query("SELECT source_id FROM ads") == []
    assert result.failed
    assert "Unsupported URL scheme 'file'" in result.reason


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://www.cars.example/2", True),
        ("https://CARS.example:443/2", True),
        ("http://cars.example/2", False),
        ("https://cars.example:8443/2", False),
        ("https://admin.cars.example/2", False),
        ("https://cars.example.other.example/2", False),
        ("https://cars.example@other.example/2", False),
    ],
)
def test_same_site_requires_the_host_port_and_scheme(url, expected):
    assert is_same_site(url, "https://cars.example/1") == expected


def test_www_alias_with_a_private_address_is_rejected(monkeypatch):
    monkeypatch.setitem(dnscache, "www.cars.example", "127.0.0.1")
    with pytest.raises(IgnoreRequest, match="private address"):
        check_request("https://www.cars.example/2", "https://cars.example/1")
