"""The mapping from a table's columns to fields, including the user's column map."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from carprice.core.errors import CarpriceError, locate_errors
from carprice.core.markets import Market
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.pii import redact_text
from carprice.ingest.schema_inference.headers import (
    get_header_aliases,
    parse_header,
    parse_header_unit,
    split_map_target,
)
from carprice.ingest.vocabulary import load_vocabulary

EXTRAS = "extras"
IGNORED = "ignored"
NAME_FIELDS = ("title", "make", "model", "trim")
# A column of one of these is also kept as an extra, so an unmapped one is found among the extras by its header.
CONDITION_FIELDS = ("condition", "drivetrain", "equipment")
# Descriptions are private because no pattern finds every person's name in free text.
PRIVATE_FIELDS = ("contact", "description", "seller", "dealer")
_BUSINESS_ONLY_FIELDS = ("seller", "dealer")
_REPEATABLE_FIELDS = {*PRIVATE_FIELDS, "status", "counter", EXTRAS}
# A file has only one column for a field and its variants.
_CANONICAL_FIELDS = {"sold_price": "price", "auction_price": "price", "stock_number": "source_id"}
_SAMPLE_COUNT = 3
_MAX_SAMPLE_CHARACTERS = 60
_MAX_REDACTED_CHARACTERS = 200  # longer than a sample, so that truncation does not split a phone number


@dataclass
class ColumnMapping:
    """The field and unit of one column."""

    header: str
    field: str
    explanation: str = ""  # the explanation that an import preview shows
    samples: Sequence[str] = ()
    unit: str = ""  # the text that may name a unit: from the column map, or else the header
    unit_is_mapped: bool = False
    has_multiple_attributes: bool = (
        False  # an extra whose cells hold several attributes, such as "2015 | 45,000 km | Diesel"
    )

    def add_remark(self, remark: str) -> None:
        """Append `remark` to the explanation, unless it is already there."""
        if remark not in self.explanation:
            self.explanation = f"{self.explanation}; {remark}".removeprefix("; ")


@cache
def get_field_names() -> list[str]:
    """Return the names of all fields in headers.toml, and CONDITION_FIELDS."""
    header_fields = [name for name, table in load_vocabulary("headers").items() if isinstance(table, dict)]
    return [*header_fields, *CONDITION_FIELDS]


def format_headers(headers: list[str], max_count: int = 12) -> str:
    """Return the first `max_count` of `headers`, quoted, for an error message."""
    return ", ".join(f'"{header[:40]}"' for header in headers[:max_count]) + (", …" if len(headers) > max_count else "")


class TableMapping:
    """The column mappings of one table."""

    def __init__(self) -> None:
        self.mappings: dict[str, ColumnMapping] = {}  # by header; a field's best column comes first
        self.headers: dict[str, None] = {}  # in the file's order

    def get_mappings(self, *field_names: str) -> list[ColumnMapping]:
        """Return the mappings of the columns that are assigned to any of `field_names`."""
        return [mapping for mapping in self.mappings.values() if mapping.field in field_names]

    def has_field(self, field: str) -> bool:
        """Whether a column is assigned to `field` or to a variant of it."""
        canonical_field = _CANONICAL_FIELDS.get(field, field)
        return any(
            _CANONICAL_FIELDS.get(mapping.field, mapping.field) == canonical_field for mapping in self.mappings.values()
        )

    def assign_field(
        self, header: str, field: str, column: TextColumn, explanation: str = "", *, allow_duplicate: bool = False
    ) -> None:
        """Map `header` to `field`, unless the header is assigned, or the field is and `allow_duplicate` is false."""
        if header not in self.mappings and (
            allow_duplicate or field in _REPEATABLE_FIELDS or not self.has_field(field)
        ):
            self.mappings[header] = ColumnMapping(header, field, explanation, _get_samples(field, column), header)
            if field in PRIVATE_FIELDS:
                self.mappings[header].add_remark(
                    "an extra, kept only for businesses" if field in _BUSINESS_ONLY_FIELDS else "not stored"
                )

    def assign_by_name(self, columns: Mapping[str, TextColumn]) -> None:
        """Map each unassigned column to the field of the same name, or else to a private field or the extras."""
        for header in columns:
            if header not in self.mappings:
                name = header if header in get_field_names() else infer_private_field(header)
                self.mappings[header] = ColumnMapping(header, name)

    def apply_map(self, column_map: Mapping[str, str], columns: Mapping[str, TextColumn], market: Market) -> None:
        """Assign the entries of `column_map`, from a header to "field" or "field:unit"."""
        headers_by_key = {parse_header(header).key: header for header in columns}
        for input_header, target in column_map.items():
            header = input_header if input_header in columns else headers_by_key.get(parse_header(input_header).key)
            if header is None:
                raise CarpriceError(
                    f'Invalid map: column "{input_header}" not found among {format_headers(list(columns))}.'
                )
            name, unit = _parse_map_target(input_header, target, market)
            self.assign_field(header, name, columns[header], "by the column map", allow_duplicate=True)
            self._set_unit(header, unit)

    def apply_aliases(self, columns: Mapping[str, TextColumn], market: Market) -> None:
        """Assign the unassigned `columns` that the user's header aliases name, unless their fields are taken."""
        aliases = get_header_aliases()
        for header, column in columns.items() if aliases else ():
            if header not in self.mappings and (target := aliases.get(parse_header(header).key)):
                with locate_errors("[aliases] headers"):
                    name, unit = _parse_map_target(header, target, market)
                self.assign_field(header, name, column, "by an alias", allow_duplicate=name == IGNORED)
                if header in self.mappings:
                    self._set_unit(header, unit)

    def _set_unit(self, header: str, unit: str) -> None:
        if unit:
            self.mappings[header].unit = unit
            self.mappings[header].unit_is_mapped = True


def infer_private_field(header: str) -> str:
    """Return the private field that `header` may name, or else EXTRAS."""
    return next(
        (candidate.field for candidate in parse_header(header).candidates if candidate.field in PRIVATE_FIELDS), EXTRAS
    )


def _parse_map_target(column: str, target: str, market: Market) -> tuple[str, str]:
    """Return the field and unit in `target`. Raise `CarpriceError` if either is unknown."""
    name, unit, implied_unit = split_map_target(target)
    if name not in (*get_field_names(), IGNORED):
        suggestions = difflib.get_close_matches(name, get_field_names(), n=1)
        advice = f"Did you mean {suggestions[0]}?" if suggestions else f"The fields are {', '.join(get_field_names())}."
        raise CarpriceError(f'Invalid map "{column}={target}": "{name}" is not a field. {advice}')
    if unit and not any(parse_header_unit(unit, name, market)):
        raise CarpriceError(
            f'Invalid map "{column}={target}": "{unit}" is not a unit of {name}. See docs/importing.md.'
        )
    return name, unit or implied_unit


def _get_samples(field: str, column: TextColumn) -> list[str]:
    """Return a few distinct cells for the import preview, truncated and without personal data."""
    if field in PRIVATE_FIELDS:
        return []
    distinct_cells = list(dict.fromkeys(column.sample))[:_SAMPLE_COUNT]
    cells = [cell[:_MAX_REDACTED_CHARACTERS] for cell in distinct_cells]
    is_id = field in ("url", "vin", "source_id", "stock_number")
    redacted = [cell if is_id or cell.isdigit() else redact_text(cell) for cell in cells]
    return [cell[:_MAX_SAMPLE_CHARACTERS] for cell in redacted if cell]
