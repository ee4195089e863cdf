"""Converts the prices of cars to their market's currency, before they reach the price model."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from carprice.core.markets import get_fixed_rates
from carprice.pricing.input_frame import get_epoch_days, get_numbers, infer_market_currency, is_own_stock, to_day
from carprice.services.exchange_rates import get_exchange_rates


@dataclass(frozen=True)
class ConvertedPrices:
    """The arrays have shape (n_rows,)."""

    cars: pd.DataFrame  # a price without a known rate keeps its amount and its currency
    is_foreign: np.ndarray  # whether the stated price is in another currency
    rate_day: np.ndarray  # in days since 1970-01-01; NaN unless the price was converted

    @property
    def is_unconverted(self) -> np.ndarray:
        return self.is_foreign & np.isnan(self.rate_day)


def select_market_currency(cars: pd.DataFrame) -> str:
    """Return the most frequent currency. One that was replaced by the newest price's day counts as its successor."""
    prices = cars[["price", "currency", "own", "seen_at"]]
    is_market_price = (get_numbers(prices, "price") > 0) & ~is_own_stock(prices)
    newest_day = np.nanmax(get_epoch_days(prices, "seen_at")[is_market_price], initial=-np.inf)
    fixed_rates = filter(None, map(get_fixed_rates().get, prices["currency"].dropna().unique()))
    successors = {
        fixed.currency: fixed.base_currency
        for fixed in fixed_rates
        if fixed.replaced_on and to_day(fixed.replaced_on) <= newest_day
    }
    return infer_market_currency(prices.assign(currency=prices["currency"].replace(successors)))


def convert_prices(
    connection: Connection, cars: pd.DataFrame, currency: str | None = None, default_day: date | None = None
) -> ConvertedPrices:
    """Convert each price to `currency` at the rate of its `seen_at` day, or of `default_day` if that is null.

    By default, `cars` are all the listings of a market, and determine the currency.
    """
    if currency is None:
        # Counting is slower than finding that there is nothing to count.
        stated_currencies = cars["currency"].dropna().unique()
        is_only_currency = len(stated_currencies) == 1 and stated_currencies[0] not in get_fixed_rates()
        currency = stated_currencies[0] if is_only_currency else select_market_currency(cars)
    prices = get_numbers(cars, "price")
    is_foreign = (prices > 0) & bool(currency)
    if is_foreign.any():
        is_foreign &= (cars["currency"].notna() & (cars["currency"] != currency)).to_numpy()
    rate_day = np.full(len(cars), np.nan)
    if not is_foreign.any():
        return ConvertedPrices(cars, is_foreign, rate_day)
    days = get_epoch_days(cars, "seen_at")
    if default_day:
        days = np.nan_to_num(days, nan=to_day(default_day))
    rates = np.full(len(cars), np.nan)
    exchange_rates = get_exchange_rates(connection)
    for code in cars["currency"][is_foreign].unique():
        rows = is_foreign & (cars["currency"] == code).to_numpy()
        rates[rows], rate_day[rows] = exchange_rates.find_rates(code, currency, days[rows])
    is_converted = np.isfinite(rates)
    converted_cars = cars.assign(
        price=np.where(is_converted, (prices * rates).round(), prices),
        currency=cars["currency"].mask(is_converted, currency),
    )
    return ConvertedPrices(converted_cars, is_foreign, rate_day)
