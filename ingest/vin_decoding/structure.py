"""Reads the make and the model year from the characters of a valid VIN."""

from collections.abc import Collection
from datetime import UTC, datetime
from functools import cache

from carprice.ingest.vocabulary import load_vocabulary

MANUFACTURER_LENGTH = 3
YEAR_CODE_INDEX = 9
_CYCLE_INDEX = 6  # in North America, a digit up to model year 2009 and a letter from 2010
_YEAR_CODES = "ABCDEFGHJKLMNPRSTVWXY123456789"
_FIRST_CODED_YEAR = 1980
_NORTH_AMERICAN_MARKETS = ("US", "CA")


def decode_make(vin: str) -> str | None:
    """Return the make of the manufacturer identifier of `vin`, or None if it is unknown or shared by several."""
    return _load_makes().get(vin[:MANUFACTURER_LENGTH])


def decode_year(vin: str, market: str, make: str | None, stored_years: Collection[int] = ()) -> int | None:
    """Return the model year of `vin`, or None if its maker need not encode one.

    The code repeats every 30 years. `stored_years`, the years of cars with the same VIN pattern, select the cycle.
    """
    rules = load_vocabulary("vins")["year_code"]
    has_year_code = market in rules["markets"] or vin[0] in rules["first_characters"] or make in rules["makes"]
    offset = _YEAR_CODES.find(vin[YEAR_CODE_INDEX])
    if not has_year_code or offset < 0:
        return None
    next_year = datetime.now(UTC).year + 1
    years = range(_FIRST_CODED_YEAR + offset, next_year + 1, len(_YEAR_CODES))
    if stored_years:
        return min(years, key=lambda year: sum(abs(year - stored_year) for stored_year in stored_years))
    return years[0] if market in _NORTH_AMERICAN_MARKETS and vin[_CYCLE_INDEX].isdigit() else years[-1]


@cache
def _load_makes() -> dict[str, str]:
    manufacturers = load_vocabulary("vins")["manufacturers"]
    return {identifier: make for make, identifiers in manufacturers.items() for identifier in identifiers.split()}
