"""Finds repeated result cards, and selects them again by a learned selector."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from lxml import etree

from carprice.scraper.extraction.dom.segments import AMOUNT_TYPES, HEADING_TAGS, Element, Segment, get_classes
from carprice.scraper.extraction.sections import Section, classify_section
from carprice.scraper.extraction.value_types import ValueType

_MAX_SELECTOR_ANCESTORS = 3
_MAX_SECTION_ANCESTORS = 5
_MAX_HEADING_CHARACTERS = 80
_MAX_HEADING_ELEMENTS = 7
_MAX_SINGLE_CARD_LEVELS = 5
_MAX_GROUPS = 40
_SECTION_ATTRIBUTES = ("class", "id", "aria-label", "data-testid")
_ANCHOR_TYPES = AMOUNT_TYPES | {ValueType.DISTANCE, ValueType.YEAR}
_MODIFIER_PREFIXES = ("has-", "with-", "no-", "is-")

CardSelector = tuple[str, ...]  # a tag and at most one class for each ancestor, and then for the card


class CardList(NamedTuple):
    selector: CardSelector
    section: Section
    cards: list[Element]


def find_card_selectors(segments: Iterable[Segment]) -> list[CardSelector]:
    """Return selectors for the groups of similar elements with an amount, a distance or a year, largest first."""
    anchors = [segment.element for segment in segments if segment.type in _ANCHOR_TYPES]
    children_by_parent: dict[Element, list[Element]] = defaultdict(list)
    visited = set()
    for anchor in anchors:
        element = anchor
        while element not in visited and (parent := element.getparent()) is not None:
            visited.add(element)
            children_by_parent[parent].append(element)
            element = parent
    groups: dict[tuple[object, ...], list[Element]] = defaultdict(list)
    for parent, children in children_by_parent.items():
        tag_counts = Counter(child.tag for child in children)
        grandparent = parent.getparent()
        context = (_get_signature(parent), None if grandparent is None else _get_signature(grandparent))
        for child in children:
            if tag_counts[child.tag] > 1 and len(child):
                groups[(*context, child.tag)].append(child)
    ordered = sorted(groups.values(), key=len, reverse=True)[:_MAX_GROUPS]
    return list(dict.fromkeys(_build_selector(group) for group in ordered if len(group) > 1))


def find_single_card_selectors(segments: Iterable[Segment]) -> list[CardSelector]:
    """Return selectors for the linked elements around the first amounts, for a search with one result."""
    amounts = islice((segment for segment in segments if segment.type is ValueType.MONEY), 3)
    ancestors = (
        element for segment in amounts for element in islice(segment.element.iterancestors(), _MAX_SINGLE_CARD_LEVELS)
    )
    cards = (
        element
        for element in ancestors
        if next(element.iter("a"), None) is not None and element.tag not in ("html", "body")
    )
    return list(dict.fromkeys(_build_selector([card]) for card in cards))


def _get_signature(element: Element) -> tuple[str, str]:
    return element.tag, "".join(element.get("class", "").split()[:1])


def _build_selector(cards: Sequence[Element]) -> CardSelector:
    steps: list[str] = []
    level = list(cards)
    while level and len(steps) <= _MAX_SELECTOR_ANCESTORS and len({element.tag for element in level}) == 1:
        counts = Counter(name for element in level for name in get_classes(element.get("class")))
        # A few siblings of the cards, such as banners, may have other classes.
        min_count = len(level) if steps else len(level) / 2
        common = [name for name, count in counts.most_common(1) if count >= min_count]
        steps.append(".".join([level[0].tag, *common]))
        level = list(dict.fromkeys(parent for element in level if (parent := element.getparent()) is not None))
    return tuple(reversed(steps))


@lru_cache(maxsize=256)
def _compile_container_query(selector: CardSelector) -> etree.XPath:
    def build_test(step: str) -> str:
        tag, _, class_name = step.partition(".")
        return f'[name()="{tag}"]' + (
            f'[contains(concat(" ", normalize-space(@class), " "), " {class_name} ")]' if class_name else ""
        )

    *ancestors, container, card = selector if len(selector) > 1 else ("html", *selector)
    test = ""
    for step in ancestors:
        test = f"[parent::*{build_test(step)}{test}]"
    tag, _, class_name = container.partition(".")
    name_test = tag if tag.isalnum() else "*"
    quick_test = f'[contains(@class, "{class_name}")]' if class_name else ""
    return etree.XPath(f"descendant-or-self::{name_test}{quick_test}{build_test(container)}{test}[*{build_test(card)}]")


def select_cards(root: Element, selector: CardSelector) -> list[CardList]:
    """Return the cards by section, best section first.

    All the children of a matching container that have the cards' tag are selected, as promoted cards often have
    another class. The caller drops those that are not ads.
    """
    if not all(step.partition(".")[0].replace("-", "").replace(":", "").isalnum() for step in selector):
        return []
    tag = selector[-1].partition(".")[0]
    containers = _compile_container_query(selector)(root)
    enclosing = set()
    for container in containers if len(containers) > 1 else ():
        for ancestor in container.iterancestors():
            if ancestor in enclosing:
                break
            enclosing.add(ancestor)
    cards_by_section = defaultdict(list)
    for container in containers:
        for card, section in _iterate_cards(container, tag):
            if card not in enclosing:
                cards_by_section[section].append(card)
    return [CardList(selector, section, cards) for section, cards in sorted(cards_by_section.items())]


def _iterate_cards(container: Element, tag: str) -> Iterator[tuple[Element, Section]]:
    container_section = find_section(container)
    section = container_section
    for child in container.iterchildren("*"):
        if heading := _get_heading(child):
            # A heading between the cards starts a new section. Paid slots are followed by results with no heading.
            heading_section = classify_section(heading)
            if heading_section is Section.RECOMMENDED or child.tag in HEADING_TAGS:
                section = max(container_section, heading_section)
        elif child.tag == tag:
            yield child, section


def _get_heading(element: Element) -> str | None:
    """Return the text of `element` if it is a heading, or a short text with no link and no numbers."""
    if element.tag == "a" or len(element) > _MAX_HEADING_ELEMENTS:
        return None
    tags = [item.tag for item in islice(element.iter(), _MAX_HEADING_ELEMENTS + 1)]
    if len(tags) > _MAX_HEADING_ELEMENTS:
        return None
    text = " ".join("".join(element.itertext()).split())
    if len(text) > _MAX_HEADING_CHARACTERS:
        return None
    if element.tag in HEADING_TAGS:
        return text
    # A count may precede the heading's words.
    is_plain = "a" not in tags[:2] and not any(map(str.isdigit, text.lstrip("0123456789")))
    return text if is_plain and (len(tags) <= 3 or tags[1] in HEADING_TAGS) else None


def classify_element(element: Element) -> Section:
    names = " ".join([element.tag, *(element.get(name, "") for name in _SECTION_ATTRIBUTES)])
    return classify_section(" ".join(name for name in names.split() if not name.startswith(_MODIFIER_PREFIXES)))


def find_section(container: Element) -> Section:
    """Return the section that the attributes or the heading of `container` and its nearest ancestors name."""
    section = Section.RESULTS
    has_heading = False
    for element in (container, *islice(container.iterancestors(), _MAX_SECTION_ANCESTORS)):
        if element.tag in ("body", "main", "html"):
            break
        section = max(section, classify_element(element))
        previous = next(element.itersiblings("*", preceding=True), None)
        if not has_heading and previous is not None and (heading := _get_heading(previous)):
            has_heading = True
            # A sort order is also called "recommended".
            if any(item.tag in HEADING_TAGS for item in previous.iter()):
                section = max(section, classify_section(heading))
    return section
