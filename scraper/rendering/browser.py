"""Runs pages in a Chromium that has no network access of its own."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast
from urllib.parse import urldefrag, urlsplit

from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Page as BrowserPage
from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse
from scrapy_playwright.handler import ScrapyPlaywrightDownloadHandler

from carprice.config.searches import Search
from carprice.scraper.middlewares.politeness import CrawlStoppedError
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.rendering.page_network import PageNetwork, create_asset_cache
from carprice.scraper.rendering.pagination import is_read_from_state
from carprice.scraper.rendering.readiness import AdDetector, Snapshot, wait_for_ads
from carprice.scraper.rendering.request_paging import split_page_url
from carprice.scraper.rendering.result import RENDERING_META_KEY, FailureKind, Rendering, RenderingError

MAX_OPEN_PAGES = 2
# The list may scroll inside the page. Scroll handlers and observers have run after two frames.
SCROLL_TO_END = """async () => {
    for (const element of document.querySelectorAll("*"))
        element.scrollTo({top: element.scrollHeight, behavior: "instant"});
    await new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)));
}"""
CHROMIUM_ARGUMENTS = (
    # Whatever the route handler does not see, such as a WebSocket or a popup, cannot connect. This covers IP literals.
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    # WebRTC sends UDP without the resolver. Chromium and its headless shell name this switch differently.
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-gpu",
)


class Browser:
    """Starts Chromium for the first page. Chromium exits when its pipe to this process closes."""

    def __init__(self, crawler: Crawler, executable: str) -> None:
        self._crawler = crawler
        self._handler = ScrapyPlaywrightDownloadHandler.from_crawler(crawler)
        self._handler.config.launch_options = {
            "executable_path": executable,
            "args": list(CHROMIUM_ARGUMENTS),
            "chromium_sandbox": not hasattr(os, "geteuid") or os.geteuid() != 0,  # Chromium has none for root
            "handle_sigint": False,  # Scrapy shuts down first
        }
        self._page_slots = asyncio.Semaphore(MAX_OPEN_PAGES)
        self._asset_cache = create_asset_cache()
        self._detectors: dict[tuple[str, bool], AdDetector] = {}

    async def close(self) -> None:
        await self._handler.close()

    async def render_page(self, search: Search, request: Request, response: HtmlResponse) -> HtmlResponse:
        """Return `response` as its scripts leave it, and add its `Rendering` to the meta of `request`."""
        is_detail_page = "ad_key" in request.meta
        detector = self._detectors.setdefault((search.url, is_detail_page), AdDetector(search, is_detail_page))
        # A redirect keeps the fragment of the original URL.
        original_url, override = split_page_url(request.meta.get("redirect_urls", [request.url])[0])
        fragment = urlsplit(original_url).fragment
        url = urldefrag(response.url).url + (f"#{fragment}" if fragment else "")
        network = PageNetwork(self._crawler, search, request, response, self._asset_cache, override)
        async with self._page_slots:
            with self._translate_errors():
                snapshot = await self._load_page(url, network, detector)
        rendering = network.rendering
        rendering.responses = snapshot.responses
        if not snapshot.ad_count:
            if network.missing_page_status:
                return response.replace(status=network.missing_page_status)
            _raise_if_load_failed(rendering, snapshot.page)
        request.meta[RENDERING_META_KEY] = rendering
        return response.replace(url=snapshot.document.response_url, body=snapshot.document.text, encoding="utf-8")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise `CrawlStoppedError` if the crawl is shutting down, and `RenderingError` for the browser's errors."""
        self._raise_if_stopped()
        try:
            yield
        except TimeoutError:
            raise RenderingError("the page's scripts did not yield within RENDER_TIMEOUT") from None
        except PlaywrightError as error:
            cast(Spider, self._crawler.spider).logger.info("Chromium failed: %s", error.message)
            cause = error.message.partition("\n")[0]
            raise RenderingError(f"Chromium failed ({cause}); -L INFO shows its output") from error
        finally:
            self._raise_if_stopped()

    def _raise_if_stopped(self) -> None:
        if not self._crawler.crawling:
            raise CrawlStoppedError

    async def _load_page(self, url: str, network: PageNetwork, detector: AdDetector) -> Snapshot:
        settings = self._crawler.settings
        meta = {
            "playwright": True,
            "playwright_include_page": True,
            "playwright_context_kwargs": {
                "user_agent": settings["USER_AGENT"],
                "service_workers": "block",
                "accept_downloads": False,
            },
            "playwright_page_init_callback": network.attach,
            "playwright_page_goto_kwargs": {"wait_until": "commit"},
        }
        request = Request(url, meta=meta)
        timeout_seconds = settings.getfloat("RENDER_TIMEOUT")
        idle_timeout_seconds = settings.getfloat("RENDER_IDLE_TIMEOUT")

        async def read_document() -> Document | None:
            self._raise_if_stopped()
            return await _read_document(page)

        try:
            # `wait_for_ads` ends by itself, unless a script blocks the page's event loop.
            async with asyncio.timeout(timeout_seconds + settings.getfloat("DOWNLOAD_TIMEOUT")):
                await self._handler.download_request(request)
                page = request.meta["playwright_page"]
                snapshot = await wait_for_ads(read_document, network, detector, timeout_seconds, idle_timeout_seconds)
                if snapshot.may_have_more:
                    await page.evaluate(SCROLL_TO_END)
                    later = await wait_for_ads(read_document, network, detector, timeout_seconds, idle_timeout_seconds)
                    network.rendering.loads_more_on_scroll = later.has_more_than(snapshot)
                network.rendering.has_timed_out = snapshot.has_timed_out
                return snapshot
        finally:
            network.close()
            if "playwright_page" in request.meta:
                await _close_page(request.meta["playwright_page"])


async def _close_page(page: BrowserPage) -> None:
    with suppress(PlaywrightError):
        if len(page.context.pages) == 1:
            await page.context.new_page()  # keeps the window, because opening one costs as much as a page
        await page.close()


async def _read_document(page: BrowserPage) -> Document | None:
    """Return the page's current HTML, or None while it navigates."""
    try:
        return Document(await page.content(), page.url)
    except PlaywrightError:
        if page.is_closed():
            raise
        return None


def _raise_if_load_failed(rendering: Rendering, page: Page | None) -> None:
    """Raise `RenderingError` if a page without ads may lack them for that reason. It may even claim "0 results"."""
    # Most pages also make requests that are always refused, such as those for analytics.
    refusals = [failure for failure in rendering.failures if failure.kind >= FailureKind.OFFSITE]
    if rendering.responses:
        is_markup_claim = page is not None and not is_read_from_state(page)
        refusals = [failure for failure in refusals if is_markup_claim and not failure.is_script]
    if refusals or rendering.has_failure(FailureKind.TRANSIENT):
        raise RenderingError(f"the rendered page shows no ads, and {rendering.describe_failures()}")
    if rendering.has_timed_out:
        raise RenderingError("the rendered page shows no ads within RENDER_TIMEOUT")
