"""Reads a market's price index."""

from dataclasses import dataclass
from datetime import date

from sqlalchemy import Connection, text

PRICE_LEVELS_SQL = "SELECT month, level, note FROM price_index WHERE market = :market ORDER BY month"


@dataclass(frozen=True)
class PriceLevel:
    """The price of an identical car; the first month is 100. `note` says why a level is uncertain."""

    month: date
    level: float
    note: str | None


def read_price_levels(connection: Connection, market: str) -> list[PriceLevel]:
    return [PriceLevel(*row) for row in connection.execute(text(PRICE_LEVELS_SQL), {"market": market})]
