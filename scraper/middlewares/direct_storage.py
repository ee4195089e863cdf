"""Passes items straight to the database pipeline if nothing else consumes them."""

from collections.abc import AsyncIterator
from functools import cached_property
from typing import Any, Self

from pydispatch import dispatcher
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.corestats import CoreStats
from scrapy.http import Response

from carprice.scraper import settings as project_settings
from carprice.scraper.items import ListingItem
from carprice.scraper.log_formatter import is_debug_enabled
from carprice.scraper.pipelines import DatabasePipeline


class DirectStorageMiddleware:
    """Scrapy creates two tasks and sends a signal per item, which takes longer than parsing it."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @cached_property
    def _only_consumer(self) -> DatabasePipeline | None:
        """The pipeline, or None if a feed, an item limit, the debug log or a user's component needs the items too."""
        settings = self._crawler.settings
        has_other_components = any(
            settings.getdict(name) != getattr(project_settings, name)
            for name in ("ITEM_PIPELINES", "SPIDER_MIDDLEWARES")
        )
        receivers = dispatcher.liveReceivers(dispatcher.getAllReceivers(self._crawler, signals.item_scraped))
        has_other_receivers = any(
            getattr(receiver, "__func__", None) is not CoreStats.item_scraped for receiver in receivers
        )
        if has_other_components or has_other_receivers or is_debug_enabled(settings):
            return None
        return self._crawler.get_item_pipeline(DatabasePipeline)

    async def process_spider_output(self, response: Response, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        pipeline = self._only_consumer
        async for output in result:
            if pipeline and isinstance(output, ListingItem):
                await pipeline.process_item(output)
                self._crawler.stats.inc_value("item_scraped_count")
            else:
                yield output
