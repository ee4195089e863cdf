"""Parses a page's schema.org items, from JSON-LD and microdata, into dictionaries with lower-case keys."""

import html
import re
from collections.abc import Iterator, Set
from functools import lru_cache
from typing import Any

from lxml import etree
from parsel import Selector

from carprice.scraper.parsing.document import Document
from carprice.scraper.parsing.values import parse_json, parse_script_object
from carprice.scraper.parsing.visible_text import get_visible_text

Item = dict[str, Any]

VALUE_ATTRIBUTES: tuple[str, ...] = ("content", "value", "datetime")
CAR_TYPE_PATTERN = re.compile(r"""@type["']\s*:[^:]{0,60}["'/](?:Car|Vehicle)["']""")
SELECT_JSON_LD = etree.XPath('//script[contains(@type, "ld+json")]/text()', smart_strings=False)
MAX_DEPTH = 40
NO_TYPES: Set[str] = frozenset()
CONTAINER_TYPES = {list, dict}
SCALAR_TYPES = (str, int, float)


class StructuredData:
    """The root items of a document in `json_ld` and `microdata`, with accessors that resolve `@id` references."""

    def __init__(self, document: Document) -> None:
        self.malformed_car_count = 0
        self._items_by_id: dict[str, Item] = {}
        self.json_ld = self._normalize_value(list(self._parse_json_ld(document)))
        self.microdata = self._normalize_value(list(_parse_microdata(document)))

    def _parse_json_ld(self, document: Document) -> Iterator[Any]:
        if document.json is not None:
            yield document.json if "schema.org" in document.text else None
            return
        # Each block is parsed separately, so that a malformed one does not affect the others.
        for text in SELECT_JSON_LD(document.root):
            block = parse_json(text) or parse_script_object(text.replace("<![CDATA[", ""))
            if block is None and CAR_TYPE_PATTERN.search(text):
                self.malformed_car_count += 1
            yield block

    def _normalize_value(self, value: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            return None
        if isinstance(value, list):
            return [self._normalize_value(element, depth + 1) for element in value]
        if not isinstance(value, dict):
            return html.unescape(value) if isinstance(value, str) and ";" in value else value
        item = {}
        for key, child in value.items():
            is_normalized = ";" not in child if type(child) is str else type(child) is int
            item[_strip_namespace(key)] = child if is_normalized else self._normalize_value(child, depth + 1)
        if "@type" in item:
            item["@type"] = _parse_types(item["@type"])
        if isinstance(item.get("@id"), str) and len(item) > len(self._items_by_id.get(item["@id"], ())):
            self._items_by_id[item["@id"]] = item
        return item

    def get_items(self, item: Item, name: str) -> list[Item]:
        """Return the items in the property `name` of `item`, with references resolved."""
        value = item.get(name)
        if isinstance(value, dict):
            return [self._resolve_reference(value)]
        if isinstance(value, list):
            return [self._resolve_reference(child) for child in value if isinstance(child, dict)]
        return []

    def _resolve_reference(self, item: Item) -> Item:
        return self._items_by_id.get(str(item["@id"]), item) if "@id" in item and len(item) <= 2 else item

    def get_item(self, item: Item, *names: str) -> Item:
        """Return the first item in the properties `names` of `item`, or an empty one."""
        for name in names:
            if name not in item:
                continue
            if isinstance(item[name], dict):
                return self._resolve_reference(item[name])
            if children := self.get_items(item, name):
                return children[0]
        return {}

    def get_scalar(self, item: Item, *names: str) -> Any:
        """Return the first non-empty value in the properties `names` of `item`. A nested item counts as its name."""
        for name in names:
            if name not in item:
                continue
            value = item[name]
            if isinstance(value, SCALAR_TYPES) and value != "":
                return value
            for candidate in (*_ensure_list(value), *map(_get_item_name, self.get_items(item, name))):
                if isinstance(candidate, SCALAR_TYPES) and candidate != "":
                    return candidate
        return None


def get_local_name(term: Any) -> str:
    """Return `term` in lower case without its namespace: "car" for https://schema.org/Car, schema:Car and Car."""
    return _strip_namespace(str(term))


def get_item_types(item: Item) -> Set[str]:
    """Return the local names in the `@type` of `item`."""
    item_types: Set[str] = item.get("@type", NO_TYPES)
    return item_types


def _parse_types(value: Any) -> set[str]:
    if isinstance(value, str):
        return {_strip_namespace(value)}
    return {_strip_namespace(name) for name in _ensure_list(value) if isinstance(name, str)}


@lru_cache(maxsize=1024)
def _strip_namespace(term: str) -> str:
    return re.split("[/:#]", term)[-1].lower() if "/" in term or ":" in term else term.lower()


def _get_item_name(item: Item) -> Any:
    for name in ("name", "value", "@value"):
        for value in _ensure_list(item.get(name)):
            if value is not None:
                return value
    return None


def _ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _parse_microdata(document: Document) -> Iterator[Item]:
    if "itemscope" in document.text:
        for scope in document.html.xpath("//*[@itemscope][not(@itemprop) or not(ancestor::*[@itemscope])]"):
            yield _parse_item_scope(scope.root)


def _parse_item_scope(element: Any) -> Item:
    item: Item = {"@type": element.get("itemtype", "").split()}
    for child in _iterate_property_elements(element):
        value = _parse_item_scope(child) if "itemscope" in child.attrib else _get_property_value(child)
        for name in child.get("itemprop").split():
            item.setdefault(name, []).append(value)
    if "url" not in item and item.keys() & {"offers", "price"}:
        item["link"] = element.xpath("descendant-or-self::a/@href")[:1]
    return item


def _iterate_property_elements(element: Any) -> Iterator[Any]:
    stack = list(element.iterchildren("*", reversed=True))
    while stack:
        child = stack.pop()
        if "itemprop" in child.attrib:
            yield child
        if "itemscope" not in child.attrib:
            stack += child.iterchildren("*", reversed=True)


def _get_property_value(element: Any) -> str | None:
    names = VALUE_ATTRIBUTES
    if element.tag == "link" or {"url", "item", "availability"} & set(element.get("itemprop").split()):
        names += ("href",)
    attribute_value = next((element.get(name) for name in names if element.get(name)), None)
    return attribute_value or get_visible_text(Selector(root=element, type="html"))
