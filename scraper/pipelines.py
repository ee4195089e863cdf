"""Stores items in batches through the writer process. Cleaning them in this process would stall the downloads."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, cast

from scrapy.crawler import Crawler

from carprice.core.child_process import ChildProcessDiedError
from carprice.scraper.items import AdObservation, ListingItem
from carprice.scraper.storage.writer_process import WriterProcess

if TYPE_CHECKING:
    from carprice.scraper.spiders.listings import ListingsSpider

FLUSH_INTERVAL_SECONDS = 1  # bounds what a killed crawl loses
MAX_BUFFERED_ITEMS = 50_000


class DatabasePipeline:
    def __init__(self, crawler: Crawler) -> None:
        self._spider = cast("ListingsSpider", crawler.spider)
        self._writer = self._spider.writer or WriterProcess()
        self._buffer: list[AdObservation] = []
        self._closing = asyncio.Event()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def open_spider(self) -> None:
        crawls = self._spider.crawls
        searches = [crawl.search for crawl in crawls.values()]
        states, failures = await self._call_writer("open_searches", self._spider.app_settings, searches) or ({}, {})
        for url, previous_state in states.items():
            crawls[url].set_previous_state(previous_state)
        self._fail_searches(failures)
        self._flush_task = asyncio.create_task(self._flush_until_closing())

    async def _call_writer(self, method_name: str, *arguments: Any) -> Any:
        """Return the result of a `CrawlWriter` method. If its process has died, fail all searches and return None."""
        try:
            return await asyncio.to_thread(self._writer.call_method, method_name, *arguments)
        except ChildProcessDiedError as error:
            reason = f"the process that stores its ads exited with status {error.exit_status}"
            self._fail_searches(dict.fromkeys(self._spider.crawls, reason))
            return None

    def _fail_searches(self, reasons_by_url: dict[str, str]) -> None:
        for url, reason in reasons_by_url.items():
            self._spider.crawls[url].paginator.fail(reason)

    async def process_item(self, item: ListingItem) -> ListingItem:
        while len(self._buffer) >= MAX_BUFFERED_ITEMS:
            await asyncio.sleep(0.1)
        self._buffer.append(item.observation)
        return item

    async def _flush_until_closing(self) -> None:
        while not self._closing.is_set():
            await self._flush_buffer()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), FLUSH_INTERVAL_SECONDS)

    async def _flush_buffer(self) -> None:
        batch = self._buffer
        self._buffer = []
        self._fail_searches(await self._call_writer("store_observations", batch) or {})

    async def close_spider(self) -> None:
        crawls = self._spider.crawls
        for crawl in crawls.values():
            self._buffer += crawl.get_pending_observations()
        self._closing.set()
        await self._flush_task
        await self._flush_buffer()
        # Ads are retired only after every search has stored its observations, as another search may have found them.
        for url, crawl in crawls.items():
            result = await self._call_writer("finalize_search", url, crawl.build_result(), crawl.summarize_results())
            self._spider.stored_results[url] = result
        await self._call_writer("expire_searches", self._spider.app_settings)
        self._writer.close()
