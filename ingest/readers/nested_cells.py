"""Expands dicts and lists that a program printed into a cell, as JSON or as Python literals."""

import ast
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.parsing.text_column import TextColumn, get_string_buffers
from carprice.ingest.readers import limits
from carprice.ingest.readers.export_layout import is_listing_export
from carprice.ingest.readers.feed_timestamps import is_feed_term
from carprice.ingest.readers.header_detection import make_unique_names
from carprice.ingest.readers.nested_records import JSON_DECODER, build_table, flatten_record
from carprice.ingest.records import Records

_NESTED_VALUE = r"""^\s*(?:\{\s*u?['"}]|\[\s*u?['"{(\]])"""


def expand_nested_cells(records: Records) -> Records:
    """Replace each column of dicts by one column per key, and each list by comma-separated text."""
    if is_listing_export(records):  # its `extras` are not columns to classify
        return records
    names: list[str] = []
    columns: list[pa.ChunkedArray] = []
    is_expanded = False
    for name, column in zip(records.cells.column_names, records.cells.columns, strict=True):
        if _has_nested_values(column):
            expanded = _expand_column(name, TextColumn.from_raw_cells(column))
            names += expanded.column_names
            columns += expanded.columns
            is_expanded = True
        else:
            names.append(name)
            columns.append(column)
    return replace(records, cells=pa.table(columns, names=make_unique_names(names))) if is_expanded else records


def _has_nested_values(column: pa.ChunkedArray) -> bool:
    buffers = (get_string_buffers(chunk)[0] for chunk in column.chunks if len(chunk))
    if not any(b"{" in buffer or b"[" in buffer for buffer in buffers):
        return False
    return bool(pc.any(pc.match_substring_regex(column, _NESTED_VALUE)).as_py())


def _expand_column(name: str, column: TextColumn) -> pa.Table:
    is_nested = pc.match_substring_regex(column.values, _NESTED_VALUE).to_pylist()
    with warnings.catch_warnings(action="ignore"):  # `ast.parse` warns of invalid escape sequences
        rows = [
            flatten_record({name: _parse_literal(text) if text and nested else text})
            for text, nested in zip(column.texts, is_nested, strict=True)
        ]
    key_counts = Counter(key for row in rows for key in row)
    if len(key_counts) > limits.MAX_NESTED_CELL_KEYS:
        common_keys = dict(key_counts.most_common(limits.MAX_NESTED_CELL_KEYS))
        rows = [{key: cell for key, cell in row.items() if key in common_keys} for row in rows]
    table = build_table(rows).take(column.index)
    if is_feed_term(name, "groups"):
        return table.rename_columns([key.removeprefix(f"{name}.") for key in table.column_names])
    return table


def _parse_literal(text: str) -> Any:
    """Return the dict or list in `text`, or `text` itself if it is neither JSON nor a Python literal."""
    if len(text) <= limits.MAX_NESTED_CELL_CHARACTERS:
        with suppress(ValueError, RecursionError):
            return JSON_DECODER.decode(text)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return _convert_literal(ast.parse(text.strip(), mode="eval").body)
    return text


def _convert_literal(node: ast.expr) -> Any:
    """Evaluate `node` like `ast.literal_eval`, but to JSON's types, and with pandas' `nan` as None."""
    if isinstance(node, ast.Dict):
        members = zip(node.keys, node.values, strict=True)
        return {str(_convert_literal(key)): _convert_literal(value) for key, value in members if key}
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return [_convert_literal(item) for item in node.elts]
    if isinstance(node, ast.Name) and node.id == "nan":
        return None
    return ast.literal_eval(node)
