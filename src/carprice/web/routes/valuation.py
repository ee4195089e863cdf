"""The value of one car or of a batch."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, Response
from sqlalchemy import Connection

from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.reports.charts.valuation import plot_comparables, plot_outlook
from carprice.services.queries.listing_index import ListingFilter, ListingMatches
from carprice.services.queries.listings import find_same_model_listings, read_listings
from carprice.services.valuation import Outlook, ValuationBatch
from carprice.services.valuation_input import CarFields
from carprice.web.car_form import build_picker_texts, select_market
from carprice.web.car_values import CarValue, Valuation, Valuations, build_valuations, get_batch_key, value_cars
from carprice.web.dependencies import AppState, AppStateDependency
from carprice.web.page import Page, open_page
from carprice.web.request_models import BatchRequest, Car, CarQuery, ValueRequest
from carprice.web.responses import build_json_response
from carprice.web.routes.listings import read_deals

api = APIRouter(prefix="/api")
pages = APIRouter(include_in_schema=False)

DEALS_ON_FIRST_PAGE = 5


@api.get("/value", response_model=Valuation)
async def value_from_query(state: AppStateDependency, car: Annotated[CarQuery, Query()]) -> Response:
    """Values one car. If it is a stored listing, its own price is excluded from its value."""
    return await _respond_with_valuation(state, car, car.drift)


@api.post("/value", response_model=Valuation)
async def value_from_body(state: AppStateDependency, car: ValueRequest) -> Response:
    """The same from a JSON body, which may also give extras."""
    return await _respond_with_valuation(state, car, car.drift)


@api.post("/values", response_model=Valuations)
def value_batch(state: AppStateDependency, batch: BatchRequest) -> Response:
    """Values many cars: one result for each, in order."""
    cars = [car.to_fields() for car in batch.cars]
    with state.connect() as connection:
        valuations, values = value_cars(connection, state.valuation_service, cars, batch.market, batch.drift)
    return build_json_response(Valuations(values, valuations.notes))


@api.get("/outlook")
def get_outlook(state: AppStateDependency, car: Annotated[CarQuery, Query()]) -> Outlook:
    """One car's depreciation curve: its value every six months for five years."""
    with state.connect() as connection:
        valuations, _ = _value_one_car(connection, state, car, car.drift)
        return state.valuation_service.project_outlook(
            connection, valuations, LeaseTerms(None, car.yearly_distance, car.drift)
        )


@pages.get("/")
def show_value(request: Request, state: AppStateDependency) -> HTMLResponse:
    with open_page(request, state, CarQuery) as page:
        previous_market = page.market
        page.context["catalog"] = state.get_catalog(page.connection, page.market)
        query = page.require_valid_query()
        if query.model_dump(exclude_defaults=True, exclude={"market"}):
            page.selected_market = select_market(query.to_fields(), query.market, page.markets)
            page.context["catalog"] = state.get_catalog(page.connection, page.market)
            page.context["is_market_changed"] = bool(query.market) and page.market != previous_market
            _add_valuation(page, state, query.model_copy(update={"market": page.market.market}))
        else:
            index, _ = state.get_listing_index(page.connection, page.market, allow_stale=True)
            matches = ListingMatches(page.connection, index, ListingFilter(deals_only=True))
            page.context["deals"] = read_deals(page.connection, matches.get_ids("discount", DEALS_ON_FIRST_PAGE, 0))
    return page.render_template("value.html")


def _add_valuation(page: Page[CarQuery], state: AppState, query: CarQuery) -> None:
    connection = page.connection
    valuations, result = _value_one_car(connection, state, query, query.drift)
    car = result.car
    page.context |= {"result": result, "car": car, "notes": valuations.notes}
    if car:
        page.form.texts |= build_picker_texts(valuations.input, page.market)
    if not (car and result.value):
        return
    nearest = read_listings(connection, result.comparable_ids)
    displayed_ids = {*result.comparable_ids, car.listing_id}
    others = [
        listing
        for listing in find_same_model_listings(connection, car.market, car.make, car.model, car.year)
        if listing.listing_id not in displayed_ids
    ]
    page.context |= {
        "nearest": nearest,
        "comparables_chart": plot_comparables(car, result, nearest, others, page.market),
    }
    try:
        outlook = state.valuation_service.project_outlook(
            connection, valuations, LeaseTerms(None, query.yearly_distance, query.drift)
        )
    except CarpriceError as error:  # an invalid yearly distance does not affect today's value
        outlook = Outlook(reason=str(error).rstrip("."))
    page.context |= {"outlook": outlook, "outlook_chart": plot_outlook(outlook, page.market.currency)}


def _parse_car(car: Car) -> CarFields:
    car_fields = car.to_fields()
    if not car_fields.keys() - {"market"}:
        raise CarpriceError('Describe a car, such as "2016 Toyota Camry LE, 40,000 miles".')
    return car_fields


def _value_one_car(connection: Connection, state: AppState, car: Car, drift: float) -> tuple[ValuationBatch, CarValue]:
    valuations, [value] = value_cars(connection, state.valuation_service, [_parse_car(car)], car.market, drift)
    return valuations, value


async def _respond_with_valuation(state: AppState, car: Car, drift: float) -> Response:
    """Value `car` in one batch with the cars of concurrent requests, where that gives the same result."""
    car_fields = _parse_car(car)
    if not drift and (batch_key := get_batch_key(car_fields)):
        return build_json_response(await asyncio.wrap_future(state.batcher.submit_item(batch_key, car_fields)))

    def value_alone() -> Valuation:
        with state.connect() as connection:
            return build_valuations(connection, state.valuation_service, [car_fields], drift)[0]

    return build_json_response(await run_in_threadpool(value_alone))
