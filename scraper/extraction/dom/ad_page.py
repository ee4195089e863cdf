"""Reads an ad's own page as one row: its heading, its amounts, and its label and value pairs."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from carprice.core.markets import Market
from carprice.scraper.extraction.dom.cards import classify_element
from carprice.scraper.extraction.dom.rows import build_row
from carprice.scraper.extraction.dom.segments import HEADING_TAGS, Element, Segment, attach_label
from carprice.scraper.extraction.layout import Row
from carprice.scraper.extraction.sections import Section, classify_section
from carprice.scraper.extraction.terms import find_terms, get_label_field
from carprice.scraper.extraction.value_types import ValueType

_MAX_SEGMENTS = 1500
_MAX_STATUS_DISTANCE = 4  # in segments from the main heading
_MAX_LIST_ITEMS = 150
_OUTSIDE_TAGS = frozenset(("nav", "footer"))
_LISTED_FIELDS = ("description", "equipment")


def read_ad_row(segments: Sequence[Segment], other_cards: Collection[Element], market: Market) -> Row:
    """Return the row of the page's own ad, or an empty one if the page has no main heading."""
    own = _select_own_segments(segments, other_cards)[:_MAX_SEGMENTS]
    heading_indices = (index for tag in ("h1", "h2") for index, segment in enumerate(own) if _is_within(segment, tag))
    heading_index = next(heading_indices, None)
    if heading_index is None:
        return {}
    own = [
        segment
        for index, segment in enumerate(own)
        if segment.type is not ValueType.STATUS or abs(index - heading_index) <= _MAX_STATUS_DISTANCE
    ]
    row = _read_sections(own)
    _attach_table_labels(own)
    return build_row(own, market) | row


def _is_within(segment: Segment, tag: str) -> bool:
    return segment.element.tag == tag or next(segment.element.iterancestors(tag), None) is not None


def _select_own_segments(segments: Sequence[Segment], other_cards: Collection[Element]) -> list[Segment]:
    """Drop the navigation, the cards of other ads and the recommendations. Label finance calculators as such."""
    contexts: dict[Element, str | None] = dict.fromkeys(other_cards)

    def find_context(element: Element) -> str | None:
        if element not in contexts:
            parent = element.getparent()
            if parent is None or element.tag in ("body", "main"):
                contexts[element] = ""
            elif element.tag in _OUTSIDE_TAGS or classify_element(element) is Section.RECOMMENDED:
                contexts[element] = None if next(element.iter("h1"), None) is None else ""
            else:
                context = find_context(parent)
                is_calculator = context == "" and "calculator" in find_terms(element.get("class", ""))
                contexts[element] = "calculator" if is_calculator else context
        return contexts[element]

    own = []
    for segment in segments:
        context = find_context(segment.element)
        if segment.element.tag in HEADING_TAGS - {"h1"} and classify_section(segment.text) is Section.RECOMMENDED:
            contexts[segment.element.getparent()] = None if segment.element.getprevious() is None else context
        if context == "" or (context and segment.type is ValueType.TEXT):
            own.append(segment)
    return own


def _attach_table_labels(segments: Sequence[Segment]) -> None:
    """Label the second of two adjacent cells with the first, if that has a word for a field."""
    for label, value in pairwise(segments):
        is_free = not (label.is_label or label.label or value.is_label or value.label)
        if is_free and label.type is ValueType.TEXT and label.element.getnext() is value.element:
            words = label.text.split()
            if len(words) <= 3 and label.element.tag not in HEADING_TAGS and any(map(get_label_field, words)):
                attach_label(label, value)


def _read_sections(segments: Sequence[Segment]) -> Row:
    """Return the text under the headings of the description and the equipment."""
    texts: dict[str, list[str]] = {}
    field = None
    for segment in segments:
        if segment.element.tag in HEADING_TAGS:
            words = segment.text.split()
            fields = map(get_label_field, [segment.text, *words] if len(words) <= 3 else [])
            field = next((name for name in fields if name in _LISTED_FIELDS), None)
        elif field == "description" or (field and _is_within(segment, "li")):
            texts.setdefault(field, []).append(segment.text)
    separators = {"description": " ", "equipment": "; "}
    return {
        ("", name, ValueType.TEXT, "0"): separators[name].join(items[:_MAX_LIST_ITEMS]) for name, items in texts.items()
    }
