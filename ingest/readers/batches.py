"""Builds `Records` batches from rows of text, for every tabular format."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.core.errors import CarpriceError
from carprice.ingest.readers import limits
from carprice.ingest.readers.header_detection import Row, TableHeader, count_nonblank_cells
from carprice.ingest.readers.unsplit_rows import repair_unsplit_rows
from carprice.ingest.records import Records, Reject, RejectCode


class NoTableError(CarpriceError):
    """The text lists no cars. Such a member of an archive is skipped."""


@dataclass(frozen=True)
class SourceTable:
    """One table of a file."""

    name: str | None  # of the sheet or the archive member
    batches: Iterator[Records]


def read_rows(numbered_rows: Iterable[tuple[int, Row]], header: TableHeader) -> Iterator[Records]:
    """Yield batches of the rows below `header`. Each item of `numbered_rows` is a line number and its cells."""
    data_rows = islice(numbered_rows, header.data_start_index, None)
    width = len(header.names)
    while batch := list(islice(data_rows, limits.BATCH_ROWS)):
        rows = []
        lines = []
        rejects = []
        for line, row in batch:
            resized_row = row if len(row) == width else resize_row(row, width)
            if resized_row:
                rows.append(resized_row)
                lines.append(line)
            else:
                rejects.append(build_wide_row_reject(line, row, header.names))
        cells = build_text_table(rows, header.names)
        cells, remaining_lines, unsplit_rejects = repair_unsplit_rows(cells, np.array(lines, np.int64))
        yield build_records(cells, remaining_lines, rejects + unsplit_rejects)


def build_records(cells: pa.Table, lines: np.ndarray, rejects: list[Reject]) -> Records:
    """Return a batch without the blank rows of `cells`, or raise if a cell is too large.

    `lines` has shape (n_rows,).
    """
    blank_indices = np.arange(cells.num_rows)
    for name, column in zip(cells.column_names, cells.columns, strict=True):
        _check_cell_sizes(name, column, lines)
        if len(blank_indices):
            candidates = column if len(blank_indices) == len(column) else column.take(blank_indices)
            is_blank = pc.or_(pc.equal(candidates, ""), pc.utf8_is_space(candidates)).fill_null(True)
            blank_indices = blank_indices[is_blank.to_numpy()]
    if len(blank_indices):
        indices = np.delete(np.arange(cells.num_rows), blank_indices)
        return Records(cells.take(indices), lines[indices], rejects)
    return Records(cells, lines, rejects)


def _check_cell_sizes(name: str, column: pa.ChunkedArray, lines: np.ndarray) -> None:
    if column.nbytes <= limits.MAX_CELL_BYTES:
        return
    lengths = pc.binary_length(column)
    if (pc.max(lengths).as_py() or 0) > limits.MAX_CELL_BYTES:
        subject = f'line {lines[np.nanargmax(lengths.to_numpy())]}: the cell in column "{name}"'
        raise limits.build_size_error(subject, limits.MAX_CELL_BYTES, "Check the file's quotes.")


def resize_row(row: Row, width: int) -> list[str] | None:
    """Pad or trim `row` to `width` cells. Return None if trimming would lose a value."""
    if count_nonblank_cells(row[width:]):
        return None
    padding = [""] * (width - len(row))
    return [*row[:width], *padding]


def build_wide_row_reject(line: int, row: Row, names: list[str]) -> Reject:
    reason = f"it has {len(row)} cells where the header has {len(names)}"
    return Reject(line, reason, dict(zip(names, row, strict=False)), RejectCode.MALFORMED)


def build_truncation_reject(line: int, record: dict[str, str]) -> Reject:
    return Reject(line, "the file is truncated in this row", record, RejectCode.TRUNCATED)


def build_text_table(rows: Sequence[Row], names: list[str]) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return pa.table([pa.array(column, pa.string()) for column in columns], names=names)
