"""Scrapy extensions."""

import sys
from typing import Self

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

CLEAR_LINE = "\r\x1b[K"


class ProgressExtension:
    """Shows the page and ad counts on one line of stderr, if that is a terminal."""

    def __init__(self, crawler: Crawler) -> None:
        if not sys.stderr.isatty() or crawler.settings["LOG_LEVEL"] in ("DEBUG", "INFO"):
            raise NotConfigured
        self._stats = crawler.stats
        crawler.signals.connect(self._print_progress, signals.response_received)
        crawler.signals.connect(self._clear_line, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _print_progress(self) -> None:
        page_count = self._stats.get_value("response_received_count", 0)
        ad_count = self._stats.get_value("item_scraped_count", 0)
        print(f"{CLEAR_LINE}Crawling: {page_count:,} pages, {ad_count:,} ads", end="", file=sys.stderr, flush=True)

    def _clear_line(self) -> None:
        print(CLEAR_LINE, end="", file=sys.stderr, flush=True)
