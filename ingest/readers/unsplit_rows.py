"""Splits rows that arrive in their first cell: lines with another delimiter, or lines pasted into a spreadsheet."""

import csv
import io
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.records import Reject, RejectCode

DELIMITERS = ",;\t|"
_MIN_CELL_COUNT = 3
_REFERENCE_ROW_COUNT = 50
_DIGIT = re.compile(r"\d")


def split_at_best_delimiter(text: str) -> list[str]:
    """Split `text` at the delimiter that gives the most cells. Spaces around the cells are kept."""
    try:
        splits = [next(csv.reader(io.StringIO(text), delimiter=delimiter), []) for delimiter in DELIMITERS]
    except csv.Error:
        return [text]
    return max(splits, key=len)


def repair_unsplit_rows(
    cells: pa.Table, lines: np.ndarray, delimiter: str = ","
) -> tuple[pa.Table, np.ndarray, list[Reject]]:
    """Split each unsplit row of `cells` that fits the header, and reject the others.

    `lines` has shape (n_rows,), and `delimiter` is the one that produced `cells`.
    Return the remaining cells, their line numbers and the rejects.
    """
    unsplit_rows = _find_unsplit_rows(cells, delimiter)
    if not unsplit_rows:
        return cells, lines, []
    names = cells.column_names
    other_indices = np.delete(np.arange(cells.num_rows), list(unsplit_rows))
    numeric_columns = _find_numeric_columns(cells.take(other_indices[:_REFERENCE_ROW_COUNT]))
    repaired_rows = {}
    rejects = []
    for index, row in unsplit_rows.items():
        record = dict(zip(names, map(str.strip, row), strict=False))
        if _matches_columns(row, len(names), numeric_columns):
            repaired_rows[index] = record
        else:
            reason = f"its {len(row)} values are not split into cells, and do not match the {len(names)} columns"
            rejects.append(Reject(int(lines[index]), reason, record, RejectCode.MALFORMED))
    repaired_cells = pa.Table.from_pylist(list(repaired_rows.values()), cells.schema)
    indices = np.concatenate([other_indices, np.fromiter(repaired_rows, np.int64)])
    order = np.argsort(indices)
    return pa.concat_tables([cells.take(other_indices), repaired_cells]).take(order), lines[indices[order]], rejects


def _find_unsplit_rows(cells: pa.Table, delimiter: str) -> dict[int, list[str]]:
    """Return the values of each unsplit row, by row index."""
    width = cells.num_columns
    if width < _MIN_CELL_COUNT:
        return {}
    # A decimal comma may split such a line into further cells, but the second half of the row stays empty.
    indices = np.arange(cells.num_rows)
    for column in reversed(cells.columns[(width + 1) // 2 :]):
        remaining = column if len(indices) == len(column) else column.take(indices)
        indices = indices[pc.equal(remaining, "").to_numpy()]
        if not len(indices):
            return {}
    indices = indices[pc.match_substring_regex(cells.column(0).take(indices), f"[{DELIMITERS}]").to_numpy()]
    unsplit_rows = {}
    for index, record in zip(indices.tolist(), cells.take(indices).to_pylist(), strict=True):
        first_cell, *other_cells = record.values()
        text = delimiter.join([first_cell, *other_cells]).rstrip(delimiter) if any(other_cells) else first_cell
        row = split_at_best_delimiter(text)
        min_cell_count = width if any(other_cells) else max(_MIN_CELL_COUNT, width / 2)
        if len(row) >= min_cell_count and _DIGIT.search(text):
            unsplit_rows[index] = row
    return unsplit_rows


def _find_numeric_columns(cells: pa.Table) -> list[int]:
    """Return the indices of the columns that have values, each with a digit."""
    values_by_column = (list(filter(None, column.to_pylist())) for column in cells.columns)
    return [index for index, values in enumerate(values_by_column) if values and all(map(_DIGIT.search, values))]


def _matches_columns(row: Sequence[str], width: int, numeric_columns: list[int]) -> bool:
    """Return whether `row` has one value per column, with a digit in each of `numeric_columns` that it fills."""
    if len(row) < width or any(row[width:]):
        return False
    # Mixed spacing is prose, where "40,000 miles, $9,500" is not four values.
    if len({cell.startswith(" ") for cell in row[1:] if cell}) > 1:
        return False
    return all(_DIGIT.search(row[index]) for index in numeric_columns if row[index].strip())
