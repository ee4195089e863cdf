"""Finds the lists and id-keyed stores of a state graph, and follows a learned path back to one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from carprice.scraper.extraction.errors import MAX_STATE_CONTAINERS, MAX_STATE_DEPTH, PageLimitError
from carprice.scraper.extraction.sections import Section, classify_section
from carprice.scraper.extraction.state.flattening import is_price_key, strip_arguments
from carprice.scraper.extraction.state.graphs import StateGraph
from carprice.scraper.extraction.terms import KEY_CACHE_SIZE, compact_key, find_terms, get_ranks, has_only_terms

WILDCARD = "*"
_ID_KEY = re.compile(r"(?P<type>\$?[A-Za-z_]+:).+|-?\d+|(?=(?:\D*\d){4}).+|[0-9a-f-]{16,}")
_MAX_SECTION_NAME_CHARACTERS = 60
_MAX_ID_LISTS = 20
_MIN_RESOLVED_ID_SHARE = 0.9
_ENCODED_STARTS = ("$", "{", "[")

Path = tuple[str, ...]


class Node(NamedTuple):
    """A container at its shortest path from the root."""

    value: Any
    path: Path
    section: Section
    parent: "Node | None"
    is_repeated: bool  # it is, or is within, one of several items


@dataclass
class RecordList:
    path: Path
    section: Section
    parent: Node
    records: dict[int, dict[str, Any]] = field(default_factory=dict)  # by object identity


@lru_cache(maxsize=KEY_CACHE_SIZE)
def _generalize_key(key: str) -> tuple[str, Section]:
    """Return the path step for `key`, with a wildcard in place of an id, and the section that it names."""
    key = strip_arguments(key)
    if match := _ID_KEY.fullmatch(key[:200]):
        return f"{match['type'] or ''}{WILDCARD}", classify_section(match["type"] or "")
    return key, classify_section(key)


@lru_cache(maxsize=KEY_CACHE_SIZE)
def _is_media_key(key: str) -> bool:
    """Return whether `key` holds images or translations. A "gallery" may also be a view of the results."""
    return "media" in find_terms(key) and has_only_terms(key, "media") and key != "gallery"


@lru_cache(maxsize=KEY_CACHE_SIZE)
def _find_section_name_keys(keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if compact_key(key) in get_ranks("terms", "section_name")]


def _classify_object(value: dict[str, Any], *, is_record: bool) -> Section:
    """Return the section that the object's type or heading names. A record's title is the car's, so it is ignored."""
    section = Section.RESULTS
    for key in _find_section_name_keys(tuple(value)):
        name = value[key]
        is_name = isinstance(name, str) and len(name) <= _MAX_SECTION_NAME_CHARACTERS
        if is_name and (not is_record or "type" in key.lower()):
            section = max(section, classify_section(name))
    return section


def is_recommendation(record: dict[str, Any]) -> bool:
    return _classify_object(record, is_record=True) is Section.RECOMMENDED


def _iterate_children(node: Node, graph: StateGraph, only_step: str | None = None) -> Iterator[Node]:
    value, path, section, _, is_repeated = node
    if isinstance(value, list):
        if only_step in (None, WILDCARD):
            child_path = (*path, WILDCARD)
            is_repeated = is_repeated or len(value) > 1
            for item in value:
                if isinstance(item := graph.resolve(item), dict | list):
                    yield Node(item, child_path, section, node, is_repeated)
        return
    own_section = None
    for key, member in value.items():
        if not isinstance(member, dict | list) and not (isinstance(member, str) and member.startswith(_ENCODED_STARTS)):
            continue
        step, key_section = _generalize_key(key)
        is_followed = step == only_step if only_step else not _is_media_key(key)
        if is_followed and isinstance(member := graph.resolve(member), dict | list):
            if own_section is None:
                own_section = max(section, _classify_object(value, is_record=False))
            is_item = step.endswith(WILDCARD)
            yield Node(member, (*path, step), max(own_section, key_section), node, is_repeated or is_item)


class StateIndex:
    """The record lists of one graph, from a breadth-first traversal that visits each container once."""

    def __init__(self, name: str, graph: StateGraph) -> None:
        self.lists: dict[tuple[Path, Section], RecordList] = {}
        self.priced_objects: list[Node] = []
        self._id_lists: dict[str, list[Node]] = {}  # by their first items
        queue = [_get_root(name, graph)]
        visited = set()
        for node in queue:
            if len(queue) > MAX_STATE_CONTAINERS:
                raise PageLimitError("JSON objects and arrays", MAX_STATE_CONTAINERS)
            if len(node.path) > MAX_STATE_DEPTH:
                raise PageLimitError("levels of JSON nesting", MAX_STATE_DEPTH)
            if isinstance(node.value, dict):
                if any(map(is_price_key, node.value)):
                    self.priced_objects.append(node)
            elif node.section is Section.RESULTS and not node.is_repeated:
                for item in node.value[:2]:
                    if isinstance(item, int | str):
                        self._id_lists.setdefault(str(item), []).append(node)
            for child in _iterate_children(node, graph):
                if isinstance(child.value, dict) and child.path[-1].endswith(WILDCARD):
                    key = (child.path, child.section)
                    if key not in self.lists:
                        self.lists[key] = RecordList(child.path, child.section, node)
                    self.lists[key].records[id(child.value)] = child.value
                if child.value and id(child.value) not in visited:
                    visited.add(id(child.value))
                    queue.append(child)

    def find_id_list(self, store: dict[str, Any]) -> Node | None:
        """Return the longest list of results whose items are keys of `store`."""
        candidates = (node for key in store for node in self._id_lists.get(key, ()))
        lists = [node for node in islice(candidates, _MAX_ID_LISTS) if select_by_ids(store, node.value)]
        return max(lists, key=lambda node: len(node.value), default=None)


def select_by_ids(store: dict[str, Any], ids: list[Any]) -> list[Any]:
    """Return the entries of `store` that `ids` lists, or nothing if `ids` is not an index of it."""
    entries = [store[str(key)] for key in ids if isinstance(key, int | str) and str(key) in store]
    return entries if len(entries) >= _MIN_RESOLVED_ID_SHARE * len(ids) else []


def _get_root(name: str, graph: StateGraph) -> Node:
    root = graph.root if isinstance(graph.root, dict | list) else {}
    return Node(root, (name,), classify_section(name), None, False)


def follow_path(path: Path, graph: StateGraph) -> list[Node]:
    """Return the containers at `path`. If they are in different sections, only those of the best one."""
    nodes = [_get_root(path[0], graph)]
    for step in path[1:]:
        children = {id(child.value): child for node in nodes for child in _iterate_children(node, graph, step)}
        nodes = list(children.values())
    best_section = min((node.section for node in nodes), default=None)
    return [node for node in nodes if node.section is best_section]
