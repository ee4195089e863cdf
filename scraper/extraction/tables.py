"""The candidate tables of a page: groups of records from its state, its cards or its label and value rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from carprice.core.markets import Market
from carprice.scraper.extraction.dom.ad_page import read_ad_row
from carprice.scraper.extraction.dom.cards import CardSelector, select_cards
from carprice.scraper.extraction.dom.rows import add_attributes, add_links, attach_column_headers, build_row
from carprice.scraper.extraction.dom.segments import Element, SegmentReader
from carprice.scraper.extraction.layout import ColumnPath, Locator, Representation, Row, TableLayout
from carprice.scraper.extraction.page_content import PageContent
from carprice.scraper.extraction.sections import Section
from carprice.scraper.extraction.state.flattening import PathTree, RecordReader, build_path_tree
from carprice.scraper.extraction.state.graphs import StateGraph
from carprice.scraper.extraction.state.record_lists import (
    WILDCARD,
    Node,
    RecordList,
    StateIndex,
    follow_path,
    is_recommendation,
    select_by_ids,
)

_MAX_SINGLE_RECORDS = 40
_SINGLE_RECORD_LEVELS = 4


@dataclass
class Table:
    locator: Locator
    section: Section
    records: Sequence[Any]
    read_row: Callable[[Any], Row]
    is_single: bool = False  # one record that is in no list
    graph: StateGraph | None = None
    parent: Node | None = None  # the container of the records in `graph`

    def read_mapped_rows(self, layout: TableLayout, market: Market) -> list[Row]:
        """Return rows that have at least the columns of `layout`."""
        if self.graph is None:
            return list(map(self.read_row, self.records))
        paths = tuple(
            path for sources in layout.fields.values() for source in sources for path in (source.path, source.unit_path)
        )
        price_path = layout.fields["price"][0].path if "price" in layout.fields else None
        tree, price_parent = _build_trees(paths, price_path)
        reader = RecordReader(self.graph, market)
        rows: list[Row] = [{} for _ in self.records]
        for record, row in zip(self.records, rows, strict=True):
            reader.read_paths(record, tree, row, price_parent)
        return rows


@lru_cache(maxsize=64)
def _build_trees(paths: tuple[ColumnPath, ...], price_path: ColumnPath | None) -> tuple[PathTree, PathTree | None]:
    tree = build_path_tree(paths)
    if price_path is None:
        return tree, None
    price_parent = tree
    for key in price_path[:-1]:
        price_parent = price_parent[key][0]
    return tree, price_parent


def _create_state_table(
    locator: Locator, section: Section, records: Sequence[Any], parent: Node | None, graph: StateGraph, market: Market
) -> Table:
    records = [record for record in records if isinstance(record, dict)]
    results = [record for record in records if not is_recommendation(record)]
    if records and not results:
        section = Section.RECOMMENDED
    return Table(locator, section, results or records, RecordReader(graph, market).read_all, graph=graph, parent=parent)


def find_state_tables(content: PageContent) -> Iterator[Table]:
    for name, graph in content.get_graphs().items():
        index = StateIndex(name, graph)
        for record_list in index.lists.values():
            # The root lists the values of one source. If it has one, that is no record.
            if len(record_list.path) > 2 or len(record_list.records) > 1:
                yield _create_list_table(record_list, index, graph, content.market)
        for node in _find_single_records(index):
            table = _create_state_table(
                Locator(Representation.STATE, node.path), node.section, [node.value], node.parent, graph, content.market
            )
            table.is_single = True
            yield table


def _create_list_table(record_list: RecordList, index: StateIndex, graph: StateGraph, market: Market) -> Table:
    locator = Locator(Representation.STATE, record_list.path)
    records = list(record_list.records.values())
    parent = record_list.parent
    if isinstance(parent.value, dict) and len(records) > 1 and (id_list := index.find_id_list(parent.value)):
        locator = locator._replace(id_list_path=id_list.path)
        records = list(map(graph.resolve, select_by_ids(parent.value, id_list.value)))
        parent = id_list
    return _create_state_table(locator, record_list.section, records, parent, graph, market)


def _find_single_records(index: StateIndex) -> Iterator[Node]:
    """Yield the objects around each price, unless they are the items of one list."""
    nodes: dict[int, Node] = {}
    for priced in index.priced_objects:
        node: Node | None = priced
        for _ in range(_SINGLE_RECORD_LEVELS):
            if (
                node is None
                or node.section is Section.RECOMMENDED
                or (node.path[-1].endswith(WILDCARD) and len(node.path) > 2)
            ):
                break
            if isinstance(node.value, dict):
                nodes.setdefault(id(node.value), node)
            node = node.parent
    path_counts: dict[tuple[str, ...], int] = {}
    for node in nodes.values():
        path_counts[node.path] = path_counts.get(node.path, 0) + 1
    return islice((node for node in nodes.values() if path_counts[node.path] == 1), _MAX_SINGLE_RECORDS)


def _read_card(card: Element, content: PageContent) -> Row:
    row = content.card_rows.get(card)
    if row is None:
        segments = SegmentReader(content.market).read(card)
        if card.tag == "tr":
            attach_column_headers(segments, card)
        row = build_row(segments, content.market)
        add_links(row, card)
        add_attributes(row, card.items())
        content.card_rows[card] = row
    return row


def select_card_tables(content: PageContent, selector: CardSelector) -> list[Table]:
    read_row = partial(_read_card, content=content)
    locator = Locator(Representation.CARDS, selector)
    return [Table(locator, section, cards, read_row) for _, section, cards in select_cards(content.root, selector)]


def create_ad_page_table(content: PageContent, card_tables: Sequence[Table]) -> Table:
    """Return the page as one record, without the linked cards in `card_tables`, which show other ads."""
    cards = (card for table in card_tables for card in table.records)
    other_cards = [card for card in cards if next(card.iter("a"), None) is not None and card.find(".//h1") is None]
    row = read_ad_row(content.segments, other_cards, content.market)
    return Table(Locator(Representation.AD_PAGE), Section.RESULTS, [row] if row else [], dict, is_single=True)


def locate_table(content: PageContent, locator: Locator) -> Table | None:
    """Return the state or cards at `locator`: an empty table if their list is empty, and None if it is absent."""
    if locator.representation is Representation.CARDS:
        tables = select_card_tables(content, locator.path)
        return tables[0] if tables and tables[0].section is not Section.RECOMMENDED else None
    graph = content.get_graph(locator.path[0])
    if graph is None:
        return None
    nodes = [node for node in follow_path(locator.path, graph) if node.section is not Section.RECOMMENDED]
    parent = nodes[0].parent if nodes else None
    records = [node.value for node in nodes]
    if locator.id_list_path:
        id_lists = follow_path(locator.id_list_path, graph)
        if not id_lists or not isinstance(id_lists[0].value, list):
            return None
        store = parent.value if parent and isinstance(parent.value, dict) else {}
        parent = id_lists[0]
        records = list(map(graph.resolve, select_by_ids(store, parent.value)))
        if parent.value and not records:
            return None
    elif not nodes:
        parent = next((node for node in follow_path(locator.path[:-1], graph) if not node.value), None)
        if parent is None or not locator.path[-1].endswith(WILDCARD):
            return None
    table = _create_state_table(locator, Section.RESULTS, records, parent, graph, content.market)
    if table.section is Section.RECOMMENDED:
        table.records = []
    return table
