"""The appraisal page and its API route."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import Field, ValidationError
from sqlalchemy import Connection

from carprice.config.import_options import ImportOptions, parse_market_code
from carprice.core.errors import CarpriceError, OptionHint
from carprice.reports.appraisal_rows import build_figures, format_car_details, group_comparables
from carprice.reports.comparable_rows import format_car_name, format_comparable
from carprice.services.appraisal import Appraisal, appraise_car
from carprice.services.market_registry import read_market_registry
from carprice.services.offer_terms import DEFAULT_MARGIN
from carprice.web.dependencies import AppState, AppStateDependency
from carprice.web.errors import format_request_hint
from carprice.web.request_models import Car, Text
from carprice.web.templating import render_page

router = APIRouter()

FORM_FIELDS = ("car", "odometer", "reconditioning", "margin")


class AppraisalQuery(Car):
    reconditioning: Text | None = Field(None, description="The cost of making it ready for sale. Default: 0.")
    margin: Text | None = Field(None, description=f"An amount, or a percentage of the value. Default: {DEFAULT_MARGIN}")


@router.get("/api/appraisal")
def get_appraisal(state: AppStateDependency, query: Annotated[AppraisalQuery, Query()]) -> Appraisal:
    """A trade-in's retail and wholesale values, days to sell and highest offer, as `carprice appraise` gives them."""
    with state.connect() as connection:
        return _appraise_query(connection, state, query)


@router.get("/appraise", include_in_schema=False)
def show_appraisal(request: Request, state: AppStateDependency) -> HTMLResponse:
    """Validate the query here and not in the signature, so that an invalid field keeps the form."""
    parameters = dict(request.query_params)
    context: dict[str, Any] = {
        "form": {name: parameters.get(name, "") for name in FORM_FIELDS},
        "default_margin": DEFAULT_MARGIN,
        "appraisal": None,
        "invalid_field": None,
    }
    with state.connect() as connection:
        markets = read_market_registry(connection)
        largest_market = next(iter(markets.with_model.values()), None)
        context |= {"markets": markets, "market": largest_market}
        if largest_market is None:
            return render_page(request, "no_model.html", **context)
        try:
            context["market"] = markets.get_market(parse_market_code(parameters.get("market")) or largest_market.market)
            query = _parse_query(parameters | {"market": context["market"].market})
            if query.model_dump(exclude_defaults=True, exclude={"market"}):
                context |= _build_result_context(_appraise_query(connection, state, query))
        except CarpriceError as error:
            context["invalid_field"] = error.hint and error.hint.option
            is_form_field = context["invalid_field"] in FORM_FIELDS
            context["error_message"] = str(error) if is_form_field else error.format_with_hint(format_request_hint)
    return render_page(request, "appraisal.html", 400 if "error_message" in context else 200, **context)


def _build_result_context(appraisal: Appraisal) -> dict[str, Any]:
    return {
        "appraisal": appraisal,
        "car_name": format_car_name(appraisal.car),
        "car_details": format_car_details(appraisal),
        "figures": build_figures(appraisal),
        "comparables": {
            heading: {listing.listing_id: format_comparable(listing) for listing in listings}
            for heading, listings in group_comparables(appraisal).items()
        },
    }


def _parse_query(parameters: dict[str, str]) -> AppraisalQuery:
    try:
        return AppraisalQuery.model_validate(parameters)
    except ValidationError as error:
        first_error = error.errors()[0]
        name = str(first_error["loc"][0])
        hint = OptionHint(name) if name in FORM_FIELDS else None
        raise CarpriceError(f"Invalid {name}: {first_error['msg']}.", hint=hint) from None


def _appraise_query(connection: Connection, state: AppState, query: AppraisalQuery) -> Appraisal:
    options = ImportOptions(query.market)
    return appraise_car(
        connection, state.valuation_service, query.to_fields(), options, query.reconditioning, query.margin
    )
