"""Replaces the HTML responses of searches that have `render = true` with their rendered pages."""

import shutil
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self, cast

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import HtmlResponse, Response

from carprice.config.searches import Search
from carprice.scraper.middlewares.politeness import is_challenge
from carprice.scraper.rendering.result import RenderingError

if TYPE_CHECKING:
    from carprice.scraper.rendering.browser import Browser
    from carprice.scraper.spiders.listings import ListingsSpider

SUBREQUEST_META_KEY = "is_subrequest"
CHROMIUM_EXECUTABLES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


class RenderingMiddleware:
    """The last middleware to see a response, so redirects and retries are done and its host's slot is free."""

    def __init__(self, crawler: Crawler) -> None:
        crawls = cast("ListingsSpider", crawler.spider).crawls
        self._searches = {url: crawl.search for url, crawl in crawls.items() if crawl.search.render}
        if not self._searches:
            raise NotConfigured
        self._setup_error: str | None = None
        try:
            self._browser = _create_browser(crawler)
        except RenderingError as error:  # the other searches are still crawled
            self._setup_error = str(error)
        else:
            crawler.signals.connect(self._browser.close, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _find_search(self, request: Request) -> Search | None:
        return None if SUBREQUEST_META_KEY in request.meta else self._searches.get(request.meta.get("search_url", ""))

    def process_request(self, request: Request) -> None:
        if self._setup_error and self._find_search(request):
            raise RenderingError(self._setup_error)

    async def process_response(self, request: Request, response: Response) -> Response:
        search = self._find_search(request)
        # The scripts of a bot challenge are never run.
        if search and response.status == 200 and isinstance(response, HtmlResponse) and not is_challenge(response):
            return await self._browser.render_page(search, request, response)
        return response


def _create_browser(crawler: Crawler) -> "Browser":
    if find_spec("scrapy_playwright") is None:
        raise RenderingError("render = true requires the browser extra: pip install '.[browser]' in a checkout")
    executable = find_chromium(crawler.settings["CHROMIUM_EXECUTABLE"])
    from carprice.scraper.rendering.browser import Browser

    return Browser(crawler, executable)


def find_chromium(configured_executable: str | None) -> str:
    """Return the path of `configured_executable`, or else of the first Chromium on PATH."""
    candidates = (configured_executable,) if configured_executable else CHROMIUM_EXECUTABLES
    if path := next(filter(None, map(shutil.which, candidates)), None):
        return path
    if configured_executable:
        raise RenderingError(f'CARPRICE_CHROMIUM must name an executable, got "{configured_executable}"')
    raise RenderingError("render = true requires Chromium or Chrome: install it on PATH, or set CARPRICE_CHROMIUM")
