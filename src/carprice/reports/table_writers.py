"""Writes rows as an aligned table, CSV or JSON."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, TextIO

from carprice.core.escaping import escape_json_control_characters, escape_spreadsheet_cell, replace_control_characters

Rows = Iterable[Sequence[Any]]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def write_rows(
    column_names: Sequence[str], rows: Rows, output_format: Format = Format.table, output: TextIO | None = None
) -> None:
    """Write `rows` to `output`, by default standard output. CSV and JSON are streamed."""
    writers = {Format.table: _write_table, Format.csv: _write_csv, Format.json: _write_json}
    writers[output_format](column_names, rows, output or sys.stdout)


def deduplicate_names(names: Iterable[str], reserved_names: Iterable[str] = ()) -> list[str]:
    """Append a number to each repeated or reserved name, since JSON and CSV readers drop duplicate columns."""
    used_names = set(reserved_names)
    unique_names = []
    for name in names:
        candidate = name
        suffix = 1
        while candidate in used_names:
            suffix += 1
            candidate = f"{name}_{suffix}"
        used_names.add(candidate)
        unique_names.append(candidate)
    return unique_names


def _write_table(column_names: Sequence[str], rows: Rows, output: TextIO) -> None:
    rows = list(rows)
    is_numeric = [any(_is_number(row[index]) for row in rows) for index in range(len(column_names))]
    lines = [[replace_control_characters(_format_table_cell(cell)) for cell in row] for row in [column_names, *rows]]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        padded_cells = (
            cell.rjust(width) if align_right else cell.ljust(width)
            for cell, width, align_right in zip(line, widths, is_numeric, strict=True)
        )
        output.write("  ".join(padded_cells).rstrip() + "\n")


def _write_csv(column_names: Sequence[str], rows: Rows, output: TextIO) -> None:
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_format_csv_cell, column_names))
    writer.writerows(map(_format_csv_cell, row) for row in rows)


def _write_json(column_names: Sequence[str], rows: Rows, output: TextIO) -> None:
    keys = deduplicate_names(column_names)
    encoder = json.JSONEncoder(default=_convert_to_json_value, ensure_ascii=False)
    separator = "["
    for row in rows:
        cells = (None if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in row)
        encoded = encoder.encode(dict(zip(keys, cells, strict=True)))
        output.write(f"{separator}\n{escape_json_control_characters(encoded)}")
        separator = ","
    output.write("[]\n" if separator == "[" else "\n]\n")


def _format_csv_cell(cell: Any) -> Any:
    if isinstance(cell, str):
        return escape_spreadsheet_cell(cell)
    return escape_spreadsheet_cell(_format_text(cell)) if isinstance(cell, bool | dict | list) else cell


def _format_table_cell(cell: Any) -> str:
    if isinstance(cell, datetime):
        return cell.strftime("%Y-%m-%d %H:%M")
    return f"{cell:.10g}" if isinstance(cell, float) else _format_text(cell)


def _format_text(cell: Any) -> str:
    if isinstance(cell, bool | dict | list):
        return json.dumps(cell, default=_convert_to_json_value, ensure_ascii=False)
    return "" if cell is None else str(cell)


def _is_number(cell: Any) -> bool:
    return isinstance(cell, int | float | Decimal) and not isinstance(cell, bool)


def _convert_to_json_value(cell: Any) -> Any:
    if isinstance(cell, Decimal):
        if not cell.is_finite():
            return None
        return int(cell) if cell == cell.to_integral_value() else float(cell)
    if isinstance(cell, memoryview):
        return cell.hex()
    return cell.isoformat() if isinstance(cell, date) else str(cell)
