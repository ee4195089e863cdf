"""The repricing list of the user's own stock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

import pandas as pd
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from sqlalchemy import Connection

from carprice.db.schema.stock import stock_valuations
from carprice.ingest.geocoding.areas import Area
from carprice.services.competitors import rank_stock_within_radius
from carprice.services.market_registry import read_market_registry
from carprice.services.queries.stock import list_stock, list_stock_markets, summarize_stock
from carprice.services.queries.text_columns import matches_search
from carprice.web.dependencies import AppState, AppStateDependency
from carprice.web.list_queries import StockQuery
from carprice.web.page import open_page
from carprice.web.responses import build_csv_response

api = APIRouter(prefix="/api")
pages = APIRouter(include_in_schema=False)

StockRows = Sequence[Mapping[Any, Any]]
SEARCHED_COLUMNS = ("source_id", "year", "make", "model", "trim")


@dataclass(frozen=True)
class StockList:
    """One page of `cars`, of `total` that match. Each has the columns of `stock_valuations`."""

    total: int
    cars: list[dict[str, Any]]


@api.get("/stock")
def get_stock(state: AppStateDependency, query: Annotated[StockQuery, Query()]) -> StockList:
    """The repricing list of your own stock, the most urgent car first, as `carprice stock` gives it."""
    with state.connect() as connection:
        rows = _find_stock(connection, query.market, query)
        return StockList(len(rows), list(map(_convert_decimals, _select_page(connection, state, rows, query))))


@pages.get("/stock")
def show_stock(request: Request, state: AppStateDependency) -> HTMLResponse:
    with open_page(request, state, StockQuery) as page:
        query = page.require_valid_query()
        stock_markets = list_stock_markets(page.connection)
        if not query.market and stock_markets:
            page.selected_market = page.markets.with_model.get(stock_markets[0], page.market)
        rows = _find_stock(page.connection, page.market.market, query)
        page.context |= {
            "cars": _select_page(page.connection, state, rows, query),
            "total": len(rows),
            "summary": summarize_stock(rows, page.market.currency),
            "stock_markets": stock_markets,
        }
    return page.render_template("stock.html")


@pages.get("/stock.csv")
def download_stock(state: AppStateDependency, query: Annotated[StockQuery, Query()]) -> Response:
    with state.connect() as connection:
        rows = _apply_radius(connection, state, _find_stock(connection, query.market, query), query)
    return build_csv_response("stock.csv", list(stock_valuations.column_comments), rows)


def _find_stock(connection: Connection, market: str | None, query: StockQuery) -> StockRows:
    rows = list_stock(connection, market, query.target_days)
    if not query.search:
        return rows
    return [row for row in rows if matches_search([row[name] for name in SEARCHED_COLUMNS], query.search)]


def _select_page(connection: Connection, state: AppState, rows: StockRows, query: StockQuery) -> StockRows:
    return _apply_radius(connection, state, rows[query.offset : query.offset + query.limit], query)


def _apply_radius(connection: Connection, state: AppState, rows: StockRows, query: StockQuery) -> StockRows:
    if query.near is None and query.radius is None:
        return rows

    def find_competitors(market_code: str, area: Area) -> pd.DataFrame:
        index, _ = state.get_listing_index(connection, read_market_registry(connection).get_market(market_code))
        return index.find_competitors(area)

    return rank_stock_within_radius(connection, rows, query.near, query.radius, find_competitors)


def _convert_decimals(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Return `row` with floats, since a Decimal would be serialized as a string."""
    return {name: float(value) if isinstance(value, Decimal) else value for name, value in row.items()}
