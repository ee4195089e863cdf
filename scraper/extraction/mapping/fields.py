"""Maps every field other than the price. Specifications go through the column classifier that files use."""

from collections.abc import Sequence

import pyarrow as pa

from carprice.ingest.parsing.statuses import parse_status
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.schema_inference.column_classifier import ColumnClassifier
from carprice.ingest.schema_inference.column_mapping import TableMapping
from carprice.ingest.schema_inference.headers import HIGH_CONFIDENCE, LOW_CONFIDENCE, parse_header_unit
from carprice.scraper.extraction.layout import FieldSource
from carprice.scraper.extraction.mapping.columns import PageColumn, VisibleAmounts, create_sources
from carprice.scraper.extraction.mapping.identifiers import map_identifiers
from carprice.scraper.extraction.mapping.names import map_names
from carprice.scraper.extraction.mapping.odometer import map_odometer
from carprice.scraper.extraction.mapping.price import is_currency_column
from carprice.scraper.extraction.mapping.year import map_year
from carprice.scraper.extraction.terms import get_label_field
from carprice.scraper.extraction.value_types import ValueType

STATUS_FIELDS = ("status", "sold_flag", "reserved_flag", "removed_flag")
_SELLER_FIELDS = ("seller_type", "region", "city")
_CLASSIFIED_FIELDS = ("fuel", "transmission", "body", "engine", "power", "seats", "owners", "vin", *_SELLER_FIELDS)
_TEXT_FIELDS = ("trim", "colour", "drive", "condition", "equipment", "description", "vehicle_type")
_TYPED_FIELDS = (ValueType.FUEL, ValueType.TRANSMISSION, ValueType.BODY, ValueType.POWER, ValueType.ENGINE)
_MIN_DESCRIPTION_CHARACTERS = 20
_MIN_TYPE_SHARE = 0.7

Fields = dict[str, list[FieldSource]]


def map_fields(columns: Sequence[PageColumn], row_count: int, visible: VisibleAmounts | None) -> Fields:
    """Return the sources of each field that some column holds, in order of precedence."""
    own = [column for column in columns if not column.key.is_foreign]
    fields = map_names(own, row_count)
    title_paths = [source.path for source in fields["title"][:1]]
    fields["year"] = map_year(own, next((column for column in own if column.path in title_paths), None))
    fields["odometer"] = map_odometer(own, visible)
    currencies = sorted(filter(is_currency_column, own), key=lambda column: "price" not in column.key.terms)
    fields["currency"] = create_sources(currencies[:1])
    fields |= map_identifiers(own, row_count)
    fields |= _classify_specifications(columns)
    for value_type in _TYPED_FIELDS:
        sources = fields.setdefault(value_type.value, [])
        typed = create_sources(column for column in own if _has_type(column, value_type, by_cells=not sources))
        sources += [source for source in typed if all(source.path != other.path for other in sources)]
    for field in STATUS_FIELDS:
        fields[field] = create_sources(column for column in own if _holds_statuses(column, field, row_count))
    used_paths = {source.path for sources in fields.values() for source in sources}
    for field in _TEXT_FIELDS:
        texts = [column for column in own if column.path not in used_paths and _holds_text_field(column, field)]
        fields[field] = create_sources(sorted(texts, key=lambda column: _rank_text_column(column, field))[:1])
    return {field: sources for field, sources in fields.items() if sources}


def _classify_specifications(columns: Sequence[PageColumn]) -> Fields:
    candidates: dict[str, PageColumn] = {}
    for column in sorted(columns, key=lambda item: (item.key.depth, -len(item.cells), item.sample[0].islower())):
        if field := next((name for name in _CLASSIFIED_FIELDS if _may_hold(column, name)), None):
            is_certain = column.key.confidences[field] == HIGH_CONFIDENCE or column.key.value_type is not None
            candidates.setdefault(field if is_certain else column.key.header, column)
    if not candidates:
        return {}
    market = columns[0].market
    table_mapping = TableMapping()
    samples = {header: TextColumn.from_cells(pa.array(column.sample)) for header, column in candidates.items()}
    ColumnClassifier(table_mapping, samples, market, for_valuing=False, own=False).assign_fields()
    fields: Fields = {}
    for field in _CLASSIFIED_FIELDS:
        for mapping in table_mapping.get_mappings(field):
            column = candidates[mapping.header]
            unit = parse_header_unit(column.key.header, field, market).name
            fields.setdefault(field, []).append(FieldSource(column.path, unit))
    return fields


def _may_hold(column: PageColumn, field: str) -> bool:
    key = column.key
    if field not in key.confidences or "price" in key.terms or (key.is_foreign and field not in _SELLER_FIELDS):
        return False
    # A category such as "Cars and vans" is not a body type.
    if field == "body" and key.confidences[field] < HIGH_CONFIDENCE:
        return column.compute_type_share(ValueType.BODY) >= _MIN_TYPE_SHARE
    return column.fits(field)


def _has_type(column: PageColumn, value_type: ValueType, *, by_cells: bool) -> bool:
    key = column.key
    if key.confidences and key.confidences.keys().isdisjoint((value_type.value, "engine")):
        return False
    if key.value_type is not None:
        return key.value_type == value_type
    return by_cells and len(column.cells) > 2 and column.compute_type_share(value_type) > _MIN_TYPE_SHARE


def _holds_statuses(column: PageColumn, field: str, row_count: int) -> bool:
    key = column.key
    if key.value_type == ValueType.STATUS:
        # A style sheet may hide a "sold" overlay that every card has.
        return field == "status" and (row_count == 1 or len(column.cells) < row_count)
    is_named = key.get_confidence(field) == HIGH_CONFIDENCE and not key.depth
    return is_named and any(parse_status(text, field) for text in column.sample)


def _holds_text_field(column: PageColumn, field: str) -> bool:
    is_named_by_class = column.key.value_type is not None and not column.path[1]
    min_confidence = LOW_CONFIDENCE if is_named_by_class else HIGH_CONFIDENCE
    if column.key.get_confidence(field) < min_confidence or not column.has_words:
        return False
    if field == "description" and max(map(len, column.sample)) < _MIN_DESCRIPTION_CHARACTERS:
        return False
    # A style's color code and a specification's own label are not values.
    return column.compute_share(lambda text: text[0] == "#" or get_label_field(text) == field) < 0.5


def _rank_text_column(column: PageColumn, field: str) -> tuple[int, ...]:
    length = len(column.sample[0]) if field in ("equipment", "description") else 0
    return column.key.depth, -len(column.cells), -length
