"""Scrapy's log formatter, without the cost of debug records that no handler writes."""

import logging
from typing import Any, Self

from scrapy.crawler import Crawler
from scrapy.logformatter import LogFormatter
from scrapy.settings import BaseSettings


def is_debug_enabled(settings: BaseSettings) -> bool:
    return settings["LOG_LEVEL"] in ("DEBUG", logging.DEBUG)


class LevelAwareLogFormatter(LogFormatter):
    """Scrapy filters by LOG_LEVEL in its handler, after it has built a record for each response and each item."""

    is_debug_enabled = True

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        formatter = cls()
        formatter.is_debug_enabled = is_debug_enabled(crawler.settings)
        return formatter

    def crawled(self, *arguments: Any, **options: Any) -> Any:
        return super().crawled(*arguments, **options) if self.is_debug_enabled else None

    def scraped(self, *arguments: Any, **options: Any) -> Any:
        return super().scraped(*arguments, **options) if self.is_debug_enabled else None
