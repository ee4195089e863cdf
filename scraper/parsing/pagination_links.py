"""Finds the next-page link and the result total in the HTML of any site."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from lxml import etree

from carprice.scraper.crawl.search_urls import get_integer_parameter
from carprice.scraper.parsing.document import Document
from carprice.scraper.parsing.values import parse_count
from carprice.scraper.parsing.visible_text import iterate_raw_text

NEXT_LABEL_PATTERN = re.compile(
    r"\W*(?:go to )?(?:next|weiter|nächste|suivante?|page suivante|volgende|siguiente|successiva|seguinte|próxim[ao]"
    r"|nästa|neste|næste|następna|další|ďalšia|naslednja|naprej|sljedeća|sledeća|következő|următoarea|"
    r"seuraava|kitas|sonraki|далее|дальше|вперед|следующая|наступна)"
    r"(?: (?:page|seite|pagina|página|sida|strona))?\W*|[›»>→]",
    re.IGNORECASE,
)
NEXT_CLASS_PATTERN = re.compile(r"(?<![a-z])next(?![a-z])", re.IGNORECASE)
PAGE_PARAMETER_PATTERN = re.compile(r"[?&](page|p|pg|pt|_p|paged|pagina|seite|pageNumber)=(\d{1,6})(?:&|#|$)")
IN_PAGER_XPATH = "ancestor::*[contains(@class, 'agina') or contains(@class, 'pager') or contains(@aria-label, 'agina')]"
IS_IN_PAGER = etree.XPath(f"boolean({IN_PAGER_XPATH})")
DIGIT_PATTERN = re.compile(r"\d")
DISABLED_CLASS_PATTERN = re.compile(r"disabled(?!:)")
MAX_CONTROL_ELEMENTS = 12
RESULT_RANGE_PATTERN = re.compile(
    r"\b(\d{1,6})\s*(?:[-–]|to|bis)\s*(\d{1,6})\s+(?:of|von|sur|van|de|di|av|z)\s+"
    r"(\d{1,3}(?:[.,'’\s]\d{3})+|\d+)\b"
)


def find_next_url(document: Document) -> str | None:
    """Return the URL of the result page after `document`."""
    urls = map(document.resolve_link, _iterate_next_hrefs(document))
    return next((url for url in urls if url and url != document.url), None)


def has_scripted_next(document: Document) -> bool:
    """Return whether the pager has a next-page control without a URL, which works only with JavaScript."""
    controls = document.root.iter("button", "a")
    scripted = (
        control for control in controls if not control.get("href", "").partition("#")[0].partition("javascript:")[0]
    )
    return any(_is_next_control(control) and IS_IN_PAGER(control) for control in scripted)


def find_stated_total(document: Document, item_count: int) -> int | None:
    """Return the total in a visible text such as "1 - 25 of 940"."""
    return parse_result_range(" ".join(iterate_raw_text(document.root)), item_count)


def parse_result_range(text: str, item_count: int) -> int | None:
    """Return the total of the first range in `text` whose length is within a factor of 2 of `item_count`."""
    for first, last, total in RESULT_RANGE_PATTERN.findall(text):
        if item_count / 2 <= int(last) - int(first) + 1 <= item_count * 2:
            return parse_count(total)
    return None


def _iterate_next_hrefs(document: Document) -> Iterator[str]:
    """Yield candidate links to the next page, the most reliable first."""
    root = document.root
    yield from (link.get("href") for link in root.iter("link", "a") if "next" in link.get("rel", "").split())
    links = [link for link in root.iter("a") if link.get("href")]
    controls = [link for link in links if _is_next_control(link)]
    yield from (link.get("href") for link in controls if IS_IN_PAGER(link))
    yield from (link.get("href") for link in links if _has_next_page_number(document, link.get("href")))
    yield from (link.get("href") for link in controls if DIGIT_PATTERN.search(link.get("href")))


def _is_next_control(element: Any) -> bool:
    classes = f"{element.get('class', '')} {element.getparent().get('class', '')}"
    if "disabled" in element.attrib or element.get("aria-disabled") == "true" or DISABLED_CLASS_PATTERN.search(classes):
        return False
    if NEXT_CLASS_PATTERN.search(classes):
        return True
    is_short = len(element) and next(islice(element.iter(), MAX_CONTROL_ELEMENTS, None), None) is None
    text = "".join(element.itertext()) if is_short else element.text
    labels = filter(None, (element.get("aria-label"), element.get("title"), text))
    return any(NEXT_LABEL_PATTERN.fullmatch(" ".join(label.split())) for label in labels)


def _has_next_page_number(document: Document, href: str) -> bool:
    match = PAGE_PARAMETER_PATTERN.search(href)
    if not document.url or not match:
        return False
    current_number = get_integer_parameter(document.url, match[1]) or 1
    if int(match[2]) != current_number + 1:
        return False
    return urlsplit(document.resolve_link(href) or "").path == urlsplit(document.url).path
