"""Summarizes the database's contents and the health of each nightly step."""

from dataclasses import dataclass

from sqlalchemy import Connection

from carprice.config.settings import Settings
from carprice.services.queries.rows import Rows, fetch_rows
from carprice.services.step_health import RUN_STATUS_SQL, list_problems, read_step_health

RECENT_RUN_COUNT = 10
MARKETS_SQL = """
    SELECT r.market, k.listings AS valued, m.currency, m.as_of, k.model_id,
           round(m.error::numeric, 3) AS error, round(m.coverage::numeric, 3) AS coverage, k.valued_at,
           concat_ws(' ', k.note, CASE WHEN r.revision IS DISTINCT FROM k.revision
                                       THEN 'It has changes that await a retrain.' END) AS note
    FROM market_revisions r LEFT JOIN valued_markets k USING (market) LEFT JOIN models m USING (model_id)
    WHERE r.market = ANY(:markets) ORDER BY k.listings DESC NULLS LAST, r.market
"""
SOURCES_SQL = """
    SELECT source, market, count(*) AS ads, count(*) FILTER (WHERE active) AS active, max(last_seen) AS last_seen
    FROM ads GROUP BY source, market ORDER BY count(*) DESC, source
"""
RUNS_SQL = f"""
    SELECT run_id, kind, subject, started_at, round(extract(epoch FROM finished_at - started_at), 1) AS seconds,
           {RUN_STATUS_SQL} AS status, message
    FROM runs ORDER BY run_id DESC LIMIT {RECENT_RUN_COUNT}
"""


@dataclass(frozen=True)
class Status:
    """`problems` is all that needs the user's attention, each with its `next_step`."""

    markets: Rows
    sources: Rows
    steps: Rows
    runs: Rows
    problems: Rows

    @property
    def overdue(self) -> list[str]:
        return [f"{step['kind']} {step['subject'] or ''}".strip() for step in self.steps if step["overdue"]]


def read_sources(connection: Connection) -> Rows:
    """Return the ad counts by source and market. This scans every ad."""
    return fetch_rows(connection, SOURCES_SQL)


def read_status(connection: Connection, settings: Settings, sources: Rows) -> Status:
    market_codes = sorted({source["market"] for source in sources})
    steps = read_step_health(connection, settings, market_codes)
    markets = fetch_rows(connection, MARKETS_SQL, markets=market_codes)
    return Status(markets, sources, steps, fetch_rows(connection, RUNS_SQL), list_problems(connection, steps))
