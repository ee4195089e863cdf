"""Ranks the prices of own cars among their competitors, in a whole market or within a radius."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from sqlalchemy import Connection, text

from carprice.core.errors import CarpriceError, OptionHint
from carprice.core.markets import get_market
from carprice.core.units import KM_PER_UNIT
from carprice.db.bulk_copy import read_frame
from carprice.ingest.geocoding.areas import IS_IN_AREA_SQL, Area, parse_area
from carprice.pricing.time_to_sell.repricing import rank_prices

COMPETITORS_SQL = """
    SELECT listing_id, make, model, year, converted_price::float8 / value::float8 AS price_to_market FROM valuations
    WHERE market = :market AND model = ANY(:models) AND active AND own IS NOT TRUE AND deal <> 'suspect'
        AND last_seen >= as_of - 30"""
AREA_CONDITION_SQL = f" AND listing_id IN (SELECT listing_id FROM listings l WHERE {IS_IN_AREA_SQL})"
STOCK_MODELS_SQL = "SELECT DISTINCT model FROM ads WHERE market = :market AND own AND active AND model IS NOT NULL"

# Returns the rows of COMPETITORS_SQL for a market and an area.
CompetitorFinder = Callable[[str, Area], pd.DataFrame]


def read_stock_competitors(connection: Connection, market: str) -> pd.DataFrame:
    """Return the competitors of every model in the own stock of `market`."""
    models = list(connection.scalars(text(STOCK_MODELS_SQL), {"market": market}))
    return read_frame(connection, COMPETITORS_SQL, {"market": market, "models": models})


def rank_among_competitors(
    connection: Connection,
    market: str,
    cars: pd.DataFrame,
    area: Area | None = None,
    find_competitors: CompetitorFinder | None = None,
) -> pd.DataFrame:
    """Return `price_rank` and `competitor_count` for `cars`, which have make, model, year, price and value."""
    parameters = {"market": market, "models": cars["model"].dropna().unique().tolist()}
    if area and find_competitors:
        competitors = find_competitors(market, area)
    elif area:
        competitors = read_frame(connection, COMPETITORS_SQL + AREA_CONDITION_SQL, parameters | area.get_parameters())
    else:
        competitors = read_frame(connection, COMPETITORS_SQL, parameters)
    return rank_prices(cars.assign(price_to_market=cars["price"] / cars["value"]), competitors)


def rank_stock_within_radius(
    connection: Connection,
    rows: Sequence[Mapping[Any, Any]],
    near: str | None,
    radius: float | None,
    find_competitors: CompetitorFinder | None = None,
) -> list[dict[str, Any]]:
    """Return `rows` of `stock_valuations`, ranked within `radius` of `near`. `radius` is in the market's unit.

    By default the competitors are read from the database.
    """
    stock = [dict(row) for row in rows]
    markets = sorted({row["market"] for row in stock})
    if len(markets) > 1:
        raise CarpriceError(
            f"near needs one market, but the stock is in {', '.join(markets)}.", hint=OptionHint("market", markets[0])
        )
    ranked_rows = [row for row in stock if row["competitor_count"] is not None]
    for market in markets:
        area = parse_area(near, radius, market, KM_PER_UNIT[get_market(market).distance_unit])
        if ranked_rows:
            cars = pd.DataFrame(ranked_rows)
            cars = cars.assign(price=cars["converted_price"].astype(float), value=cars["value"].astype(float))
            ranks = rank_among_competitors(connection, market, cars, area, find_competitors)
            for row, rank, count in zip(ranked_rows, ranks["price_rank"], ranks["competitor_count"], strict=True):
                row.update(price_rank=None if pd.isna(rank) else int(rank), competitor_count=int(count))
    return stock
