"""Refreshes the cache behind the view `deals`. The view is correct without it, but then has to rate every listing."""

from sqlalchemy import Engine, text

from carprice.db.schema.deals import CURRENT_DEALS_SQL, DEAL_COLUMNS_SQL, IS_CACHED_SQL, cached_deals
from carprice.db.vacuum import vacuum_tables

# Its row lock serializes refreshes. now() is the transaction's start, which precedes the snapshot of the deals.
MARK_CACHED_SQL = f"""
    UPDATE valued_markets vm
    SET deals_cached_at = now(), deals_revision = (SELECT revision FROM market_revisions WHERE market = :market)
    WHERE market = :market AND NOT {IS_CACHED_SQL}"""
# The planner underestimates the recent listings, and would look up each one's value in the index.
PLANNER_SETTINGS_SQL = "SET LOCAL enable_nestloop = off; SET LOCAL jit = off"
INSERT_DEALS_SQL = f"INSERT INTO cached_deals ({DEAL_COLUMNS_SQL}) {CURRENT_DEALS_SQL} AND market = :market"


def refresh_deal_cache(engine: Engine, market: str) -> None:
    """Cache the deals of `market`, unless the cache is up to date."""
    with engine.begin() as connection:
        if not connection.execute(text(MARK_CACHED_SQL), {"market": market}).rowcount:
            return
        connection.execute(cached_deals.delete().filter_by(market=market))
        connection.execute(text(PLANNER_SETTINGS_SQL))
        connection.execute(text(INSERT_DEALS_SQL), {"market": market})
    vacuum_tables(engine, cached_deals)
