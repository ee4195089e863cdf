"""Parses what a dealer paid for a car, from the `extras` of an own ad."""

from collections.abc import Mapping
from typing import NamedTuple

from carprice.core.cost_headers import parse_cost_header
from carprice.core.markets import get_market
from carprice.ingest.parsing.prices import parse_price
from carprice.ingest.schema_inference.headers import parse_header_unit

# A cost outside these multiples of the price is a placeholder, or is in another unit.
MIN_COST_RATIO = 0.02
MAX_COST_RATIO = 20


class Costs(NamedTuple):
    cost: float | None = None
    reconditioning: float | None = None


def parse_costs(
    extras: Mapping[str, object], market_code: str, price: float, currency: str | None, *, is_price_net: bool
) -> Costs:
    """Return the costs that can be subtracted from `price`, which may be NaN: those in its currency and VAT basis."""
    market = get_market(market_code)
    currencies = (currency,) if isinstance(currency, str) else market.currencies
    amounts: dict[str, float] = {}
    for key, cell in extras.items():
        header = parse_cost_header(key)
        if header is None or (header.field == "cost" and header.is_net and not is_price_net):
            continue
        unit = parse_header_unit(key, "price", market, currencies)
        amount = parse_price(str(cell), market, currencies, decimal=".", is_machine_formatted=True)
        if amount.value >= 0 and (amount.unit or unit.name) in (None, currencies[0]):
            amounts.setdefault(header.field, amount.value * (1 if amount.is_scaled else unit.scale or 1))
    cost = amounts.get("cost")
    if not cost or cost < MIN_COST_RATIO * price or cost > MAX_COST_RATIO * price:
        cost = None
    return Costs(cost, amounts.get("reconditioning"))
