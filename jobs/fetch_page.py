"""Jobs that fetch one page under the crawler's rules and store nothing. The HTTP API must never call them.

Twisted's reactor cannot restart, so a process can run only one of them, once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from carprice.config.searches import Search, parse_search
from carprice.config.settings import Settings
from carprice.core.urls import get_host
from carprice.ingest.records import Records
from carprice.scraper.crawl.search_urls import infer_url_market
from carprice.scraper.preview import PagePreview, PreviewSpider, select_own_ad
from carprice.scraper.runner import create_process, run_spider


def preview_searches(
    settings: Settings, searches: Sequence[Search], scrapy_settings: Mapping[str, Any] | None = None
) -> list[PagePreview]:
    """Return what a crawl would read on the first page of each of `searches`."""
    return run_spider(create_process(scrapy_settings or {}), PreviewSpider, settings, searches).get_previews()


def fetch_ad(url: str, settings: Settings, market: str | None = None) -> Records:
    """Return the ad at `url`. A configured search on the same host supplies its options, such as the market."""
    search = parse_search({"url": url})
    configured = next((other for other in settings.searches if get_host(other.url) == get_host(search.url)), search)
    # Its selectors describe result pages.
    search = replace(configured, url=search.url, market=market or configured.market, selectors={}, ad_page_selectors={})
    [preview] = preview_searches(settings, [search])
    defaults = {
        "market": search.market or infer_url_market(search.url),
        "source": search.source,
        "currency": search.currency,
        "url": preview.url,
    }
    return Records.from_fields([{name: value for name, value in defaults.items() if value} | select_own_ad(preview)])
