"""The conventions of each country's ads: currency, units, and number and date formats."""

import csv
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path

from carprice.core.errors import CarpriceError

DATA_DIRECTORY = Path(__file__).with_name("data")
_MARKETS_BY_NON_ISO_DOMAIN = {"uk": "GB", "рф": "RU", "xn--p1ai": "RU"}
# These are registered worldwide as generic domains, so they do not indicate a site's country.
_VANITY_DOMAINS = {"co", "am"}
# For a currency without a stable exchange rate, any amount is plausible.
_MIN_PER_USD = 0.1
_MAX_PER_USD = 1e7


@dataclass(frozen=True, eq=False)
class Market:
    code: str
    names: tuple[str, ...]
    currencies: tuple[str, ...]  # its own, then any other that its ads are often priced in
    distance_unit: str  # km, mi, or the Swedish mil
    decimal_separator: str  # the decimal separator
    date_order: str  # dmy or mdy: the field order of 01/02/2024
    power_unit: str  # hp, ps or kw
    economy_unit: str  # l/100km, km/l, mpg or imperial mpg
    amount_scales: tuple[float, ...]  # the multipliers that an amount without a unit may imply
    price_level: float  # approximate, relative to the same car's dollar price in western Europe
    code_pages: tuple[str, ...]  # the legacy encodings that its spreadsheets write, the most common first

    @property
    def currency(self) -> str:
        return self.currencies[0]


@dataclass(frozen=True)
class Currency:
    code: str
    # The exchange rate's range over about its last ten years. It detects scales such as lakhs, and converts no price.
    units_per_usd: tuple[float, float]
    signs: tuple[str, ...]
    code_is_word: bool  # TOP, CUP or ESP: a currency only in a currency column, or in capitals beside an amount


@dataclass(frozen=True)
class FixedRate:
    """A rate that is set by law from `first_day` on: that of a changeover or of a currency board."""

    currency: str
    base_currency: str
    units_per_base: float
    first_day: date
    replaced_on: date | None  # since when prices are stated in `base_currency`


def _read_data_file(name: str) -> list[dict[str, str]]:
    with (DATA_DIRECTORY / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@cache
def get_markets() -> dict[str, Market]:
    """Return every supported market, by ISO 3166 code."""
    return {
        row["code"]: Market(
            code=row["code"],
            names=tuple(row["names"].split("|")),
            currencies=tuple(row["currencies"].split()),
            distance_unit=row["distance"],
            decimal_separator=row["decimal"],
            date_order=row["dates"],
            power_unit=row["power"],
            economy_unit=row["economy"],
            amount_scales=(1e3, *map(float, row["scales"].split())),
            price_level=float(row["price_level"]),
            code_pages=tuple(row["code_pages"].split()),
        )
        for row in _read_data_file("markets.csv")
    }


@cache
def get_currencies() -> dict[str, Currency]:
    """Return the current and former currencies of ISO 4217, by code."""
    return {
        row["code"]: Currency(
            code=row["code"],
            units_per_usd=(float(row["fewest_per_usd"] or _MIN_PER_USD), float(row["most_per_usd"] or _MAX_PER_USD)),
            signs=tuple(filter(None, row["signs"].split("|"))),
            code_is_word=bool(row["code_is_word"]),
        )
        for row in _read_data_file("currencies.csv")
    }


@cache
def get_fixed_rates() -> dict[str, FixedRate]:
    """Return the fixed conversion rates, by currency code."""
    return {
        row["currency"]: FixedRate(
            currency=row["currency"],
            base_currency=row["base_currency"],
            units_per_base=float(row["units_per_base"]),
            first_day=date.fromisoformat(row["first_day"]),
            replaced_on=date.fromisoformat(row["replaced_on"]) if row["replaced_on"] else None,
        )
        for row in _read_data_file("fixed_rates.csv")
    }


@cache
def _get_markets_by_name() -> dict[str, Market]:
    return {name.casefold(): entry for entry in get_markets().values() for name in (entry.code, *entry.names)}


def find_market(name: str) -> Market | None:
    """Return the market whose ISO code or country name is `name`, or None."""
    return _get_markets_by_name().get(name.strip().casefold())


def get_market(name: str) -> Market:
    """Return the market whose ISO code or country name is `name`, or raise `CarpriceError`."""
    if entry := find_market(name):
        return entry
    raise CarpriceError(f'"{name}" is not a known market. Expected a country\'s ISO code, such as GB, US, DE or IN.')


def find_market_by_host(host: str) -> str | None:
    """Return the market code of the country domain of `host`: GB for autotrader.co.uk, None for cars.com."""
    *labels, domain = host.lower().rstrip(".").split(".")
    if not labels or (domain in _VANITY_DOMAINS and labels[-1] != "com"):
        return None
    code = _MARKETS_BY_NON_ISO_DOMAIN.get(domain, domain.upper())
    return code if code in get_markets() else None


def find_market_by_currency(currency: str) -> str | None:
    """Return the code of the only market whose primary currency is `currency`, or None."""
    market_codes = [entry.code for entry in get_markets().values() if entry.currency == currency]
    return market_codes[0] if len(market_codes) == 1 else None
