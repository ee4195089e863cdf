"""Values typed cars in every market, and restates values in one currency."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import cache

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError, OptionHint
from carprice.core.ratings import NO_RATE_TEMPLATE
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.pricing.input_frame import to_date, to_day
from carprice.services.exchange_rates import get_exchange_rates
from carprice.services.market_registry import MarketRegistry
from carprice.services.valuation import ValuationBatch, ValuationResult, ValuationService
from carprice.services.valuation_input import CarFields, ValuationInput, find_matching_markets

# The columns whose parsing depends on a market's conventions.
CONVENTION_COLUMNS = ("odometer_km", "price", "currency", "vat_included", "power_kw")


def value_in_all_markets(
    connection: Connection,
    service: ValuationService,
    cars: Sequence[CarFields],
    options: ImportOptions,
    terms: LeaseTerms,
) -> ValuationBatch:
    """Return a batch with one result per car and market, grouped by car.

    Each car's units and price are parsed once: by `options.market`, or else by the markets that its text fits.
    """
    markets = service.read_markets(connection)
    markets.require_any_model()
    references = [_parse_once(connection, service, car, options, terms, markets) for car in cars]
    codes = list(markets.with_model)
    # Names and trims are matched again in each market, because each has its own spellings.
    copies = [car | {"market": code} for car in cars for code in codes]
    parsed = service.parse_records(connection, copies, options, terms, markets)
    reference_table = pa.concat_tables(reference.table.select(CONVENTION_COLUMNS) for reference in references)
    car_indices = (parsed.table["line"].to_numpy() - parsed.lines[0]) // len(codes)
    table = parsed.table
    frame = parsed.cars.copy()
    for name in CONVENTION_COLUMNS:
        column = reference_table[name].take(car_indices)
        table = table.set_column(table.column_names.index(name), name, column)
        frame[name] = column.to_pandas()
    notes = list(dict.fromkeys(note for reference in references for note in reference.notes))
    notes += [f"No values in {code}: {reason.rstrip('.')}." for code, reason in markets.notes.items()]
    return service.value_input(connection, replace(parsed, table=table, cars=frame, notes=notes), terms, markets)


def restate_in_currency(connection: Connection, batch: ValuationBatch, currency: str) -> ValuationBatch:
    """Return `batch` with each result in `currency`, at the rate of the result's `as_of`."""
    if batch.input.has_leases:
        raise CarpriceError("in_currency does not apply to residual values, because future exchange rates are unknown.")
    rates = get_exchange_rates(connection)

    @cache
    def find_rate(from_currency: str, day: date) -> tuple[float, date | None] | None:
        if from_currency == currency:
            return 1, None
        [rate], [rate_day] = rates.find_rates(from_currency, currency, np.array([to_day(day)]))
        return None if np.isnan(rate) else (float(rate), to_date(rate_day))

    results = []
    for car, result in zip(batch.input.get_parsed_cars(), batch.results, strict=True):
        if car and result.value_currency and result.as_of:
            result = _restate_result(result, currency, find_rate(result.value_currency, result.as_of))
            # From the stated price, so that one in `currency` is not converted there and back.
            price_rate = find_rate(car.currency, result.as_of) if car.currency and result.as_of else None
            converted_price = float(round(car.price * price_rate[0])) if car.price and price_rate else None
            result = replace(result, converted_price=converted_price, rate_date=price_rate and price_rate[1])
        results.append(result)
    return replace(batch, results=results)


def _restate_result(result: ValuationResult, currency: str, found: tuple[float, date | None] | None) -> ValuationResult:
    restated = replace(
        result, value_currency=currency, local_value=result.value, local_currency=result.value_currency, parts={}
    )
    if found is None:
        reason = NO_RATE_TEMPLATE % (result.value_currency, currency, result.as_of)
        return replace(restated, value=None, low=None, high=None, deal=None, reason=reason)
    rate, rate_date = found
    value, low, high = (amount and round(amount * rate) for amount in (result.value, result.low, result.high))
    return replace(restated, value=value, low=low, high=high, value_rate_date=rate_date)


def _parse_once(
    connection: Connection,
    service: ValuationService,
    car: CarFields,
    options: ImportOptions,
    terms: LeaseTerms,
    markets: MarketRegistry,
) -> ValuationInput:
    """Return `car` as its candidate markets parse it. Raise `CarpriceError` if they disagree, or it is not a car."""
    codes = [options.market] if options.market else find_matching_markets(car, markets) or list(markets.with_model)
    candidates = [
        service.parse_records(connection, [car | {"market": code}], options, terms, markets) for code in codes
    ]
    parsed_inputs = [parsed for parsed in candidates if len(parsed.table)]
    if not parsed_inputs:
        [reason] = candidates[0].reject_reasons.values()
        raise CarpriceError(f"Cannot value this car: {reason.rstrip('.')}.")
    parsed_cars = [parsed_car for parsed in parsed_inputs for parsed_car in parsed.get_parsed_cars() if parsed_car]
    hint = OptionHint("market", codes[0])
    if car.get("odometer") and len({parsed_car.odometer_km for parsed_car in parsed_cars} - {None}) > 1:
        raise CarpriceError(
            f'The odometer "{car["odometer"]}" means different distances in {", ".join(codes)}. '
            "Add km or miles, or name the market whose units it is in.",
            hint=hint,
        )
    if len({(parsed_car.price, parsed_car.currency) for parsed_car in parsed_cars if parsed_car.price}) > 1:
        raise CarpriceError(
            f'The price "{car.get("price")}" means different amounts in {", ".join(codes)}. '
            "Add its currency code, or name the market whose currency it is in.",
            hint=hint,
        )
    # A market may have dropped a value that is implausible in its own units.
    return min(parsed_inputs, key=lambda parsed: sum(parsed.table[name].null_count for name in CONVENTION_COLUMNS))
