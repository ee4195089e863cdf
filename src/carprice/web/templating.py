"""Renders the Jinja templates, which escape every value."""

from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from carprice.core.amounts import Money, format_distance, format_money
from carprice.core.escaping import finalize_template_value
from carprice.ingest.names.tokenizer import normalize_key
from carprice.reports.formatting import format_count, format_percent, format_signed_percent


def format_cell(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, Money) else str(value)


def build_url(path: str, *parameter_groups: dict[str, Any], **overrides: Any) -> str:
    parameters = {name: value for group in (*parameter_groups, overrides) for name, value in group.items()}
    query = urlencode({name: value for name, value in parameters.items() if value not in (None, "")})
    return f"{path}?{query}" if query else path


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=finalize_template_value,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {"money": format_money, "distance": format_distance, "cell": format_cell, "key": normalize_key}
_ENVIRONMENT.filters |= {"percent": format_percent, "signed_percent": format_signed_percent, "count_of": format_count}
_ENVIRONMENT.globals |= {"link": build_url, "market": None, "markets": None, "error_message": None}


def compile_templates() -> None:
    """Compile every template now. Each is otherwise compiled within its first request."""
    for name in _ENVIRONMENT.list_templates():
        _ENVIRONMENT.get_template(name)


def render_page(request: Request, template: str, status_code: int = 200, **context: Any) -> HTMLResponse:
    page = _ENVIRONMENT.get_template(template).render(path=request.scope["path"], **context)
    return HTMLResponse(page, status_code)
