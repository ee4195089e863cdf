"""Scores from 0 to 1 how well a sample of a column's cells matches each field."""

import re
import statistics
from collections import Counter
from collections.abc import Callable
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa

from carprice.core.markets import Market, find_market
from carprice.ingest.names import classify_name
from carprice.ingest.parsing import attributes, quantities
from carprice.ingest.parsing.dates import DateColumn
from carprice.ingest.parsing.lexicon import get_lexicon
from carprice.ingest.parsing.prices import parse_currency, parse_price
from carprice.ingest.parsing.statuses import STATUS_FIELDS, parse_status
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.parsing.vin import normalize_vins

# Takes a non-empty sample of cells and the market, and returns a match score from 0 to 1.
Scorer = Callable[[list[str], Market], float]

_URL = re.compile(r"(?:https?://|www\.|/)\S+", re.IGNORECASE)
_IMAGE_EXTENSION = re.compile(r"\.(?:jpe?g|png|webp|gif|avif)\b", re.IGNORECASE)
_QUANTITY = re.compile(r"[\d.,]+ ?(?:mpg|km|l\b).*", re.IGNORECASE)
_ATTRIBUTE = re.compile(
    r"\b(?:19|20)\d\d\b|\d ?(?:kms?|км|miles|cc|cm3|kw|ps|b?hp|cv|ch|л\.с)\b"
    r"|diesel|petrol|benzin|essence|gasolin|manu[ae]l|automa",
    re.IGNORECASE,
)
_EMISSION_CLASS = re.compile(r"eu(?:ro)?[ -]?[0-7](?![\d.,]).*", re.IGNORECASE)
_MAX_TITLE_CHARACTERS = 150
_MAX_KM_PER_LITER = 45
_MAX_NAME_SAMPLE_CELLS = 50


def compute_share(cells: list[str], predicate: Callable[[str], object]) -> float:
    """Return the fraction of `cells` that satisfy `predicate`."""
    return sum(count for cell, count in Counter(cells).items() if predicate(cell)) / len(cells)


def _make_range_scorer(parse: Callable[[str, Market], float | None], min_value: float, max_value: float) -> Scorer:
    """Return a scorer for the fraction of cells that `parse` to a value from `min_value` to `max_value`."""

    def score(cells: list[str], market: Market) -> float:
        # Many files use zero for a missing value, so zeros are not scored.
        values = [value for cell in cells if (value := parse(cell, market)) != 0]
        return (
            sum(value is not None and min_value <= value <= max_value for value in values) / len(values)
            if values
            else 0.5
        )

    return score


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text)) and not _URL.fullmatch(text)


def _is_year(text: str) -> bool:
    return len(text) > 1 and attributes.MIN_YEAR <= (attributes.parse_year(text) or 0) <= date.today().year + 2


def _is_bare_year(text: str) -> bool:
    return bool(re.fullmatch(r"\d{4}(\.0)?", text)) and _is_year(text)


def _is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text)) and not _IMAGE_EXTENSION.search(text)


def _is_location(text: str) -> bool:
    is_state_of_car = get_lexicon("condition").find_exact(text) or get_lexicon("status").find_exact(text)
    return _has_letters(text) and not is_state_of_car and not _QUANTITY.fullmatch(text)


def _is_price(text: str, market: Market) -> bool:
    return not (parse_price(text, market).error or _EMISSION_CLASS.fullmatch(text))


def _score_model(cells: list[str], _: Market) -> float:
    # In much of Asia and Latin America a car's "model" is its year.
    holds_years = compute_share(cells, _is_bare_year) > 0.8 and set(cells) != {"2008"}
    holds_bodies = len(set(cells)) > 2 and compute_share(cells, get_lexicon("body").find_exact) > 0.6
    return 0 if holds_years or holds_bodies else compute_share(cells, lambda text: not _URL.fullmatch(text))


def _score_odometer(cells: list[str], market: Market) -> float:
    amounts = [quantities.parse_distance(cell, market) for cell in cells]
    values = [amount.value for amount in amounts if not amount.error]
    if not values:
        return 0
    # Indian sites call fuel economy "mileage", so the cells decide, not the header.
    fractional_share = sum(value % 1 > 0 for value in values) / len(values)
    has_unit = any(amount.unit for amount in amounts)
    if statistics.median(values) < _MAX_KM_PER_LITER and fractional_share > 0.3 and not has_unit:
        return 0 if market.economy_unit == "km/l" and 1e4 not in market.amount_scales else 0.5
    return len(values) / len(cells) * (1 if statistics.median(values) >= 1000 else 0.8)


def _parse_count(text: str, _: Market) -> float | None:
    return attributes.parse_count(text)


def _score_engine(cells: list[str], market: Market) -> float:
    counts_cylinders = len(set(cells)) > 1 and all(re.fullmatch(r"(?:[034568]|1[026])(?:\.0)?", cell) for cell in cells)
    is_flag = set(cells) <= {"0", "1"}
    return 0 if counts_cylinders or is_flag else _make_range_scorer(quantities.parse_engine, 500, 9000)(cells, market)


def _score_dates(cells: list[str], _: Market) -> float:
    return float(
        np.isfinite(DateColumn(TextColumn.from_cells(pa.array(cells))).to_timestamps("dmy", today=1.7e9)).mean()
    )


def _score_vins(cells: list[str], _: Market) -> float:
    return 1 - normalize_vins(pa.array(cells)).null_count / len(cells)


def score_car_names(cells: list[str], _: Market) -> float:
    """Return the fraction of `cells` that have a known make or model."""
    if statistics.median(map(len, cells)) > _MAX_TITLE_CHARACTERS or compute_share(cells, _has_letters) < 0.5:
        return 0
    return compute_share(cells[:: len(cells) // _MAX_NAME_SAMPLE_CELLS + 1], classify_name)


def score_name_type(name_type: str, cells: list[str]) -> float:
    """Return the fraction of `cells` whose `name_type` is "make", "model", or "title" for both."""
    return compute_share(
        cells[:: len(cells) // _MAX_NAME_SAMPLE_CELLS + 1],
        lambda text: len(text) < _MAX_TITLE_CHARACTERS and classify_name(text) == name_type,
    )


def has_multiple_attributes(cells: list[str]) -> bool:
    """Whether most of `cells` have several attributes, as in "2015 | 45,000 km | Diesel"."""
    return compute_share(cells, lambda text: len(text) < 200 and len(_ATTRIBUTE.findall(text)) > 1) > 0.5


def _make_scorer(predicate: Callable[[str], object]) -> Scorer:
    return lambda cells, _: compute_share(cells, predicate)


def _make_market_scorer(predicate: Callable[[str, Market], object]) -> Scorer:
    return lambda cells, market: compute_share(cells, lambda text: predicate(text, market))


# Scorers that validate a field which the header suggests.
FIELD_SCORERS: dict[str, Scorer] = {
    "title": _make_scorer(_has_letters),
    "make": _make_scorer(_has_letters),
    "model": _score_model,
    "year": _make_scorer(_is_year),
    "month": _make_range_scorer(lambda text, _: attributes.parse_month(text), 1, 12),
    "age": lambda cells, market: float(_make_range_scorer(_parse_count, 1, 25)(cells, market) >= 0.5),
    "odometer": _score_odometer,
    "odometer_unit": _make_market_scorer(lambda text, market: quantities.parse_distance(f"1 {text}", market).unit),
    **dict.fromkeys(
        ("price", "sold_price", "auction_price", "initial_price"),
        _make_market_scorer(_is_price),
    ),
    "currency": _make_market_scorer(lambda text, market: parse_currency(text, market.currencies)),
    "price_kind": _make_scorer(get_lexicon("price_kind").find_first),
    "vat_included": _make_scorer(lambda text: attributes.parse_yes_no(text) is not None),
    "fuel": _make_market_scorer(lambda text, market: not text[0].isdigit() and attributes.parse_fuel(text, market)),
    "transmission": _make_scorer(attributes.parse_transmission),
    "body": _make_scorer(attributes.parse_body),
    "engine": _score_engine,
    "power": _make_range_scorer(quantities.parse_power, 20, 1200),
    "torque": _make_range_scorer(quantities.parse_torque, 30, 2000),
    "consumption": _make_range_scorer(quantities.parse_consumption, 1, 40),
    "seats": _make_range_scorer(_parse_count, 2, 20),
    "owners": _make_range_scorer(lambda text, _: attributes.parse_owners(text), 1, 15),
    "seller_type": _make_scorer(lambda text: len(text.split()) < 4 and attributes.parse_seller_type(text)),
    "seller": _make_scorer(lambda text: any(map(str.isalpha, text)) and attributes.parse_yes_no(text) is None),
    "region": _make_scorer(_is_location),
    "city": _make_scorer(_is_location),
    "market": _make_scorer(find_market),
    "vin": _score_vins,
    "url": _make_scorer(_is_url),
    "days_listed": _make_scorer(lambda text: re.fullmatch(r"\d{1,4}(\.0)?( days?)?", text, re.ASCII)),
    **dict.fromkeys(
        ("seen_at", "sold_at", "changed_at", "first_seen", "last_seen", "stocked_at", "posted_at"), _score_dates
    ),
    "ended_at": _score_dates,
    **{field: _make_scorer(partial(parse_status, field=field)) for field in STATUS_FIELDS},
}


def _is_explicit_power(text: str, market: Market) -> bool:
    return len(text) < 25 and "k" not in text.lower().replace("kw", "") and quantities.has_power_unit(text, market)


def _make_label_scorer(name: str) -> Scorer:
    """Return a scorer for the fraction of cells that are exactly a phrase of the lexicon `name`."""
    return _make_scorer(lambda text: len(text) > 2 and get_lexicon(name).find_exact(text) not in (None, "other"))


def _score_explicit_odometer(cells: list[str], market: Market) -> float:
    amounts = [quantities.parse_distance(cell, market) for cell in cells if len(cell) < 25]
    distances = [amount.value for amount in amounts if amount.unit]
    return len(distances) / len(cells) if distances and statistics.median(distances) > 2000 else 0


def _is_explicit_price(text: str, market: Market) -> bool:
    amount = parse_price(text, market)
    return len(text) < 40 and _is_price(text, market) and bool(amount.unit or "lakh" in text.lower())


# Scorers that identify a field without a header, the most reliable first.
CONTENT_SCORERS: dict[str, Scorer] = {
    "vin": lambda cells, market: _score_vins(cells, market) if len(cells[0]) == 17 else 0,
    "url": _make_scorer(lambda text: text.startswith("http") and _is_url(text)),
    "odometer": _score_explicit_odometer,
    "price": _make_market_scorer(_is_explicit_price),
    "year": _make_scorer(_is_bare_year),
    "fuel": _make_label_scorer("fuel"),
    "transmission": _make_label_scorer("transmission"),
    "body": _make_label_scorer("body"),
    "seller_type": _make_label_scorer("seller_type"),
    "engine": _make_scorer(lambda text: re.fullmatch(r"\d[ ,.]?\d{2,3} ?(?:cc|ccm|cm3)", text, re.IGNORECASE)),
    "power": _make_market_scorer(_is_explicit_power),
    "title": lambda cells, _: score_name_type("title", cells),
    "make": lambda cells, _: score_name_type("make", cells),
    "model": lambda cells, _: score_name_type("model", cells),
}
