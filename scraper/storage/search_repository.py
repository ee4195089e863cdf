"""Reads and writes one search's rows in `searches`, `search_ads` and `runs`."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Engine, Row, func, select, text

from carprice.config.searches import Search
from carprice.db.locks import Lock, hold_session_lock
from carprice.db.run_log import record_run
from carprice.db.schema.corrections import build_source_value_sql
from carprice.db.schema.crawls import searches
from carprice.scraper.crawl.result import CrawlResult
from carprice.scraper.items import LayoutsByKind, PreviousCrawlState, ResultPage
from carprice.scraper.storage.anomaly_checks import SearchAdState

LOCKED_MESSAGE = "Another crawl of this search is running."
STATE_COLUMNS = ("ad_id", "held", "fingerprint", "filled", "price", "ended")
# If an import has since changed the ad's price, the NULL fingerprint makes the crawl store its result item again.
SELECT_AD_STATES = text(f"""
    SELECT key, ad_id, held,
           CASE WHEN abs(search_ads.price - {build_source_value_sql("price")}) >= 1 THEN NULL ELSE fingerprint END,
           filled, search_ads.price, ended
    FROM search_ads LEFT JOIN ad_records USING (ad_id) WHERE search_id = :search_id
""")


class SearchRepository:
    """Holds the search's advisory lock and its open run, from construction until `finish_run`."""

    def __init__(self, engine: Engine, search: Search, lock_connection: Connection) -> None:
        self.engine = engine
        self.search = search
        with ExitStack() as stack:
            self.run = stack.enter_context(record_run(engine, "crawl", search.label, lock_connection))
            stack.enter_context(
                hold_session_lock(lock_connection, Lock.SEARCH, search.url, unavailable_message=LOCKED_MESSAGE)
            )
            with engine.begin() as connection:
                row = self._upsert_search(connection)
                state_rows = connection.execute(SELECT_AD_STATES, {"search_id": row.search_id})
                self.ad_states = {key: SearchAdState(*values) for key, *values in state_rows}
            self.search_id: int = row.search_id
            self.result_pages = {url: ResultPage(*page) for url, page in (row.result_pages or {}).items()}
            self.previous_fill_rates: Mapping[str, float] = row.fill_rates or {}
            self.layouts: LayoutsByKind = row.layouts or {}
            self.is_first_crawl = row.ad_count is None
            self._exit_stack = stack.pop_all()
        self.active_keys = {key for key, state in self.ad_states.items() if state.ad_id and not state.ended}

    def _upsert_search(self, connection: Connection) -> Row[Any]:
        values = {"name": self.search.name, "crawled_at": func.now(), "run_id": self.run.id}
        has_url = searches.c.url == self.search.url
        if not connection.execute(searches.update().where(has_url).values(values)).rowcount:
            connection.execute(searches.insert().values(url=self.search.url, **values))
        return connection.execute(select(searches).where(has_url)).one()

    def get_previous_state(self) -> PreviousCrawlState:
        fingerprints = {key: state.fingerprint for key, state in self.ad_states.items()}
        return PreviousCrawlState(fingerprints, self.active_keys, self.result_pages, self.is_first_crawl, self.layouts)

    def update_search(self, connection: Connection, values: dict[str, Any]) -> None:
        if values:
            connection.execute(searches.update().where(searches.c.search_id == self.search_id).values(values))

    @contextmanager
    def finish_run(self, result: CrawlResult) -> Iterator[Connection]:
        """Yield the crawl's last transaction. On exit, write `result` to `runs` in it, and release the lock."""
        with self._exit_stack, self.engine.begin() as connection:
            yield connection
            self.run.status = result.status
            self.run.message = result.message
            self.run.details = {name: value for name, value in asdict(result).items() if isinstance(value, int)}
            self.run.finish(connection)
        result.run_id = self.run.id
