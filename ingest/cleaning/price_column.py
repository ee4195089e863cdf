"""Reads price columns, and infers a currency or scale that the file omits."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from carprice.core.errors import CarpriceError, OptionHint
from carprice.core.markets import Market, get_currencies
from carprice.ingest.cleaning.batch import Batch
from carprice.ingest.cleaning.notes import Note
from carprice.ingest.cleaning.sale_prices import SALE_PRICE_FIELD
from carprice.ingest.cleaning.unit_inference import (
    MIN_RELIABLE_ROW_COUNT,
    PLACEHOLDER_VALUES,
    TYPICAL_AGE_YEARS,
    AmbiguousUnitError,
    ColumnEvidence,
    UnitSpec,
    detect_decimal_mark,
)
from carprice.ingest.parsing.attributes import parse_yes_no
from carprice.ingest.parsing.numbers import AmountColumn, parse_amounts
from carprice.ingest.parsing.prices import UNKNOWN_CURRENCY, parse_currency, parse_price
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.schema_inference.headers import PRICE_FIELDS, parse_header_unit

_MIN_PRICE_USD = 40
_MAX_PRICE_USD = 30e6
_MIN_MEDIAN_USD = 200.0
_MAX_MEDIAN_USD = 3e6
_MAX_UNLABELED_MEDIAN_USD = 300_000  # a higher median is more likely in cents, or in another market's currency
# Numbers such as 666666666 are placeholders above _MAX_REPDIGIT_USD.
_REPDIGITS = [int(digit * length) for digit in "123456789" for length in range(6, 14)]
_MAX_REPDIGIT_USD = 900_000
_NEW_CAR_PRICE_USD = 30_000
_ANNUAL_DEPRECIATION = 0.11
_MAX_DEPRECIATING_AGE_YEARS = 18
# A unit is plausible if it puts the median within one of these factors of the typical price. The first to match wins.
_TOLERANCES = (3, 8)
_MAX_PRICE_RATIO = 30  # a median further from the typical price is impossible
_UNSCALED_MEDIAN_RATIO = 40  # in a scaled column, a cell this many times the median is in base units
_MAX_QUOTED_CHARACTERS = 20
_SCALE_NAMES = {1e3: "thousand", 1e4: "wan", 1e5: "lakh", 1e6: "million"}


class ParsedPrices(NamedTuple):
    """Arrays of shape (n_rows,). `prices` and `vat_included` are NaN for a row without a price."""

    prices: np.ndarray
    currencies: np.ndarray
    vat_included: np.ndarray


class PriceColumn:
    """Reads the prices of one table. The currency and scale are inferred once per market, and reported in `notes`."""

    def __init__(self, currency: str | None, notes: list[Note]) -> None:
        self._currency = currency
        self._notes = notes
        self.unit_specs: dict[Market, UnitSpec] = {}

    def _get_preferred_currencies(self, market: Market) -> tuple[str, ...]:
        return (self._currency, *market.currencies) if self._currency else market.currencies

    def read_prices(self, batch: Batch, ages: np.ndarray) -> ParsedPrices:
        """Parse the price column of `batch`. `ages` is in years, with shape (n_rows,)."""
        market = batch.market
        preferred = self._get_preferred_currencies(market)
        if not batch.get_columns(*PRICE_FIELDS):
            return ParsedPrices(
                batch.make_nan_array(), np.full(batch.row_count, preferred[0], object), batch.make_nan_array()
            )
        mapping, column = batch.get_columns(*PRICE_FIELDS)[0]
        unit_spec = self.unit_specs.get(market)
        needs_inference = not (unit_spec or batch.has_canonical_fields)
        decimal = unit_spec.decimal if unit_spec else None
        if needs_inference:
            decimal = detect_decimal_mark(column)
        parse = partial(
            parse_price,
            market=market,
            preferred=preferred,
            decimal=decimal,
            is_machine_formatted=batch.has_canonical_fields,
        )
        amounts = parse_amounts(column, parse)
        _check_currencies(batch, column, amounts.map_formats(lambda form: form.error is UNKNOWN_CURRENCY, bool))
        row_units = _read_row_currencies(batch, amounts, preferred)
        declared = parse_header_unit(mapping.unit, "price", market, preferred)
        if needs_inference and (amounts.values > 0).any():
            unit_spec = self._infer_unit_spec(ColumnEvidence(mapping, market, amounts, row_units, ages, decimal))
            self.unit_specs[market] = unit_spec
        unit_spec = unit_spec or UnitSpec(declared.name or preferred[0])

        row_currencies = np.where(row_units.astype(bool), row_units, unit_spec.unit)
        # The scale of a column in lakhs does not apply to an occasional cell in dollars.
        prices = np.where(row_currencies == unit_spec.unit, unit_spec.apply_scale(amounts), amounts.values).round(2)
        prices[find_impossible_prices(prices, row_currencies)] = np.nan
        if batch.get_column(SALE_PRICE_FIELD):
            sale_prices = self.read_secondary_prices(batch, SALE_PRICE_FIELD, row_currencies)
            prices = np.where(np.isnan(sale_prices), prices, sale_prices)
        batch.record_dropped_values(
            "price", column, np.isnan(prices), lambda cell: parse(cell).error or "a placeholder, not a price"
        )
        is_net = amounts.map_formats(lambda form: form.is_net, bool) | declared.is_net
        if vat_column := batch.get_column("vat_included"):
            is_net |= vat_column.parse_numbers(parse_yes_no) == 0
        return ParsedPrices(prices, row_currencies, np.where(np.isnan(prices), np.nan, ~is_net))

    def read_secondary_prices(self, batch: Batch, field: str, row_currencies: np.ndarray) -> np.ndarray:
        """Return each row's price of `field` in `row_currencies`, or NaN. It has the scale of the price column."""
        column = batch.get_column(field)
        unit_spec = self.unit_specs.get(batch.market)
        if not (column and unit_spec):
            return batch.make_nan_array()
        preferred = self._get_preferred_currencies(batch.market)
        parse = partial(parse_price, market=batch.market, preferred=preferred, decimal=unit_spec.decimal)
        amounts = parse_amounts(column, parse)
        row_units = amounts.map_formats(lambda form: form.unit, object)
        prices = np.where(row_currencies == unit_spec.unit, unit_spec.apply_scale(amounts), amounts.values)
        in_other_currency = row_units.astype(bool) & (row_units != row_currencies)
        is_invalid = in_other_currency | find_impossible_prices(prices, row_currencies)
        return np.where(is_invalid, np.nan, prices.round(2))

    def _infer_unit_spec(self, evidence: ColumnEvidence) -> UnitSpec:
        """Infer the currency and scale by comparing the median with the typical price of cars of that age."""
        mapping = evidence.mapping
        market = evidence.market
        values = evidence.amounts.values
        declared = parse_header_unit(mapping.unit, "price", market, self._get_preferred_currencies(market))
        known_currency = declared.name or self._currency or evidence.get_most_common_unit()
        currency_codes = (known_currency,) if known_currency else market.currencies
        scale = declared.scale or (1 if mapping.unit_is_mapped else None)
        is_in_currency = ~evidence.row_units.astype(bool) | (evidence.row_units == currency_codes[0])
        is_informative = evidence.find_informative_rows() & (values != 1) & is_in_currency
        default_spec = UnitSpec(currency_codes[0], scale or 1)
        selected = default_spec
        median = float(np.median(values[is_informative])) if is_informative.any() else 0
        if median and not (scale and known_currency):
            typical_price_usd = _estimate_typical_price_usd(market, evidence.ages[is_informative])
            selector = _UnitSelector(mapping.header, market, median, typical_price_usd, is_informative.sum())
            selected = selector.select_unit_spec(currency_codes, scale, is_currency_known=bool(known_currency))
            if selected != default_spec or len(currency_codes) > 1:
                self._notes.append(
                    Note(
                        f'"{mapping.header}" is read in {selected}, the only plausible unit in {market.code}:'
                        f" its median of {median:,.10g} is {selected.unit} {median * selected.scale:,.0f}."
                    )
                )
        mapping.add_remark(f"in {selected}")
        min_car_price = _MIN_MEDIAN_USD * get_currencies()[selected.unit].units_per_usd[0]
        min_unscaled_value = max(_UNSCALED_MEDIAN_RATIO * median, min_car_price) if selected.scale >= 1 else math.inf
        return UnitSpec(selected.unit, selected.scale, evidence.decimal, min_unscaled_value)


def _read_row_currencies(batch: Batch, amounts: AmountColumn, preferred: tuple[str, ...]) -> np.ndarray:
    """Return each row's explicit currency, or None. A row with an unknown code loses its value in `amounts`."""
    row_units = amounts.map_formats(lambda form: form.unit, object)
    if column := batch.get_column("currency"):
        codes = np.array([text and parse_currency(text, preferred) for text in column.texts], object)[column.index]
        row_units = np.where(codes.astype(bool), codes, row_units)
        is_unknown = column.is_present & ~codes.astype(bool) & (amounts.values > 0)
        _check_currencies(batch, column, is_unknown)
        amounts.values[is_unknown] = np.nan
        if is_unknown.any() and not batch.has_canonical_fields:
            reasons = column.map_values(lambda text: f'its currency "{text[:_MAX_QUOTED_CHARACTERS]}" is unknown')
            batch.reject(is_unknown, reasons.to_arrow().to_numpy(zero_copy_only=False))
    return row_units


def _check_currencies(batch: Batch, column: TextColumn, is_unknown: np.ndarray) -> None:
    """Raise an error if most cells of a file's `column` have an unknown currency."""
    if not batch.has_canonical_fields and 2 * is_unknown.sum() > column.is_present.sum():
        cell = column.select_rows(is_unknown).sample[0][:_MAX_QUOTED_CHARACTERS]
        raise CarpriceError(
            f'the currency of "{cell}" is unknown. It must be an ISO 4217 code, such as EUR, or a currency sign.'
        )


def find_impossible_prices(prices: np.ndarray, row_currencies: np.ndarray) -> np.ndarray:
    """Return a mask of the placeholders and out-of-range prices. All arrays have shape (n_rows,)."""
    is_impossible = np.isin(prices, PLACEHOLDER_VALUES)
    is_repdigit = np.isin(prices, _REPDIGITS)
    for code in set(row_currencies.tolist()):
        min_rate, max_rate = get_currencies()[code].units_per_usd
        is_out_of_range = (prices < _MIN_PRICE_USD * min_rate) | (prices > _MAX_PRICE_USD * max_rate)
        is_placeholder = is_repdigit & (prices > _MAX_REPDIGIT_USD * max_rate)
        is_impossible |= (row_currencies == code) & (is_out_of_range | is_placeholder)
    return is_impossible


def _estimate_typical_price_usd(market: Market, ages: np.ndarray) -> float:
    """Return the typical price in `market` of a car with the median of `ages`, which may contain NaN."""
    known_ages = ages[np.isfinite(ages)]
    age = float(np.median(known_ages)) if len(known_ages) else TYPICAL_AGE_YEARS
    # Ages are relative to the file's newest car, which in a small file may be old itself.
    if len(known_ages) < MIN_RELIABLE_ROW_COUNT:
        age = max(age, TYPICAL_AGE_YEARS)
    retained_share = (1 - _ANNUAL_DEPRECIATION) ** min(age, _MAX_DEPRECIATING_AGE_YEARS)
    return _NEW_CAR_PRICE_USD * market.price_level * retained_share


@dataclass(frozen=True)
class _UnitSelector:
    """Selects the currency and scale under which a column's median is a plausible price."""

    header: str
    market: Market
    median: float
    typical_price_usd: float
    row_count: int

    def _compute_deviation(self, unit_spec: UnitSpec, min_usd: float, max_usd: float) -> float:
        """Return the factor by which the median in `unit_spec` is outside the range, or 1 if it is inside."""
        min_rate, max_rate = get_currencies()[unit_spec.unit].units_per_usd
        amount = self.median * unit_spec.scale
        return max(1, min_usd * min_rate / amount, amount / (max_usd * max_rate))

    def _filter_plausible(self, candidates: list[UnitSpec]) -> list[UnitSpec]:
        typical_usd = self.typical_price_usd
        for tolerance in _TOLERANCES:
            plausible = [
                spec for spec in candidates if self._compute_deviation(spec, typical_usd, typical_usd) <= tolerance
            ]
            if plausible:
                return plausible
        return []

    def select_unit_spec(
        self, currency_codes: tuple[str, ...], scale: float | None, is_currency_known: bool
    ) -> UnitSpec:
        """Return the only plausible unit, or raise `AmbiguousUnitError`. `scale` is None if it is not declared."""
        unscaled = [UnitSpec(code, scale or 1) for code in currency_codes]
        market_scales = self.market.amount_scales if not scale and currency_codes[0] in self.market.currencies else ()
        rescaled = [UnitSpec(currency_codes[0], market_scale) for market_scale in market_scales]
        min_usd = _MIN_MEDIAN_USD
        max_usd = _MAX_MEDIAN_USD
        if self.row_count >= MIN_RELIABLE_ROW_COUNT:
            min_usd = max(min_usd, self.typical_price_usd / _MAX_PRICE_RATIO)
            if not is_currency_known:
                max_usd = max(
                    _MAX_UNLABELED_MEDIAN_USD * self.market.price_level, _MAX_PRICE_RATIO * self.typical_price_usd / 2
                )
        possible = [spec for spec in unscaled if self._compute_deviation(spec, min_usd, max_usd) == 1]
        if possible == unscaled[:1]:
            return possible[0]
        plausible = self._filter_plausible(possible if len(possible) > 1 else unscaled + rescaled)
        if len(plausible) == 1:
            return plausible[0]
        raise self._build_error(plausible, (plausible or unscaled)[-1], has_several_currencies=len(currency_codes) > 1)

    def _build_error(
        self, plausible: list[UnitSpec], example: UnitSpec, *, has_several_currencies: bool
    ) -> AmbiguousUnitError:
        """Describe the `plausible` units, with a hint that selects `example`."""
        meanings = " or ".join(f"{spec.unit} {self.median * spec.scale:,.0f}" for spec in plausible)
        reason = f"could mean {meanings}" if plausible else f"is not a plausible car price in {self.market.code}"
        unit = f"{_SCALE_NAMES.get(example.scale, '')} {example.unit}".strip()
        if has_several_currencies and example.scale == 1:
            hint = OptionHint("currency", unit)
        else:
            hint = OptionHint("map", f"{self.header}=price:{unit}")
        return AmbiguousUnitError(
            f'the median of "{self.header}" is {self.median:,.10g}, which {reason}.'
            " Check the market, or specify the scale and currency.",
            hint=hint,
        )
