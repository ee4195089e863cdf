"""CarDekho: the first ads are in the page's initial state, and the rest come from its infinite-scroll API."""

import re
from typing import Any
from urllib.parse import urlencode

from carprice.scraper.crawl.search_urls import get_integer_parameter, set_query_parameter
from carprice.scraper.items import Ad
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.parsing.values import (
    append_unit,
    build_ad,
    get_dict,
    get_dicts,
    get_nested,
    normalize_text,
    parse_count,
    parse_script_object,
)

BASE_URL = "https://www.cardekho.com"
STATE_PATTERN = re.compile(r"window\.__INITIAL_STATE__\s*=\s*(?=\{)")
API_PAGE_SIZE = 20


def parse_page(document: Document) -> Page | None:
    api_cars = get_nested(document.json, "data", "cars")
    if isinstance(api_cars, list):
        return _parse_api_page(api_cars, document)
    state_match = STATE_PATTERN.search(document.text)
    state = get_dict(state_match and parse_script_object(document.text[state_match.end() :].partition("</script>")[0]))
    total = parse_count(state.get("total_count"))
    if total is None:
        return None
    ads = _parse_ads(state.get("items"), document) or _parse_ads(state.get("cars"), document)
    if not ads:
        return Page(total=0) if total == 0 and "searchString" in state else None
    query = {
        "searchstring": normalize_text(state.get("searchString")),
        "pagefrom": parse_count(state.get("from")) or len(ads),
    }
    next_url = document.resolve_link(f"/api/v1/usedcar/search?{urlencode(query)}") if total > len(ads) else None
    return Page(ads, total, next_url=next_url)


def _parse_api_page(cars: list[Any], document: Document) -> Page | None:
    url = document.response_url or ""
    ads = _parse_ads(cars, document)
    offset = get_integer_parameter(url, "pagefrom")
    if offset is None:
        return Page(ads) if ads else None
    return Page(ads, next_url=set_query_parameter(url, "pagefrom", offset + API_PAGE_SIZE) if ads else None)


def _parse_ads(cars: Any, document: Document) -> list[Ad]:
    return [_parse_ad(car, document) for car in get_dicts(cars) if "oem" in car and "myear" in car]


def _parse_ad(car: dict[str, Any], document: Document) -> Ad:
    make = normalize_text(car["oem"]) or ""
    return build_ad(
        source_id=car.get("ucid") or car.get("usedCarId"),
        url=document.resolve_link(car.get("vlink"), BASE_URL),
        market="IN",
        title=car.get("dvn") or car.get("vid"),
        make=make,
        model=(normalize_text(car.get("model")) or "").removeprefix(make),
        trim=car.get("carVariant") or car.get("variantName"),
        year=car["myear"],
        odometer=append_unit(parse_count(car.get("km")), "km"),
        price=car.get("p_numeric") or car.get("price") or car.get("pu"),
        currency="INR",
        fuel=car.get("ft"),
        transmission=car.get("tt"),
        body=car.get("bt"),
        owners=car.get("owner") or car.get("ownerSlug"),
        seller_type=car.get("utype"),
        city=car.get("city"),
    )
