"""Builds ads from mapped rows, and decides whether they are cars."""

import re
import statistics
from collections.abc import Callable, Mapping, Sequence

from carprice.core.markets import Market, get_currencies
from carprice.ingest.names import split_name
from carprice.ingest.parsing.lexicon import get_lexicon
from carprice.ingest.parsing.prices import parse_price
from carprice.ingest.parsing.statuses import parse_status
from carprice.scraper.extraction.layout import FieldSource, Row
from carprice.scraper.extraction.mapping.fields import STATUS_FIELDS
from carprice.scraper.extraction.terms import find_terms
from carprice.scraper.extraction.value_types import YEAR_IN_TEXT
from carprice.scraper.items import Ad
from carprice.scraper.parsing.values import append_unit, build_ad

_SAMPLE_SIZE = 12
_MIN_KNOWN_MODEL_SHARE = 0.3
_MIN_FILL_RATE = 0.3
_MAX_PART_SHARE = 0.3
# Of the median ad in a list that has no odometer readings.
_MIN_PRICE_USD = 1500
_MIN_CAR_PAGE_PRICE_USD = 300
_DECIMAL = re.compile(r"\d{1,15}(?:\.\d+)?", re.ASCII)
_HTML_TAG = re.compile(r"<[a-zA-Z/][^<>]*>")
_FACT_FIELDS = ("price", "year", "odometer", "vin")


def map_row(row: Row, fields: Mapping[str, Sequence[FieldSource]], resolve_url: Callable[[str], str | None]) -> Ad:
    values: dict[str, str | None] = {}
    for field, sources in fields.items():
        for source in sources:
            text = row.get(source.path)
            if text is not None and (text != "0" or field == "odometer"):
                has_unit = source.unit or source.unit_path or source.scale != 1
                if not source.is_veto:
                    values[field] = _apply_unit(text, field, source, row) if has_unit else text
                break
    if url := values.get("url"):
        values["url"] = resolve_url(url)
    if description := values.get("description"):
        values["description"] = _HTML_TAG.sub(" ", description)
    # A subtitle such as "Dealer since 1972" would give its year to a car that has none.
    if (trim := values.get("trim")) and YEAR_IN_TEXT.search(trim):
        del values["trim"]
    if (vehicle_type := values.get("vehicle_type")) and not get_lexicon("not_a_car").find_exact(vehicle_type):
        del values["vehicle_type"]
    statuses = [parse_status(text, field) for field in STATUS_FIELDS if (text := values.pop(field, None))]
    if statuses:
        values["status"] = next((status for status in statuses if status != "active"), None)
    return build_ad(**values)


def _apply_unit(text: str, field: str, source: FieldSource, row: Row) -> str | None:
    row_unit = row.get(source.unit_path)
    if field != "price":
        return append_unit(text, row_unit or source.unit)
    if row_unit and "periodic" in find_terms(row_unit):
        return None
    if source.scale != 1:
        if not _DECIMAL.fullmatch(text):
            return None
        text = f"{float(text) * source.scale:.2f}".removesuffix(".00")
    return append_unit(text, source.unit)


def is_ad(ad: Ad) -> bool:
    """Return whether `ad` is more than a banner or a placeholder."""
    if "title" not in ad and "make" not in ad:
        return "price" in ad and ("year" in ad or "odometer" in ad)
    return any(field in ad for field in _FACT_FIELDS) or split_name(ad.get("title", "")).is_certain


def format_name(ad: Ad) -> str:
    make = ad.get("make", "")
    name = (make and ad.get("model")) or ad.get("title") or ad.get("model", "")
    return name if name.casefold().startswith(make.casefold()) else f"{make} {name}"


def compute_fill_rate(ads: Sequence[Ad], *fields: str) -> float:
    """Return the share of `ads` that have at least one of `fields`."""
    return sum(any(field in ad for field in fields) for ad in ads) / len(ads)


def is_priced(ads: Sequence[Ad]) -> bool:
    return bool(ads) and compute_fill_rate(ads, "price") >= _MIN_FILL_RATE


def has_car_names(ads: Sequence[Ad], page_title: str = "") -> bool:
    """Return whether `ads` name cars. If their models are unknown, `page_title` may say otherwise."""
    sample = ads[:: len(ads) // _SAMPLE_SIZE + 1]
    names = [split_name(format_name(ad)) for ad in sample]
    other_count = sum(bool(name.not_a_car or "vehicle_type" in ad) for name, ad in zip(names, sample, strict=True))
    if not sample or other_count > len(sample) / 2:
        return False
    if sum(name.is_certain for name in names) >= _MIN_KNOWN_MODEL_SHARE * len(sample):
        return True
    if get_lexicon("not_a_car").find_first(page_title) and "cars" not in find_terms(page_title):
        return False
    # The catalog lacks rare models, and the site of one make omits the make.
    named_count = sum(bool(name.make and (name.model or "body" in ad)) for name, ad in zip(names, sample, strict=True))
    return named_count > len(sample) / 2 and compute_fill_rate(sample, "odometer", "vin") > 0.5


def are_cars(ads: Sequence[Ad], market: Market, page_title: str) -> bool:
    """Return whether `ads` offer whole cars. Parts, toys and articles also name makes and models."""
    if not has_car_names(ads, page_title):
        return False
    sample = ads[:: len(ads) // _SAMPLE_SIZE + 1]
    has_odometer = compute_fill_rate(sample, "odometer", "vin") >= _MIN_FILL_RATE
    if has_odometer and compute_fill_rate(sample, "year") >= _MIN_FILL_RATE:
        return True
    part_count = sum(not find_terms(ad.get("title", "")).isdisjoint(("parts", "fits")) for ad in ads)
    if part_count > (0.5 if has_odometer else _MAX_PART_SHARE) * len(ads):
        return False
    page_terms = find_terms(page_title)
    if has_odometer or "parts" in page_terms:
        return has_odometer
    amounts = [parse_price(ad["price"], market) for ad in sample if "price" in ad]
    prices_usd = [
        amount.value / get_currencies()[amount.unit or market.currency].units_per_usd[0]
        for amount in amounts
        if amount.value > 0
    ]
    min_price = _MIN_CAR_PAGE_PRICE_USD if "cars" in page_terms else _MIN_PRICE_USD
    return bool(prices_usd) and statistics.median(prices_usd) >= min_price
