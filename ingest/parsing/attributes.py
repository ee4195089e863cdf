"""Parses years, months, counts, categorical labels and locations from single cells."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from carprice.core.markets import Market
from carprice.ingest.parsing.dialects import LocalWords, get_local_words
from carprice.ingest.parsing.lexicon import fold_text, get_lexicon, split_words

MIN_YEAR = 1900
_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)")
_PACKED_DATE = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])(?:[0-3]\d)?")
_SHORT_YEAR = re.compile(r"(?:'|(?:\d\d?[./-]){1,2}|[a-z]{3,9}[ -])?(\d\d)|(\d\d) ?[年년/].*")
_ERA_YEAR = re.compile(r"(h|平成|r|令和|s|昭和) ?(\d\d?|元)(?!\d)")
_ERA_YEAR_OFFSETS = {"s": 1925, "昭和": 1925, "h": 1988, "平成": 1988, "r": 2018, "令和": 2018}
_CALENDAR_OFFSETS = ((range(1340, 1420), 621), (range(2480, 2600), -543))  # Persian and Thai years
_TWO_DIGIT_YEAR_PIVOT = 40  # '39 is 2039, '40 is 1940
_MONTH = re.compile(r"(?:\d\d?[./-])?(\d\d?) ?[./-] ?\d{4}(?!\d).*|\d{4} ?[./年년-] ?(0?[1-9]|1[0-2])(?!\d).*")
_SPREADSHEET_SERIALS = range(20_000, 60_000)
_UP_TO_POSTCODE = re.compile(r"^.*\b(?:\d\d-\d{3}|\d{4,5}(?: ?[A-Z]{2})?) (?=[^\W\d]{3})")
_COMBUSTION_FUELS = {"petrol", "diesel"}
_OVERRIDING_FUELS = ("plugin_hybrid", "hybrid", "lpg", "cng")


@lru_cache(maxsize=100_000)
def parse_year(text: str) -> int | None:
    """Return the Gregorian year of a year or registration date. "2018/2019" gives 2018, the build year."""
    text = fold_text(text).removesuffix(".0")
    if re.fullmatch(r"[12][., ']\d{3}", text):
        text = text[0] + text[2:]
    if year := _YEAR.search(text):
        return int(year[0]) + sum(offset for years, offset in _CALENDAR_OFFSETS if int(year[0]) in years)
    if packed := _PACKED_DATE.fullmatch(text):
        return int(packed[1])
    if era := _ERA_YEAR.match(text):
        return _ERA_YEAR_OFFSETS[era[1]] + int(era[2].replace("元", "1"))
    if short := _SHORT_YEAR.fullmatch(text):
        year_first = re.fullmatch(r"(1[3-9]|2\d)/(?:0\d|1[0-2])", text)
        digits = int(year_first[1] if year_first else short[1] or short[2])
        return digits + (2000 if digits < _TWO_DIGIT_YEAR_PIVOT else 1900)
    if re.fullmatch(r"\d{5}", text, re.ASCII) and int(text) in _SPREADSHEET_SERIALS:
        return 1900 + int(int(text) / 365.25)
    return None


@lru_cache(maxsize=100_000)
def parse_registration_month(text: str, market: Market) -> int | None:
    """Return the month number of a first-registration date."""
    if market.date_order == "mdy" and (month_first := re.match(r"(\d\d?)/\d\d?/\d{4}", text)):
        return int(month_first[1])
    if month := _MONTH.fullmatch(text) or _PACKED_DATE.fullmatch(text):
        return int(month[2] or month[1])
    name = get_lexicon("month").find_first(text)
    return int(name) if name else None


def parse_month(text: str) -> float | None:
    name = get_lexicon("month").find_first(text)
    return int(name) if name else parse_count(text)


def parse_count(text: str) -> float | None:
    """Return the count in text such as "5 seats" or "7+1", or None for a fraction or a number above 99."""
    count = re.fullmatch(r"[^\d-]*(\d{1,2})(?:\.0+)?(?: ?\+ ?(\d))?(?![\d.,]\d)\D*", text, re.ASCII)
    return int(count[1]) + int(count[2] or 0) if count else None


def parse_owners(text: str) -> float | None:
    word = get_lexicon("owners").find_first(text)
    return int(word) if word else parse_count(text)


@lru_cache(maxsize=100_000)
def parse_fuel(text: str, market: Market, local_words: LocalWords | None = None) -> str | None:
    """Return the fuel label of `text`. `local_words` are the file's dialect, and default to that of `market`."""
    fuels = get_lexicon("fuel").find_all(text)
    if local_words is None:
        local_words = _get_market_fuels(market)
    # Beside another fuel, as in "Gas/Electric" and "natural gas", a local word for LPG has its usual meaning.
    replacements = {word: fuel for word, fuel in local_words if fuel in _COMBUSTION_FUELS or fuels == ["petrol"]}
    words = split_words(text)
    if not replacements.keys().isdisjoint(words):
        fuels = get_lexicon("fuel").find_all(" ".join(replacements.get(word, word) for word in words))
    return combine_fuels(fuels)


@cache
def _get_market_fuels(market: Market) -> LocalWords:
    return get_local_words("fuel", market)


def combine_fuels(fuels: Sequence[str]) -> str | None:
    """Return the one label of a car that uses all of `fuels`. Of petrol and diesel, the first is returned."""
    if not fuels:
        return None
    for fuel in _OVERRIDING_FUELS:
        if fuel in fuels:
            return fuel
    combustion_fuels = [fuel for fuel in fuels if fuel in _COMBUSTION_FUELS]
    if combustion_fuels and "electric" in fuels:
        return "hybrid"
    return (combustion_fuels or fuels)[0]


@lru_cache(maxsize=100_000)
def parse_transmission(text: str) -> str | None:
    # Digits are separated from letters so that "6MT" and "AT8" are found.
    transmissions = get_lexicon("transmission")
    return transmissions.find_exact(text) or transmissions.find_first(
        re.sub(r"(?<=\d)(?=[A-Za-z])|(?<=[A-Za-z])(?=\d)", " ", text)
    )


def parse_body(text: str) -> str | None:
    return get_lexicon("body").find_first(text)


def parse_seller_type(text: str) -> str | None:
    return get_lexicon("seller_type").find_first(text)


def parse_yes_no(text: str) -> float | None:
    if get_lexicon("yes").find_exact(text):
        return 1
    return 0 if get_lexicon("no").find_exact(text) else None


def normalize_location(text: str) -> str:
    """Return a region or city in canonical case, so that "ca" equals "CA" and "PUNE" equals "pune"."""
    # The text before a postcode is a street, which may identify a private seller.
    text = _UP_TO_POSTCODE.sub("", text).strip(" .,") or text
    if len(text) <= 2:
        return text.upper()
    return text.title() if text.islower() or (text.isupper() and len(text) > 3) else text
