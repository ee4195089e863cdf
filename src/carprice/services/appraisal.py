"""Appraises a trade-in: its retail and wholesale values, its days to sell, and the highest offer."""

import json
from dataclasses import dataclass, field, replace
from datetime import date

import pandas as pd
from sqlalchemy import Connection

from carprice import pricing
from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.pricing.input_frame import get_epoch_days, to_date
from carprice.pricing.models.training_index import MAX_SIMILAR_YEAR_DIFFERENCE
from carprice.services.comparables import ComparableQuery, find_comparables
from carprice.services.offer_terms import OfferTerms, parse_offer_terms
from carprice.services.queries.listings import Listing, read_listings
from carprice.services.time_to_sell import load_hazard_model, predict_days_to_sell
from carprice.services.valuation import ValuationService
from carprice.services.valuation_input import CarFields, ParsedCar

RETAIL_KIND = "asking"
WHOLESALE_KINDS = ("auction", "sold")  # in order of preference
MAX_PRICE_AGE_DAYS = 183
MAX_ODOMETER_AGE_DAYS = 60
MIN_WHOLESALE_COUNT = 5
MIN_RELIABLE_COUNT = 5
COMPARABLE_PRICE_TOLERANCE = 0.1
LISTED_COUNT = 5  # of each kind, so that the appraisal fits on one printed page


@dataclass(frozen=True)
class ResaleValue:
    """A value with its 90% interval, or the `reason` for none. `comparables` are the nearest of `comparable_count`."""

    value: int | None = None
    low: int | None = None
    high: int | None = None
    price_kind: str | None = None
    reason: str | None = None
    comparable_count: int = 0
    comparables: list[Listing] = field(default_factory=list)


@dataclass(frozen=True)
class Offer:
    """`amount` is `resale_value` minus `reconditioning` and `margin`, or null with a `reason`."""

    amount: int | None = None
    reason: str | None = None
    basis: str | None = None  # "retail" or "wholesale"
    resale_value: int | None = None
    reconditioning: int | None = None
    margin: int | None = None
    margin_percent: float | None = None


@dataclass(frozen=True)
class Appraisal:
    """A car's values, days to sell and highest offer. Amounts are in `currency`; a missing figure has a reason."""

    car: ParsedCar
    vin: str | None
    currency: str
    as_of: date
    retail: ResaleValue
    wholesale: ResaleValue
    days_to_sell: int | None
    days_to_sell_reason: str | None
    offer: Offer
    notes: list[str]


def appraise_car(
    connection: Connection,
    service: ValuationService,
    car_fields: CarFields,
    options: ImportOptions,
    reconditioning: str | None = None,
    margin: str | None = None,
) -> Appraisal:
    """Appraise the car of `car_fields`. Raise CarpriceError if they describe no car, or an amount is invalid."""
    if not any(text for name, text in car_fields.items() if name != "market"):
        raise CarpriceError('Describe a car, such as "2016 Toyota Camry LE, 40,000 miles", or give its VIN.')
    markets = service.read_markets(connection)
    parsed = service.parse_records(connection, [car_fields], options, LeaseTerms(), markets)
    [car] = parsed.get_parsed_cars()
    if car is None:
        [reason] = parsed.reject_reasons.values()
        raise CarpriceError(f"Cannot appraise this car: {reason.rstrip('.')}.")
    [row] = parsed.table.select(["vin", "dropped_values"]).to_pylist()
    # Ignoring it would appraise the car at a typical reading, or at its VIN's stored one.
    if "odometer_km" in json.loads(row["dropped_values"] or "{}"):
        raise CarpriceError(f'Invalid odometer "{car_fields.get("odometer")}": expected a plausible distance.')
    market = markets.get_market(car.market)
    terms = parse_offer_terms(reconditioning, margin, market)
    stored = service.cache.get_model(connection, market)
    [seen_day] = get_epoch_days(parsed.cars, "seen_at")
    day = stored.model.as_of if pd.isna(seen_day) else to_date(seen_day)

    values = _estimate_values(connection, stored.model, parsed.cars, car, day)
    retail = values[RETAIL_KIND]
    wholesale = _select_wholesale_value([values[kind] for kind in WHOLESALE_KINDS], retail)
    days_to_sell, days_reason = _estimate_days_to_sell(connection, parsed.cars, car.market, retail, day)
    odometer_day = None if car_fields.get("odometer") else _read_odometer_day(connection, car)
    missing_input = _find_missing_input(car, [*retail.comparables, *wholesale.comparables], odometer_day, day)
    offer = _compute_offer(retail, wholesale, terms, missing_input)
    notes = [*parsed.notes, *_list_notes(car, retail, wholesale, offer, odometer_day)]
    return Appraisal(car, row["vin"], market.currency, day, retail, wholesale, days_to_sell, days_reason, offer, notes)


def _estimate_values(
    connection: Connection, model: pricing.PriceModel, cars: pd.DataFrame, car: ParsedCar, day: date
) -> dict[str, ResaleValue]:
    """Return the value of `car`, which is the one row of `cars`, for each price kind."""
    kinds = [RETAIL_KIND, *WHOLESALE_KINDS]
    valuation = model.predict(cars.iloc[[0] * len(kinds)].assign(price_kind=kinds).reset_index(drop=True))
    values = {}
    for kind, row in zip(kinds, valuation.frame.to_dict("records"), strict=True):
        if row["price_kind"] != kind:  # the model substitutes its default kind for one that it was not trained on
            label = kind if kind == RETAIL_KIND else " or ".join(WHOLESALE_KINDS)
            values[kind] = ResaleValue(reason=f"this market has too few {label} prices")
        elif isinstance(row["reason"], str):
            values[kind] = ResaleValue(price_kind=kind, reason=row["reason"])
        else:
            query = ComparableQuery(car, kind, model.currency, day, max_age_days=MAX_PRICE_AGE_DAYS)
            estimate = ResaleValue(int(row["value"]), int(row["low"]), int(row["high"]), kind)
            values[kind] = _add_comparables(connection, estimate, query)
    return values


def _add_comparables(connection: Connection, estimate: ResaleValue, query: ComparableQuery) -> ResaleValue:
    """Return `estimate` with its comparables, or without its value if they are too few."""
    comparables = find_comparables(connection, query, LISTED_COUNT)
    count = comparables.total_count
    min_count = 1 if query.price_kind == RETAIL_KIND else MIN_WHOLESALE_COUNT
    if count >= min_count:
        return replace(estimate, comparable_count=count, comparables=comparables.nearest)
    prices = f"{query.price_kind} prices of this model within {MAX_SIMILAR_YEAR_DIFFERENCE} years of its age"
    undated = find_comparables(connection, replace(query, max_age_days=None), 1)
    if not query.car.model:
        reason = "its model was not recognized"
    elif count:
        reason = f"it takes {min_count} recent {prices}, and this market has {count}"
    elif undated.total_count:
        reason = (
            f"no {query.price_kind} price of such a car is within six months of {query.day}; "
            f"the newest is of {undated.newest_day}"
        )
    else:
        reason = f"this market has no {prices}"
    return ResaleValue(price_kind=query.price_kind, reason=reason)


def _select_wholesale_value(candidates: list[ResaleValue], retail: ResaleValue) -> ResaleValue:
    """Return the first of `candidates` that has a value, else the first whose price kind the market has."""
    wholesale = min(candidates, key=lambda candidate: (candidate.value is None, candidate.price_kind is None))
    if wholesale.value and retail.value and wholesale.value >= retail.value:
        reason = f"the {wholesale.price_kind} prices of such cars are not below their asking prices"
        return ResaleValue(price_kind=wholesale.price_kind, reason=reason)
    return wholesale


def _estimate_days_to_sell(
    connection: Connection, cars: pd.DataFrame, market: str, retail: ResaleValue, day: date
) -> tuple[int | None, str | None]:
    """Return the expected days on offer at the retail value, or the reason for none."""
    if retail.value is None:
        return None, "it has no retail value"
    hazard = load_hazard_model(connection, market)
    if hazard.model is None:
        return None, hazard.reason
    [days] = predict_days_to_sell(hazard.model, cars.assign(value=retail.value), day)
    return int(days), None


def _read_odometer_day(connection: Connection, car: ParsedCar) -> date | None:
    """Return the day of the stored listing that supplied the odometer reading of `car`, if any did."""
    if car.odometer_km is None or car.listing_id is None:
        return None
    return next((listing.last_seen for listing in read_listings(connection, [car.listing_id])), None)


def _find_missing_input(car: ParsedCar, comparables: list[Listing], odometer_day: date | None, day: date) -> str | None:
    """Return why `car` is too loosely described for an offer on `day`, or None."""
    if car.year is None:
        return "its year is not given, so the values assume a typical one"
    # Some markets' ads state no odometer reading, and there it would not change the value.
    if car.odometer_km is None and any(listing.odometer_km is not None for listing in comparables):
        return "its odometer reading is not given, so the values assume a typical one"
    if odometer_day and (day - odometer_day).days > MAX_ODOMETER_AGE_DAYS:
        return "its current odometer reading is not given"
    return None


def _compute_offer(retail: ResaleValue, wholesale: ResaleValue, terms: OfferTerms, missing_input: str | None) -> Offer:
    basis, resale = ("retail", retail) if retail.value else ("wholesale", wholesale)
    if resale.value is None:
        return Offer(reason="it has neither a retail nor a wholesale value")
    if missing_input:
        return Offer(reason=missing_input)
    margin = terms.compute_margin(resale.value)
    amount = resale.value - terms.reconditioning - margin
    return Offer(
        amount=amount if amount > 0 else None,
        reason=None if amount > 0 else f"the reconditioning and the margin leave nothing of the {basis} value",
        basis=basis,
        resale_value=resale.value,
        reconditioning=terms.reconditioning,
        margin=margin,
        margin_percent=None if terms.margin_percent is None else float(terms.margin_percent),
    )


def _list_notes(
    car: ParsedCar, retail: ResaleValue, wholesale: ResaleValue, offer: Offer, odometer_day: date | None
) -> list[str]:
    """Return a sentence for each caveat of an appraisal."""
    notes = []
    if car.price:
        notes.append("The price that was typed with the car is not used.")
    if odometer_day:
        notes.append(f"The odometer reading is that of this car's stored ad of {odometer_day}.")
    if car.trim is None and any(listing.trim for listing in retail.comparables or wholesale.comparables):
        notes.append("No trim is given, so the values are for a mix of this model's trims.")
    if 0 < retail.comparable_count < MIN_RELIABLE_COUNT:
        notes.append(f"Fewer than {MIN_RELIABLE_COUNT} comparable cars support the retail value.")
    if side := _find_comparable_side(retail):
        notes.append(f"Each listed comparable is priced {side} the retail value. Check how the car differs from them.")
    if offer.amount and wholesale.value and offer.amount > wholesale.value:
        notes.append(
            "The offer is above the wholesale value: the car would lose money if it had to be sold to the trade."
        )
    return notes


def _find_comparable_side(resale: ResaleValue) -> str | None:
    """Return "above" or "below" if a full list of comparables is priced clearly on that side of the value."""
    prices = [listing.converted_price for listing in resale.comparables]
    ratios = [price / resale.value for price in prices if price and resale.value]
    if len(ratios) < LISTED_COUNT:
        return None
    if min(ratios) > 1 + COMPARABLE_PRICE_TOLERANCE:
        return "above"
    return "below" if max(ratios) < 1 - COMPARABLE_PRICE_TOLERANCE else None
