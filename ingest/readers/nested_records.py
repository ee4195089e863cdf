"""Flattens nested records, from JSON, XML or a cell, into columns such as "price.amount"."""

import json
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from carprice.ingest.readers import limits
from carprice.ingest.readers.batches import build_records
from carprice.ingest.readers.header_detection import make_unique_names
from carprice.ingest.records import Records, Reject, RejectCode
from carprice.ingest.schema_inference.headers import parse_header

# Numbers stay text, so that the cleaning layer parses them as they were written.
JSON_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
_TEXT_TYPES = {str, type(None)}
_LABEL_KEYS = ("name", "label", "key")
_VALUE_KEYS = ("value", "text")
_CAR_FIELDS = {"title", "make", "model", "year", "odometer", "price", "fuel", "vin"}
_MAX_INSPECTED_KEY_COUNT = 300
_MAX_BATCH_CELLS_PER_ROW = 30  # wider records get smaller batches


def format_value(value: Any) -> str:
    """Format a JSON value as the text of one cell."""
    if isinstance(value, dict):
        return " ".join(format_value(item) for item in value.values() if item is not None)
    if isinstance(value, list):
        return ", ".join(format_value(item) for item in value if item is not None)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _convert_labeled_items(items: list[Any]) -> dict[str, Any] | None:
    """Convert [{"name": "Fuel", "value": "Diesel"}] to {"Fuel": "Diesel"}. Return None for any other list."""
    if items and all(isinstance(item, dict) for item in items):
        for label_key, value_key in product(_LABEL_KEYS, _VALUE_KEYS):
            if all(label_key in item and value_key in item for item in items):
                return {str(item[label_key]): item[value_key] for item in items}
    return None


def _get_members(value: Any) -> dict[str, Any] | None:
    if isinstance(value, list):
        return _convert_labeled_items(value)
    return value if isinstance(value, dict) else None


def flatten_record(record: dict[str, Any], prefix: str = "") -> dict[str, str | None]:
    """Return the cells of `record`, each named by its dotted path after `prefix`."""
    if _TEXT_TYPES.issuperset(map(type, record.values())) and not prefix:
        return record
    cells: dict[str, str | None] = {}
    for key, value in record.items():
        if value is None or type(value) is str:
            cells[prefix + key] = value
        elif members := _get_members(value):
            cells |= flatten_record(members, f"{prefix}{key}.")
        else:
            cells[prefix + key] = format_value(value)
    return cells


def remove_surrogates(text: str | None) -> str | None:
    """Remove unpaired surrogates, which remain where a scraper truncated text inside an emoji."""
    return text and text.encode(errors="ignore").decode()


def build_table(rows: list[dict[str, str | None]]) -> pa.Table:
    """Return a table of text with a column for each key in `rows`."""
    try:
        return _build_table(rows)
    except UnicodeEncodeError:
        return _build_table(
            [{remove_surrogates(key) or "": remove_surrogates(row[key]) for key in row} for row in rows]
        )


def _build_table(rows: list[dict[str, str | None]]) -> pa.Table:
    keys = list(dict.fromkeys(key for row_keys in dict.fromkeys(map(tuple, rows)) for key in row_keys))
    names = make_unique_names(keys)
    return pa.table(pa.array(rows, pa.struct([(key, pa.string()) for key in keys])).flatten(), names=names)


def _build_batch(rows: dict[int, dict[str, str | None]], rejects: list[Reject]) -> Records:
    cells = build_table(list(rows.values()))
    return build_records(cells, np.array(list(rows) if cells.num_columns else [], np.int64), rejects)


def batch_records(numbered_records: Iterable[tuple[int, Any]]) -> Iterator[Records]:
    """Yield batches of flattened records. Each input item is a line number and a dict, or a `Reject`."""
    rows: dict[int, dict[str, str | None]] = {}
    rejects: list[Reject] = []
    cell_count = 0
    for line, record in numbered_records:
        if isinstance(record, dict):
            rows[line] = flatten_record(record)
            cell_count += len(rows[line])
        elif isinstance(record, Reject):
            rejects.append(record)
        else:
            rejects.append(Reject(line, "it is not a JSON object", {}, RejectCode.MALFORMED))
        if len(rows) == limits.BATCH_ROWS or cell_count > _MAX_BATCH_CELLS_PER_ROW * limits.BATCH_ROWS:
            yield _build_batch(rows, rejects)
            rows = {}
            rejects = []
            cell_count = 0
    yield _build_batch(rows, rejects)


def count_car_fields(record: dict[str, Any]) -> int:
    """Count the main car fields that the keys of `record` may name."""
    keys = list(record)[:_MAX_INSPECTED_KEY_COUNT]
    return len({candidate.field for key in keys for candidate in parse_header(key).candidates} & _CAR_FIELDS)
