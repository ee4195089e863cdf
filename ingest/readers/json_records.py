"""Reads JSON documents and JSON Lines."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any, Literal

from carprice.core.errors import CarpriceError
from carprice.ingest.readers import limits
from carprice.ingest.readers.batches import build_truncation_reject, read_rows
from carprice.ingest.readers.feed_timestamps import find_feed_timestamp, is_feed_term
from carprice.ingest.readers.header_detection import detect_header
from carprice.ingest.readers.nested_records import (
    JSON_DECODER,
    batch_records,
    count_car_fields,
    flatten_record,
    format_value,
    remove_surrogates,
)
from carprice.ingest.records import Records, Reject, RejectCode

_MIN_CAR_FIELDS = 3  # an object with this many is a car, not an envelope
_MIN_LIST_ITEM_FIELDS = 2
_MIN_SHARE_OF_BEST_FIELD_COUNT = 0.7
_SAMPLE_LINE_COUNT = 20


def detect_json_format(sample: str) -> Literal["lines", "document"] | None:
    """Return whether `sample` starts JSON Lines or a JSON document, or None if it is not JSON."""
    first_lines = sample.split("\n", _SAMPLE_LINE_COUNT)[:_SAMPLE_LINE_COUNT]
    lines = [line for line in map(str.strip, first_lines) if not _is_ignored_line(line)]
    if not lines or not lines[0].startswith(("{", "[")) or lines[0][1:].lstrip()[:1] not in ("", *'"{[]}'):
        return None
    has_object_per_line = len(lines) > 1 and lines[0][0] == lines[1][0] == "{"
    return "lines" if has_object_per_line and not _is_envelope(lines[0]) else "document"


def _is_ignored_line(line: str) -> bool:
    """Return whether `line` is blank, a code fence or a comment."""
    return not line or line.startswith(("```", "//"))


def _is_envelope(line: str) -> bool:
    """Return whether `line` opens an object that continues on the next line, or contains a page of records."""
    try:
        document, _ = JSON_DECODER.raw_decode(line)
    except json.JSONDecodeError as error:
        return error.pos == len(line) and line.endswith(("[", ",", ":"))
    return _find_records(document) != [document] and count_car_fields(flatten_record(document)) < _MIN_CAR_FIELDS


def read_json_lines(stream: IO[str]) -> Iterator[Records]:
    """Yield batches of one record per line. A line that is not a JSON object is a reject."""
    return batch_records(_iterate_line_records(stream))


def _iterate_line_records(stream: IO[str]) -> Iterator[tuple[int, Any]]:
    lines = iter(lambda: stream.readline(limits.MAX_LINE_CHARACTERS + 1), "")
    for line_number, line in enumerate(lines, 1):
        if len(line) > limits.MAX_LINE_CHARACTERS:
            raise limits.build_size_error(f"line {line_number}", limits.MAX_LINE_CHARACTERS, "Write one car per line.")
        text = line.strip()
        if _is_ignored_line(text):
            continue
        try:
            record = JSON_DECODER.decode(text.removesuffix(","))
        except json.JSONDecodeError as error:
            if line.endswith("\n"):
                record = Reject(line_number, f"it is not JSON: {error.msg}", {}, RejectCode.MALFORMED)
            else:
                record = build_truncation_reject(line_number, {})
        yield line_number, record


def read_json(stream: IO[str], market_code: str | None) -> Iterator[Records]:
    """Yield batches of the records in a JSON document, with the timestamp of its envelope."""
    content = stream.read(limits.MAX_JSON_CHARACTERS + 1)
    if len(content) > limits.MAX_JSON_CHARACTERS:
        raise limits.build_size_error("this JSON document", limits.MAX_JSON_CHARACTERS, "Save it as JSON Lines.")
    try:
        documents = list(_iterate_documents(content))
    except json.JSONDecodeError as error:
        raise CarpriceError(f"line {error.lineno}: it is not valid JSON ({error.msg}). It may be truncated.") from None
    records = [record for document in documents for record in _find_records(document)]
    if records and all(isinstance(record, list) for record in records):
        rows = [[_format_cell(cell) for cell in record] for record in records]
        return read_rows(enumerate(rows, 1), detect_header(rows[:5]))
    record_ids = set(map(id, records))
    metadata = (member for document in documents for member in _iterate_metadata(document, record_ids))
    stated_at = find_feed_timestamp(metadata, market_code)
    return (replace(batch, stated_at=stated_at) for batch in batch_records(enumerate(records, 1)))


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    return remove_surrogates(format_value(value)) or ""


def _iterate_metadata(value: Any, record_ids: set[int]) -> Iterator[tuple[str, str]]:
    """Yield the names and text values of an envelope, outside its records and lists."""
    if isinstance(value, dict) and id(value) not in record_ids:
        for name, member in value.items():
            if isinstance(member, str):
                yield name, member
            elif is_feed_term(name, "metadata"):
                yield from _iterate_metadata(member, record_ids)


def _iterate_documents(content: str) -> Iterator[Any]:
    """Yield each top-level value of `content`. A scraper that appends to its output file writes several."""
    content = content.strip().removesuffix("```").rstrip()
    offset = min(index for index in (content.find("{"), content.find("[")) if index >= 0)
    while offset < len(content):
        document, offset = JSON_DECODER.raw_decode(content, offset)
        yield document
        while offset < len(content) and content[offset] in ", \n\t":
            offset += 1


def _find_records(document: Any) -> list[Any]:
    """Return the records of a list, of an API response, or of any `orient` of pandas' `to_json`."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [dict(zip(map(str, document["columns"]), row, strict=False)) for row in document["data"]]
    values = list(document.values())
    field_count = count_car_fields(document)
    if field_count > 1:
        if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
            return [{name: column[row] for name, column in document.items()} for row in values[0]]
        if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) and count_car_fields(value) >= _MIN_CAR_FIELDS for value in values):
        return values

    record_lists = [records for records in map(_find_records, values) if records and isinstance(records[0], dict)]
    field_counts = [count_car_fields(flatten_record(records[0])) for records in record_lists]
    max_field_count = max(field_counts, default=0)
    if max_field_count < _MIN_LIST_ITEM_FIELDS or field_count >= max(max_field_count, _MIN_CAR_FIELDS):
        return [document]
    min_field_count = max(_MIN_LIST_ITEM_FIELDS, max_field_count * _MIN_SHARE_OF_BEST_FIELD_COUNT)
    car_lists = (records for records, count in zip(record_lists, field_counts, strict=True) if count >= min_field_count)
    return [record for records in car_lists for record in records]
