"""Connects a typed car to the form: its market, and the fields of the picker."""

from carprice.core.errors import CarpriceError
from carprice.ingest.parsing.prices import parse_price
from carprice.services.market_registry import MarketRegistry, ValuedMarket
from carprice.services.valuation_input import CarFields, ValuationInput, infer_market

TEXT_FIELDS = (
    "make", "model", "trim", "year", "fuel", "transmission", "body", "condition", "drivetrain", "owners", "vin",
    "seller_type", "region", "city",
)  # fmt: skip


def select_market(car: CarFields, header_code: str | None, markets: MarketRegistry) -> ValuedMarket:
    """Return the header's market, unless the car's price states the currency of another. The largest breaks a tie."""
    currency_markets = [
        market
        for market in markets.with_model.values()
        if parse_price(car.get("price") or "", market.conventions).unit == market.currency
    ]
    if currency_markets:
        return next((market for market in currency_markets if market.market == header_code), currency_markets[0])
    try:
        return markets.get_market(header_code or infer_market(car, markets))
    except CarpriceError:
        return next(iter(markets.with_model.values()))


def build_picker_texts(valuation_input: ValuationInput, market: ValuedMarket) -> dict[str, str]:
    """Return the fields that describe the same car as the one cleaned row of `valuation_input`."""
    [car] = valuation_input.table.to_pylist()
    currency_suffix = "" if car["currency"] == market.currency else f" {car['currency']}"
    texts = {name: car[name] for name in TEXT_FIELDS} | {
        "odometer": None if car["odometer_km"] is None else round(car["odometer_km"] / market.km_per_unit),
        "price": car["price"] and f"{car['price']:.0f}{currency_suffix}",
        "engine": car["engine_cc"] and f"{car['engine_cc']} cc",
        "power": car["power_kw"] and f"{car['power_kw']:.4g} kW",
        "equipment": (car["equipment"] or "").strip("{}").replace(",", ", ").replace("_", " "),  # an array literal
    }
    return {name: str(text) for name, text in texts.items() if text not in (None, "")}
