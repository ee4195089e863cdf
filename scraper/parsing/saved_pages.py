"""Reads a page saved from a browser with the crawler's own parsers."""

import email
import re
from collections.abc import Sequence

from w3lib.encoding import html_to_unicode

from carprice.config.searches import Search
from carprice.core.errors import CarpriceError, locate_errors
from carprice.core.urls import get_host
from carprice.ingest.readers.feed_timestamps import find_feed_timestamp
from carprice.ingest.records import Records
from carprice.scraper.crawl.item_keys import merge_repeated_items
from carprice.scraper.crawl.search_urls import infer_url_market
from carprice.scraper.extraction import ExtractionError, extract_page
from carprice.scraper.extraction.terms import get_label_field
from carprice.scraper.items import Ad, is_link
from carprice.scraper.parsing.document import Document
from carprice.scraper.sites.css_selectors import validate_selectors
from carprice.scraper.sites.registry import UnrecognizedPageError, find_site_page, parse_result_page

HTML_START_PATTERN = re.compile(r"\s*<(?:!doctype html|!--|\?xml[^>]*>\s*<(?:!doctype )?html|[a-z][\w-]*[\s>])", re.I)
# A larger JSON document, or one with more ads or with these fields, is an export and not one response of a site.
MAX_RESPONSE_CHARACTERS = 4_000_000
MAX_RESPONSE_ADS = 200
EXPORT_FIELDS = ("seen_at", "sold_at", "first_seen", "last_seen", "sold_price", "auction_price")
MAX_BATCHED_RESPONSES = 5
ENVELOPE_PATH_LENGTH = 4  # of the records in {"cars": [...]}
JSON_KEY_PATTERN = re.compile(r'"([^"\\]{1,40})"\s*:')


def read_saved_page(
    content: bytes, name: str, searches: Sequence[Search] = (), market: str | None = None, *, is_table: bool = False
) -> Records | None:
    """Return the ads in `content`, the bytes of the file `name`, or None if it is neither HTML nor a site's JSON.

    A page from the host of one of `searches` is parsed with that search's selectors. `market` is the code of the
    market whose currency signs and units the page may use. With `is_table`, as when the user maps columns, the JSON of
    an unknown site is left to the file reader.
    """
    is_archive = name.lower().endswith((".mht", ".mhtml"))
    document = _extract_mhtml_page(content) if is_archive else Document(html_to_unicode(None, content)[1])
    is_html = HTML_START_PATTERN.match(document.text) is not None
    if not is_html and document.json is None:
        return None
    try:
        with locate_errors(name):
            ads = _parse_ads(document, searches, market) if is_html else _parse_json_ads(document, market, is_table)
    except UnrecognizedPageError as error:
        raise CarpriceError(f"{name}: {error}. Save the page once the browser shows the cars.") from None
    if ads is None:
        return None
    if not ads:
        raise CarpriceError(f"{name}: this page shows no car that is on offer.")
    page_market = infer_url_market(document.url) if is_html else None
    return Records.from_fields([{"market": page_market or infer_url_market(ad.get("url")), **ad} for ad in ads])


def _parse_ads(document: Document, searches: Sequence[Search], market: str | None) -> list[Ad]:
    search = next((search for search in searches if search.selectors and _is_from_search_host(document, search)), None)
    if search:
        validate_selectors(search)
        document = Document(document.text, document.url or search.url)
    options = {"market": search.market, "source": search.source, "currency": search.currency} if search else {}
    defaults = {name: value for name, value in options.items() if value}
    ads = parse_result_page(document, search, market=market)[1].ads
    return [defaults | ad for ad in ads if not is_link(ad)]


def _parse_json_ads(document: Document, market: str | None, is_table: bool) -> list[Ad] | None:
    """Return the ads of a site's response, or None for a table, of which the file reader keeps every column."""
    if found := find_site_page(document):
        return [ad for ad in merge_repeated_items(found[1].ads) if not is_link(ad)]
    if is_table or len(document.text) > MAX_RESPONSE_CHARACTERS or _is_export(document, market):
        return None
    try:
        extraction = extract_page(document, market=market)
    except ExtractionError:
        return None
    if extraction is None or len(extraction.page.ads) > MAX_RESPONSE_ADS:
        return None
    page = extraction.page
    path = extraction.layout.tables[0].locator.path
    is_paginated = page.total is not None or page.scripted_next or page.next_url is not None
    return page.ads if is_paginated or len(path) > ENVELOPE_PATH_LENGTH else None


def _is_export(document: Document, market: str | None) -> bool:
    data = document.json
    if isinstance(data, list):
        return len(data) > MAX_BATCHED_RESPONSES or _has_export_fields(document)
    metadata = [(key, value) for key, value in data.items() if isinstance(value, str)]
    return find_feed_timestamp(metadata, market) is not None or _has_export_fields(document)


def _has_export_fields(document: Document) -> bool:
    return any(get_label_field(key) in EXPORT_FIELDS for key in set(JSON_KEY_PATTERN.findall(document.text)))


def _is_from_search_host(document: Document, search: Search) -> bool:
    return get_host(document.url) == get_host(search.url) if document.url else get_host(search.url) in document.text


def _extract_mhtml_page(content: bytes) -> Document:
    """Return the page of an MHTML archive, which is the first HTML part of a MIME message."""
    for part in email.message_from_bytes(content).walk():
        if part.get_content_type() == "text/html" and isinstance(page := part.get_payload(decode=True), bytes):
            return Document(html_to_unicode(str(part["Content-Type"]), page)[1], part["Content-Location"])
    return Document("")
