"""The deals, and the cache from which they are read.

A discount depends on a listing's current price and on the market's level, so no index can order `valuations` by it.
"""

from sqlalchemy import REAL, Date, Double, Index, Integer, Numeric, Table, Text

from carprice.db.schema.ads import LISTING_COLUMNS
from carprice.db.schema.base import TIMESTAMPTZ, define_column, define_view, metadata, quote_column_names
from carprice.db.schema.valuations import IS_DEAL_SQL, valuations

COLUMN_TYPES = (
    {name: sql_type for name, (sql_type, _) in LISTING_COLUMNS.items()}
    | dict.fromkeys(("value", "low", "high", "converted_price"), Numeric)
    | dict.fromkeys(("value_currency", "value_kind", "reason", "deal", "value_note"), Text)
    | dict.fromkeys(("comparables", "model_id"), Integer)
    | dict.fromkeys(("as_of", "rate_date"), Date)
    | {"discount": REAL, "exchange_rate": Double, "valued_at": TIMESTAMPTZ}
)

cached_deals = Table(
    "cached_deals",
    metadata,
    *(define_column(name, COLUMN_TYPES[name], comment) for name, comment in valuations.column_comments.items()),
    Index(None, "discount"),
    comment="Each market's deals at `valued_markets.deals_cached_at`. Query it as `deals`.",
)

DEAL_COLUMNS_SQL = quote_column_names(valuations.column_comments)
CURRENT_DEALS_SQL = f"""
    SELECT {DEAL_COLUMNS_SQL} FROM valuations WHERE {IS_DEAL_SQL} AND active AND NOT own AND last_seen >= as_of - 30"""
# An ad that is only seen again changes no revision, but it changes dates, and possibly its listing's price.
IS_CACHED_SQL = """(
    EXISTS (SELECT FROM market_revisions WHERE (market, revision) = (vm.market, vm.deals_revision))
    AND NOT EXISTS (
        SELECT FROM runs WHERE kind IN ('import', 'crawl') AND (status = 'running' OR finished_at > vm.deals_cached_at))
)"""
UNCACHED_MARKETS_SQL = f"SELECT market FROM valued_markets vm WHERE NOT {IS_CACHED_SQL}"

# The first branch has no WHERE clause, so that its index can order the union. EXISTS is evaluated once, and skips the
# second branch while every market is cached.
define_view(
    "deals",
    "The good and great deals among the listings that are active, not reserved, not your own, seen within 30 days of "
    "`as_of`, and with a model and at least three comparables.",
    valuations.column_comments,
    f"""
    SELECT {DEAL_COLUMNS_SQL}
    FROM (
        SELECT {DEAL_COLUMNS_SQL}, true AS is_cached FROM cached_deals
        UNION ALL
        SELECT *, false FROM ({CURRENT_DEALS_SQL}) AS current_deals
        WHERE EXISTS ({UNCACHED_MARKETS_SQL}) AND market IN ({UNCACHED_MARKETS_SQL})
    ) AS all_deals
    WHERE NOT is_cached OR market IN (SELECT market FROM valued_markets vm WHERE {IS_CACHED_SQL})
    """,
)
