"""Runs the spider to completion."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from scrapy.crawler import AsyncCrawlerProcess, CrawlerProcessBase
from scrapy.settings import Settings as ScrapySettings

from carprice.config.searches import Search
from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError
from carprice.core.runtime import tune_runtime
from carprice.scraper.crawl.result import CrawlResult
from carprice.scraper.spiders.listings import ListingsSpider
from carprice.scraper.storage.writer_process import WriterProcess

SpiderType = TypeVar("SpiderType", bound=ListingsSpider)


def create_process(overrides: Mapping[str, Any]) -> CrawlerProcessBase:
    """Return a Scrapy process with the project's settings and `overrides`."""
    options = ScrapySettings()
    options.setmodule("carprice.scraper.settings", priority="project")
    options.setdict(dict(overrides), priority="cmdline")
    return AsyncCrawlerProcess(options)


def run_searches(
    process: CrawlerProcessBase, settings: Settings, searches: Sequence[Search], writer: WriterProcess | None = None
) -> tuple[list[CrawlResult], dict[str, Any]]:
    """Crawl `searches` in `process`, and return one result per search and Scrapy's statistics."""
    spider = run_spider(process, ListingsSpider, settings, searches, writer=writer)
    return spider.get_results(), spider.crawler.stats.get_stats()


def run_spider(
    process: CrawlerProcessBase,
    spider_class: type[SpiderType],
    settings: Settings,
    searches: Sequence[Search],
    **spider_arguments: Any,
) -> SpiderType:
    """Run a spider of `spider_class` over `searches` in `process`, and return it."""
    crawler = process.create_crawler(spider_class)
    process.crawl(crawler, app_settings=settings, searches=searches, **spider_arguments)
    tune_runtime()
    process.start()
    if process.bootstrap_failed or not isinstance(crawler.spider, spider_class):
        raise CarpriceError("The crawl could not start. Scrapy's log above gives the reason.")
    return crawler.spider
