"""The steps that every page of a market shares: parse its form, select the market, and show errors in place."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic

from fastapi import Request
from fastapi.responses import HTMLResponse
from sqlalchemy import Connection

from carprice.core.errors import CarpriceError
from carprice.services.market_registry import MarketRegistry, ValuedMarket
from carprice.web.dependencies import AppState
from carprice.web.errors import format_request_hint
from carprice.web.forms import Form, QueryT, parse_form
from carprice.web.templating import render_page


@dataclass
class Page(Generic[QueryT]):
    """A page under construction. Its template must render with whatever `context` held when an error was raised."""

    request: Request
    connection: Connection
    form: Form[QueryT]
    markets: MarketRegistry
    selected_market: ValuedMarket | None
    context: dict[str, Any] = field(default_factory=dict)
    error_message: str | None = None

    @property
    def market(self) -> ValuedMarket:
        """The selected market. It raises CarpriceError if no market has a model."""
        return self.selected_market or self.markets.get_market(None)

    def require_valid_query(self) -> QueryT:
        if self.form.errors:
            raise CarpriceError(" ".join(self.form.errors.values()))
        self.markets.get_market(self.form.query.market or self.market.market)
        return self.form.query

    def render_template(self, template: str, *, needs_model: bool = True) -> HTMLResponse:
        if needs_model and not self.selected_market:
            return render_page(self.request, "no_model.html", markets=self.markets)
        status_code = 422 if self.form.errors else 400
        return render_page(
            self.request,
            template,
            status_code if self.error_message else 200,
            form=self.form,
            query=self.form.query,
            markets=self.markets,
            market=self.selected_market,
            error_message=self.error_message,
            **self.context,
        )


@contextmanager
def open_page(request: Request, state: AppState, query_type: type[QueryT]) -> Iterator[Page[QueryT]]:
    """Yield the page of `request`. A CarpriceError ends the block, and becomes the page's `error_message`."""
    form = parse_form(request.query_params, query_type)
    with state.connect() as connection:
        markets = state.valuation_service.read_markets(connection)
        # A page displays its market, so the largest one is a safe default.
        market = markets.with_model.get(form.query.market or "") or next(iter(markets.with_model.values()), None)
        page = Page(request, connection, form, markets, market)
        try:
            yield page
        except CarpriceError as error:
            page.error_message = error.format_with_hint(format_request_hint)
