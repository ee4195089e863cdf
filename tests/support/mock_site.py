"""A mock car site on loopback, whose stock and responses a test can change between crawls."""

import math
import socket
import threading
import time
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from carprice.config.searches import Search
from carprice.jobs import crawl as crawl_job
from carprice.jobs.nightly.step_runner import Step, run_step
from tests.support import mock_pages as pages


def crawl_in_subprocess(settings, searches, throttled=False, **options):
    """Run the crawl job in a child process, because Twisted's reactor cannot restart."""
    job = partial(crawl_job.crawl_searches, searches=searches, throttled=throttled, **options)
    return run_step(Step("crawl", "test", job), settings)


@dataclass
class MockResponse:
    body: str | bytes = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class RecordedRequest:
    path: str
    query: list
    headers: dict
    timestamp: float  # on the monotonic clock
    body: bytes = b""

    @property
    def page(self):
        """The number of a result page; None for any other."""
        return int(dict(self.query).get("page", 1)) if self.path == "/cars" else None


class MockSite:
    def __init__(self, cars=(), results=pages.render_autoscout24_results, page_size=20, page_cap=1000, tls=None):
        self.cars = list(cars)
        self.render_results = results
        self.render_detail_page = pages.render_schema_org_detail_page
        self.page_size = page_size
        self.page_cap = page_cap
        self.promoted_cars = []  # shown on every page
        self.filters_by_price = True
        self.robots = ""
        self.override_response = lambda request: None  # may return a response that overrides the default
        self.requests = []
        self._server = _Server(("127.0.0.1", 0), _create_handler(self))
        self._server.handle_error = lambda *_: None  # the crawler may close a connection early
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.base_url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.source = f"site-{self._server.server_port}"
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve_requests, daemon=True)
        self._thread.start()

    def _serve_requests(self):
        # `serve_forever` polls, which costs much CPU time with dozens of sites.
        while not self._is_closed:
            self._server.handle_request()

    def close(self):
        if self._is_closed:
            return
        self._is_closed = True
        socket.create_connection(self._server.server_address).close()  # unblocks `handle_request`
        self._thread.join()
        self._server.server_close()

    def search(self, path="/cars", **settings):
        return Search(self.base_url + path, **{"market": "DE", "source": self.source, **settings})

    def get_fetched_ad_ids(self):
        return sorted(request.path.removeprefix("/ad/") for request in self.requests if request.path.startswith("/ad/"))

    def handle_request(self, url, headers=(), body=b""):
        parts = urlsplit(url)
        request = RecordedRequest(parts.path, parse_qsl(parts.query), dict(headers), time.monotonic(), body)
        self.requests.append(request)
        return self.override_response(request) or self.get_default_response(request)

    def get_default_response(self, request):
        if request.page:
            return MockResponse(self._render_result_page(request))
        if request.path == "/robots.txt":
            return MockResponse(self.robots)
        car = next((car for car in self.cars if request.path == f"/ad/{car.id}"), None)
        return MockResponse(self.render_detail_page(car)) if car else MockResponse("Not cars", 404)

    def _render_result_page(self, request):
        cars = self.cars
        parameters = dict(request.query)
        if makes := [value for name, value in request.query if name == "make"]:
            cars = [car for car in cars if car.make in makes]
        if self.filters_by_price and parameters.keys() & {"pricefrom", "priceto"}:
            low = int(parameters.get("pricefrom", 0))
            high = int(parameters.get("priceto", 10**9))
            cars = [car for car in cars if car.price and low <= car.price <= high]
        page_count = min(math.ceil(len(cars) / self.page_size), self.page_cap)
        start = (min(request.page, self.page_cap) - 1) * self.page_size
        next_query = [(name, value) for name, value in request.query if name != "page"] + [("page", request.page + 1)]
        next_url = f"/cars?{urlencode(next_query)}" if request.page < page_count else None
        return self.render_results(
            self.promoted_cars + cars[start : start + self.page_size], len(cars), page_count, next_url
        )


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # a connection past the default backlog of 5 is retried only after a second


def _create_handler(site):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            response = site.handle_request(self.path, self.headers, request_body)
            body = response.body if isinstance(response.body, bytes) else response.body.encode()
            self.send_response(response.status)
            for name, value in {"Content-Type": "text/html", "Content-Length": len(body), **response.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    return Handler
