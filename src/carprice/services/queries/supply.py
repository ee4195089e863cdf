"""Reads and summarizes a market's supply by model."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, RowMapping, select

from carprice.db.schema.stock import market_supply
from carprice.services.queries.text_columns import matches_search

RANKING_LENGTH = 8
MIN_RANKED_CAR_COUNT = 10  # active and ended; with fewer, chance would decide the extremes


@dataclass(frozen=True)
class SupplySummary:
    active_count: int
    ended_count: int
    days_supply: float | None  # of the models that have a figure
    fastest: list[RowMapping]
    slowest: list[RowMapping]
    reason: str | None  # why the largest model has no figure


def list_supply(connection: Connection, market: str) -> Sequence[RowMapping]:
    """Return the rows of `market_supply` for `market`, the fastest model first and those without a figure last."""
    columns = market_supply.c
    order = columns.market_days_supply, columns.active_count.desc(), columns.make, columns.model
    return connection.execute(select(market_supply).filter_by(market=market).order_by(*order)).mappings().all()


def search_supply(rows: Sequence[RowMapping], search: str | None) -> list[RowMapping]:
    return [row for row in rows if not search or matches_search([row["make"], row["model"]], search)]


def summarize_supply(rows: Sequence[RowMapping]) -> SupplySummary:
    """Summarize the result of `list_supply`. No model is among both the fastest and the slowest."""
    measured = [row for row in rows if row["market_days_supply"] is not None]
    ranked = [row for row in measured if row["active_count"] + row["ended_count"] >= MIN_RANKED_CAR_COUNT]
    length = min(RANKING_LENGTH, len(ranked) // 2)
    # A model's days are proportional to its active count over its ended count, so this is the ratio of the totals.
    weighted_days = sum(row["market_days_supply"] * row["ended_count"] for row in measured)
    return SupplySummary(
        active_count=sum(row["active_count"] for row in rows),
        ended_count=sum(row["ended_count"] for row in rows),
        days_supply=weighted_days / sum(row["ended_count"] for row in measured) if measured else None,
        fastest=ranked[:length],
        slowest=ranked[::-1][:length],
        reason=max(rows, key=lambda row: row["active_count"])["reason"] if rows else None,
    )
