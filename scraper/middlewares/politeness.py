"""The politeness policy: limits concurrency per host, obeys requested delays, and stops when a host blocks requests."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Self, cast
from urllib.parse import urlsplit

from scrapy import Request, signals
from scrapy.core.engine import EngineState
from scrapy.crawler import Crawler
from scrapy.exceptions import DownloadCancelledError, IgnoreRequest
from scrapy.http import Response
from scrapy.robotstxt import RobotParser
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet.ssl import SSL, VerificationError

from carprice.scraper.sites.registry import CHALLENGE_PATTERN

if TYPE_CHECKING:
    from carprice.scraper.spiders.listings import ListingsSpider

BLOCKING_STATUSES = (401, 403, 429)
MISSING_PAGE_STATUSES = (400, 404, 410)
MAX_CONSECUTIVE_FAILURES = 8  # requests that were blocked or got no response
MAX_CHALLENGE_BYTES = 30_000  # a larger page is content, though its contact form may have a captcha
STOP_POLL_SECONDS = 0.25


class CrawlStoppedError(IgnoreRequest):
    """The crawl was interrupted, or the search failed, before the request was sent."""


@dataclass
class HostState:
    semaphore: asyncio.Semaphore
    next_request_time: float = 0  # on the monotonic clock
    crawl_delay_seconds: float = 0
    block_reason: str | None = None
    robots_error: str | None = "no response"
    # Keyed by `_is_detail_request`, because sites often block only detail pages.
    consecutive_failures: Counter[bool] = field(default_factory=Counter)


class PolitenessMiddleware:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._settings = crawler.settings
        concurrency = self._settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN")
        self._hosts: dict[str, HostState] = defaultdict(lambda: HostState(asyncio.Semaphore(concurrency)))
        self._obeys_robots = self._settings.getbool("ROBOTSTXT_OBEY")
        self._max_delay_seconds = self._settings.getfloat("MAX_HOST_DELAY_SECONDS")
        self._slot_holders: set[Request] = set()
        crawler.signals.connect(self._on_robots_parsed, signals.robots_parsed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _get_host(self, request: Request) -> HostState:
        return self._hosts[urlparse_cached(request).netloc]

    def _on_robots_parsed(self, robotparser: RobotParser, request: Request, response: Response) -> None:
        host = self._get_host(request)
        # RFC 9309: a server error for robots.txt disallows every URL.
        host.robots_error = f"HTTP {response.status}" if response.status >= 500 or response.status == 429 else None
        host.crawl_delay_seconds = robotparser.crawl_delay(self._settings["ROBOTSTXT_USER_AGENT"]) or 0
        self._delay_host(host, host.crawl_delay_seconds)

    async def process_request(self, request: Request) -> None:
        host = self._get_host(request)
        await host.semaphore.acquire()
        self._slot_holders.add(request)
        self._raise_if_blocked(host, request)
        while (wait_seconds := host.next_request_time - time.monotonic()) > 0:
            await asyncio.sleep(min(wait_seconds, STOP_POLL_SECONDS))
            self._raise_if_blocked(host, request)

    def _raise_if_blocked(self, host: HostState, request: Request) -> None:
        is_closing = self._crawler.engine.state in (EngineState.SPIDER_CLOSING, EngineState.STOPPING)
        if is_closing or cast("ListingsSpider", self._crawler.spider).has_search_failed(request):
            raise CrawlStoppedError
        if host.block_reason:
            raise IgnoreRequest(host.block_reason)
        if host.consecutive_failures[_is_detail_request(request)] >= MAX_CONSECUTIVE_FAILURES:
            raise IgnoreRequest(f"{MAX_CONSECUTIVE_FAILURES} consecutive requests were blocked or got no response")
        if host.robots_error and "search_url" in request.meta and self._obeys_robots:
            raise IgnoreRequest(f"the site's robots.txt could not be read ({host.robots_error})")

    def process_response(self, request: Request, response: Response) -> Response:
        host = self._get_host(request)
        if response.status in BLOCKING_STATUSES or is_challenge(response):
            self._count_failure(request)
        else:
            del host.consecutive_failures[_is_detail_request(request)]
        self._delay_host(host, host.crawl_delay_seconds)
        if response.status in (429, 503):
            requested_seconds = parse_retry_after((response.headers.get("Retry-After") or b"").decode("latin-1"))
            backoff_seconds = self._settings.getfloat("DOWNLOAD_DELAY") * 2 ** (1 + request.meta.get("retry_times", 0))
            self._delay_host(host, backoff_seconds if requested_seconds is None else requested_seconds)
        self._release_slot(request)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        if request.meta.get("is_robotstxt_request"):
            first_url = request.meta.get("redirect_urls", [request.url])[0]
            self._hosts[urlsplit(first_url).netloc].robots_error = describe_download_error(exception)
        elif not isinstance(exception, IgnoreRequest):
            self._count_failure(request)
        self._release_slot(request)

    def _count_failure(self, request: Request) -> None:
        if "retry_times" not in request.meta:
            self._get_host(request).consecutive_failures[_is_detail_request(request)] += 1

    def _release_slot(self, request: Request) -> None:
        if request in self._slot_holders:
            self._slot_holders.remove(request)
            self._get_host(request).semaphore.release()

    def _delay_host(self, host: HostState, seconds: float) -> None:
        host.next_request_time = max(host.next_request_time, time.monotonic() + seconds)
        if seconds > self._max_delay_seconds:
            host.block_reason = f"the site requests a delay of {seconds:,.0f} seconds, so this crawl skips it"


def _is_detail_request(request: Request) -> bool:
    return "ad_key" in request.meta


def is_challenge(response: Response) -> bool:
    if len(response.body) > MAX_CHALLENGE_BYTES or b"application/ld+json" in response.body:
        return False
    return CHALLENGE_PATTERN.search(response.body.decode("latin-1")) is not None


def parse_retry_after(header: str) -> float | None:
    """Return the delay in seconds of a Retry-After `header`, which is a number or an HTTP date, or None if invalid."""
    with suppress(ValueError):
        return max(float(header), 0)
    with suppress(ValueError):
        date = parsedate_to_datetime(header)
        # RFC 9110: the asctime form has no zone, and is in GMT.
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time(), 0)
    return None


def describe_download_error(error: BaseException | None) -> str:
    """Return the reason that a request failed with `error`, for the search's result."""
    if isinstance(error, HttpError):
        status = error.response.status
        if status not in BLOCKING_STATUSES:
            return f"the site responded with HTTP {status}"
        advice = "" if status == 429 else "; save its pages from a browser and import them"
        return f"the site blocks the crawler with HTTP {status}{advice}"
    if isinstance(error, DownloadCancelledError):
        return "the response is larger than DOWNLOAD_MAXSIZE"
    # Scrapy wraps Twisted's ResponseFailed, whose `reasons` hold the original exceptions.
    for failure in getattr(error and error.__cause__, "reasons", ()):
        if isinstance(failure.value, SSL.Error | VerificationError):
            return f"the site's certificate is not valid, or TLS failed: {str(failure.value)[:200]}"
    return " ".join(str(error).split())[:300] or type(error).__name__
