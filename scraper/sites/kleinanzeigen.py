"""Kleinanzeigen. Its class names change often, so the values of a result item are recognized by pattern."""

import re
from urllib.parse import urlsplit, urlunsplit

from parsel import Selector

from carprice.core.urls import normalize_url
from carprice.scraper.crawl.search_urls import PriceRange
from carprice.scraper.items import Ad
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.parsing.pagination_links import find_next_url, find_stated_total
from carprice.scraper.parsing.values import (
    build_ad,
)
from carprice.scraper.parsing.visible_text import get_first_text, get_text_nodes, get_visible_text
from carprice.scraper.sites.ad_text import join_equipment

BASE_URL = "https://www.kleinanzeigen.de"
MAX_RESULTS = 50 * 25
AD_PATH_PATTERN = re.compile(r"/(\d+)-(\d+)-\d+")  # the IDs of the ad, its category and its location
CATEGORIES = {"216": "car", "305": "motorcycle", "223": "parts", "276": "commercial vehicle", "220": "camper"}
NO_RESULTS_PATTERN = re.compile(r"Es wurden (?:leider )?keine (?:Ergebnisse|Anzeigen|Gebrauchtwagen)")
VALUE_PATTERNS = {
    "price": re.compile(r"(\d[\d.]* €|VB)(?: VB)?"),
    "odometer": re.compile(r"(\d[\d.]* km)"),  # the distance to the seller is in parentheses
    "year": re.compile(r"EZ ((?:\d\d/)?\d{4})"),
    "city": re.compile(r"\d{5} ([^\d(]+)(?:\(.*\))?"),
}
FIELDS_BY_LABEL = {
    "Marke": "make",
    "Modell": "model",
    "Kilometerstand": "odometer",
    "Erstzulassung": "year",
    "Kraftstoffart": "fuel",
    "Leistung": "power",
    "Getriebe": "transmission",
    "Fahrzeugtyp": "body",
    "Außenfarbe": "colour",
    "Fahrzeugzustand": "condition",
}


class PathPriceFilter:
    """A price filter in a path segment, before the keywords: /s-autos/preis:1000:5000/golf/k0c216."""

    SEGMENT_PATTERN = re.compile(r"preis:(\d*):(\d*)/")

    def get_range(self, url: str) -> PriceRange:
        match = self.SEGMENT_PATTERN.search(url)
        return (int(match[1] or 0), int(match[2] or 0) or None) if match else (0, None)

    def set_range(self, url: str, price_range: PriceRange) -> str:
        parts = urlsplit(url)
        segments = self.SEGMENT_PATTERN.sub("", parts.path).removeprefix("/s-").strip("/").split("/")
        segments.insert(
            -2 if segments[-1].startswith("k0") else -1, f"preis:{price_range[0] or ''}:{price_range[1] or ''}"
        )
        return urlunsplit(parts._replace(path="/s-" + "/".join(segments)))


def parse_page(document: Document) -> Page | None:
    if "viewad-title" in document.text and document.html.css("#viewad-title"):
        return Page([_parse_detail_page(document)])
    if "data-adid" not in document.text and "kleinanzeigen" not in document.text:
        return None
    # Ads from further away follow the results, or the lack of them, in a list of their own.
    items = document.html.css("#srchrslt-adtable article[data-adid]")
    if not items and NO_RESULTS_PATTERN.search(document.text):
        return Page(total=0)
    items = items or document.html.css("article[data-adid]")
    if not items:
        return None
    total = find_stated_total(document, len(items))
    ads = [_parse_result_item(item, document) for item in items]
    return Page(ads, total, next_url=find_next_url(document), capped=(total or 0) > MAX_RESULTS)


def _parse_result_item(item: Selector, document: Document) -> Ad:
    title = get_first_text(item, "h2, h3")
    texts = get_text_nodes(item)
    values = {
        field: next((match[1] for text in texts if text != title and (match := pattern.fullmatch(text))), None)
        for field, pattern in VALUE_PATTERNS.items()
    }
    url = document.resolve_link(item.attrib.get("data-href") or item.css("a::attr(href)").get(), BASE_URL)
    vehicle_type = "wanted" if "Gesuch" in texts else None
    return _parse_identifiers(url) | build_ad(
        source_id=item.attrib["data-adid"], title=title, vehicle_type=vehicle_type, **values
    )


def _parse_detail_page(document: Document) -> Ad:
    html = document.html
    rows = (get_text_nodes(row) for row in html.css(".addetailslist--detail"))
    details = {FIELDS_BY_LABEL[row[0]]: row[1] for row in rows if len(row) > 1 and row[0] in FIELDS_BY_LABEL}
    price = VALUE_PATTERNS["price"].match(get_first_text(html, "#viewad-price") or "")
    location = re.fullmatch(r"\d{5} (.+?)(?: - (.+))?", get_first_text(html, "#viewad-locality") or "")
    posted = re.search(r"(\d\d)\.(\d\d)\.(\d{4})", get_first_text(html, "#viewad-extra-info") or "")
    seller = re.search(r"(Privat|Gewerblich)er Nutzer", get_first_text(html, "#viewad-contact") or "")
    categories = html.css("#vap-brdcrmb a::attr(href)").re(r"/c(\d+)")
    return _parse_identifiers(document.url) | build_ad(
        vehicle_type=CATEGORIES.get(categories[1], "other") if len(categories) > 1 else None,
        source_id=get_first_text(html, "#viewad-ad-id-box li:last-child"),
        title=get_first_text(html, "#viewad-title"),
        status=get_first_text(html, "#viewad-title .pvap-reserved-title"),  # hidden while the ad is active
        price=price and price[1],
        region=location and location[2] and location[1],  # a state, or a city before its district
        city=location and (location[2] or location[1]),
        first_seen=posted and f"{posted[3]}-{posted[2]}-{posted[1]}",
        seller_type=seller and ("private" if seller[1] == "Privat" else "dealer"),
        equipment=join_equipment(map(get_visible_text, html.css("li.checktag"))),
        description=get_first_text(html, "#viewad-description-text"),
        **{field: value for field, value in details.items() if not value.startswith("Weitere")},
    )


def _parse_identifiers(url: str | None) -> Ad:
    path = AD_PATH_PATTERN.search(url or "")
    return build_ad(
        url=normalize_url(url),
        source_id=path and path[1],
        vehicle_type=path and CATEGORIES.get(path[2], "other"),
        market="DE",
        currency="EUR",
    )
