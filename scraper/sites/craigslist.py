"""Craigslist: a single result page whose items have a title and a price. The other fields are on detail pages."""

import re

from parsel import Selector

from carprice.core.urls import normalize_url
from carprice.scraper.items import Ad
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.parsing.pagination_links import find_next_url
from carprice.scraper.parsing.values import (
    build_ad,
    get_dict,
    get_nested,
    join_text,
)
from carprice.scraper.parsing.visible_text import get_first_text

# The site silently truncates the list at about 300 to 360 ads.
MAX_RESULTS = 300
FIELDS_BY_CLASS = {
    "auto_miles": "odometer",
    "auto_fuel_type": "fuel",
    "auto_transmission": "transmission",
    "auto_bodytype": "body",
    "auto_vin": "vin",
    "auto_drivetrain": "drivetrain",
    "auto_paint": "colour",
    "auto_cylinders": "cylinders",
    "auto_title_status": "title_status",
    "condition": "condition",
}
# The category in an ad's URL, as in /cto/d/.
SELLER_TYPES = {"cto": "private", "ctd": "dealer"}
VEHICLE_TYPES = {"mcy": "motorcycle", "mcd": "motorcycle", "pts": "parts", "ptd": "parts", "rvs": "camper"}


def parse_page(document: Document) -> Page | None:
    if "titletextonly" in document.text and document.html.css("#titletextonly"):
        return Page([_parse_detail_page(document)])
    if "cl-search-result" not in document.text and "cl-static-search-result" not in document.text:
        return None
    # In a page saved from a browser, JavaScript has replaced the static list.
    items = document.html.css("li.cl-static-search-result") or document.html.css(".cl-search-result")
    if not items:
        is_empty = document.html.xpath('//ol[@class="cl-static-search-results"][not(li[not(contains(@class, "hub"))])]')
        return Page(total=0) if is_empty else None
    ads = [_parse_result_item(item, document) for item in items]
    return Page(ads, next_url=find_next_url(document), capped=len(ads) >= MAX_RESULTS)


def _parse_result_item(item: Selector, document: Document) -> Ad:
    return _parse_identifiers(document.resolve_link(item.css("a::attr(href)").get()), document) | build_ad(
        title=item.attrib.get("title") or get_first_text(item, ".title, .posting-title"),
        price=get_first_text(item, ".price, .priceinfo"),
        city=get_first_text(item, ".location"),
    )


def _parse_detail_page(document: Document) -> Ad:
    html = document.html
    offer = get_dict(document.parse_script_json("ld_posting_data"), "offers")
    address = get_nested(offer, "availableAtOrFrom", "address")
    title = get_first_text(html, "#titletextonly")
    year = get_first_text(html, ".valu.year")
    name = get_first_text(html, ".valu.makemodel")
    post_id = re.search(r"post id: (\d+)", document.text)
    attributes = {field: get_first_text(html, f".attr.{name} .valu") for name, field in FIELDS_BY_CLASS.items()}
    return {
        **build_ad(source_id=post_id and post_id[1], source=None if document.url else "craigslist.org"),
        **_parse_identifiers(document.url, document),
        **build_ad(
            market=get_nested(address, "addressCountry"),
            # The title is free text, whereas the form's make and model field names the car.
            title=title if not name or name.split()[0].lower() in (title or "").lower() else join_text(year, name),
            year=year,
            price=offer.get("price") or get_first_text(html, ".postingtitletext .price"),
            currency=offer.get("priceCurrency"),
            region=get_nested(address, "addressRegion"),
            city=get_nested(address, "addressLocality"),
            first_seen=html.css(".postinginfos time::attr(datetime)").get(),
            description=get_first_text(html, "#postingbody"),
            **attributes,
        ),
    }


def _parse_identifiers(url: str | None, document: Document) -> Ad:
    posting = re.search(r"/(\w+)/d/[^/]+/([\w-]+)", url or "")
    region = document.html.xpath('/html/head/meta[@name="geo.region"]/@content').get("")
    return build_ad(
        url=normalize_url(url),
        source_id=posting and posting[2],
        seller_type=posting and SELLER_TYPES.get(posting[1]),
        vehicle_type=posting and VEHICLE_TYPES.get(posting[1]),
        market=region[:2],
    )
