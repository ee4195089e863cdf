"""Parses a page's query string, so that an invalid field is shown in its form instead of replacing the page."""

from dataclasses import dataclass
from typing import Generic, TypeVar, get_origin

from pydantic import ValidationError
from starlette.datastructures import QueryParams

from carprice.core.errors import CarpriceError
from carprice.web.request_models import MarketQuery

QueryT = TypeVar("QueryT", bound=MarketQuery)


@dataclass
class Form(Generic[QueryT]):
    query: QueryT  # the valid fields
    texts: dict[str, str]  # every field that is not blank, as typed
    errors: dict[str, str]  # a sentence for each invalid field


def parse_form(parameters: QueryParams, query_type: type[QueryT]) -> Form[QueryT]:
    list_names = {name for name, field in query_type.model_fields.items() if get_origin(field.annotation) is list}
    texts = {name: text for name, text in parameters.items() if text.strip()}
    fields = {**texts, **{name: parameters.getlist(name) for name in list_names}}
    errors = {}
    for name, value in fields.items():
        try:
            query_type.model_validate({name: value})
        except ValidationError as error:
            errors[name] = f'Invalid {name.replace("_", " ")} "{texts.get(name, "")}". {error.errors()[0]["msg"]}.'
        except CarpriceError as error:
            errors[name] = str(error)
    query = query_type.model_validate({name: value for name, value in fields.items() if name not in errors})
    return Form(query, texts, errors)
