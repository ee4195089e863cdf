"""cars.com: each result item and detail page embeds its car as JSON, without the badges and monthly rates."""

import re
from typing import Any

from parsel import Selector

from carprice.scraper.items import Ad
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.parsing.pagination_links import find_next_url
from carprice.scraper.parsing.values import (
    append_unit,
    build_ad,
    get_dict,
    join_text,
    parse_count,
    parse_json,
)
from carprice.scraper.parsing.visible_text import get_first_text

BASE_URL = "https://www.cars.com"
PAGE_SIZE = 20
MAX_RESULTS = 10_000
SELLER_TYPES = {"dealership": "dealer", "private_seller": "private", "private": "private"}


def parse_page(document: Document) -> Page | None:
    # Checked first, because a detail page also has result items for similar cars.
    car = get_dict(document.parse_script_json("initial-activity-data"))
    if car.get("listing_id") and car.get("make"):
        return Page([_parse_ad(car, document)])
    paging = get_dict(document.parse_script_json("CarsWeb.SearchController.index"), "srp_results", "metadata")
    items = document.html.xpath("//*[@data-vehicle-details]") if "data-vehicle-details" in document.text else []
    ads = [ad for item in items if (ad := _parse_result_item(item, document))]
    total = parse_count(paging.get("total_listings"))
    page_count = parse_count(paging.get("total_pages"))
    if not ads and total is None:
        return None
    next_url = None if page_count else find_next_url(document)
    return Page(
        ads,
        total,
        page_count,
        next_url,
        capped=(total or 0) >= MAX_RESULTS,
        scripted_next=total is None and next_url is None and len(ads) >= PAGE_SIZE,
        malformed_count=len(items) - len(ads),
    )


def _parse_result_item(item: Selector, document: Document) -> Ad | None:
    details = get_dict(parse_json(item.attrib["data-vehicle-details"]))
    car = {re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name): value for name, value in details.items()}
    if not car.get("listing_id"):
        return None
    location = re.match(r"(.+), ([A-Z]{2})\b", get_first_text(item, '[slot="footer"] .datum-icon') or "")
    return _parse_ad(car, document) | (build_ad(city=location[1], region=location[2]) if location else {})


def _parse_ad(car: dict[str, Any], document: Document) -> Ad:
    return build_ad(
        source_id=car["listing_id"],
        url=document.resolve_link(f"/vehicledetail/{car['listing_id']}/", BASE_URL),
        market="US",
        title=join_text(car.get("year"), car.get("make"), car.get("model"), car.get("trim")),
        make=car.get("make"),
        model=car.get("model"),
        trim=car.get("trim"),
        year=car.get("year"),
        odometer=append_unit(car.get("mileage"), "mi"),
        price=car.get("price"),
        currency="USD",
        fuel=car.get("fuel_type"),
        body=car.get("body_style") or car.get("bodystyle"),
        seller_type=SELLER_TYPES.get(str(car.get("seller_type"))),
        vin=car.get("vin"),
        colour=car.get("exterior_color"),
        drivetrain=car.get("drivetrain"),
        condition=car.get("stock_type"),
    )
