"""Classifies a short text by its form: an amount of money, a distance, a year and so on."""

import re
from enum import StrEnum
from functools import cache, lru_cache
from typing import NamedTuple

from carprice.core.markets import Market
from carprice.ingest.parsing.lexicon import fold_text, get_lexicon, split_words
from carprice.ingest.parsing.numbers import NumberToken, find_number_tokens, get_scale_words
from carprice.ingest.parsing.prices import get_currency_symbols, parse_price
from carprice.ingest.parsing.quantities import get_unit_spellings
from carprice.ingest.parsing.text_column import normalize_cell
from carprice.scraper.extraction.terms import compact_key, find_terms, get_label_field, get_ranks

MIN_LONG_DISTANCE = 1000  # a shorter one is more often a range or the distance to the seller
YEAR_IN_TEXT = re.compile(r"\b(?:19[5-9]|20[0-3])\d\b")
_MAX_VALUE_CHARACTERS = 60
_MAX_CATEGORY_CHARACTERS = 30
_MAX_LABEL_WORDS = 4
_VALUE_CACHE_SIZE = 50_000
_MONEY_SCALES = (1e5, 1e7)  # lakh and crore
_QUANTITY_TERMS = frozenset(("odometer", "not_odometer", "distance"))
_UNIT_DIMENSIONS = ("distance", "power", "engine")
_MAX_ABBREVIATION_CHARACTERS = 4
_DIGIT_MASK = str.maketrans("012345678", "999999999")
_DIGIT = re.compile(r"\d")
_YEAR = re.compile(
    r"(?P<label>[^\W\d][^\d]{0,24}?[ :.]+)?(?:(?:0?[1-9]|1[0-2]) ?[./-] ?)?(?:19[2-9]|20[0-3])\d"
    r"(?: ?/ ?(?:19|20)?\d\d|[./-](?:0?[1-9]|1[0-2]))?(?: \(\d\d(?: \w+)?\))?\.?(?P<suffix> ?[^\W\d]{1,8}\.?)?"
)
_NO_CENTS = re.compile(r"^[.,]? ?[-–—]+")
_TOKEN = re.compile(r"[^\s()*,;]+")


class ValueType(StrEnum):
    """The values are stored in layouts."""

    TEXT = "text"
    NUMBER = "number"
    MONEY = "money"
    OTHER_AMOUNT = "other_amount"  # a rate, a difference or a struck-through price
    DISTANCE = "distance"
    SHORT_DISTANCE = "short_distance"
    YEAR = "year"
    POWER = "power"
    ENGINE = "engine"
    FUEL = "fuel"
    TRANSMISSION = "transmission"
    BODY = "body"
    STATUS = "status"
    CURRENCY = "currency"
    UNIT = "unit"
    PERIOD = "period"


class TypedValue(NamedTuple):
    type: ValueType
    label: str = ""  # the words beside the number
    unit: str = ""


_TEXT = TypedValue(ValueType.TEXT)
_CATEGORY_TYPES = (ValueType.FUEL, ValueType.TRANSMISSION, ValueType.BODY)


@lru_cache(maxsize=_VALUE_CACHE_SIZE)
def _classify_words(text: str, market: Market) -> TypedValue:
    folded = fold_text(text).rstrip(".")
    if folded in _get_currency_signs(market) or folded in (",-", ".-", ".–"):
        return TypedValue(ValueType.CURRENCY)
    if folded in get_scale_words(market) or any(folded in get_unit_spellings(name) for name in _UNIT_DIMENSIONS):
        return TypedValue(ValueType.UNIT)
    if compact_key(text) in get_ranks("terms", "period") or (text[0] == "/" and "periodic" in find_terms(text)):
        return TypedValue(ValueType.PERIOD)
    if get_lexicon("status").find_exact(text) in ("sold", "reserved"):
        return TypedValue(ValueType.STATUS)
    return next((TypedValue(name) for name in _CATEGORY_TYPES if get_lexicon(name.value).find_exact(text)), _TEXT)


def classify_value(text: str, market: Market) -> TypedValue:
    """Return the type of `text`, which is non-empty and has normalized whitespace."""
    if len(text) > _MAX_VALUE_CHARACTERS:
        return _TEXT
    if not _DIGIT.search(text):
        return _classify_words(text, market) if len(text) <= _MAX_CATEGORY_CHARACTERS else _TEXT
    value = _classify_digit_mask(text.translate(_DIGIT_MASK), market)
    if value.type is ValueType.YEAR:
        return value if _YEAR.fullmatch(text) else TypedValue(ValueType.NUMBER, value.label)
    return value


@cache
def _get_currency_signs(market: Market) -> frozenset[str]:
    return frozenset(sign.rstrip(".") for sign in get_currency_symbols(market.currencies))


@lru_cache(maxsize=_VALUE_CACHE_SIZE)
def _classify_digit_mask(mask: str, market: Market) -> TypedValue:
    """Classify a text whose digits are all 9. A page has few distinct masks."""
    mask = normalize_cell(mask).translate(_DIGIT_MASK)
    if mask == "cm9":
        return TypedValue(ValueType.UNIT)
    numbers = find_number_tokens(fold_text(mask), market)
    if not numbers:
        return _TEXT
    first = numbers[0]
    if len(split_words(first.before)) > _MAX_LABEL_WORDS:
        return _TEXT
    label = first.before.strip(" :.")
    is_year = _YEAR.fullmatch(re.sub(r"9+", lambda run: "2011" if len(run[0]) == 4 else "1" * len(run[0]), mask))
    # Before a month and a year, a short word abbreviates a label, also if it is spelled like a currency.
    if is_year and "9/9999" in mask and len(label) <= _MAX_ABBREVIATION_CHARACTERS:
        return TypedValue(ValueType.YEAR, label)
    if is_year and get_lexicon("month").find_exact(label):
        return TypedValue(ValueType.YEAR)
    if value := _classify_money(mask, numbers, market) or _classify_quantity(numbers, market):
        return value
    if label and not (get_label_field(label) or first.before.rstrip().endswith(":")):
        return _TEXT
    if is_year:
        return TypedValue(ValueType.YEAR, label)
    if len(numbers) == 1 and not split_words(first.after) and "%" not in mask:
        return TypedValue(ValueType.NUMBER, label)
    return _TEXT


def _classify_money(mask: str, numbers: list[NumberToken], market: Market) -> TypedValue | None:
    signs = _get_currency_signs(market)
    first = numbers[0]
    before = _TOKEN.findall(first.before)
    after = _TOKEN.findall(_NO_CENTS.sub("", first.after).replace("/", " /"))
    if before and before[-1].rstrip(".:").lstrip("-+−") in signs:
        sign = before.pop()
    elif after and after[0].rstrip(".") in signs:
        sign = after.pop(0)
    elif not after and len(numbers) == 1 and (_NO_CENTS.match(first.after) or first.scale in _MONEY_SCALES):
        sign = ""
    else:
        return None
    if len(after) > _MAX_LABEL_WORDS:
        return _TEXT
    is_difference = first.before.strip().startswith(("-", "+", "–"))
    suffix = " ".join(after) if len(numbers) == 1 or "%" in mask else ""
    if is_difference or parse_price(mask, market).error or (suffix[:1] == "/" and "periodic" in find_terms(suffix)):
        return TypedValue(ValueType.OTHER_AMOUNT)
    # A remark such as "negotiable" must not split the column.
    if find_terms(suffix).isdisjoint(("not_price", "not_price_key", "net_price")):
        suffix = ""
    return TypedValue(ValueType.MONEY, " ".join([*before, suffix]).strip(" :"), sign.rstrip(".:"))


def _classify_quantity(numbers: list[NumberToken], market: Market) -> TypedValue | None:
    first = numbers[0]
    label = " ".join(split_words(first.before))
    unit, *rest = split_words(first.after) or [""]
    if label and not (
        get_label_field(label)
        or not _QUANTITY_TERMS.isdisjoint(find_terms(label))
        or first.before.rstrip().endswith(":")
    ):
        return None
    if not unit and label in get_unit_spellings("distance"):
        unit = label
    is_distance = unit in get_unit_spellings("distance") or (unit == "mil" and market.distance_unit == "mil")
    if is_distance and len(numbers) == 1 and "/" not in first.after and len(rest) <= _MAX_LABEL_WORDS:
        is_long = first.value >= MIN_LONG_DISTANCE or unit == "tkm"
        remark = " ".join(rest) if "not_odometer" in find_terms(" ".join(rest)) else ""
        return TypedValue(
            ValueType.DISTANCE if is_long else ValueType.SHORT_DISTANCE, f"{label} {remark}".strip(), unit
        )
    if unit in get_unit_spellings("power") and not is_distance and not rest and len(numbers) <= 2:
        return TypedValue(ValueType.POWER, label)
    if (unit == "cm" or get_unit_spellings("engine").get(unit) == "cc") and not rest and first.value > 99:
        return TypedValue(ValueType.ENGINE, label)
    return None
