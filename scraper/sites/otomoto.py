"""Otomoto, Standvirtual and Autovit, which are one platform: Next.js data, with the results as JSON in a string."""

import math
from typing import Any

from carprice.core.urls import normalize_url
from carprice.scraper.crawl.search_urls import infer_url_market
from carprice.scraper.items import Ad
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.parsing.values import (
    append_unit,
    build_ad,
    get_dict,
    get_dicts,
    get_nested,
    join_text,
    parse_count,
    parse_json,
)
from carprice.scraper.sites.ad_text import join_equipment, strip_tags

MAX_PAGES = 500
# Standvirtual's "gaz" is petrol.
FUELS_BY_CODE = {
    "gaz": "petrol",
    "petrol-lpg": "lpg",
    "gpl": "lpg",
    "petrol-cng": "cng",
    "plugin-hybrid": "plugin_hybrid",
}
CANONICAL_FUELS = {"petrol", "diesel", "electric", "hybrid"}
SELLER_TYPES = {
    "professional": "dealer",
    "professionalseller": "dealer",
    "private": "private",
    "privateseller": "private",
}
CARS_CATEGORY = "29"

Parameters = dict[str, tuple[Any, Any]]  # each key's code and its label


def parse_page(document: Document) -> Page | None:
    advert = get_dict(document.next_props, "advert")
    if "parametersDict" in advert:
        return Page([_parse_detail_page(advert, document)])
    for query in get_dict(document.next_props, "urqlState").values():
        search = get_dict(parse_json(get_nested(query, "data")), "advertSearch")
        if "edges" in search:
            return _parse_results(search, document)
    return None


def _parse_results(search: dict[str, Any], document: Document) -> Page:
    # For an empty search, the site relaxes the filters and shows other cars.
    if get_nested(search, "relaxation", "applied"):
        return Page(total=0)
    ads = [_parse_result_item(get_dict(edge, "node"), document) for edge in get_dicts(search["edges"])]
    total = parse_count(search.get("totalCount"))
    page_size = parse_count(get_nested(search, "pageInfo", "pageSize")) or len(ads) or 1
    page_count = math.ceil((total or 0) / page_size)
    return Page(ads, total, min(page_count, MAX_PAGES), capped=page_count > MAX_PAGES)


def _parse_result_item(node: dict[str, Any], document: Document) -> Ad:
    parameters = {
        str(parameter.get("key")): (parameter.get("value"), parameter.get("displayValue"))
        for parameter in get_dicts(node.get("parameters"))
    }
    amount = get_dict(node, "price", "amount")
    return _parse_common_fields(node, parameters, document) | build_ad(
        price=amount.get("units", amount.get("value")),
        currency=amount.get("currencyCode"),
        vat_included=False if get_nested(node, "price", "isGross") is False else None,
        seller_type=SELLER_TYPES.get(str(get_nested(node, "seller", "__typename")).lower()),
        city=get_nested(node, "location", "city", "name"),
        region=get_nested(node, "location", "region", "name"),
    )


def _parse_detail_page(advert: dict[str, Any], document: Document) -> Ad:
    parameters = {
        key: (value.get("value"), value.get("label"))
        for key, parameter in get_dict(advert, "parametersDict").items()
        for value in get_dicts(get_nested(parameter, "values"))[:1]
    }
    return _parse_common_fields(advert, parameters, document) | build_ad(
        price=get_nested(advert, "price", "value"),
        currency=get_nested(advert, "price", "currency"),
        seller_type=SELLER_TYPES.get(str(get_nested(advert, "seller", "type")).lower()),
        city=get_nested(advert, "seller", "location", "city"),
        region=get_nested(advert, "seller", "location", "region"),
        first_seen=advert.get("originalCreatedAt"),
        equipment=join_equipment(
            value.get("label")
            for group in get_dicts(advert.get("equipment"))
            for value in get_dicts(group.get("values"))
        ),
    )


def _parse_common_fields(advert: dict[str, Any], parameters: Parameters, document: Document) -> Ad:
    codes = {key: code for key, (code, _) in parameters.items()}
    labels = {key: label for key, (_, label) in parameters.items()}
    url = normalize_url(document.resolve_link(advert.get("url")))
    fuel = str(codes.get("fuel_type"))
    category = get_nested(advert, "category", "id")
    # "transmission" is the driven wheels here.
    return build_ad(
        source_id=advert.get("id"),
        url=url,
        status=advert.get("status"),
        market="PT" if "standvirtual" in (url or "") else infer_url_market(url),
        vehicle_type=None if category is None or str(category) == CARS_CATEGORY else "other",
        title=advert.get("title") or join_text(labels.get("make"), labels.get("model")),
        make=labels.get("make"),
        model=labels.get("model"),
        trim=labels.get("version"),
        year=codes.get("year") or codes.get("first_registration_year"),
        odometer=append_unit(codes.get("mileage"), "km"),
        fuel=fuel if fuel in CANONICAL_FUELS else FUELS_BY_CODE.get(fuel, labels.get("fuel_type")),
        transmission=codes.get("gearbox"),
        body=labels.get("body_type"),
        engine=append_unit(codes.get("engine_capacity"), "cc"),
        power=append_unit(codes.get("engine_power"), "PS"),
        seats=codes.get("nr_seats"),
        condition=codes.get("new_used"),
        description=strip_tags(advert.get("description") or advert.get("shortDescription")),
        colour=codes.get("color"),
        drivetrain=codes.get("transmission"),
    )
