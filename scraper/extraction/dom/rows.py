"""Turns the segments of a card or an ad page into a row whose columns do not depend on their order."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice

from carprice.core.markets import Market
from carprice.scraper.extraction.dom.segments import (
    HEADING_TAGS,
    Element,
    Segment,
    attach_label,
    get_classes,
    is_explicit_label,
    split_segment,
)
from carprice.scraper.extraction.layout import Row
from carprice.scraper.extraction.terms import KEY_CACHE_SIZE, find_terms, get_label_field, split_key
from carprice.scraper.extraction.value_types import ValueType, classify_value

CAPTION_SELECTOR = "img::attr(alt)"
LINK_TYPE = "link"
ATTRIBUTE_TYPE = "attribute"
_MAX_LINKS = 30
_MAX_OCCURRENCES = 8
_IGNORED_TYPES = frozenset((ValueType.OTHER_AMOUNT, ValueType.CURRENCY, ValueType.UNIT, ValueType.PERIOD))
_LABEL_TERMS = frozenset(
    ("price", "not_price", "not_price_key", "net_price", "not_odometer", "not_year", "odometer", "distance")
)
_BADGE_FIELDS = ("seller", "dealer", "sold_flag", "reserved_flag", "active_flag")  # "Dealer" does not label a year
_NOT_A_PAGE = ("#", "javascript:", "tel:", "mailto:")
_OCCURRENCES = tuple(map(str, range(_MAX_OCCURRENCES)))


@lru_cache(maxsize=KEY_CACHE_SIZE)
def _normalize_label(label: str) -> str:
    """Return `label` without its numbers, or "" if it has no known word: a dealer's name must not split a column."""
    label = " ".join(re.sub(r"[\d%]+", " ", label).split())
    is_known = get_label_field(label) or any(map(get_label_field, split_key(label)))
    return label if is_known or not _LABEL_TERMS.isdisjoint(find_terms(label)) else ""


def build_row(segments: Sequence[Segment], market: Market) -> Row:
    row: Row = {}
    previous = None
    for segment in segments:
        if previous and not segment.is_label and not segment.label and is_explicit_label(previous):
            attach_label(previous, segment)
        previous = segment if segment.type is ValueType.TEXT and not (segment.is_label or segment.label) else None
        if segment.type is ValueType.TEXT and not segment.label and ": " in segment.text:
            _split_inline_label(segment, market)
        parts = split_segment(segment, market) if len(segment.text) > 9 else []
        if len(parts) > 1 or segment.type is ValueType.TEXT:
            for part in parts:
                _add_segment(row, part)
            if segment.type is not ValueType.TEXT:
                continue
        if segment.type not in _IGNORED_TYPES:
            _add_segment(row, segment)
    return row


def _split_inline_label(segment: Segment, market: Market) -> None:
    label, _, text = segment.text.partition(": ")
    if get_label_field(label) and segment.element.tag not in HEADING_TAGS:
        segment.label = label
        segment.text = text
        segment.type = classify_value(text, market).type


def attach_column_headers(segments: Iterable[Segment], table_row: Element) -> None:
    """Label the segments of a <tr> with the header cells of its table."""
    table = next(table_row.iterancestors("table"), None)
    header_cell = None if table is None else next(table.iter("tr")).find("th")
    if header_cell is None or len(header_cell.getparent()) != len(table_row) or header_cell.getparent() is table_row:
        return
    headers = dict(zip(table_row, header_cell.getparent(), strict=True))
    for segment in segments:
        cell = next(
            (element for element in (segment.element, *segment.element.iterancestors("td")) if element in headers), None
        )
        if cell is not None and not segment.label:
            segment.label = " ".join("".join(headers[cell].itertext()).split())


def _add_segment(row: Row, segment: Segment) -> None:
    label = _normalize_label(segment.label) if segment.label else ""
    if label and segment.type is not ValueType.TEXT and get_label_field(label) in _BADGE_FIELDS:
        label = ""
    if not label and segment.type is ValueType.NUMBER:
        label = _normalize_label(_find_icon_label(segment.element))
    _add_value(row, segment.selector, label, segment.type, segment.text)


def _add_value(row: Row, selector: str, label: str, value_type: str, text: str) -> None:
    for occurrence in _OCCURRENCES:
        path = (selector, label, value_type, occurrence)
        if row.setdefault(path, text) == text:
            return


def _find_icon_label(element: Element) -> str:
    """Return the tooltip or the icon's name that explains a bare number."""
    parent = element.getparent()
    neighbors = [
        element,
        *element[:1],
        element.getprevious(),
        parent if parent is not None and len(parent) <= 2 else None,
    ]
    for neighbor in neighbors:
        if neighbor is not None and isinstance(neighbor.tag, str):
            is_icon = neighbor.tag in ("i", "svg", "img") and not neighbor.text
            if neighbor is element or neighbor is parent or is_icon:
                text = neighbor.get("title") or neighbor.get("aria-label") or neighbor.get("alt")
                if text or is_icon:
                    return text or " ".join(filter(get_label_field, split_key(neighbor.get("class", ""))))
    return ""


def add_links(row: Row, card: Element) -> None:
    """Add the card's links, and the caption of its image, which may be its only title."""
    parent = card.getparent()
    enclosing = [parent] if parent is not None and parent.tag == "a" else []
    for element in (*enclosing, *islice(card.iter("a"), _MAX_LINKS)):
        href = element.get("href")
        if href and not href.startswith(_NOT_A_PAGE):
            _add_value(row, _get_link_selector(element.get("class")), "", LINK_TYPE, href)
    image = next(card.iter("img"), None)
    if image is not None and (caption := " ".join(image.get("alt", "").split())):
        _add_value(row, CAPTION_SELECTOR, "", ValueType.TEXT, caption)


@lru_cache(maxsize=KEY_CACHE_SIZE)
def _get_link_selector(class_attribute: str | None) -> str:
    return ".".join(["a", *get_classes(class_attribute)[:1]])


def add_attributes(row: Row, attributes: Iterable[tuple[str, str]]) -> None:
    for name, value in attributes:
        if name.startswith("data-") and value and value[0] not in "{[":
            row[(f"::attr({name})", name.removeprefix("data-"), ATTRIBUTE_TYPE, "0")] = value
