"""Adjusts a model's prior for the cars that collectors pay more for: classics, and tuners' and limited versions."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CLASSIC_YEARS = 25
FULL_PREMIUM_YEARS = 30  # the premium grows from 0 at CLASSIC_YEARS
# The value of an ordinary classic as a share of its price when new, by model year.
ORDINARY_SHARE_BY_YEAR = {1960: 0.45, 1972: 0.35, 1982: 0.2, 1990: 0.15}
MIN_COLLECTOR_PRICE = 15  # in the unit of collector_priors.toml
ANY_MODEL = "*"

_ENTRY = re.compile(r"(?P<model>.+?)(?: <(?P<stop_year>\d{4}))? (?P<price>[\d.]+)")


class ClassicPrice(NamedTuple):
    stop_year: float  # exclusive
    log_price: float


def compute_classic_premiums(
    model_key: np.ndarray, year: np.ndarray, age_years: np.ndarray, log_priors: np.ndarray
) -> np.ndarray:
    """Return each classic's log value over that of an ordinary car of its prior, else 0. Arrays are (n_rows,)."""
    premiums = np.zeros(len(year))
    rows = np.flatnonzero(age_years > CLASSIC_YEARS)
    if len(rows):
        log_prices = np.array(list(map(_find_classic_log_price, model_key[rows], year[rows])))
        shares = np.interp(year[rows], list(ORDINARY_SHARE_BY_YEAR), list(ORDINARY_SHARE_BY_YEAR.values()))
        weights = np.interp(age_years[rows], [CLASSIC_YEARS, FULL_PREMIUM_YEARS], [0, 1])
        premiums[rows] = weights * np.nan_to_num(log_prices - np.log(shares) - log_priors[rows])
    return premiums


def is_collector_car(model_key: str, year: float) -> bool:
    """Return whether a classic of this model and year is worth far more than an ordinary old car."""
    return _find_classic_log_price(model_key, year) >= np.log(MIN_COLLECTOR_PRICE)


def get_badge_premium(trim_words: list[str]) -> float:
    """Return the log factor on the price when new of a car whose trim has `trim_words`."""
    premiums = load_badge_premiums()
    return max((premiums.get(word, 0.0) for word in trim_words), default=0.0)


def _find_classic_log_price(model_key: str, year: float) -> float:
    prices = load_classic_prices()
    make = model_key.partition("\t")[0]
    entries = [*prices.get(model_key, ()), *prices.get(f"{make}\t{ANY_MODEL}", ())]
    return next((entry.log_price for entry in entries if year < entry.stop_year), np.nan)


@cache
def load_classic_prices() -> dict[str, list[ClassicPrice]]:
    """Return the entries of each model key, in the order in which they are tried."""
    prices: dict[str, list[ClassicPrice]] = {}
    for make, text in _load_tables()["classics"].items():
        for entry in map(_parse_entry, text.split(",")):
            price = ClassicPrice(float(entry["stop_year"] or np.inf), np.log(float(entry["price"])))
            prices.setdefault(f"{make}\t{entry['model']}".casefold(), []).append(price)
    return prices


@cache
def load_badge_premiums() -> dict[str, float]:
    return {word: np.log(factor) for word, factor in _load_tables()["badges"].items()}


def _parse_entry(text: str) -> re.Match[str]:
    if entry := _ENTRY.fullmatch(text.strip()):
        return entry
    raise ValueError(f"an entry of collector_priors.toml must be MODEL [<YEAR] PRICE, got {text.strip()!r}")


@cache
def _load_tables() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
