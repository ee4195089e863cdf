"""The health of the store and of the nightly run."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from carprice.services.status import Status
from carprice.web.dependencies import AppStateDependency
from carprice.web.page import open_page
from carprice.web.request_models import MarketQuery

api = APIRouter(prefix="/api")
pages = APIRouter(include_in_schema=False)


@api.get("/status")
def get_status(state: AppStateDependency) -> Status:
    """Markets, sources, the health of each nightly step and the last runs, as `carprice status` gives them."""
    with state.connect() as connection:
        return state.get_status(connection)


@pages.get("/status")
def show_status(request: Request, state: AppStateDependency) -> HTMLResponse:
    with open_page(request, state, MarketQuery) as page:
        page.context["status"] = state.get_status(page.connection)
    return page.render_template("status.html", needs_model=False)
