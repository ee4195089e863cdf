"""One crawl, in Chromium, of JavaScript-only mock sites on loopback."""

import json
import select
import socket
from itertools import pairwise

import pytest

from tests.support import mock_pages as pages
from tests.support.mock_javascript_site import LOAD_FROM_URL, SHELL, JavaScriptSite, create_json_response
from tests.support.mock_pages import generate_cars
from tests.support.mock_site import MockResponse, MockSite, crawl_in_subprocess

CARS = generate_cars(10)
RECORDS = list(map(pages.build_state_record, CARS))
PAGE_SIZE = 6
CRAWL_DELAY_SECONDS = 0.3
# OTHER is the URL of another mock site, and UDP the address of a socket.
OFFSITE_SCRIPT = """
const add = (tag, properties) => document.body.append(Object.assign(document.createElement(tag), properties));
add("script", {src: "OTHER/script.js"});
add("iframe", {src: "OTHER/frame"});
add("link", {rel: "preconnect", href: "OTHER"});
add("img", {src: "/photo.jpg"});
add("video", {src: "/video.mp4", autoplay: true});
new FontFace("font", "url(/font.woff2)").load();
for (const url of ["OTHER/data", "/redirect", "/private", "/redirect-private"]) fetch(url);
navigator.sendBeacon("OTHER/beacon");
new WebSocket("OTHER/socket".replace("http", "ws"));
new WebSocket(`ws://${location.host}/socket`);
new Worker("/worker.js");
new SharedWorker("/worker.js");
navigator.serviceWorker.register("/service-worker.js");
window.open("OTHER/popup");
Object.assign(document.createElement("a"), {href: "/private", download: "file"}).click();
const peer = new RTCPeerConnection({iceServers: [{urls: "stun:UDP"}]});
peer.createDataChannel("channel");
peer.setLocalDescription();
setTimeout(() => load("/api/cars"), 500);
"""
POST_SCRIPT = """load("/graphql", {method: "POST", headers: {"X-Token": "abc"},
    body: JSON.stringify({operationName: "Search", variables: {first: 6, after: null}})});"""
SCROLL_SCRIPT = """root.style.minHeight = "3000px";
load("/api/list?batch=a");
addEventListener("scroll", () => load("/api/list?batch=b"), {once: true});"""
LINK_SCRIPT = """fetch("/fragment" + location.search).then(response => response.text())
    .then(html => root.innerHTML = html);"""
DETAIL_SCRIPT = """fetch("/content?path=" + location.pathname).then(response => response.text())
    .then(html => root.innerHTML = html);"""
EMPTY_ON_ERROR_SCRIPT = """load("/api/cars").catch(() => root.innerHTML =
    '<script type="application/ld+json">{"@type": "ItemList", "numberOfItems": 0, "itemListElement": []}</script>');"""


def serve_offset_page(request):
    offset = int(dict(request.query)["offset"])
    return create_json_response({"items": RECORDS[offset : offset + PAGE_SIZE], "offset": offset, "total": len(CARS)})


def serve_uncounted_page(request):
    offset = (int(dict(request.query)["page"]) - 1) * PAGE_SIZE
    return create_json_response({"items": RECORDS[offset : offset + PAGE_SIZE]})


def serve_cursor_page(request):
    is_first = json.loads(request.body)["variables"]["after"] is None
    page_info = {"hasNextPage": is_first, "endCursor": "c6" if is_first else "c10"}
    records = RECORDS[:PAGE_SIZE] if is_first else RECORDS[PAGE_SIZE:]
    return create_json_response({"items": records, "pageInfo": page_info})


def serve_batch(request):
    return create_json_response({"items": RECORDS[:PAGE_SIZE] if ("batch", "a") in request.query else RECORDS[6:]})


def serve_fragment(request):
    if request.query:
        return MockResponse(pages.render_card_results(CARS[PAGE_SIZE:], len(CARS), 2, None))
    return MockResponse(pages.render_card_results(CARS[:PAGE_SIZE], len(CARS), 2, "/cars?page=2"))


def serve_content(request):
    detail_pages = {f"/ad/{car.id}": pages.render_plain_detail_page(car) for car in CARS}
    result_page = pages.render_card_results(CARS[:3], 3, 1, None, sparse=True)
    return MockResponse(detail_pages.get(dict(request.query)["path"], result_page))


def serve_script(text):
    return lambda request: MockResponse(text, headers={"Content-Type": "text/javascript"})


def serve_redirect(url):
    return lambda request: MockResponse("", 302, {"Location": url})


def get_alias(site):
    """Return another name for the host of `site`, with a private address."""
    return site.base_url.replace("http://127.0.0.1", "localhost")


def create_sites(other, api, udp_address):
    offsite_routes = {
        "/redirect": serve_redirect(f"{other.base_url}/target"),
        "/redirect-private": serve_redirect("/private"),
        "/worker.js": serve_script(f'fetch("{other.base_url}/worker"); fetch("/private"); fetch("/from-worker");'),
    }
    detail_routes = {"/content": serve_content} | {f"/ad/{car.id}": lambda _: MockResponse(SHELL) for car in CARS}
    config_routes = {"/config": lambda _: create_json_response({"language": "de"})}
    offsite_script = OFFSITE_SCRIPT.replace("OTHER", other.base_url).replace("UDP", udp_address)
    sites = {
        "url": JavaScriptSite(CARS, page_size=PAGE_SIZE),
        "links": JavaScriptSite(CARS, LINK_SCRIPT, {"/fragment": serve_fragment}),
        "offset": JavaScriptSite(CARS, 'load("/api/list?offset=0&limit=6");', {"/api/list": serve_offset_page}),
        "uncounted": JavaScriptSite(CARS, 'load("/api/list?page=1");', {"/api/list": serve_uncounted_page}),
        "cursor": JavaScriptSite(CARS, POST_SCRIPT, {"/graphql": serve_cursor_page}),
        "detail_pages": JavaScriptSite(CARS[:3], DETAIL_SCRIPT, detail_routes),
        "polling": JavaScriptSite(CARS, LOAD_FROM_URL + 'setInterval(() => fetch("/ping"), 100);'),
        "scroll": JavaScriptSite(CARS, SCROLL_SCRIPT, {"/api/list": serve_batch}),
        "offsite": JavaScriptSite(CARS, offsite_script, offsite_routes),
        "allowed_host": JavaScriptSite(script=f'load("{api.base_url}/api/cars");'),
        "unlisted_host": JavaScriptSite(script=f'load("{other.base_url}/api/cars");'),
        "private_host": JavaScriptSite(script=f'load("http://{get_alias(other)}/api/cars");'),
        "disallowed_api": JavaScriptSite(CARS),
        "failing_api": JavaScriptSite(CARS, EMPTY_ON_ERROR_SCRIPT, {"/api/cars": lambda _: MockResponse("", 500)}),
        "false_empty": JavaScriptSite(
            CARS, f'fetch("/config").then(() => {{ {EMPTY_ON_ERROR_SCRIPT} }});', config_routes
        ),
        "not_rendered": JavaScriptSite(CARS),
    }
    sites["url"].robots = f"User-agent: *\nCrawl-delay: {CRAWL_DELAY_SECONDS}"
    sites["offsite"].robots = "User-agent: carprice\nDisallow: /private"
    sites["disallowed_api"].robots = sites["false_empty"].robots = "User-agent: *\nDisallow: /api/"
    return sites


class CompletedCrawl:
    def __init__(self, settings):
        self.other = MockSite()
        self.api = JavaScriptSite(CARS)
        self.udp_socket = socket.socket(type=socket.SOCK_DGRAM)
        self.udp_socket.bind(("127.0.0.1", 0))
        self.sites = create_sites(self.other, self.api, f"127.0.0.1:{self.udp_socket.getsockname()[1]}")
        options = {
            "allowed_host": {"render_hosts": (self.api.base_url.removeprefix("http://"),)},
            "private_host": {"render_hosts": (get_alias(self.other),)},
            "not_rendered": {"render": False},
        }
        searches = [site.search(**options.get(name, {})) for name, site in self.sites.items()]
        overrides = {"RENDER_IDLE_TIMEOUT": 2, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
        results = crawl_in_subprocess(settings, searches, scrapy_settings=overrides)
        self.results = dict(zip(self.sites, results, strict=True))

    def close(self):
        for resource in (self.other, self.api, self.udp_socket, *self.sites.values()):
            resource.close()


@pytest.fixture(scope="module")
def crawl(chromium_executable, settings_factory):
    crawl = CompletedCrawl(settings_factory())
    yield crawl
    crawl.close()


@pytest.mark.parametrize(
    "name", ["url", "links", "offset", "uncounted", "cursor", "polling", "offsite", "allowed_host"]
)
def test_all_ads_are_stored(crawl, name):
    result = crawl.results[name]
    assert (result.status, result.new) == ("ok", len(CARS)), result.format_summary()


def test_changed_request_keeps_its_headers_and_other_members(crawl):
    last_request = [request for request in crawl.sites["cursor"].requests if request.body][-1]
    assert json.loads(last_request.body) == {"operationName": "Search", "variables": {"first": 6, "after": "c6"}}
    assert last_request.headers["X-Token"] == "abc"


def test_detail_pages_are_rendered(crawl):
    result = crawl.results["detail_pages"]
    assert (result.status, result.new, result.failed_ad_pages) == ("ok", 3, 0), result.format_summary()
    assert crawl.sites["detail_pages"].get_paths().count("/content") == 4


def test_list_that_cannot_be_paged_is_incomplete(crawl):
    result = crawl.results["scroll"]
    assert (result.status, result.new) == ("incomplete", PAGE_SIZE), result.format_summary()


@pytest.mark.parametrize(
    ("name", "expected_reason"),
    [
        ("unlisted_host", "which is not in render_hosts"),
        ("private_host", "has a private address"),
        ("disallowed_api", "Disallow: /api/"),
        ("false_empty", "Disallow: /api/"),
        ("failing_api", "HTTP 500"),
        ("not_rendered", "render = true"),
    ],
)
def test_failure_names_its_cause(crawl, name, expected_reason):
    assert crawl.results[name].status == "failed"
    assert expected_reason in crawl.results[name].reason


def test_no_request_reaches_another_host(crawl):
    assert crawl.other.requests == []
    assert select.select([crawl.udp_socket], [], [], 0)[0] == []


def test_disallowed_urls_media_and_sockets_are_not_requested(crawl):
    expected_paths = {"/robots.txt", "/cars", "/app.js", "/api/cars", "/worker.js", "/from-worker"}
    assert set(crawl.sites["offsite"].get_paths()) == expected_paths | {"/redirect", "/redirect-private"}


def test_allowed_host_is_asked_for_its_robots_txt(crawl):
    assert crawl.api.get_paths() == ["/robots.txt", "/api/cars"]


def test_every_request_names_the_crawler(crawl):
    requests = [request for site in crawl.sites.values() for request in site.requests]
    assert {request.headers["User-Agent"].partition("/")[0] for request in requests} == {"carprice"}


def test_requests_of_scripts_are_throttled_and_scripts_are_cached(crawl):
    site = crawl.sites["url"]
    assert site.get_paths() == ["/robots.txt", "/cars", "/app.js", "/api/cars", "/cars", "/api/cars"]
    assert min(later.timestamp - earlier.timestamp for earlier, later in pairwise(site.requests)) >= CRAWL_DELAY_SECONDS
