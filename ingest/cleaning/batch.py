"""The working state of a batch's rows in one market, and the JSON columns that are built from it."""

import json
from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.core.markets import Market
from carprice.ingest.parsing.text_column import TextColumn, get_string_buffers, transform_where
from carprice.ingest.pii import redact_text
from carprice.ingest.records import RejectCode
from carprice.ingest.schema_inference.column_mapping import ColumnMapping, TableMapping

_MAX_REDACTED_CHARACTERS = 200
_MAX_QUOTED_CHARACTERS = 60
_UNESCAPED_JSON_BYTES = bytes(set(range(32, 256)) - set(b'"\\'))


class Batch:
    """The columns of one market's rows, with the extras, dropped values and rejections that cleaning collects.

    Every `rows` argument is a mask of shape (row_count,).
    """

    def __init__(
        self,
        columns: Mapping[str, TextColumn],
        table_mapping: TableMapping,
        market: Market,
        has_canonical_fields: bool,
        *,
        is_typed: bool = False,
    ) -> None:
        self.row_count = len(next(iter(columns.values())))
        self.market = market
        # A program named these columns and formatted their numbers, so they are never rescaled.
        self.has_canonical_fields = has_canonical_fields
        self.is_typed = is_typed  # typed cars are unrelated, so one row is no evidence about another
        self.mapped_columns = [
            (mapping, columns[name]) for name, mapping in table_mapping.mappings.items() if name in columns
        ]
        self._columns_by_field: dict[str, list[tuple[ColumnMapping, TextColumn]]] = {}
        for mapping, column in self.mapped_columns:
            self._columns_by_field.setdefault(mapping.field, []).append((mapping, column))
        self.extras: dict[str, TextColumn] = {}
        self.description_terms: TextColumn | None = None
        self._dropped_values: dict[str, TextColumn] = {}
        self.reject_reasons = np.full(self.row_count, None, object)  # None for an accepted row
        self.reject_codes = np.full(self.row_count, None, object)

    def get_columns(self, *fields: str) -> list[tuple[ColumnMapping, TextColumn]]:
        """Return the mapping and the column of every column of `fields`, in order of preference."""
        return [entry for name in fields for entry in self._columns_by_field.get(name, ())]

    def get_column(self, *fields: str) -> TextColumn | None:
        """Return the preferred column of `fields`, or None."""
        columns = self.get_columns(*fields)
        return columns[0][1] if columns else None

    def make_nan_array(self) -> np.ndarray:
        """Return a float array with NaN for each row."""
        return np.full(self.row_count, np.nan)

    def make_constant_array(self, value: str | None) -> pa.Array:
        """Return a string array with `value` for each row."""
        if value is None:
            return pa.nulls(self.row_count, pa.string())
        return pa.repeat(pa.scalar(value, pa.string()), self.row_count)

    def parse_labels(self, field: str, parse: Callable[[str], str | None]) -> pa.Array:
        """Apply `parse` to the columns of `field`, and return each row's first non-null result."""
        labels = [column.map_values(parse).to_arrow() for _, column in self.get_columns(field)]
        return coalesce(*labels) if labels else self.make_constant_array(None)

    def record_dropped_values(
        self, name: str, column: TextColumn, rows: np.ndarray, reason: str | Callable[[str], str]
    ) -> None:
        """Record that the non-empty cells of `column` in `rows` gave no value for the field `name`, and the reason."""
        rows = rows & column.is_present
        if rows.any():

            def describe_cell(cell: str) -> str:
                redacted = redact_text(cell[:_MAX_REDACTED_CHARACTERS]) or ""
                cell_reason = reason if isinstance(reason, str) else reason(cell)
                return f"{redacted[:_MAX_QUOTED_CHARACTERS]}: {cell_reason}"

            descriptions = column.select_rows(rows).map_values(describe_cell)
            recorded = self._dropped_values.get(name) or TextColumn(
                pa.nulls(1, pa.string()), np.zeros(self.row_count, np.int32)
            )
            recorded.index[rows] = len(recorded.values) + descriptions.index
            self._dropped_values[name] = recorded.with_values(pa.concat_arrays([recorded.values, descriptions.values]))

    def reject(self, rows: np.ndarray, reason: str | np.ndarray, code: RejectCode = RejectCode.INVALID) -> None:
        """Reject `rows`. A row that is already rejected keeps its first reason."""
        if rows.any():
            newly_rejected = rows & ~self.reject_reasons.astype(bool)
            self.reject_reasons = np.where(newly_rejected, reason, self.reject_reasons)
            self.reject_codes[newly_rejected] = code

    def build_dropped_values(self) -> pa.Array:
        return build_json_objects(self._dropped_values, self.row_count)


def coalesce(*arrays: pa.Array) -> pa.Array:
    """Return each row's first non-null value in `arrays`."""
    return reduce(_coalesce_pair, arrays)


def _coalesce_pair(first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.coalesce(first, second) if first.null_count and second.null_count < len(second) else first


def build_json_objects(members: Mapping[str, TextColumn], row_count: int) -> pa.Array:
    """Return a JSON object of each row's non-empty cells in `members`, or null if it has none."""
    fragments = [_format_json_members(key, members[key]) for key in sorted(members) if members[key].is_present.any()]
    if not fragments:
        return pa.nulls(row_count, pa.string())
    objects = pc.binary_replace_slice(pc.binary_join_element_wise(*fragments, "}", ""), 0, 1, "{")
    return pc.if_else(pc.equal(objects, "{"), pa.scalar(None, pa.string()), objects)


def _format_json_members(key: str, column: TextColumn) -> pa.Array:
    """Return `,"key":"value"` for each cell of `column`, or an empty string for a null cell."""
    values = column.values
    if get_string_buffers(values)[0].translate(None, _UNESCAPED_JSON_BYTES):
        needs_escaping = pc.match_substring_regex(values, r'["\\\x00-\x1f]')
        values = transform_where(values, needs_escaping, lambda text: json.dumps(text, ensure_ascii=False)[1:-1])
    prefix = f',{json.dumps(key, ensure_ascii=False)}:"'
    return pc.binary_join_element_wise(prefix, values, '"', "").fill_null("").take(column.index)
