"""Turns a nested record into a row of text by key path."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from carprice.core.markets import Market
from carprice.scraper.extraction.layout import ColumnPath, Row
from carprice.scraper.extraction.state.graphs import StateGraph
from carprice.scraper.extraction.terms import KEY_CACHE_SIZE, compact_key, find_terms, get_label_field, get_ranks
from carprice.scraper.extraction.value_types import ValueType, classify_value
from carprice.scraper.parsing.values import normalize_text

ALIAS_SEPARATOR = "|"
TYPE_PREFIX = ":"  # of the key of a list item that is known only by the type of its value
LIST_KEY = ":list"  # all the texts of a list
ONLY_ITEM_KEY = ":item"
_MAX_RECORD_DEPTH = 7
_MAX_RECORD_VALUES = 1200
_MAX_LIST_ITEMS = 120
_MAX_ATTRIBUTE_MEMBERS = 12
_MAX_PRICED_ATTRIBUTE_MEMBERS = 4
_MAX_NAME_CHARACTERS = 50
_ID_IN_NAME = re.compile(r"\d{3}")

# By key: the subtree, and the column's path if the key ends one.
PathTree = dict[str, tuple["PathTree", ColumnPath]]


@lru_cache(maxsize=KEY_CACHE_SIZE)
def strip_arguments(key: str) -> str:
    """Return a GraphQL cache key without its arguments, which differ from page to page."""
    return key.partition("(")[0]


@lru_cache(maxsize=KEY_CACHE_SIZE)
def _is_skipped(key: str) -> bool:
    terms = find_terms(key)
    return "media" in terms or ("recommended" in terms and "price" not in terms)


@lru_cache(maxsize=KEY_CACHE_SIZE)
def is_price_key(key: str) -> bool:
    return "price" in find_terms(key) or get_label_field(key) == "price"


@lru_cache(maxsize=KEY_CACHE_SIZE)
def _find_attribute_keys(keys: tuple[str, ...]) -> tuple[tuple[str, ...], str | None]:
    """Return the keys of an object that may hold an attribute's name, and the key of its value."""

    def select(term_list: str) -> list[str]:
        ranks = get_ranks("terms", term_list)
        return sorted((key for key in keys if compact_key(key) in ranks), key=lambda key: ranks[compact_key(key)])

    if len(keys) > _MAX_PRICED_ATTRIBUTE_MEMBERS and any(map(is_price_key, keys)):
        return (), None  # another ad
    name_keys = select("attribute_name")
    value_keys = select("attribute_value")
    if value_keys:
        return tuple(name_keys), value_keys[0]
    text_keys = [key for key in name_keys if key in ("label", "title", "name")]
    value_key = text_keys[-1] if text_keys else None
    return tuple(key for key in name_keys if key != value_key), value_key


def format_scalar(value: Any) -> str | None:
    if type(value) is float and value % 1:
        return f"{value:.4f}".removesuffix("00")  # never three decimals, which would be read as thousands
    return normalize_text(value)


def build_path_tree(paths: Iterable[ColumnPath]) -> PathTree:
    tree: PathTree = {}
    for path in paths:
        node = tree
        for length, key in enumerate(path, 1):
            node = node.setdefault(key, ({}, path[:length]))[0]
    return tree


class RecordReader:
    def __init__(self, graph: StateGraph, market: Market) -> None:
        self._resolve = graph.resolve
        self._market = market

    def read_all(self, record: Any) -> Row:
        """Return the values of `record`, breadth first, up to a fixed depth and count."""
        row: Row = {}
        queue: list[tuple[ColumnPath, Any]] = [((), record)]
        value_count = 0
        for path, container in queue:
            members = self._get_members(container)
            value_count += len(members)
            if value_count > _MAX_RECORD_VALUES and path:
                break
            own_names = path[-1].split(ALIAS_SEPARATOR) if path else []
            for key, member in members.items():
                if member is None or member is False or _is_skipped(key) or member in own_names:
                    continue
                value = self._resolve(member)
                child_path = (*path, strip_arguments(key) if members is container else key)
                if isinstance(value, dict | list):
                    if value and len(path) < _MAX_RECORD_DEPTH:
                        queue.append((child_path, value))
                elif text := format_scalar(value):
                    row[child_path] = text
        return row

    def read_paths(self, container: Any, tree: PathTree, row: Row, price_parent: PathTree | None) -> None:
        """Add the values at the paths in `tree` to `row`, and any other price beside the mapped one."""
        members = container if type(container) is dict else self._get_members(container)
        for key, (subtree, path) in tree.items():
            value = members.get(key)
            if value is None and key not in members and "__typename" in members:
                value = next((item for name, item in members.items() if strip_arguments(name) == key), None)
            if value is None or value is False:
                continue
            if type(value) is int:
                row[path] = str(value)
            elif isinstance(value := self._resolve(value), dict | list):
                self.read_paths(value, subtree, row, price_parent)
            elif text := format_scalar(value):
                row[path] = text
        if tree is price_parent:
            for key in filter(is_price_key, members.keys() - tree.keys()):
                if members[key] and (text := format_scalar(self._resolve(members[key]))):
                    row[(*path[:-1], key)] = text

    def _get_members(self, container: dict[str, Any] | list[Any]) -> dict[str, Any]:
        """Return an object as it is, and a list as an object whose keys do not depend on the order of the items."""
        if isinstance(container, dict):
            return container
        members: dict[str, Any] = {}
        texts = []
        for item in map(self._resolve, container[:_MAX_LIST_ITEMS]):
            name, value = self._split_attribute(item)
            if name:
                members.setdefault(name, item if isinstance(item, dict) else value)
            elif len(container) == 1:
                members[ONLY_ITEM_KEY] = item
            if isinstance(value, str) and (text := normalize_text(value)):
                texts.append(text)
                if not name and (value_type := classify_value(text, self._market).type) is not ValueType.TEXT:
                    key = f"{TYPE_PREFIX}{value_type}"
                    members.setdefault(f"{key} 2" if key in members else key, text)
        if texts and (len(texts) > 1 or ONLY_ITEM_KEY not in members):
            members[LIST_KEY] = "; ".join(texts)
        return members

    def _split_attribute(self, item: Any) -> tuple[str | None, Any]:
        """Return the name of a list item, if it has one, and its value."""
        if isinstance(item, list):
            is_pair = len(item) == 2 and isinstance(item[0], str) and len(item[0]) <= _MAX_NAME_CHARACTERS
            return (item[0], item[1]) if is_pair else (None, None)
        if not isinstance(item, dict):
            return None, item
        if len(item) > _MAX_ATTRIBUTE_MEMBERS:
            return None, None
        name_keys, value_key = _find_attribute_keys(tuple(item))
        if value_key is None:
            return None, None
        value = item[value_key]
        names = [
            name
            for key in name_keys
            if isinstance(name := item[key], str)
            and 0 < len(name) <= _MAX_NAME_CHARACTERS
            and not _ID_IN_NAME.search(name)
        ]
        return ALIAS_SEPARATOR.join(dict.fromkeys(names)) or None, value
