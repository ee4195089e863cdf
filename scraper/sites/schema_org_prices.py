"""Selects a car's asking price among its schema.org offers and price specifications."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from carprice.core.markets import get_currencies, get_market
from carprice.scraper.crawl.search_urls import infer_url_market
from carprice.scraper.parsing.structured_data import Item, StructuredData, get_item_types, get_local_name

REFERENCE_PRICE_TYPES = {"msrp", "srp", "listprice", "strikethroughprice", "invoiceprice"}
FINANCING_COMPONENT_TYPES = {"installment", "downpayment", "subscription"}
PERIOD_PATTERN = re.compile("mon|wee|ann", re.IGNORECASE)
THREE_DECIMAL_CURRENCIES = {"BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"}  # ISO 4217
THREE_DECIMALS_PATTERN = re.compile(r"\d+\.\d{3}")
NUMBER_PATTERN = re.compile(r"\d{1,12}(?:\.\d\d?)?")
MIN_CAR_PRICE_USD = 300


class AskingPrice(NamedTuple):
    offer: Item
    amount: Any = None
    currency: Any = None
    vat_included: Any = None
    price_type: str = ""


def find_asking_price(offers: list[Item], data: StructuredData, page_url: str | None) -> AskingPrice:
    """Return the current cash price of the whole car. Its `amount` is None if none of `offers` has one."""
    sales = [sale for offer in offers for sale in _expand_offer(offer, data) if not _is_lease(sale, data)]
    prices = [price for sale in sales for price in _iterate_prices(sale, data)]
    if not prices:
        offer = sales[0] if sales else {}
        return AskingPrice(offer, currency=data.get_scalar(offer, "pricecurrency"))
    price = min(prices, key=_rank_price) if len(prices) > 1 else prices[0]
    if THREE_DECIMALS_PATTERN.fullmatch(str(price.amount)):
        return price._replace(amount=_resolve_three_decimals(price, page_url))
    return price


def is_price_range(offer: Item, data: StructuredData) -> bool:
    """Return whether `offer` aggregates the different prices of several cars."""
    if "offers" in offer:
        sales = [sale for sale in _expand_offer(offer, data) if not _is_lease(sale, data)]
        prices = (price for sale in sales for price in _iterate_prices(sale, data))
        if amounts := {str(price.amount) for price in prices if _rank_price(price) == (False, False, True)}:
            return len(amounts) > 1
    return bool(offer.get("lowprice") != offer.get("highprice", offer.get("lowprice")))


def _rank_price(price: AskingPrice) -> tuple[bool, bool, bool]:
    """Return a sort key that prefers a current price to a regular one, then gross to net, and then a sale price."""
    is_net = get_local_name(price.vat_included) == "false"
    return price.price_type == "regularprice", is_net, price.price_type != "saleprice"


def _expand_offer(offer: Item, data: StructuredData) -> list[Item]:
    """Return the offers of an AggregateOffer, which inherit its other properties, or else `offer` itself."""
    children = data.get_items(offer, "offers")
    if not children or not any("price" in child or "pricespecification" in child for child in children):
        return [offer]
    inherited = {
        name: value for name, value in offer.items() if name not in ("price", "lowprice", "pricespecification")
    }
    return [inherited | child for child in children]


def _is_lease(offer: Item, data: StructuredData) -> bool:
    function = "businessfunction" in offer and get_local_name(data.get_scalar(offer, "businessfunction"))
    return function == "leaseout" or "offerforlease" in get_item_types(offer) or "leaselength" in offer


def _iterate_prices(offer: Item, data: StructuredData) -> Iterator[AskingPrice]:
    """Yield the prices of `offer` that may be that of the whole car, its own `price` first."""
    specifications = data.get_items(offer, "pricespecification")
    amount = data.get_scalar(offer, "price", "lowprice")
    if amount is not None and not specifications:
        currency = data.get_scalar(offer, "pricecurrency") or None
        yield AskingPrice(offer, amount, currency, data.get_scalar(offer, "valueaddedtaxincluded"))
        return
    components = [part for compound in specifications for part in data.get_items(compound, "pricecomponent")]
    described = [*specifications, *components]
    if amount is not None:
        # A specification with the same amount, or with none, says what kind of price the offer's is.
        twins = [item for item in described if _is_same_amount(data.get_scalar(item, "price"), amount)]
        twins = twins or [item for item in specifications if item.keys().isdisjoint(("price", "pricecomponent"))]
        if not any(_is_financing(item, data) for item in twins):
            twin = next((item for item in twins if _get_price_type(item, data) not in REFERENCE_PRICE_TYPES), {})
            yield _build_price(offer, twin, amount, data)
    for item in described:
        price_type = _get_price_type(item, data)
        is_conditional = _is_financing(item, data) or "validformembertier" in item
        is_part = not price_type and any(item is component for component in components)
        if is_conditional or is_part or price_type in REFERENCE_PRICE_TYPES:
            continue
        if (amount := data.get_scalar(item, "price", "lowprice") or _sum_components(item, data)) is not None:
            yield _build_price(offer, item, amount, data)


def _build_price(offer: Item, specification: Item, amount: Any, data: StructuredData) -> AskingPrice:
    items = (specification, offer, *data.get_items(specification, "pricecomponent"))
    currency = next(filter(None, (data.get_scalar(item, "pricecurrency") for item in items)), None)
    vat_included = data.get_scalar(specification or offer, "valueaddedtaxincluded")
    return AskingPrice(offer, amount, currency, vat_included, _get_price_type(specification, data))


def _sum_components(compound: Item, data: StructuredData) -> Any:
    """Return the total of the one-off components of a CompoundPriceSpecification, which apply in combination."""
    components = data.get_items(compound, "pricecomponent")
    # Beside a down payment, a one-off amount is a final installment. Typed prices are alternatives, not parts.
    if any(_get_component_type(part, data) == "downpayment" or _get_price_type(part, data) for part in components):
        return None
    one_off_parts = [part for part in components if not _is_financing(part, data)]
    if all(_get_component_type(part, data) for part in one_off_parts):  # only fees
        return None
    amounts = [data.get_scalar(part, "price") for part in one_off_parts]
    if len(amounts) == 1:
        return amounts[0]
    return (
        round(sum(map(float, amounts)), 2) if all(NUMBER_PATTERN.fullmatch(str(amount)) for amount in amounts) else None
    )


def _is_same_amount(amount: Any, other: Any) -> bool:
    return re.sub(r"\.00?$", "", str(amount)) == re.sub(r"\.00?$", "", str(other))


def _get_price_type(specification: Item, data: StructuredData) -> str:
    return get_local_name(data.get_scalar(specification, "pricetype") or "")


def _get_component_type(specification: Item, data: StructuredData) -> str:
    return get_local_name(data.get_scalar(specification, "pricecomponenttype") or "")


def _is_financing(specification: Item, data: StructuredData) -> bool:
    items = (specification, data.get_item(specification, "referencequantity"))
    return (
        _get_component_type(specification, data) in FINANCING_COMPONENT_TYPES
        or "billingduration" in specification
        or any(PERIOD_PATTERN.match(str(data.get_scalar(item, "unitcode", "unittext"))) for item in items)
    )


def _resolve_three_decimals(price: AskingPrice, page_url: str | None) -> Any:
    """Return the amount with two decimals where its three are a fraction, as in KWD 950.000, and not thousands."""
    market = infer_url_market(page_url)
    currency = str(price.currency or (market and get_market(market).currency)).upper()
    value = float(price.amount)
    # Despite schema.org's rule, sites also write 45.000 for 45,000 dinars.
    is_fraction = value >= 1000 or (
        currency in THREE_DECIMAL_CURRENCIES
        and value / get_currencies()[currency].units_per_usd[0] >= MIN_CAR_PRICE_USD
    )
    return f"{value:.2f}".removesuffix(".00") if is_fraction else price.amount
