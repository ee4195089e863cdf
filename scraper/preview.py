"""Fetches the first page of a search under the crawler's rules, and stores nothing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from carprice.config.searches import Search
from carprice.core.errors import CarpriceError
from carprice.scraper.crawl.search_state import SearchCrawl
from carprice.scraper.crawl.search_urls import is_same_page
from carprice.scraper.items import Ad, AdObservation, is_link
from carprice.scraper.parsing.document import Page
from carprice.scraper.sites.registry import SITES, Site
from carprice.scraper.spiders.listings import ListingsSpider

STORAGE_SETTINGS: dict[str, Any] = {"ITEM_PIPELINES": {}, "FEEDS": {}, "JOBDIR": None}
AD_NUMBER_PATTERN = re.compile(r"\d{5,}")


@dataclass
class PagePreview:
    """What a crawl of `search` reads on its first page."""

    search: Search
    error: str | None = None
    url: str = ""  # after redirects
    page: Page = field(default_factory=Page)
    extractor: list[str] = field(default_factory=list)  # its name, and then the lines of a learned layout
    next_url: str | None = None
    stop_reason: str | None = None  # why a crawl would be incomplete after this page
    detail_page_count: int = 0  # ads whose detail page a first crawl would fetch


class PreviewSpider(ListingsSpider):
    name = "preview"

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._previews = {url: PagePreview(crawl.search) for url, crawl in self.crawls.items()}
        self._requested_urls: set[str] = set()

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        settings.setdict(STORAGE_SETTINGS, priority="cmdline")

    def get_previews(self) -> list[PagePreview]:
        for url, crawl in self.crawls.items():
            preview = self._previews[url]
            paginator = crawl.paginator
            preview.error = paginator.failure_reason or (None if preview.url else "the request was interrupted")
            preview.next_url = paginator.next_url
            preview.stop_reason = paginator.incomplete_reason
            preview.detail_page_count = len(crawl.pending_details)
            if paginator.is_limited_by_robots and preview.error:
                preview.error = f"{preview.error}. {crawl.build_result().advice}"
        return list(self._previews.values())

    def _request_next_page(self, crawl: SearchCrawl) -> Iterator[Request]:
        if crawl.search.url not in self._requested_urls:
            self._requested_urls.add(crawl.search.url)
            yield from super()._request_next_page(crawl)

    def _parse_result_page(self, crawl: SearchCrawl, response: Response) -> tuple[Site, Page]:
        site, page = super()._parse_result_page(crawl, response)
        preview = self._previews[crawl.search.url]
        preview.url = response.url
        preview.page = page
        preview.extractor = _describe_extractor(crawl.search, site, page)
        return site, page

    def _extract_observations(self, crawl: SearchCrawl, response: Response) -> list[AdObservation]:
        super()._extract_observations(crawl, response)
        return []  # so that no detail page is requested


def _describe_extractor(search: Search, site: Site, page: Page) -> list[str]:
    if page.sitemaps or (page.ads and all(map(is_link, page.ads))):
        return ["a list of links"]
    if search.selectors:
        return ["selectors"]
    if page.layout and not (page.layout.uses_schema_org and len(page.layout.tables) == 1):
        return ["generic", *page.layout.describe()]
    return [next(name for name, candidate in SITES.items() if candidate is site)]


def select_own_ad(preview: PagePreview) -> Ad:
    """Return the ad that the previewed URL is about. Raise `CarpriceError` if its page shows no such ad."""
    url = preview.search.url
    if preview.error:
        raise CarpriceError(preview.error)
    ads: Sequence[Ad] = [ad for ad in preview.page.ads if not is_link(ad)]
    if len(ads) > 1:
        ads = [ad for ad in ads if is_same_page(ad.get("url", "about:blank"), preview.url)] or ads
    if len(ads) != 1:
        raise CarpriceError(f"{url} must be the page of one ad, but shows {len(ads):,} ads.")
    # The page of a sold car may redirect to a similar car.
    ad_numbers = AD_NUMBER_PATTERN.findall(" ".join(urlsplit(url)[2:4]))
    identifiers = f"{preview.url} {ads[0].get('source_id', '')}"
    if ad_numbers and not any(number in identifiers for number in ad_numbers):
        raise CarpriceError(
            f"{url} redirects to another ad, so it may have ended. To value that ad, pass {preview.url}"
        )
    return ads[0]
