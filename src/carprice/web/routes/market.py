"""The markets, and each one's models, price index and supply."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from carprice.db.schema.stock import market_supply
from carprice.reports.charts.price_index import plot_price_index
from carprice.services.market_registry import ValuedMarket, read_market_registry
from carprice.services.queries.car_models import CarModel
from carprice.services.queries.price_index import PriceLevel, read_price_levels
from carprice.services.queries.supply import list_supply, search_supply, summarize_supply
from carprice.web.dependencies import AppStateDependency
from carprice.web.list_queries import MarketPageQuery, SupplyQuery
from carprice.web.page import open_page
from carprice.web.request_models import MarketQuery
from carprice.web.responses import build_csv_response

api = APIRouter(prefix="/api")
pages = APIRouter(include_in_schema=False)


@api.get("/markets")
def list_markets(state: AppStateDependency) -> list[ValuedMarket]:
    """The markets that have a model, the largest first."""
    with state.connect() as connection:
        return list(read_market_registry(connection).with_model.values())


@api.get("/models")
def list_models(state: AppStateDependency, query: Annotated[MarketQuery, Query()]) -> list[CarModel]:
    """A market's makes and models."""
    with state.connect() as connection:
        return state.get_catalog(connection, read_market_registry(connection).get_market(query.market))


@api.get("/price-index")
def get_price_index(state: AppStateDependency, query: Annotated[MarketQuery, Query()]) -> list[PriceLevel]:
    """A market's quality-adjusted price level by month."""
    with state.connect() as connection:
        return read_price_levels(connection, read_market_registry(connection).get_market(query.market).market)


@api.get("/supply")
def get_supply(state: AppStateDependency, query: Annotated[SupplyQuery, Query()]) -> list[dict[str, Any]]:
    """The rows of `market_supply`: each model's days of supply, the fastest first."""
    with state.connect() as connection:
        rows = list_supply(connection, read_market_registry(connection).get_market(query.market).market)
    return [dict(row) for row in search_supply(rows, query.search)]


@pages.get("/market")
def show_market(request: Request, state: AppStateDependency) -> HTMLResponse:
    with open_page(request, state, MarketPageQuery) as page:
        levels = read_price_levels(page.connection, page.market.market)
        rows = list_supply(page.connection, page.market.market)
        page.context |= {"levels": levels, "chart": plot_price_index(levels), "summary": summarize_supply(rows)}
        query = page.require_valid_query()
        matches = sorted(search_supply(rows, query.search), key=lambda row: -row["active_count"])
        page.context |= {"models": matches[query.offset : query.offset + query.limit], "total": len(matches)}
    return page.render_template("market.html")


@pages.get("/price-index.csv")
def download_price_index(state: AppStateDependency, query: Annotated[MarketQuery, Query()]) -> Response:
    return build_csv_response("price-index.csv", ["month", "level", "note"], map(vars, get_price_index(state, query)))


@pages.get("/supply.csv")
def download_supply(state: AppStateDependency, query: Annotated[SupplyQuery, Query()]) -> Response:
    return build_csv_response("supply.csv", market_supply.columns.keys(), get_supply(state, query))
