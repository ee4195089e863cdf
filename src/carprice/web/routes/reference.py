"""The API reference, with a form to try each operation."""

import json

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from carprice.web.dependencies import AppStateDependency
from carprice.web.openapi_docs import describe_api
from carprice.web.page import open_page
from carprice.web.request_models import MarketQuery

pages = APIRouter(include_in_schema=False)

EXAMPLE_CAR_COUNT = 2
EXAMPLE_ODOMETER = 40_000


@pages.get("/docs")
def show_api_reference(request: Request, state: AppStateDependency) -> HTMLResponse:
    with open_page(request, state, MarketQuery) as page:
        catalog = state.get_catalog(page.connection, page.market) if page.selected_market else []
        market_field = {"market": page.market.market} if page.selected_market else {}
        cars = [
            {"make": car.make, "model": car.model, "year": car.last_year, "odometer": EXAMPLE_ODOMETER}
            for car in sorted(catalog, key=lambda car: -car.listings)[:EXAMPLE_CAR_COUNT]
        ]
        bodies = {"/api/value": market_field | next(iter(cars), {}), "/api/values": market_field | {"cars": cars}}
        examples = {path: json.dumps(body, ensure_ascii=False) for path, body in bodies.items()}
        page.context |= describe_api(request.app.openapi()) | {"examples": examples}
    return page.render_template("docs.html", needs_model=False)
