"""Any other site, through the CSS selectors of its search in carprice.toml."""

import re
from collections.abc import Mapping

from cssselect import SelectorError
from parsel import Selector

from carprice.config.searches import Search
from carprice.core.errors import CarpriceError
from carprice.core.urls import normalize_url
from carprice.scraper.items import Ad
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.parsing.pagination_links import find_next_url, find_stated_total, has_scripted_next
from carprice.scraper.parsing.values import (
    append_unit,
    build_ad,
    parse_count,
)
from carprice.scraper.parsing.visible_text import get_first_text, get_visible_text

PAGE_LEVEL_KEYS = ("ad", "next", "total", "empty")
UNIT_LABEL_PATTERN = re.compile(r"(mil|km|miles|kw|ps|hp|hk|cv):?", re.IGNORECASE)


def validate_selectors(search: Search) -> None:
    """Raise `CarpriceError` if a selector of `search` is invalid."""
    for name, css in [*search.selectors.items(), *search.ad_page_selectors.items()]:
        try:
            Selector(text="<p></p>").css(css)
        except (SelectorError, ValueError) as error:
            raise CarpriceError(f'{name} = "{css}" in carprice.toml is not a valid CSS selector ({error}).') from None


def parse_page(document: Document, search: Search) -> Page | None:
    css = search.selectors
    html = document.html
    fields = {name: selector for name, selector in css.items() if name not in PAGE_LEVEL_KEYS}
    items = (_extract_ad(item, fields, search, document) for item in html.css(css["ad"]))
    # Banners share the result items' class, but have no URL and no ID.
    ads = [ad for ad in items if "url" in ad or "source_id" in ad]
    total = _extract_total(document, css["total"]) if "total" in css else find_stated_total(document, len(ads))
    if not ads:
        return Page(total=0) if total == 0 or ("empty" in css and html.css(css["empty"])) else None
    if "next" in css:
        return Page(ads, total, next_url=_extract_url(html, css["next"], document))
    next_url = find_next_url(document)
    return Page(ads, total, next_url=next_url, scripted_next=not next_url and has_scripted_next(document))


def parse_detail_page(document: Document, search: Search) -> Page | None:
    ad = _extract_ad(document.html, search.ad_page_selectors, search, document)
    return Page([ad]) if ad else None


def _extract_ad(node: Selector, selectors: Mapping[str, str], search: Search, document: Document) -> Ad:
    values = {
        name: _extract_value(node, css, search.units.get(name)) for name, css in selectors.items() if name != "url"
    }
    if "url" in selectors:
        values["url"] = normalize_url(_extract_url(node, selectors["url"], document))
    return build_ad(**values)


def _extract_value(node: Selector, css: str, unit: str | None) -> str | None:
    for match in node.css(css):
        if text := get_visible_text(match):
            return append_unit(text, unit or _find_unit_label(match))
    return None


def _find_unit_label(match: Selector) -> str | None:
    """Return the unit that the element before `match` names, as in <dt>Mil:</dt><dd>10 991</dd>."""
    if isinstance(match.root, str):
        return None
    label = UNIT_LABEL_PATTERN.fullmatch(match.xpath("normalize-space(preceding-sibling::*[1])").get(""))
    return label[1].lower() if label else None


def _extract_url(node: Selector, css: str, document: Document) -> str | None:
    hrefs = (match.root if isinstance(match.root, str) else match.attrib.get("href") for match in node.css(css))
    return next(filter(None, map(document.resolve_link, hrefs)), None)


def _extract_total(document: Document, css: str) -> int | None:
    """Return the largest number in the text that `css` selects, which may be "1 - 25 of 940"."""
    numbers = re.findall(r"\d{1,3}(?:[.,'’\s]\d{3})+|\d+", get_first_text(document.html, css) or "")
    return max((parse_count(number) or 0 for number in numbers), default=None)
