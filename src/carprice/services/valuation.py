"""Values cars without storing them. It only reads the database."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
from sqlalchemy import Connection

from carprice import pricing
from carprice.config.import_options import ImportOptions
from carprice.core.ratings import NOTE_NO_RATE_TEMPLATE
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.ingest.records import Records
from carprice.pricing.input_frame import convert_columns, get_epoch_days, get_numbers, get_strings, to_date, to_day
from carprice.services.curve_cache import CurveCache
from carprice.services.market_cache import MarketCache
from carprice.services.market_registry import MarketRegistry, ValuedMarket, read_market_registry
from carprice.services.price_conversion import ConvertedPrices, convert_prices
from carprice.services.residual_values import ResidualValue, build_drift, compute_residual_values, prefetch_curves
from carprice.services.valuation_input import CarFields, ValuationInput, infer_market, read_valuation_input

OUTLOOK_MONTHS = list(range(0, 61, 6))


@dataclass(frozen=True, slots=True)
class ValuationResult:
    """A car's value and 90% prediction interval, or the reason for none."""

    value: int | None = None
    low: int | None = None
    high: int | None = None
    value_currency: str | None = None
    reason: str | None = None
    value_kind: str | None = None
    as_of: date | None = None
    deal: str | None = None
    comparables: int | None = None
    value_note: str | None = None
    model_id: int | None = None
    parts: dict[str, int] = field(default_factory=dict)
    comparable_ids: list[int] = field(default_factory=list)
    residual: ResidualValue | None = None
    converted_price: float | None = None  # the car's price in `value_currency`
    rate_date: date | None = None  # set if that price was converted
    # These are set if the value was restated in a requested currency.
    local_value: int | None = None
    local_currency: str | None = None
    value_rate_date: date | None = None


@dataclass(frozen=True)
class Outlook:
    """A car's value by the number of months ahead, or the reason for none."""

    by_month: dict[int, ResidualValue] = field(default_factory=dict)
    yearly_km: int | None = None
    assumption: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class ValuationBatch:
    input: ValuationInput
    results: list[ValuationResult]  # one for each of `input.lines`
    notes: list[str]
    markets: MarketRegistry


class ValuationService:
    """Values cars, caching models, curves and stored names until a retrain replaces them. It is thread-safe."""

    def __init__(
        self,
        select_markets: Callable[[MarketRegistry], MarketRegistry] = lambda latest: latest,
        *,
        lazy_models: bool = False,
    ) -> None:
        """`select_markets` may return an earlier registry, whose models then stay in use."""
        self.cache = MarketCache(lazy_models=lazy_models)
        self.curves = CurveCache()
        self._select_markets = select_markets

    def read_markets(self, connection: Connection) -> MarketRegistry:
        """Return the markets to value cars in, and release the models that they have replaced."""
        latest = read_market_registry(connection)
        markets = self._select_markets(latest)
        self.cache.retain_markets(markets, latest)
        return markets

    def value_file(
        self, connection: Connection, batches: Iterable[Records], name: str, options: ImportOptions, terms: LeaseTerms
    ) -> ValuationBatch:
        markets = self.read_markets(connection)
        # With several, the file's own countries, URLs or currency may determine the market.
        if options.market or len(markets.with_model) < 2:
            options = replace(options, market=markets.get_market(options.market).market)
        valuation_input = read_valuation_input(connection, batches, options, terms, markets, self.cache, name)
        return self.value_input(connection, valuation_input, terms, markets)

    def value_records(
        self,
        connection: Connection,
        cars: Sequence[CarFields],
        options: ImportOptions,
        terms: LeaseTerms,
        *,
        match_separately: bool = False,
    ) -> ValuationBatch:
        markets = self.read_markets(connection)
        valuation_input = self.parse_records(
            connection, cars, options, terms, markets, match_separately=match_separately
        )
        return self.value_input(connection, valuation_input, terms, markets)

    def parse_records(
        self,
        connection: Connection,
        cars: Sequence[CarFields],
        options: ImportOptions,
        terms: LeaseTerms,
        markets: MarketRegistry,
        *,
        match_separately: bool = False,
    ) -> ValuationInput:
        """Clean `cars`, whose keys are field names, and assign each a market."""
        markets.require_any_model()
        requested_market = options.market and markets.get_market(options.market).market
        cars_with_market = [
            car | {"market": car.get("market") or requested_market or infer_market(car, markets)} for car in cars
        ]
        batches = [Records.from_fields(cars_with_market)]
        return read_valuation_input(
            connection, batches, options, terms, markets, self.cache, match_separately=match_separately
        )

    def project_outlook(self, connection: Connection, batch: ValuationBatch, terms: LeaseTerms) -> Outlook:
        """Project the value of the first car in `batch` to each of OUTLOOK_MONTHS."""
        result = batch.results[0]
        if result.value is None:
            return Outlook(reason=result.reason)
        car = batch.input.cars.iloc[[0] * len(OUTLOOK_MONTHS)]
        market = batch.markets.with_model[car["market"].iloc[0]]
        stored_model = self.cache.get_model(connection, market)
        yearly_km = terms.compute_yearly_km(market.conventions)
        lease = {"months_left": OUTLOOK_MONTHS, "yearly_km": yearly_km, "lease_end": np.nan, "lease_problem": None}
        car = car.assign(**lease, value=result.value, low=result.low, high=result.high)
        steps = compute_residual_values(connection, self.curves, market, stored_model.model, car, terms.drift_percent)
        if steps[0].reason:
            return Outlook(reason=steps[0].reason)
        assumption = build_drift(connection, self.curves, market, terms.drift_percent).describe_assumption()
        return Outlook(dict(zip(OUTLOOK_MONTHS, steps, strict=True)), round(yearly_km), assumption)

    def value_input(
        self, connection: Connection, valuation_input: ValuationInput, terms: LeaseTerms, markets: MarketRegistry
    ) -> ValuationBatch:
        """Value each car of `valuation_input` with the model of its market."""
        results = {line: ValuationResult(reason=reason) for line, reason in valuation_input.reject_reasons.items()}
        notes = list(valuation_input.notes)
        codes = valuation_input.table["market"].to_numpy()
        lines = valuation_input.table["line"].to_numpy()
        for code in dict.fromkeys(codes):
            cars = valuation_input.cars if (codes == code).all() else valuation_input.cars[codes == code]
            market = markets.with_model.get(code)
            if not market:
                results |= dict.fromkeys(
                    lines[codes == code].tolist(), ValuationResult(reason=markets.get_missing_model_reason(code))
                )
                continue
            has_leases = valuation_input.has_leases
            with prefetch_curves(connection.engine, self.curves, market, cars) if has_leases else nullcontext():
                stored_model = self.cache.get_model(connection, market)
                prices = convert_prices(connection, convert_columns(cars), market.currency, market.as_of)
                prices = replace(prices, cars=convert_columns(prices.cars))
                valuation = stored_model.model.predict(prices.cars)
            residual_values: Sequence[ResidualValue | None] = [None] * len(cars)
            if has_leases:
                current_values = {name: valuation.columns[name] for name in ("value", "low", "high")}
                residual_values = compute_residual_values(
                    connection,
                    self.curves,
                    market,
                    stored_model.model,
                    cars.assign(**current_values),
                    terms.drift_percent,
                )
                statement = build_drift(connection, self.curves, market, terms.drift_percent).describe_assumption()
                notes.append(f"{code}: {statement} Leases without a day of their own run from {market.as_of}.")
            results |= zip(
                lines[codes == code].tolist(), _build_results(valuation, prices, market, residual_values), strict=True
            )
        return ValuationBatch(valuation_input, [results[line] for line in valuation_input.lines], notes, markets)


def _build_results(
    valuation: pricing.Valuation,
    prices: ConvertedPrices,
    market: ValuedMarket,
    residual_values: Sequence[ResidualValue | None],
) -> Iterator[ValuationResult]:
    day = np.nan_to_num(get_epoch_days(prices.cars, "seen_at"), nan=to_day(market.as_of))
    is_unconverted = prices.is_unconverted
    converted_prices = np.where(is_unconverted, np.nan, get_numbers(prices.cars, "price")).tolist()
    rate_days = prices.rate_day.tolist()
    currencies = get_strings(prices.cars, "currency")
    names = ("value", "low", "high", "reason", "price_kind", "deal", "comparables", "note")
    for row, cells in enumerate(zip(*(valuation.columns[name].tolist() for name in names), strict=True)):
        value, low, high, reason, price_kind, deal, count, note = cells
        if isinstance(reason, str):
            yield ValuationResult(reason=reason, model_id=market.model_id, residual=residual_values[row])
            continue
        if is_unconverted[row]:
            note = NOTE_NO_RATE_TEMPLATE % (currencies[row], market.currency, to_date(day[row]))
        yield ValuationResult(
            value=int(value),
            low=int(low),
            high=int(high),
            value_currency=market.currency,
            value_kind=price_kind,
            as_of=to_date(day[row]),
            deal=deal,
            comparables=count,
            value_note=note,
            model_id=market.model_id,
            parts=dict(zip(pricing.ATTRIBUTION_GROUPS, map(int, valuation.attributions[row].tolist()), strict=True)),
            comparable_ids=[listing_id for listing_id in valuation.comparable_ids[row].tolist() if listing_id >= 0],
            residual=residual_values[row],
            converted_price=None if math.isnan(converted_prices[row]) else converted_prices[row],
            rate_date=None if math.isnan(rate_days[row]) else to_date(rate_days[row]),
        )
