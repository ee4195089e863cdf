"""Writes a crawl to the database. A failure in one search does not affect the others."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from sqlalchemy import Engine

from carprice.config.searches import Search
from carprice.config.settings import Settings
from carprice.db.engine import open_database
from carprice.db.errors import format_error
from carprice.scraper.arguments import format_search_hint
from carprice.scraper.crawl.result import CrawlResult
from carprice.scraper.items import AdObservation, PreviousCrawlState, SearchResults
from carprice.scraper.storage.search_repository import SearchRepository

if TYPE_CHECKING:
    from carprice.scraper.storage.search_loader import SearchLoader

logger = logging.getLogger(__name__)

Failures = dict[str, str]  # error messages by search URL


class CrawlWriter:
    def __init__(self) -> None:
        self._repositories: dict[str, SearchRepository] = {}
        self._loaders: dict[str, SearchLoader] = {}
        self._failures: Failures = {}
        self._engine: Engine | None = None

    def open_searches(
        self, settings: Settings, searches: Sequence[Search]
    ) -> tuple[dict[str, PreviousCrawlState], Failures]:
        """Lock each of `searches` and start its run. Return the previous states and the failures, by search URL."""
        try:
            self._engine = open_database(settings)
            # One connection holds the locks of all searches and their runs, until this process ends.
            lock_connection = self._engine.connect()
        except Exception as error:
            return {}, {search.url: _describe_error(error) for search in searches}
        for search in searches:
            try:
                self._repositories[search.url] = SearchRepository(self._engine, search, lock_connection)
            except Exception as error:
                self._failures[search.url] = _describe_error(error)
        return {url: repository.get_previous_state() for url, repository in self._repositories.items()}, self._failures

    def _get_loader(self, url: str) -> "SearchLoader":
        # The first request waits for `open_searches`, so the slow imports of cleaning and loading come after it.
        from carprice.scraper.storage.search_loader import SearchLoader

        if url not in self._loaders:
            self._loaders[url] = SearchLoader(self._repositories[url], self._known_models)
        return self._loaders[url]

    @cached_property
    def _known_models(self) -> Mapping[str, Collection[str]]:
        from carprice.ingest.loading import read_known_models

        assert self._engine
        with self._engine.connect() as connection:
            return read_known_models(connection)

    def store_observations(self, observations: Sequence[AdObservation]) -> Failures:
        """Store `observations` in one transaction per search, and return all failures so far."""
        observations_by_url = defaultdict(list)
        for observation in observations:
            observations_by_url[observation.search_url].append(observation)
        for url in self._repositories.keys() - self._failures.keys():
            try:
                self._get_loader(url).store_observations(observations_by_url[url])
            except Exception as error:
                self._failures[url] = f"its ads could not be stored: {_describe_error(error)}"
        return self._failures

    def finalize_search(self, url: str, result: CrawlResult, search_results: SearchResults) -> CrawlResult:
        """Finish the run of the search at `url`, and return `result` with the database's counts and status."""
        if url in self._repositories:
            try:
                return self._get_loader(url).finalize_crawl(result, search_results)
            except Exception as error:
                result.retired = 0
                result.fail(self._failures.get(url) or f"its result could not be stored: {_describe_error(error)}")
        return result

    def expire_searches(self, settings: Settings) -> None:
        """Retire the ads that only expired searches found."""
        from carprice.scraper.storage.missing_ads import expire_searches

        if not self._engine:
            return
        try:
            with self._engine.begin() as connection:
                expire_searches(connection, [search.url for search in settings.searches])
        except Exception as error:  # the results are stored, and the next crawl retries this
            logger.warning("Could not expire the ads of removed searches: %s", _describe_error(error))


def _describe_error(error: Exception) -> str:
    return format_error(error, format_search_hint)
