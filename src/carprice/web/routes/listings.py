"""Deals, the search over all listings, and one listing."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse
from sqlalchemy import Connection

from carprice.core.errors import CarpriceError
from carprice.services.corrections import build_correction_commands
from carprice.services.market_registry import read_market_registry
from carprice.services.queries.car_models import find_catalog_name
from carprice.services.queries.listing_index import FACETS, ListingMatches
from carprice.services.queries.listings import (
    Listing,
    ListingDetail,
    ValuedListing,
    find_same_model_listings,
    read_listing_detail,
    read_valued_listings,
)
from carprice.web.dependencies import AppState, AppStateDependency
from carprice.web.list_queries import DealQuery, SearchQuery
from carprice.web.page import Page, open_page
from carprice.web.request_models import ListingId, ModelQuery
from carprice.web.responses import build_csv_response
from carprice.web.templating import render_page

api = APIRouter(prefix="/api")
pages = APIRouter(include_in_schema=False)

MAX_CSV_ROW_COUNT = 10_000
CSV_COLUMNS = [field.name for field in fields(ValuedListing) if field.name != "price_history"]


@dataclass(frozen=True)
class SearchResult:
    """One page of `listings`, of `total` that match."""

    total: int
    listings: list[ValuedListing]


@api.get("/deals")
def list_deals(state: AppStateDependency, query: Annotated[DealQuery, Query()]) -> list[ValuedListing]:
    """The good and great deals on offer, those furthest under their value first."""
    return _search_listings(state, query, query.limit, query.offset).listings


@api.get("/search")
def search_listings(state: AppStateDependency, query: Annotated[SearchQuery, Query()]) -> SearchResult:
    """Any listings, active or ended, by words and filters."""
    return _search_listings(state, query, query.limit, query.offset)


@api.get("/listings")
def list_listings(state: AppStateDependency, query: Annotated[ModelQuery, Query()]) -> list[Listing]:
    """The 150 newest priced listings of a model, built within a year of `year`."""
    with state.connect() as connection:
        market = read_market_registry(connection).get_market(query.market)
        make, model = find_catalog_name(state.get_catalog(connection, market), query.make, query.model)
        return find_same_model_listings(connection, market.market, make, model, query.year)


@api.get("/listings/{listing_id}")
def get_listing(state: AppStateDependency, listing_id: ListingId) -> ListingDetail:
    """A stored car with its value, the value's parts, its price history and its comparables."""
    with state.connect() as connection:
        if detail := read_listing_detail(connection, listing_id):
            return detail
    raise HTTPException(404, f"There is no listing {listing_id}.")


@pages.get("/deals")
def show_deals(request: Request, state: AppStateDependency) -> HTMLResponse:
    with open_page(request, state, DealQuery) as page:
        page.context["listings"] = read_deals(page.connection, _add_matches(page, state))
    return page.render_template("deals.html")


@pages.get("/listings")
def show_listings(request: Request, state: AppStateDependency) -> HTMLResponse:
    with open_page(request, state, SearchQuery) as page:
        page.context["listings"] = read_valued_listings(page.connection, _add_matches(page, state))
    return page.render_template("listings.html")


@pages.get("/deals.csv")
def download_deals(state: AppStateDependency, query: Annotated[DealQuery, Query()]) -> Response:
    return _download_listings(state, query, "deals.csv")


@pages.get("/listings.csv")
def download_listings(state: AppStateDependency, query: Annotated[SearchQuery, Query()]) -> Response:
    return _download_listings(state, query, "listings.csv")


@pages.get("/listings/{listing_id}")
def show_listing(request: Request, state: AppStateDependency, listing_id: ListingId) -> HTMLResponse:
    detail = get_listing(state, listing_id)
    with state.connect() as connection:
        markets = read_market_registry(connection)
        commands = build_correction_commands(connection, detail.listing.listing_id)
    market = markets.with_model.get(detail.listing.market)
    return render_page(request, "listing.html", detail=detail, commands=commands, markets=markets, market=market)


def read_deals(connection: Connection, listing_ids: Sequence[int]) -> list[ValuedListing]:
    """Return those of `listing_ids` that are still deals, best first. The IDs may come from a stale index."""
    listings = read_valued_listings(connection, listing_ids)
    deals = [listing for listing in listings if listing.active and listing.deal in ("great", "good")]
    return sorted(deals, key=lambda deal: round((deal.converted_price or 0) / (deal.value or 1), 4))


def _add_matches(page: Page[DealQuery] | Page[SearchQuery], state: AppState) -> list[int]:
    """Add the filters' options and the match count to `page`, and return the IDs of its listings."""
    query = page.form.query
    index, is_stale = state.get_listing_index(page.connection, page.market, allow_stale=True)
    try:
        page.require_valid_query()
        listing_filter = query.to_filter(page.market)
    except CarpriceError:
        # The form keeps its options, so that the user can correct the one field.
        listing_filter = query.model_copy(update={"near": None, "radius": None}).to_filter(page.market)
        raise
    finally:
        matches = ListingMatches(page.connection, index, listing_filter)
        page.context["options"] = {name: matches.count_options(name) for name in FACETS if hasattr(query, name)}
    page.context |= {"total": matches.count, "is_stale": is_stale, "max_csv_row_count": MAX_CSV_ROW_COUNT}
    return matches.get_ids(query.sort_order, query.limit, query.offset)


def _search_listings(state: AppState, query: DealQuery, limit: int, offset: int) -> SearchResult:
    with state.connect() as connection:
        market = read_market_registry(connection).get_market(query.market)
        index, _ = state.get_listing_index(connection, market)
        matches = ListingMatches(connection, index, query.to_filter(market))
        listing_ids = matches.get_ids(query.sort_order, limit, offset)
        return SearchResult(matches.count, read_valued_listings(connection, listing_ids))


def _download_listings(state: AppState, query: DealQuery, file_name: str) -> Response:
    listings = _search_listings(state, query, MAX_CSV_ROW_COUNT, 0).listings
    return build_csv_response(file_name, CSV_COLUMNS, map(vars, listings))
