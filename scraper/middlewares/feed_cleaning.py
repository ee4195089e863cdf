"""Replaces the raw fields of exported items (-o, -O) with the cleaned values that the database stores."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any, Self

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from carprice.core.errors import CarpriceError
from carprice.scraper.items import ListingItem, is_link


class FeedCleaningMiddleware:
    """A spider middleware rather than a pipeline, because it receives the items of a page as one batch."""

    def __init__(self, crawler: Crawler) -> None:
        if not crawler.settings.getdict("FEEDS"):
            raise NotConfigured
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_spider_output(self, response: Response, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        outputs = [output async for output in result]
        items = [output for output in outputs if isinstance(output, ListingItem) and not is_link(output.observation.ad)]
        if items:
            self._clean_items(items)
        for output in outputs:
            yield output

    def _clean_items(self, items: list[ListingItem]) -> None:
        from carprice.scraper.storage.item_cleaning import clean_ads

        search = self._crawler.spider.crawls[items[0].observation.search_url].search  # type: ignore[union-attr]
        try:
            cleaned = clean_ads([item.observation.ad for item in items], search, known_models={})
        except CarpriceError:  # the writer process gets the same error, and fails the search
            return
        cars = cleaned.cars.drop_columns(["cells_hash", "dropped_values"])
        rows_by_line = {car["line"]: car for car in cars.to_pylist()}
        reasons_by_line = {reject.line: reject.reason for reject in cleaned.rejects}
        for line, item in enumerate(items, 1):
            row = rows_by_line.get(line) or {"source_id": item.get("source_id"), "url": item.get("url")}
            item.clear()
            item.update({name: _serialize_value(row.get(name)) for name in cars.column_names[1:]})
            item["rejected"] = reasons_by_line.get(line)


def _serialize_value(value: Any) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() else round(value, 2)
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
