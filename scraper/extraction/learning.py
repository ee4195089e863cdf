"""Learns the field mapping of one table, and reads a table with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from carprice.scraper.crawl.item_keys import merge_repeated_items
from carprice.scraper.extraction.ads import has_car_names, is_ad, is_priced, map_row
from carprice.scraper.extraction.layout import ColumnPath, FieldSource, Representation, Row, TableLayout
from carprice.scraper.extraction.mapping.column_keys import parse_column_key
from carprice.scraper.extraction.mapping.columns import PageColumn, build_columns
from carprice.scraper.extraction.mapping.fields import map_fields
from carprice.scraper.extraction.mapping.names import score_title
from carprice.scraper.extraction.mapping.price import map_price
from carprice.scraper.extraction.page_content import PageContent
from carprice.scraper.extraction.sections import Section
from carprice.scraper.extraction.state.flattening import is_price_key
from carprice.scraper.extraction.tables import Table
from carprice.scraper.extraction.terms import find_terms, get_label_field, split_key
from carprice.scraper.extraction.value_types import ValueType, classify_value
from carprice.scraper.items import Ad

Item = TypeVar("Item")

_MAX_LEARNING_ROWS = 40
_PROBE_ROW_COUNT = 4
_MAX_PROBED_TEXTS = 25
_FACT_TYPES = frozenset((ValueType.MONEY, ValueType.DISTANCE, ValueType.OTHER_AMOUNT))


@dataclass(eq=False)
class MappedTable:
    table: Table
    layout: TableLayout
    ads: list[Ad]
    price_rivals: list[PageColumn] = field(default_factory=list)
    has_lost_price: bool = False  # the learned price columns are gone, or a new column contradicts them

    @property
    def representation(self) -> Representation:
        return self.layout.locator.representation

    @property
    def section(self) -> Section:
        return self.table.section


def _select_evenly(items: Sequence[Item], count: int) -> Sequence[Item]:
    return items[:: (len(items) - 1) // count + 1] if items else items


def may_hold_cars(table: Table, content: PageContent) -> bool:
    """Return whether one of a few records has both a car's name and a price or a distance. This is a cheap filter."""
    is_state = table.locator.representation is Representation.STATE
    for record in _select_evenly(table.records, _PROBE_ROW_COUNT):
        row = table.read_row(record)
        if is_state:
            has_fact = any(map(_is_fact_key, {key for path in row for key in path})) or any(
                classify_value(text, content.market).type in _FACT_TYPES for text in row.values()
            )
            paths = sorted(
                row,
                key=lambda path: not any(get_label_field(word) in ("title", "make") for word in split_key(path[-1])),
            )
        else:
            has_fact = True
            paths = [path for path in row if path[2] == ValueType.TEXT]
        texts = [row[path] for path in paths if not row[path].isdecimal()][:_MAX_PROBED_TEXTS]
        if has_fact and any(map(score_title, texts)):
            return True
    return False


def _is_fact_key(key: str) -> bool:
    return is_price_key(key) or "odometer" in find_terms(key)


def _learn_layout(table: Table, rows: Sequence[Row], content: PageContent) -> tuple[TableLayout, list[PageColumn]]:
    representation = table.locator.representation
    columns = build_columns(rows, representation, content.market)
    visible = content.visible_amounts if representation is Representation.STATE else None
    fields = map_fields(columns, len(rows), visible)
    odometer_paths = [source.path for source in fields.get("odometer", ())]
    median_odometer = max((column.median for column in columns if column.path in odometer_paths), default=0)
    currency = content.known_market.currency if content.known_market else None
    price = map_price(columns, representation, visible, currency, median_odometer)
    if price.rivals and representation is Representation.AD_PAGE:
        summarized = [column for column in price.rivals if column.median in content.summary_amounts]
        if len({column.median for column in summarized}) == 1:
            price = map_price(summarized, representation, visible, currency, median_odometer)
    if price.sources:
        fields["price"] = price.sources
    layout = TableLayout(
        table.locator,
        {name: tuple(sources) for name, sources in fields.items()},
        frozenset(
            column.path for column in columns if column.key.is_core_candidate or representation is Representation.CARDS
        ),
        price.is_visible,
    )
    return layout, price.rivals


def learn_table(table: Table, content: PageContent) -> MappedTable | None:
    """Return the mapping and the ads of `table`, or None if its records do not name cars."""
    sample = _select_evenly(table.records, _MAX_LEARNING_ROWS)
    rows = list(map(table.read_row, sample))
    if table.locator.representation is Representation.CARDS:
        # Banners between the cards would dilute every share.
        rows = [row for row in rows if any(path[2] in _FACT_TYPES or path[2] == ValueType.YEAR for path in row)] or rows
    if not rows:
        return None
    layout, rivals = _learn_layout(table, rows, content)
    mapped = MappedTable(table, layout, _build_ads(rows, layout, content), rivals)
    if not has_car_names(mapped.ads):
        return None
    if len(rows) < len(table.records):
        mapped = replace(read_table(table, layout, content), price_rivals=rivals)
    mapped.ads = merge_repeated_items(mapped.ads)
    return mapped


def _build_ads(rows: Sequence[Row], layout: TableLayout, content: PageContent) -> list[Ad]:
    return _select_ads(rows, [map_row(row, layout.fields, content.resolve_ad_url) for row in rows], layout)


def _select_ads(rows: Sequence[Row], ads: Sequence[Ad], layout: TableLayout) -> list[Ad]:
    """Drop the banners and placeholders. Where cards have links, one without is a collapsed copy or a template."""
    if layout.locator.representation is not Representation.CARDS or "url" not in layout.fields:
        return list(filter(is_ad, ads))
    link_paths = [source.path for source in layout.fields["url"]]
    title_path = layout.fields["title"][0].path if "title" in layout.fields else None
    return [
        ad
        for row, ad in zip(rows, ads, strict=True)
        if not row.keys().isdisjoint(link_paths)
        and is_ad(ad)
        and ("price" in ad or "odometer" in ad or title_path in row)
    ]


def read_table(table: Table, layout: TableLayout, content: PageContent) -> MappedTable:
    """Read `table` with `layout`, which is extended if the records have columns that it has not examined."""
    rows = table.read_mapped_rows(layout, content.market)
    ads = [map_row(row, layout.fields, content.resolve_ad_url) for row in rows]
    novel_indices = _find_novel_rows(table, layout, rows, ads)
    if not novel_indices:
        return MappedTable(table, layout, _select_ads(rows, ads, layout))
    indices = sorted({*novel_indices[:_MAX_LEARNING_ROWS], *_select_evenly(range(len(rows)), _MAX_LEARNING_ROWS)})
    learned, rivals = _learn_layout(table, [table.read_row(table.records[index]) for index in indices], content)
    extended = _extend_layout(layout, learned)
    extended_ads = _build_ads(table.read_mapped_rows(extended, content.market), extended, content)
    has_lost_price = "price" in layout.fields and not any("price" in ad for ad in ads) and is_priced(extended_ads)
    has_new_rival = any(column.path not in layout.examined_columns for column in rivals)
    return MappedTable(table, extended, extended_ads, has_lost_price=has_lost_price or has_new_rival)


def _find_novel_rows(table: Table, layout: TableLayout, rows: Sequence[Row], ads: Sequence[Ad]) -> list[int]:
    """Return the indices of the rows with an unexamined column that may hold a core field."""
    representation = table.locator.representation
    known: set[ColumnPath] = {
        *layout.examined_columns,
        *(source.path for sources in layout.fields.values() for source in sources),
    }
    identity_fields = [name for name in ("url", "title") if name in layout.fields]
    indices = []
    probe_count = 0
    for index, (row, ad) in enumerate(zip(rows, ads, strict=True)):
        is_incomplete = not ("price" in ad and "year" in ad and "odometer" in ad)
        # A field that the site never gives is looked for in a few rows per page only.
        if is_incomplete and table.graph is not None and probe_count < _MAX_LEARNING_ROWS:
            lacks_mapped_field = any(name in layout.fields and name not in ad for name in ("price", "year", "odometer"))
            probe_count += 1 if lacks_mapped_field else _MAX_LEARNING_ROWS // _PROBE_ROW_COUNT
            row = table.read_row(table.records[index])
        if known.issuperset(row):
            continue
        unknown = row.keys() - known
        lacks_identity = table.graph is None and "price" in ad and not all(name in ad for name in identity_fields)
        if lacks_identity or any(
            row[path] != "true" and parse_column_key(path, representation).is_core_candidate for path in unknown
        ):
            indices.append(index)
        else:
            known |= unknown
    return indices


def _extend_layout(layout: TableLayout, learned: TableLayout) -> TableLayout:
    """Add the new columns of `learned` to `layout`. No column changes its field, and ids keep their source."""
    fields = dict(layout.fields)
    used = {source.path for sources in layout.fields.values() for source in sources} | layout.examined_columns
    for name, sources in learned.fields.items():
        current = layout.fields.get(name, ())
        if name == "source_id" or (name == "url" and not current):
            continue
        current_paths = {source.path for source in current}
        first_known = next((index for index, source in enumerate(sources) if source.path in current_paths), 0)
        new_sources: list[tuple[int, FieldSource]] = [
            (index, source) for index, source in enumerate(sources) if source.path not in used
        ]
        leading = [source for index, source in new_sources if name == "price" and index < first_known]
        trailing = [source for _, source in new_sources if source not in leading]
        if combined := (*leading, *current, *trailing):
            fields[name] = combined
    return replace(layout, fields=fields, examined_columns=layout.examined_columns | learned.examined_columns)
