from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from currency_converter import CurrencyConverter

from carprice.config.exchange_rates import UserRate
from carprice.core.markets import get_currencies, get_fixed_rates
from carprice.pricing.input_frame import to_date, to_day
from carprice.services.exchange_rates import MAX_RATE_AGE_DAYS, ExchangeRates
from carprice.services.price_conversion import select_market_currency

THURSDAY = date(2024, 3, 28)  # before Easter


@pytest.fixture(scope="module")
def converter():
    return CurrencyConverter()


def find_rate(currency, to_currency, day, *user_rates):
    [rate], [rate_day] = ExchangeRates(user_rates).find_rates(currency, to_currency, np.array([to_day(day)]))
    return None if np.isnan(rate) else (pytest.approx(rate), to_date(rate_day))


@pytest.mark.parametrize("pair", [("EUR", "USD"), ("GBP", "EUR"), ("GBP", "CHF")])
@pytest.mark.parametrize("day_count", [0, 4])
def test_ecb_rate_is_that_of_the_last_business_day(converter, pair, day_count):
    assert find_rate(*pair, THURSDAY + timedelta(day_count)) == (converter.convert(1, *pair, THURSDAY), THURSDAY)


@pytest.mark.parametrize("currency", ["USD", "RUB"])
def test_no_rate_is_known_after_the_last_quotation_expires(converter, currency):
    last_day = converter.bounds[currency].last_date

    assert find_rate(currency, "EUR", last_day + timedelta(MAX_RATE_AGE_DAYS))[1] == last_day
    assert find_rate(currency, "EUR", last_day + timedelta(MAX_RATE_AGE_DAYS + 1)) is None


@pytest.mark.parametrize(
    ("currency", "to_currency", "day", "expected_rate"),
    [
        ("EUR", "BGN", date(2020, 5, 3), 1.95583),
        ("BGN", "EUR", date(2090, 1, 1), 1 / 1.95583),
        ("HRK", "BGN", date(2090, 1, 1), 1.95583 / 7.5345),
    ],
)
def test_fixed_rate_does_not_expire(currency, to_currency, day, expected_rate):
    assert find_rate(currency, to_currency, day) == (expected_rate, day)


def test_fixed_rates_are_close_to_the_last_market_rates(converter):
    for fixed in get_fixed_rates().values():
        assert {fixed.currency, fixed.base_currency} <= get_currencies().keys()
        if fixed.currency in converter.currencies and fixed.base_currency == "EUR":
            market_rate = converter.convert(1, "EUR", fixed.currency, converter.bounds[fixed.currency].last_date)
            assert fixed.units_per_base == pytest.approx(market_rate, rel=0.003)


def test_user_rate_takes_precedence_in_direct_inverse_and_cross_rates(converter):
    user_rate = UserRate("GBP", "EUR", 1.25, THURSDAY)

    assert find_rate("EUR", "GBP", THURSDAY, user_rate) == (0.8, THURSDAY)
    assert find_rate("GBP", "USD", THURSDAY, user_rate)[0] == converter.convert(1.25, "EUR", "USD", THURSDAY)
    assert find_rate("GBP", "EUR", date(2024, 3, 27), user_rate)[0] != 1.25


def test_currency_without_ecb_rates_converts_through_a_user_rate(converter):
    expected_rate = converter.convert(1, "GBP", "USD", THURSDAY) * 46

    assert find_rate("GBP", "MUR", THURSDAY) is None
    assert find_rate("GBP", "MUR", THURSDAY, UserRate("USD", "MUR", 46)) == (expected_rate, THURSDAY)
    assert find_rate("MUR", "GBP", THURSDAY, UserRate("USD", "MUR", 46)) == (1 / expected_rate, THURSDAY)


@pytest.mark.parametrize(("day", "expected_rate"), [(1, 40), (2, 41), (10, 42), (15, 42), (16, 41), (21, 40)])
def test_most_specific_user_rate_applies(day, expected_rate):
    user_rates = [
        UserRate("USD", "MUR", 42, date(2024, 1, 10)),
        UserRate("USD", "MUR", 41, date(2024, 1, 2), date(2024, 1, 20)),
        UserRate("USD", "MUR", 40),
    ]

    assert find_rate("USD", "MUR", date(2024, 1, day), *user_rates)[0] == expected_rate


@pytest.mark.parametrize(
    ("currencies", "newest_day", "expected_currency"),
    [
        (["BGN", "BGN", "EUR"], "2025-12-31", "BGN"),
        (["BGN", "BGN", "EUR"], "2026-01-01", "EUR"),
        (["HRK", "HRK", "HRK"], "2023-06-01", "EUR"),
        (["BAM", "BAM", "EUR"], "2026-01-01", "BAM"),
        (["USD", "USD", "GEL"], "2026-01-01", "USD"),
    ],
)
def test_market_currency_is_the_most_frequent_current_one(currencies, newest_day, expected_currency):
    days = pd.to_datetime(["2022-01-01", "2022-01-01", newest_day], utc=True)
    cars = pd.DataFrame({"price": 9000.0, "currency": currencies, "own": False, "seen_at": days})

    assert select_market_currency(cars) == expected_currency
