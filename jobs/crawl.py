"""The crawl job: crawls searches into the database."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Engine

from carprice.config.searches import Search
from carprice.config.settings import Settings
from carprice.scraper.crawl.result import CrawlResult

UNTHROTTLED_SETTINGS = {"DOWNLOAD_DELAY": 0, "CONCURRENT_REQUESTS_PER_DOMAIN": 8}


def crawl_searches(
    settings: Settings,
    searches: Sequence[Search],
    *,
    throttled: bool = True,
    scrapy_settings: Mapping[str, Any] | None = None,
) -> list[CrawlResult]:
    """Crawl `searches`, and return one result per search, which is also a row in `runs`.

    A failed search raises no exception. `scrapy_settings` overrides the project settings.
    Twisted's reactor cannot restart, so call this only once per process.
    """
    from carprice.scraper.runner import create_process, run_searches

    overrides = {**({} if throttled else UNTHROTTLED_SETTINGS), **(scrapy_settings or {})}
    results, _ = run_searches(create_process(overrides), settings, searches)
    return results


def accept_crawl(engine: Engine, run_id: int) -> int:
    """Confirm the crawl `run_id` that had an anomaly, and return the number of ads that this retires."""
    from carprice.scraper.storage.missing_ads import confirm_retirements

    with engine.begin() as connection:
        return confirm_retirements(connection, run_id)


def expire_removed_searches(engine: Engine, settings: Settings) -> int:
    """Retire the ads that only searches removed from carprice.toml 30 days ago found, and return their count."""
    from carprice.scraper.storage.missing_ads import expire_searches

    with engine.begin() as connection:
        return expire_searches(connection, [search.url for search in settings.searches])
