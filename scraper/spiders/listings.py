"""The spider. It sends the requests that each `SearchCrawl` needs, and passes the parsed responses back."""

import zlib
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from scrapy import Request, Spider
from scrapy.exceptions import DownloadCancelledError
from scrapy.http import Response, TextResponse
from scrapy.settings import BaseSettings
from scrapy.spidermiddlewares.httperror import HttpError
from twisted.python.failure import Failure

from carprice.config.aliases import activate_aliases
from carprice.config.searches import Search
from carprice.config.settings import Settings, load_settings
from carprice.scraper.arguments import select_searches
from carprice.scraper.crawl.checkpoint import restore_checkpoint, save_checkpoint
from carprice.scraper.crawl.page_checks import detect_defects
from carprice.scraper.crawl.result import CrawlResult
from carprice.scraper.crawl.robots_rules import SAVED_PAGES_ADVICE
from carprice.scraper.crawl.search_state import SearchCrawl
from carprice.scraper.extraction import ExtractionError, JavaScriptShellError, NoResultListError
from carprice.scraper.items import AdObservation, ListingItem
from carprice.scraper.middlewares.politeness import MISSING_PAGE_STATUSES, CrawlStoppedError, describe_download_error
from carprice.scraper.middlewares.robots import RULES_META_KEY, RobotsDisallowedError
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.rendering.pagination import complete_pagination, describe_partial_load
from carprice.scraper.rendering.result import get_rendering
from carprice.scraper.sites.registry import Site, UnrecognizedPageError
from carprice.scraper.storage.writer_process import WriterProcess

GZIP_MAGIC = b"\x1f\x8b"
EXTENSIONS_BY_SETTING = {
    "REMOTE_CONTROL_ENABLED": "scrapy.extensions.remote_control.RemoteControl",
    "TELNETCONSOLE_ENABLED": "scrapy.extensions.telnet.TelnetConsole",
}
CallbackOutput = Iterator[Request | ListingItem]


class ListingsSpider(Spider):
    name = "listings"

    def __init__(
        self,
        app_settings: Settings | None = None,
        searches: Sequence[Search] | None = None,
        writer: WriterProcess | None = None,
        **arguments: str,
    ) -> None:
        super().__init__()
        self.app_settings = app_settings or load_settings()  # `settings` is Scrapy's attribute
        activate_aliases(self.app_settings.aliases)
        if searches is None:
            searches = select_searches(self.app_settings, arguments)
        self.crawls = {search.url: SearchCrawl(search) for search in searches}
        self.stored_results: dict[str, CrawlResult | None] = {}
        self.writer = writer  # None: the pipeline starts one

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        # Scrapy imports even an extension that is disabled or set to None, and the remote control imports aiohttp.
        for name, extension in EXTENSIONS_BY_SETTING.items():
            if not settings.getbool(name):
                settings["EXTENSIONS_BASE"].pop(extension, None)

    def get_results(self) -> list[CrawlResult]:
        return [self.stored_results.get(url) or crawl.build_result() for url, crawl in self.crawls.items()]

    def has_search_failed(self, request: Request) -> bool:
        return "search_url" in request.meta and self._get_crawl(request).paginator.failure_reason is not None

    def _get_crawl(self, message: Request | Response) -> SearchCrawl:
        return self.crawls[message.meta["search_url"]]

    def closed(self, reason: str) -> None:
        save_checkpoint(self.crawls, getattr(self, "state", {}))

    async def start(self) -> AsyncIterator[Request]:
        restore_checkpoint(self.crawls, getattr(self, "state", {}))  # Scrapy sets `state` only with JOBDIR
        for crawl in self.crawls.values():
            for request in self._request_next_page(crawl):
                yield request
            for key in list(crawl.pending_details):
                yield self._build_detail_request(crawl, key)

    def _request_next_page(self, crawl: SearchCrawl) -> Iterator[Request]:
        crawl.paginator.check_completeness()
        if url := crawl.paginator.next_url:
            meta = {"search_url": crawl.search.url}
            callback = self.parse_probe if crawl.paginator.is_probing else self.parse_results
            # Result pages precede detail pages: the sooner they are read, the less their ads shift.
            yield Request(url, callback, errback=self.handle_results_failure, meta=meta, priority=1)

    def _build_detail_request(self, crawl: SearchCrawl, key: str) -> Request:
        url = crawl.pending_details[key].ad["url"]
        meta = {"search_url": crawl.search.url, "ad_key": key}
        return Request(url, self.parse_detail, errback=self.handle_detail_failure, meta=meta)

    def parse_results(self, response: Response) -> CallbackOutput:
        crawl = self._get_crawl(response)
        if crawl.paginator.failure_reason:
            return
        try:
            observations = self._extract_observations(crawl, response)
        except Exception as error:  # Scrapy would only log it, and exit with status 0
            self.logger.debug("Could not parse %s", response.url, exc_info=True)
            crawl.paginator.fail(f"{response.url}: {_describe_parse_error(error, response)}")
            return
        yield from self._request_next_page(crawl)
        for observation in observations:
            if observation.key in crawl.pending_details:
                yield self._build_detail_request(crawl, observation.key)
            else:
                yield ListingItem(observation)

    def _extract_observations(self, crawl: SearchCrawl, response: Response) -> list[AdObservation]:
        paginator = crawl.paginator
        paginator.robots_rules = response.meta.get(RULES_META_KEY, paginator.robots_rules)
        try:
            site, page = self._parse_result_page(crawl, response)
        except (NoResultListError, UnrecognizedPageError) as error:
            # A site may link one page too many, or fill an empty price range with recommendations.
            is_past_end = _is_page_without_ads(error) and paginator.has_read_total
            if not (is_past_end or (isinstance(error, NoResultListError) and paginator.page_count)):
                raise
            site, page = paginator.site, Page()
        return list(crawl.process_result_page(page, site, response.url))

    def _parse_result_page(self, crawl: SearchCrawl, response: Response) -> tuple[Site, Page]:
        document = self._build_document(response)
        paginator = crawl.paginator
        requested_url = paginator.next_url or response.url
        rendering = get_rendering(response)
        with _translate_shell_error(response):
            site, page = crawl.parse_result_page(document, rendering.responses if rendering else ())
        if rendering:
            complete_pagination(page, document, rendering, requested_url, crawl.search.market)
            if description := describe_partial_load(page, rendering):
                paginator.incomplete_reason = f"{response.url} {description}"
        if page.total is None:
            page.defects |= detect_defects(document, requested_url)
        return site, page

    def parse_probe(self, response: Response) -> CallbackOutput:
        crawl = self._get_crawl(response)
        try:
            _, page = self._parse_result_page(crawl, response)
            crawl.paginator.finish_probe(page)
        except Exception as error:
            crawl.paginator.finish_probe(error=None if _is_page_without_ads(error) else f"{response.url}: {error}")
        yield from self._request_next_page(crawl)

    def handle_results_failure(self, failure: Failure) -> CallbackOutput:
        crawl = self._get_crawl(_get_request(failure))
        paginator = crawl.paginator
        if paginator.failure_reason or self._is_shutdown(failure):
            return
        reason = f"{paginator.next_url}: {describe_download_error(failure.value)}"
        status = _get_status(failure)
        if paginator.is_probing:
            paginator.finish_probe(error=None if status in MISSING_PAGE_STATUSES else reason)
        elif status == HTTPStatus.GONE:
            paginator.handle_gone_page(reason)
        elif status in MISSING_PAGE_STATUSES:
            paginator.handle_missing_page(reason)
        elif isinstance(failure.value, RobotsDisallowedError):
            paginator.handle_disallowed_page(reason)
        else:
            paginator.fail(reason)
        yield from self._request_next_page(crawl)

    def parse_detail(self, response: Response) -> CallbackOutput:
        crawl = self._get_crawl(response)
        key = response.meta["ad_key"]
        rendering = get_rendering(response)
        try:
            with _translate_shell_error(response):
                page = crawl.parse_detail_page(self._build_document(response), rendering.responses if rendering else ())
        except Exception as error:
            self.logger.debug("Could not parse %s", response.url, exc_info=True)
            if isinstance(error, ExtractionError) and not _is_page_without_ads(error):
                crawl.detail_advice = f"The detail page {response.url} could not be read: {error}."
            yield ListingItem(crawl.skip_detail_page(key, retry_next_crawl=not _is_page_without_ads(error)))
            return
        yield ListingItem(crawl.process_detail_page(key, page, response.url))

    def handle_detail_failure(self, failure: Failure) -> CallbackOutput:
        if self._is_shutdown(failure):
            return
        request = _get_request(failure)
        crawl = self._get_crawl(request)
        if isinstance(failure.value, RobotsDisallowedError) and not crawl.detail_advice:
            rule = failure.value.rules.describe_rule(request.url)
            crawl.detail_advice = f"Detail pages are {rule}. {SAVED_PAGES_ADVICE}"
        is_transient = _get_status(failure) not in MISSING_PAGE_STATUSES
        yield ListingItem(crawl.skip_detail_page(request.meta["ad_key"], retry_next_crawl=is_transient))

    def _is_shutdown(self, failure: Failure) -> bool:
        """Return whether the shutdown caused `failure`. Its page then stays pending, for a resumed crawl."""
        is_cancelled = isinstance(failure.value, DownloadCancelledError) and not self.crawler.crawling
        return is_cancelled or isinstance(failure.value, CrawlStoppedError)

    def _build_document(self, response: Response) -> Document:
        if response.body.startswith(GZIP_MAGIC):  # a sitemap; one over the limit is truncated, and fails to parse
            body = zlib.decompressobj(wbits=31).decompress(response.body, self.settings.getint("DOWNLOAD_MAXSIZE"))
            response = TextResponse(response.url, body=body)
        elif not isinstance(response, TextResponse):
            response = TextResponse(response.url, body=response.body)
        return Document(response.text, response.url)


@contextmanager
def _translate_shell_error(response: Response) -> Iterator[None]:
    """Treat a shell that is still empty after rendering as a page without ads."""
    try:
        yield
    except JavaScriptShellError:
        if get_rendering(response) is None:
            raise
        raise UnrecognizedPageError(is_challenge=False) from None


def _describe_parse_error(error: Exception, response: Response) -> str:
    reason = str(error) if isinstance(error, UnrecognizedPageError | ExtractionError) else repr(error)
    rendering = get_rendering(response)
    if rendering and rendering.failures and _is_page_without_ads(error):
        return f"{reason}; {rendering.describe_failures()}"
    return reason


def _is_page_without_ads(error: Exception) -> bool:
    return isinstance(error, NoResultListError) or (isinstance(error, UnrecognizedPageError) and not error.is_challenge)


def _get_request(failure: Any) -> Request:
    return failure.request


def _get_status(failure: Failure) -> int | None:
    return failure.value.response.status if isinstance(failure.value, HttpError) else None
