"""Formats amounts of money, and distances in a market's unit."""

from carprice.core.markets import get_market
from carprice.core.units import KM_PER_UNIT

CURRENCY_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "INR": "₹", "JPY": "¥"}


def format_money(amount: float | None, currency: str | None, signed: bool = False) -> str:
    if amount is None:
        return "–"
    positive_sign = "+" if signed else ""
    sign = "−" if amount < 0 else positive_sign
    unit = CURRENCY_SYMBOLS.get(currency or "") or f"{currency}\N{NO-BREAK SPACE}"
    return f"{sign}{unit}{abs(amount):,.0f}"


class Money(int):
    """A whole amount that prints with its currency."""

    currency: str

    def __new__(cls, amount: int, currency: str) -> "Money":
        money = super().__new__(cls, amount)
        money.currency = currency
        return money

    def __str__(self) -> str:
        return format_money(self, self.currency)


def format_distance(km: float, market_code: str) -> str:
    unit = get_market(market_code).distance_unit
    return f"{km / KM_PER_UNIT[unit]:,.0f}\N{NO-BREAK SPACE}{unit}"
