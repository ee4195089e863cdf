"""Reads the repricing list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, RowMapping, text

from carprice.core.errors import CarpriceError
from carprice.db.schema.stock import DEFAULT_TARGET_DAYS, build_stock_sql

MAX_TARGET_DAYS = 365
AGED_STOCK_DAYS = 60
STOCK_MARKETS_SQL = "SELECT market FROM ads WHERE own AND active GROUP BY market ORDER BY count(*) DESC, market"
# The most urgent car needs the largest cut, in whole percent. Among equals, it has been in stock the longest.
STOCK_SQL = f"""
    SELECT * FROM ({build_stock_sql(":target_days")}) AS stock
    WHERE market = coalesce(:market, market)
    ORDER BY CASE WHEN price_to_market IS NOT NULL AND comparables > 0
                  THEN round(coalesce(suggested_price, value) / converted_price, 2) END,
             days_on_market DESC, ad_id"""


@dataclass(frozen=True)
class StockSummary:
    total_price: float
    price_to_market: float | None
    cut_count: int  # the cars whose suggested price is below their price
    aged_count: int  # the cars in stock for over `aged_days`
    total_margin: float | None
    margin_count: int
    aged_days: int = AGED_STOCK_DAYS


def list_stock(
    connection: Connection, market: str | None = None, target_days: int = DEFAULT_TARGET_DAYS
) -> Sequence[RowMapping]:
    """Return the rows of `stock_valuations` for `target_days`, the most urgent first."""
    if not 1 <= target_days <= MAX_TARGET_DAYS:
        raise CarpriceError(f"The target must be between 1 and {MAX_TARGET_DAYS} days, got {target_days}.")
    return connection.execute(text(STOCK_SQL), {"market": market, "target_days": target_days}).mappings().all()


def list_stock_markets(connection: Connection) -> Sequence[str]:
    """Return the markets with active own ads, the one with the most first."""
    return connection.scalars(text(STOCK_MARKETS_SQL)).all()


def summarize_stock(rows: Sequence[Mapping[Any, Any]], currency: str) -> StockSummary:
    """Summarize the result of `list_stock`. The totals leave out prices that cannot be stated in `currency`."""
    priced = [
        {**row, "price": row["converted_price"] or row["price"]}
        for row in rows
        if row["converted_price"] or (row["price"] and row["currency"] == currency)
    ]
    rated = [row for row in priced if row["price_to_market"]]
    margins = [row["margin"] for row in priced if row["margin"] is not None and row["currency"] == currency]
    return StockSummary(
        total_price=sum(row["price"] for row in priced),
        price_to_market=sum(row["price"] for row in rated) / sum(row["value"] for row in rated) if rated else None,
        cut_count=sum(row["suggested_price"] < row["price"] for row in rated if row["suggested_price"]),
        aged_count=sum(row["days_on_market"] > AGED_STOCK_DAYS for row in rows),
        total_margin=sum(margins) if margins else None,
        margin_count=len(margins),
    )
