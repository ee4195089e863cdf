"""The depreciation of one or several models."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from carprice.reports.charts.valuation import plot_depreciation
from carprice.reports.depreciation_tables import build_tables, format_heading
from carprice.services.depreciation import DepreciationReport, build_depreciation_report
from carprice.web.dependencies import AppStateDependency
from carprice.web.page import open_page
from carprice.web.request_models import DepreciationQuery

api = APIRouter(prefix="/api")
pages = APIRouter(include_in_schema=False)


@api.get("/depreciation")
def get_depreciation(state: AppStateDependency, query: Annotated[DepreciationQuery, Query()]) -> DepreciationReport:
    """Value by age and distance, losses, trims' premiums and residual values, as `carprice depreciation` gives them."""
    with state.connect() as connection:
        return build_depreciation_report(
            connection, state.valuation_service, query.names, query.market, query.terms, query.level / 100
        )


@pages.get("/depreciation")
def show_depreciation(request: Request, state: AppStateDependency) -> HTMLResponse:
    with open_page(request, state, DepreciationQuery) as page:
        page.context["catalog"] = [car for car in state.get_catalog(page.connection, page.market) if car.has_curve]
        query = page.require_valid_query()
        if query.names:
            report = state.get_depreciation_report(page.connection, page.market, query)
            charts = {"By age": plot_depreciation(report, "age"), "By distance": plot_depreciation(report, "distance")}
            page.context |= {"report": report, "heading": format_heading(report)}
            page.context |= {"tables": build_tables(report), "charts": charts}
    return page.render_template("depreciation.html")
