"""AutoScout24 in every country but Switzerland: search, dealer and ad pages, from their Next.js data."""

import math
import re
from typing import Any

from carprice.core.markets import find_market
from carprice.core.urls import normalize_url
from carprice.scraper.items import Ad
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.parsing.values import (
    append_unit,
    build_ad,
    get_dict,
    get_dicts,
    get_nested,
    join_text,
    normalize_text,
    parse_count,
)
from carprice.scraper.sites.ad_text import join_equipment, strip_tags

PAGE_SIZE = 20
MAX_PAGES = 200
# The codes are the same in every language. The hybrids' ("2" and "3") do not say whether the car plugs in.
FUELS_BY_CODE = {"b": "petrol", "d": "diesel", "e": "electric", "2": "hybrid", "3": "hybrid", "c": "cng", "l": "lpg"}
SELLER_TYPES = {"Dealer": "dealer", "PrivateSeller": "private", "Private": "private"}
CONDITIONS_BY_CODE = {"N": "new", "U": "used"}
VEHICLE_TYPES = {"C": "car", "B": "motorcycle"}


def parse_page(document: Document) -> Page | None:
    props = document.next_props
    base_url = f"https://www.{get_nested(props, 'marketplace', 'etldPlusOne') or 'autoscout24.com'}"
    if "vehicle" in get_dict(props, "listingDetails"):
        return Page([_parse_ad(props["listingDetails"], document, base_url)])
    total = parse_count(props.get("numberOfResults"))
    if not isinstance(props.get("listings"), list) or total is None:
        return None
    ads = [_parse_ad(listing, document, base_url) for listing in get_dicts(props["listings"]) if "vehicle" in listing]
    page_count = parse_count(props.get("numberOfPages")) or min(math.ceil(total / PAGE_SIZE), MAX_PAGES)
    return Page(ads, total, page_count, capped=total > page_count * max(len(ads), PAGE_SIZE))


def _parse_ad(listing: dict[str, Any], document: Document, base_url: str) -> Ad:
    vehicle = get_dict(listing, "vehicle")
    tracking = get_dict(listing, "tracking")
    vehicle_type = vehicle.get("type") or vehicle.get("articleType")
    fuel_code = tracking.get("fuelType") or get_nested(vehicle, "fuelCategory", "raw")
    mileage = _get_raw_value(vehicle, "mileageInKmRaw", "mileageInKm")
    return build_ad(
        source_id=listing.get("id"),
        url=normalize_url(document.resolve_link(listing.get("url") or listing.get("webPage"), base_url)),
        market=get_nested(listing, "location", "countryCode") or _get_site_country(document),
        vehicle_type=VEHICLE_TYPES.get(str(vehicle_type), vehicle_type),
        title=join_text(vehicle.get("make"), vehicle.get("model"), vehicle.get("modelVersionInput")),
        make=vehicle.get("make"),
        model=vehicle.get("model"),
        trim=vehicle.get("modelVersionInput"),
        year=_parse_registration(listing),
        odometer=append_unit(_parse_first_number(tracking.get("mileage") if mileage is None else mileage), "km"),
        price=_parse_price(listing),
        currency=_get_currency(listing, document),
        status=listing.get("status"),
        vat_included=False if _excludes_vat(listing) else None,
        fuel=FUELS_BY_CODE.get(str(fuel_code).lower())
        or vehicle.get("fuel")
        or get_nested(vehicle, "fuelCategory", "formatted"),
        transmission=_get_raw_value(vehicle, "transmission", "transmissionType"),
        body=get_nested(vehicle, "rawData", "bodyType", "raw")
        or _get_formatted_value(vehicle.get("bodyType"))
        or vehicle.get("variant"),
        engine=append_unit(
            _parse_first_number(_get_raw_value(vehicle, "rawDisplacementInCCM", "engineDisplacementInCCM")) or None,
            "cc",
        ),
        power=append_unit(
            _parse_first_number(_get_raw_value(vehicle, "rawPowerInKw", "powerInKw") or _find_detail(listing, " kW ")),
            "kW",
        ),
        seats=vehicle.get("numberOfSeats"),
        owners=_get_raw_value(vehicle, "noOfPreviousOwners"),
        seller_type=SELLER_TYPES.get(str(get_nested(listing, "seller", "type"))),
        city=get_nested(listing, "location", "city"),
        first_seen=listing.get("createdTimestampWithOffset"),
        colour=vehicle.get("bodyColor"),
        damaged=vehicle.get("isCurrentlyDamaged") or None,
        condition=CONDITIONS_BY_CODE.get(str(vehicle.get("offerType"))),
        drivetrain=_get_formatted_value(vehicle.get("driveTrain")),
        equipment=join_equipment(
            feature.get("id") for group in get_dict(vehicle, "equipment").values() for feature in get_dicts(group)
        ),
        description=strip_tags(listing.get("description")),
    )


def _get_site_country(document: Document) -> Any:
    return get_nested(document.next_props, "marketplace", "country", "iso")


def _get_currency(listing: dict[str, Any], document: Document) -> str | None:
    """Return the currency of the site, which also prices foreign sellers' ads. The platform runs outside Europe too."""
    formatted_price = get_nested(listing, "price", "priceFormatted") or get_nested(listing, "prices", "public", "price")
    if "€" in str(formatted_price):
        return "EUR"
    site_market = find_market(normalize_text(_get_site_country(document)) or "")
    return site_market.currency if site_market else None


def _parse_price(listing: dict[str, Any]) -> Any:
    public = get_dict(listing, "prices", "public")
    displayed = get_dict(listing, "price")
    if public.get("onRequestOnly") or get_nested(listing, "leasing", "isLeasingOnlyListing"):
        return "on request"
    raw = public.get("priceRaw") or displayed.get("priceRaw") or parse_count(get_nested(listing, "tracking", "price"))
    return raw or _parse_first_number(public.get("price") or displayed.get("priceFormatted"))


def _excludes_vat(listing: dict[str, Any]) -> bool:
    label = str(get_nested(listing, "price", "vatLabel"))
    return re.search(r"\b(?:ex[ck]l|zzgl|hors|esclusa|netto)", label, re.IGNORECASE) is not None


def _parse_registration(listing: dict[str, Any]) -> Any:
    registration_date = _get_raw_value(
        get_dict(listing, "vehicle"), "firstRegistrationDateRaw", "firstRegistrationDate"
    )
    displayed_date = str(get_nested(listing, "tracking", "firstRegistration") or _find_detail(listing, "/"))
    month = re.fullmatch(r"(\d\d)[-/](\d{4})", displayed_date)
    fallback = f"{month[2]}-{month[1]}" if month else get_nested(listing, "vehicle", "modelYear")
    return registration_date or fallback


def _find_detail(listing: dict[str, Any], marker: str) -> str | None:
    """Return the first vehicle detail that contains `marker`. Their labels depend on the page's language."""
    details = (f"{detail.get('data')} " for detail in get_dicts(listing.get("vehicleDetails")))
    return next((detail.strip() for detail in details if marker in detail), None)


def _get_raw_value(vehicle: dict[str, Any], *names: str) -> Any:
    """Return the first value of `names` in `vehicle`. Dealer pages wrap it as {"raw": ..., "formatted": ...}."""
    values = (value.get("raw") if isinstance(value, dict) else value for value in map(vehicle.get, names))
    return next((value for value in values if value is not None), None)


def _get_formatted_value(value: Any) -> Any:
    return value.get("formatted") if isinstance(value, dict) else value


def _parse_first_number(value: Any) -> Any:
    """Return the first integer in a text `value`. It ends at the last group of three digits, before a footnote mark."""
    if not isinstance(value, str):
        return value
    match = re.search(r"\d{1,3}(?:[.,\s]\d{3})+|\d+", value)
    return parse_count(match[0]) if match else None
