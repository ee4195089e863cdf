"""Answers a page's requests through Scrapy's downloader, so that every rule of the crawler applies to each."""

import asyncio
import re
import time
from collections import Counter
from contextlib import suppress
from typing import Any
from urllib.parse import urldefrag, urlsplit

from cachetools import LRUCache
from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Page as BrowserPage
from playwright.async_api import Request as BrowserRequest
from playwright.async_api import Route
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.spidermiddlewares.httperror import HttpError

from carprice.config.searches import Search
from carprice.scraper.middlewares.offsite import ALLOWED_HOSTS_META_KEY, OffsiteError
from carprice.scraper.middlewares.politeness import MISSING_PAGE_STATUSES, describe_download_error, is_challenge
from carprice.scraper.middlewares.robots import RobotsDisallowedError
from carprice.scraper.parsing.document import Document
from carprice.scraper.rendering.middleware import SUBREQUEST_META_KEY
from carprice.scraper.rendering.request_paging import RequestOverride, build_paging_url
from carprice.scraper.rendering.result import FailureKind, Rendering, RequestFailure

ASSET_TYPES = ("script", "stylesheet")
DATA_TYPES = ("fetch", "xhr")
LOADED_TYPES = ("document", *ASSET_TYPES, *DATA_TYPES)
ALLOWED_METHODS = ("GET", "HEAD", "POST")
# Scrapy sets these itself, or omits them on purpose.
DROPPED_REQUEST_HEADER_PATTERN = re.compile("user-agent|sec-ch-.*|accept-(?:encoding|language)|content-length|host")
DROPPED_RESPONSE_HEADERS = ("content-encoding", "content-length", "transfer-encoding")
MAX_REQUESTS = 300
MAX_CONCURRENT_REQUESTS = 4
MAX_ENDPOINT_REQUESTS = 5  # further requests for one path are polling, which never ends
MAX_JSON_BYTES = 10 << 20
ASSET_CACHE_BYTES = 64 << 20
MAX_REPORTED_URL_CHARACTERS = 100

AssetCache = LRUCache[tuple[str, str], Response]  # by the search's URL and the asset's


def create_asset_cache() -> AssetCache:
    return LRUCache(ASSET_CACHE_BYTES, getsizeof=lambda response: len(response.body) + 1)


class PageNetwork:
    """The requests of one page. `response` is its document, which Scrapy has already fetched for `request`."""

    def __init__(
        self,
        crawler: Crawler,
        search: Search,
        request: Request,
        response: HtmlResponse,
        asset_cache: AssetCache,
        override: RequestOverride | None,
    ) -> None:
        self.rendering = Rendering()
        self.response_time = 0.0  # of the last response, on the monotonic clock
        self.progress_time = 0.0  # of the last response that was not to polling
        self.missing_page_status: int | None = None  # of the overridden request, if its page does not exist
        self._crawler = crawler
        self._search = search
        self._page_request = request
        self._page_response = response
        self._asset_cache = asset_cache
        self._override = override
        self._json_responses: dict[str, Document] = {}
        self._json_byte_count = 0
        self._endpoint_counts: Counter[str] = Counter()
        self._download_count = 0
        self._pending_counts: Counter[bool] = Counter()  # by whether the request is polling
        self._download_slots = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)
        self._has_served_document = False
        self._is_closed = False

    @property
    def is_loading(self) -> bool:
        return self._pending_counts[False] > 0

    @property
    def is_idle(self) -> bool:
        return self._pending_counts.total() == 0

    def get_json_responses(self) -> list[Document]:
        return list(self._json_responses.values())

    def close(self) -> None:
        """Send no further request. Those in flight finish, because they hold a slot of their host."""
        self._is_closed = True

    async def attach(self, page: BrowserPage, _: Request) -> None:
        self._has_served_document = False
        page.on("popup", _close_popup)
        await page.route("**", self._handle_route)  # takes precedence over the earlier route of scrapy-playwright
        cookie_header = (self._page_request.headers.get("Cookie") or b"").decode("latin-1")
        pairs = [pair.strip().partition("=") for pair in cookie_header.split(";") if "=" in pair]
        origin = self._page_response.urljoin("/")
        await page.context.add_cookies([{"name": name, "value": value, "url": origin} for name, _, value in pairs])

    async def _handle_route(self, route: Route) -> None:
        request = route.request
        with suppress(PlaywrightError):  # the page was closed, or it cancelled the request
            if not self._has_served_document:
                self._has_served_document = True
                headers = _convert_headers(self._page_response) | {"content-type": "text/html; charset=utf-8"}
                await route.fulfill(headers=headers, body=self._page_response.text)
            elif request.resource_type in LOADED_TYPES and request.method in ALLOWED_METHODS:
                await self._forward_request(route)
            else:
                await route.abort("aborted")

    async def _forward_request(self, route: Route) -> None:
        endpoint = route.request.url.partition("?")[0]
        self._endpoint_counts[endpoint] += 1
        is_polling = self._endpoint_counts[endpoint] > MAX_ENDPOINT_REQUESTS
        self._pending_counts[is_polling] += 1
        try:
            response = await self._fetch_response(route.request)
            if response is None:
                await route.abort("aborted")  # any other code replaces a navigating page with an error page
            else:
                await route.fulfill(status=response.status, headers=_convert_headers(response), body=response.body)
        finally:
            self._pending_counts[is_polling] -= 1
            self.response_time = time.monotonic()
            if not is_polling:
                self.progress_time = self.response_time

    async def _fetch_response(self, browser_request: BrowserRequest) -> Response | None:
        """Return the response after all redirects, or None if the request was refused or failed."""
        cache_key = (self._search.url, browser_request.url)
        is_asset = browser_request.resource_type in ASSET_TYPES
        if is_asset and cache_key in self._asset_cache:
            return self._asset_cache[cache_key]
        try:
            request = await self._build_request(browser_request)
            response = await self._download(request)
        except Exception as error:
            self._record_failure(browser_request, error)
            return None
        if response.status in MISSING_PAGE_STATUSES and self._override and self._override.matches(request):
            self.missing_page_status = response.status
        if response.status >= 400:
            self._record_failure(browser_request, HttpError(response))
        elif isinstance(response, HtmlResponse) and is_challenge(response):
            self._record_failure(browser_request, IgnoreRequest("the site responded with a bot challenge"))
            return None
        elif is_asset:
            with suppress(ValueError):  # larger than the cache
                self._asset_cache[cache_key] = response
        elif browser_request.resource_type in DATA_TYPES:
            self._record_json(request, response)
        return response

    async def _build_request(self, browser_request: BrowserRequest) -> Request:
        headers = await browser_request.all_headers()
        page_meta = self._page_request.meta
        meta: dict[str, Any] = {name: page_meta[name] for name in ("search_url", "ad_key") if name in page_meta}
        meta[SUBREQUEST_META_KEY] = True
        meta["dont_merge_cookies"] = True  # the browser has the cookies, and scripts may have changed them
        if not browser_request.is_navigation_request():
            meta[ALLOWED_HOSTS_META_KEY] = self._search.render_hosts
        request = Request(
            urldefrag(browser_request.url).url,
            method=browser_request.method,
            headers={
                name: value for name, value in headers.items() if not DROPPED_REQUEST_HEADER_PATTERN.fullmatch(name)
            },
            body=browser_request.post_data_buffer,
            meta=meta,
        )
        is_data = browser_request.resource_type in DATA_TYPES
        return self._override.apply(request) if self._override and is_data else request

    async def _download(self, request: Request) -> Response:
        async with self._download_slots:
            self._download_count += 1
            if self._is_closed or self._download_count > MAX_REQUESTS:
                raise IgnoreRequest(f"the page exceeds the limit of {MAX_REQUESTS} requests")
            return await self._crawler.engine.download_async(request)

    def _record_json(self, request: Request, response: Response) -> None:
        if response.body.lstrip()[:1] not in (b"{", b"["):
            return
        self._json_byte_count += len(response.body)
        if self._json_byte_count > MAX_JSON_BYTES:
            description = f"its JSON responses exceed the limit of {MAX_JSON_BYTES >> 20} MB"
            self.rendering.failures.append(RequestFailure(FailureKind.TRANSIENT, description))
            return
        url = build_paging_url(request)
        self._json_responses[url] = Document(response.replace(cls=TextResponse).text, url)

    def _record_failure(self, request: BrowserRequest, error: Exception) -> None:
        is_script = request.resource_type == "script"
        if self._is_closed or not (is_script or request.resource_type in DATA_TYPES):
            return
        if isinstance(error, OffsiteError):
            description = f"it requests {urlsplit(error.url).netloc}, which is not in render_hosts"
        else:
            description = f"{request.url[:MAX_REPORTED_URL_CHARACTERS]} failed: {describe_download_error(error)}"
        self.rendering.failures.append(RequestFailure(_classify_error(error), description, is_script))


def _classify_error(error: Exception) -> FailureKind:
    if isinstance(error, OffsiteError):
        return FailureKind.OFFSITE
    status = error.response.status if isinstance(error, HttpError) else None
    if status in MISSING_PAGE_STATUSES:
        return FailureKind.MISSING
    is_refused = isinstance(error, RobotsDisallowedError) or status in (401, 403)
    return FailureKind.REFUSED if is_refused else FailureKind.TRANSIENT


def _convert_headers(response: Response) -> dict[str, str]:
    headers = {}
    for raw_name, values in response.headers.items():
        name = raw_name.decode("latin-1").lower()
        separator = b"\n" if name == "set-cookie" else b", "
        if name not in DROPPED_RESPONSE_HEADERS:
            headers[name] = separator.join(values).decode("latin-1")
    return headers


async def _close_popup(popup: BrowserPage) -> None:
    with suppress(PlaywrightError):
        await popup.close()
