"""Reads the visible text of an element as typed segments, each with its label and CSS selector."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from carprice.core.markets import Market
from carprice.ingest.parsing.lexicon import get_lexicon
from carprice.scraper.extraction.errors import MAX_HTML_DEPTH, PageLimitError
from carprice.scraper.extraction.terms import KEY_CACHE_SIZE, compact_key, find_terms, get_label_field, get_ranks
from carprice.scraper.extraction.value_types import ValueType, classify_value

Element = Any  # lxml has no type stubs

HEADING_TAGS = frozenset(("h1", "h2", "h3", "h4", "h5", "h6"))
_SKIPPED_TAGS = frozenset(("script", "style", "template", "svg", "select", "textarea", "head", "iframe", "noscript"))
_STRUCK_TAGS = frozenset(("del", "s", "strike"))
_INLINE_TAGS = frozenset(("span", "b", "strong", "em", "i", "mark", "small", "font"))
_LABEL_TAGS = frozenset(("dt", "th", "label"))
_NAME_ATTRIBUTES = ("data-testid", "data-test", "data-qa", "data-cy", "itemprop")
_SIGNIFICANT_ATTRIBUTES = frozenset(("style", "hidden", *_NAME_ATTRIBUTES))
_HIDDEN_CLASS = re.compile(r"(?:^|\s)(?:is-hidden|hidden|d-none|hide)(?:\s|$)")
_RESPONSIVE_CLASS = re.compile(r"(?:sm|md|lg|xl)[:-](?:block|flex|grid|inline|table)")
_STRUCK_CLASS = re.compile(r"line-?through|strike", re.IGNORECASE)
_HIDDEN_STYLE = re.compile(r"display:\s*none")
_CSS_IDENTIFIER = re.compile(r"-?[^\W\d][\w-]*")
_SEPARATOR = re.compile(
    r"""\s*[|·•∙●]\s* | ,\s+ | \s+/\s+
      | (?<![., ]\d{3}) \s+[-–—]\s+ | \s+[-–—]\s+(?!\d)  # but not within a range of numbers
      | (?<=\d) \s+ (?=[A-Z][a-z]+(?::\s*\S|\s[$£€]))  # before the next label
      | (?<=^\d{4}) \s+ (?=\d{1,3}[., ]\d{3}\ ?(?:km|mi)) | (?<=\d\ km) \s+ (?=[A-Z])""",
    re.VERBOSE,
)
_CENTS = re.compile(r"[.,]\d\d")
_FULL_DATE = re.compile(r"([^\W\d]{3,9})\.? \d\d?(?:st|nd|rd|th)?, \d{4}")
_SEPARATOR_CHARACTERS = " |·•∙●,"
_MAX_SPLIT_CHARACTERS = 200
_MAX_LABEL_CHARACTERS = 40
_MAX_JOINED_SEGMENTS = 12
_MAX_WRAPPED_SEGMENTS = 3
_MAX_SELECTOR_LEVELS = 3
_MAX_SELECTOR_CLASSES = 6
_AFFIX_TYPES = frozenset((ValueType.CURRENCY, ValueType.UNIT, ValueType.PERIOD))
_NUMBER_TYPES = frozenset((ValueType.NUMBER, ValueType.YEAR))
_TITLE_TYPES = frozenset((ValueType.TEXT, ValueType.YEAR, ValueType.NUMBER, ValueType.FUEL, ValueType.BODY))
AMOUNT_TYPES = frozenset((ValueType.MONEY, ValueType.OTHER_AMOUNT))
_WORD_TYPES = frozenset((ValueType.TEXT, ValueType.UNIT))


class _Display(Enum):
    VISIBLE = auto()
    HIDDEN = auto()
    STRUCK = auto()


@dataclass(slots=True)
class Segment:
    text: str
    type: ValueType
    label: str
    element: Element
    selector: str
    selector_levels: int = 1
    is_label: bool = False


def get_classes(class_attribute: str | None) -> list[str]:
    """Return the class names that need no escaping in a selector."""
    return [name for name in (class_attribute or "").split() if _CSS_IDENTIFIER.fullmatch(name)]


@lru_cache(maxsize=KEY_CACHE_SIZE)
def _describe_element(tag: Any, class_attribute: str | None) -> tuple[str, _Display]:
    if not isinstance(tag, str) or tag in _SKIPPED_TAGS:
        return "", _Display.HIDDEN
    classes = class_attribute or ""
    selector = ".".join([tag, *get_classes(classes)[:_MAX_SELECTOR_CLASSES]])
    if _HIDDEN_CLASS.search(classes) and not _RESPONSIVE_CLASS.search(classes):
        return selector, _Display.HIDDEN
    return selector, _Display.STRUCK if tag in _STRUCK_TAGS or _STRUCK_CLASS.search(classes) else _Display.VISIBLE


def _apply_attributes(element: Element, selector: str, display: _Display) -> tuple[str, _Display]:
    attributes = dict(element.items())
    style = attributes.get("style", "")
    # React streams visible content in a hidden element, and moves it into place by script.
    is_hidden = "hidden" in attributes and not attributes.get("id", "").startswith("S:")
    if is_hidden or (style and _HIDDEN_STYLE.search(style)):
        return selector, _Display.HIDDEN
    for name in _NAME_ATTRIBUTES:
        if name in attributes and (prefix := re.match(r"[A-Za-z_ -]{3,60}", attributes[name])):
            selector = f'{selector}[{name}^="{prefix[0]}"]'
            break
    return selector, _Display.STRUCK if "line-through" in style else display


class SegmentReader:
    def __init__(self, market: Market) -> None:
        self._market = market
        self._segments: list[Segment] = []
        self._last_affix_index = -1

    def read(self, root: Element) -> list[Segment]:
        self._segments = []
        self._last_affix_index = -1
        self._read_element(root, root.tag, "", 0)
        return self._segments

    def _read_element(self, element: Element, tag: str, selector: str, depth: int) -> None:
        if depth > MAX_HTML_DEPTH:
            raise PageLimitError("levels of HTML nesting", MAX_HTML_DEPTH)
        segments = self._segments
        start = len(segments)
        text = element.text or ""
        has_only_inline_children = True
        for child in element:
            child_tag = child.tag
            child_selector, display = _describe_element(child_tag, child.get("class"))
            if display is not _Display.HIDDEN and not _SIGNIFICANT_ATTRIBUTES.isdisjoint(child.keys()):
                child_selector, display = _apply_attributes(child, child_selector, display)
            if display is _Display.HIDDEN or (child_tag == "sup" and not self._is_affix(child.text)):
                text += child.tail or ""
                continue
            if text and not text.isspace():
                self._add_text(text, element, selector)
            child_start = len(segments)
            if len(child):
                self._read_element(child, child_tag, child_selector, depth + 1)
            elif child_text := child.text:
                self._add_text(child_text, child, child_selector)
            if display is _Display.STRUCK:
                self._mark_struck(child_start)
            if child_tag not in _INLINE_TAGS:
                has_only_inline_children = False
            text = child.tail or ""
        if text and not text.isspace():
            self._add_text(text, element, selector)
        count = len(segments) - start
        if count == 1:  # the usual case: a wrapper
            _add_wrapper(segments[start], element, selector)
        elif 1 < count <= _MAX_JOINED_SEGMENTS:
            is_phrase = tag in HEADING_TAGS or (tag == "a" and has_only_inline_children)
            self._close_element(element, selector, start, is_phrase=is_phrase)

    def _is_affix(self, text: str | None) -> bool:
        text = (text or "").strip()
        return bool(text) and classify_value(text, self._market).type in _AFFIX_TYPES

    def _add_text(self, text: str, element: Element, selector: str) -> None:
        if len(text) == 3 and _CENTS.fullmatch(text):
            return  # in an element of their own, they would separate the amount from its currency
        text = " ".join(text.split()).strip(_SEPARATOR_CHARACTERS)
        if text:
            value_type, label, _ = classify_value(text, self._market)
            if value_type in _AFFIX_TYPES:
                self._last_affix_index = len(self._segments)
            self._segments.append(Segment(text, value_type, label, element, selector))

    def _mark_struck(self, start: int) -> None:
        struck = [segment for segment in self._segments[start:] if segment.type in AMOUNT_TYPES]
        for segment in struck:
            segment.type = ValueType.OTHER_AMOUNT
        self._segments[start:] = struck

    def _close_element(self, element: Element, selector: str, start: int, *, is_phrase: bool) -> None:
        """Combine the few segments of `element`. Inner elements close first, so the nearest text combines first."""
        segments = self._segments
        if self._last_affix_index >= start:
            segments[start:] = self._join_affixes(segments[start:])
        own = segments[start:]
        if len(own) > 1 and is_phrase and all(segment.type in _TITLE_TYPES for segment in own):
            segments[start:] = [
                Segment(" ".join(segment.text for segment in own), ValueType.TEXT, "", element, selector)
            ]
            return
        if len(own) == 2:
            _pair_with_label(*own)
        if len(own) <= _MAX_WRAPPED_SEGMENTS:
            values = [segment for segment in own if segment.type is not ValueType.TEXT]
            if len(values) == 1:
                _add_wrapper(values[0], element, selector)

    def _join_affixes(self, segments: list[Segment]) -> list[Segment]:
        """Join numbers with the currency signs, units and billing periods that are in elements of their own."""
        joined = segments[:1]
        for index, segment in enumerate(segments[1:], 2):
            previous = joined[-1]
            precedes_number = index < len(segments) and segments[index].type is ValueType.NUMBER
            if previous.type is ValueType.CURRENCY and segment.type in _NUMBER_TYPES:
                number = segment
            elif previous.type is ValueType.MONEY and segment.type in (ValueType.PERIOD, ValueType.UNIT):
                number = previous
            elif previous.type in _NUMBER_TYPES and segment.type in _AFFIX_TYPES and not previous.label:
                if precedes_number and (previous.type is ValueType.YEAR or segment.type is ValueType.CURRENCY):
                    joined.append(segment)
                    continue
                number = previous
            else:
                joined.append(segment)
                continue
            text = f"{previous.text} {segment.text}"
            value_type, label, _ = classify_value(text, self._market)
            if segment.type is ValueType.PERIOD:
                value_type = ValueType.OTHER_AMOUNT
            if value_type is ValueType.TEXT:
                joined.append(segment)
                continue
            number.text = text
            number.type = value_type
            number.label = number.label or label
            joined[-1] = number
        return joined


def _add_wrapper(segment: Segment, element: Element, selector: str) -> None:
    """Prefix the selector of `segment` with that of an element around it that has no other value."""
    if selector and segment.element is not element and segment.selector_levels < _MAX_SELECTOR_LEVELS:
        segment.selector = f"{selector} {segment.selector}"
        segment.selector_levels += 1


def _pair_with_label(first: Segment, second: Segment) -> None:
    """Make one of the only two segments of an element the label of the other."""
    if first.is_label or second.is_label:
        return
    if is_explicit_label(first) if second.type is ValueType.TEXT else _can_be_label(first):
        if not _is_control(first, second):
            attach_label(first, second)
    elif first.type is not ValueType.TEXT and _can_be_label(second) and not _is_control(second, first):
        attach_label(second, first)


def _is_control(segment: Segment, other: Segment) -> bool:
    """Return whether `segment` is the text of a link or button that does not contain `other`."""
    for element in (segment.element, segment.element.getparent()):
        if element is not None and element.tag in ("a", "button") and segment.type is ValueType.TEXT:
            return element is not other.element and element not in other.element.iterancestors(element.tag)
    return False


def _can_be_label(segment: Segment) -> bool:
    is_short = len(segment.text) <= _MAX_LABEL_CHARACTERS
    if not is_short or segment.type not in _WORD_TYPES or segment.element.tag in HEADING_TAGS:
        return False
    return "action" not in find_terms(segment.text) and compact_key(segment.text) not in get_ranks("terms", "badge")


def is_explicit_label(segment: Segment) -> bool:
    """Return whether `segment` is a label whatever follows it."""
    if not _can_be_label(segment):
        return False
    return segment.text[-1] == ":" or segment.element.tag in _LABEL_TAGS or get_label_field(segment.text) is not None


def attach_label(label: Segment, value: Segment) -> None:
    label.is_label = True
    value.label = f"{label.text.rstrip(' :')} {value.label}".strip()


def split_segment(segment: Segment, market: Market) -> list[Segment]:
    """Return the typed values in a text such as "2019 · 45,000 km · Diesel"."""
    if len(segment.text) > _MAX_SPLIT_CHARACTERS:
        return []
    return [
        Segment(text, value_type, label, segment.element, segment.selector)
        for text, value_type, label in _split_text(segment.text, market)
    ]


@lru_cache(maxsize=KEY_CACHE_SIZE)
def _split_text(text: str, market: Market) -> list[tuple[str, ValueType, str]]:
    parts = _SEPARATOR.split(text)
    typed = [(part, classify_value(part, market)) for part in parts if part] if len(parts) > 1 else []
    # In "Mar 20, 2023" the year is part of the day on which the ad was posted.
    has_date = any(map(get_lexicon("month").find_exact, _FULL_DATE.findall(text)))
    ignored_types = _WORD_TYPES | {ValueType.YEAR} if has_date else _WORD_TYPES
    return [(part, value.type, value.label) for part, value in typed if value.type not in ignored_types]
