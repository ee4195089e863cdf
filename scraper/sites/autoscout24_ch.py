"""AutoScout24 Switzerland, which runs on a separate platform: the records of its JSON API."""

from typing import Any

from carprice.core.urls import resolve_web_url
from carprice.scraper.items import Ad
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.parsing.values import (
    append_unit,
    build_ad,
    get_dicts,
    get_nested,
    join_text,
    parse_count,
)
from carprice.scraper.sites.ad_text import strip_tags

FUELS_BY_CODE = {"mhev-petrol": "petrol", "mhev-diesel": "diesel", "hev": "hybrid", "phev": "plugin_hybrid"}
SELLER_TYPES = {"private": "private", "professional": "dealer"}


def parse_page(document: Document) -> Page | None:
    content = get_nested(document.json, "content")
    listings = get_dicts(document.json if content is None else content)
    if not any(get_nested(listing, "make", "key") and "versionFullName" in listing for listing in listings):
        return None
    return Page([_parse_ad(listing) for listing in listings], parse_count(get_nested(document.json, "totalElements")))


def _parse_ad(listing: dict[str, Any]) -> Ad:
    make = get_nested(listing, "make", "name")
    model = get_nested(listing, "model", "name")
    fuel = str(listing.get("fuelType") or "")
    return build_ad(
        source_id=listing.get("id"),
        url=resolve_web_url(listing.get("url")) or f"https://www.autoscout24.ch/de/d/{listing.get('id')}",
        market="CH",
        vehicle_type=listing.get("vehicleCategory"),
        title=join_text(make, model, listing.get("versionFullName")),
        make=make,
        model=model,
        trim=listing.get("versionFullName"),
        year=listing.get("firstRegistrationDate") or listing.get("firstRegistrationYear"),
        odometer=append_unit(listing.get("mileage"), "km"),
        price=listing.get("price"),  # listPrice is the price when new
        currency="CHF",
        status=listing.get("status"),
        fuel=FUELS_BY_CODE.get(fuel) or FUELS_BY_CODE.get(fuel.partition("-")[0], fuel),
        transmission=listing.get("transmissionTypeGroup") or listing.get("transmissionType"),
        body=listing.get("bodyType"),
        engine=append_unit(listing.get("cubicCapacity"), "cc"),
        power=append_unit(listing.get("kiloWatts"), "kW") or append_unit(listing.get("horsePower"), "PS"),
        seats=listing.get("seats"),
        seller_type=SELLER_TYPES.get(str(get_nested(listing, "seller", "type"))),
        city=get_nested(listing, "seller", "city"),
        vin=listing.get("vehicleIdentificationNumber"),
        first_seen=listing.get("createdDate"),
        colour=listing.get("bodyColor"),
        drivetrain=listing.get("driveType"),
        condition=listing.get("conditionType"),
        description=strip_tags(listing.get("description") or listing.get("teaser")),
        had_accident=listing.get("hadAccident"),
    )
