"""Parses distance, power, engine size, torque and fuel consumption in any unit.

A unit in the cell takes precedence over the `unit` argument, which takes precedence over the market's default.
"""

import re
from functools import cache, lru_cache

from carprice.core.markets import Market
from carprice.core.units import (
    CC_PER_UNIT,
    FUEL_ECONOMY_FACTORS,
    KW_PER_UNIT,
    NM_PER_UNIT,
)
from carprice.ingest.parsing.lexicon import build_alternation, fold_text, get_lexicon, invert_table
from carprice.ingest.parsing.numbers import (
    NUMBER_PATTERN,
    Amount,
    NumberToken,
    find_number_tokens,
    is_canonical_number,
    to_float,
)
from carprice.ingest.vocabulary import load_vocabulary

_MAX_POWER = 2000  # in any unit
_MAX_ENGINE_LITERS = 10
_MAX_TORQUE_KGM = 90  # sites label 115 Nm as kgm, and no car has the 1,100 Nm that this would be
_MIN_TORQUE_NM = 35
_LITERS = re.compile(r"(?<![\d.,])\d[.,]\d(?![\d.,]| ?(?:kw|hp|km))")
_BARE_ENGINE_SIZE = re.compile(r"(?P<before>\D*)(?P<size>[1-8]|[6-9]\d\d|[1-8]\d{3})(?P<after>\D*)", re.ASCII)
_TOLERANCE = re.compile(r"(?:\+/-|±) ?\d+")
_RPM = re.compile(r"(?:@|\bat\b|/|\bbei\b|\ba\b|при) ?(\d[.,]?\d{3})(?: ?[-–~] ?(\d[.,]?\d{3}))?")


@cache
def get_unit_spellings(dimension: str) -> dict[str, str]:
    """Return the unit for each spelling in the table `dimension` of units.toml."""
    return invert_table(load_vocabulary("units")[dimension])


@cache
def _compile_unit_pattern(dimension: str) -> re.Pattern[str]:
    return re.compile(rf"[ +(-]*({build_alternation(get_unit_spellings(dimension))})")


def _find_first_with_unit(text: str, tokens: list[NumberToken], dimension: str) -> tuple[float, str] | None:
    for token in tokens:
        # A unit may hold digits ("cm3", "l/100 km"), so it is matched in the whole cell.
        if unit := _compile_unit_pattern(dimension).match(text, token.end):
            return token.value, get_unit_spellings(dimension)[unit[1]]
    return None


def _parse_quantity(text: str, dimension: str, market: Market, max_value: float) -> tuple[float, str | None] | None:
    """Return the value and unit of the first number with a unit of `dimension`, or else of a lone number.

    A value above `max_value` is parsed again with each separator as the decimal separator.
    """
    text = fold_text(text)
    for decimal in (None, ".", ","):
        tokens = find_number_tokens(text, market, decimal, parse_scales=False)
        quantity: tuple[float, str | None] | None = _find_first_with_unit(text, tokens, dimension)
        if (
            not quantity
            and len(tokens) == 1
            and not re.search(r"[^\W\d]|[$£€]", tokens[0].after + tokens[0].before[-1:])
        ):
            quantity = tokens[0].value, None
        # 1,020 hp groups thousands, and 88.504 hp cannot.
        if not quantity or quantity[0] <= max_value:
            break
    return quantity


@lru_cache(maxsize=100_000)
def parse_distance(text: str, market: Market, decimal: str | None = None, is_machine_formatted: bool = False) -> Amount:
    """Return the distance in `text`, in the cell's own unit. The options are those of `parse_price`."""
    if is_machine_formatted and is_canonical_number(text):
        return Amount(float(text))
    text = fold_text(text)
    tokens = find_number_tokens(text, market, decimal)
    for token in tokens:
        if _compile_unit_pattern("consumption").match(text, token.end) or token.after.lstrip().startswith("km/"):
            return Amount(error="fuel economy, not a distance")
        if unit := _parse_distance_unit(token.after, market):
            return Amount(token.value, unit, token.scale > 1 or unit == "tkm")
    if len(tokens) != 1 or re.search("[$£€]", text):
        return Amount(error="no distance")
    return Amount(tokens[0].value, _parse_distance_unit(tokens[0].before, market), tokens[0].scale > 1)


def _parse_distance_unit(text: str, market: Market) -> str | None:
    if re.match(r" ?mil\b", text):
        return "mil" if market.code in ("SE", "NO") else "mi"
    unit = _compile_unit_pattern("distance").match(text)
    return get_unit_spellings("distance")[unit[1]] if unit else None


@lru_cache(maxsize=100_000)
def parse_power(text: str, market: Market, unit: str | None = None) -> float | None:
    """Return the power in `text` in kW."""
    quantity = _parse_quantity(text.split("@")[0], "power", market, max_value=_MAX_POWER)
    if not quantity:
        return None
    power, cell_unit = quantity
    unit = cell_unit or unit or market.power_unit
    if unit == "hp" and market.power_unit != "hp":
        unit = "ps"  # where cars are rated in metric horsepower, "hp" is its English name
    return round(power * KW_PER_UNIT[unit], 1)


def _parse_size_beside_fuel(text: str) -> tuple[float, None] | None:
    """Parse an engine size without a unit in a cell that otherwise names only a fuel: "2 (petrol)", "Diesel 1968"."""
    size = _BARE_ENGINE_SIZE.fullmatch(text)
    if not size:
        return None
    words = f"{size['before']} {size['after']}"
    names_only_fuel = get_lexicon("fuel").find_first(words) and get_lexicon("fuel").has_all_words(words)
    return (float(size["size"]), None) if names_only_fuel else None


@lru_cache(maxsize=100_000)
def parse_engine(text: str, market: Market, unit: str | None = None) -> float | None:
    """Return the engine size in `text` in cc."""
    quantity = _parse_quantity(text, "engine", market, max_value=20_000) or _parse_size_beside_fuel(text)
    if not quantity:
        liters = _LITERS.search(fold_text(text))
        return round(float(liters[0].replace(",", ".")) * 1000) if liters else None
    # The magnitude distinguishes liters from cc more reliably than the unit, as in "1.6 cc" and "1598 L".
    size, cell_unit = quantity
    unit = cell_unit or unit
    if unit != "ci":
        unit = "l" if size < _MAX_ENGINE_LITERS else "cc"
    return round(size * CC_PER_UNIT[unit])


@lru_cache(maxsize=100_000)
def parse_torque(text: str, market: Market, unit: str | None = None) -> float | None:
    """Return the torque in `text` in Nm."""
    text = fold_text(text)
    first = NUMBER_PATTERN.search(text)
    value = to_float(first[0], ".") if first else None
    if value is None:
        return None
    unit_match = _compile_unit_pattern("torque").search(text)
    unit = get_unit_spellings("torque")[unit_match[1]] if unit_match else unit
    if unit is None:
        market_unit = "lb-ft" if market.economy_unit == "mpg" else "nm"
        unit = "kgm" if value < _MIN_TORQUE_NM else market_unit
    if unit == "kgm" and value > _MAX_TORQUE_KGM:
        unit = "nm"
    return round(value * NM_PER_UNIT[unit], 1)


def parse_torque_rpm(text: str) -> float | None:
    """Return the engine speed in a torque cell. A range gives its midpoint."""
    rpm_range = _RPM.search(_TOLERANCE.sub("", fold_text(text)))
    bounds = [int(re.sub(r"\D", "", bound)) for bound in rpm_range.groups() if bound] if rpm_range else []
    return sum(bounds) / len(bounds) if bounds else None


@lru_cache(maxsize=100_000)
def parse_consumption(text: str, market: Market, unit: str | None = None) -> float | None:
    """Return the fuel consumption in `text` in liters per 100 km."""
    quantity = _parse_quantity(text, "consumption", market, max_value=500)
    if not quantity:
        return None
    value, cell_unit = quantity
    unit = cell_unit or unit or market.economy_unit
    if unit == "mpg":
        unit = "imperial mpg" if market.economy_unit == "imperial mpg" else "us mpg"
    if unit in FUEL_ECONOMY_FACTORS:
        return round(FUEL_ECONOMY_FACTORS[unit] / value, 3) if value else 0
    if unit == "other":
        return None
    return value * (10 if unit == "l/mil" else 1)


def has_power_unit(text: str, market: Market) -> bool:
    """Whether `text` has a number with a unit of power."""
    quantity = _parse_quantity(text, "power", market, max_value=_MAX_POWER)
    return bool(quantity and quantity[1])
