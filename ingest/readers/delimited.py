"""Streams CSV and other delimited text through Arrow's parser."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from carprice.core.errors import CarpriceError
from carprice.ingest.parsing.text_column import get_string_buffers
from carprice.ingest.readers import limits
from carprice.ingest.readers.batches import (
    build_records,
    build_text_table,
    build_truncation_reject,
    build_wide_row_reject,
    resize_row,
)
from carprice.ingest.readers.header_detection import (
    HEADER_SEARCH_ROW_COUNT,
    TableHeader,
    detect_header,
    make_unique_names,
)
from carprice.ingest.readers.unsplit_rows import DELIMITERS, repair_unsplit_rows, split_at_best_delimiter
from carprice.ingest.records import Records

_MIN_REGULAR_ROW_SHARE = 0.8
_MIN_SPACED_DELIMITER_SHARE = 0.7
_MAX_TRAILING_NEWLINES = 1000
_ANY_DELIMITER = re.compile(f"[{DELIMITERS}]")
_CODE_FENCE = re.compile(r"^```\w*\n?", re.MULTILINE)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: TableHeader
    header_line_count: int  # the number of lines before the first data row
    is_regular: bool  # most rows have as many cells as the header
    has_initial_spaces: bool  # a space follows each delimiter, so Arrow would not see the opening quotes


def detect_dialect(sample: str) -> Dialect:
    """Return the dialect that gives the best header for `sample`, the start of a file."""
    dialects = [
        _build_dialect(sample, delimiter) for delimiter in DELIMITERS if delimiter in sample or delimiter == ","
    ]
    return max(dialects, key=_rank_dialect)


def _rank_dialect(dialect: Dialect) -> tuple[int, bool, int]:
    recognized_count = dialect.header.recognized_count
    return recognized_count if recognized_count > 1 else 0, dialect.is_regular, len(dialect.header.names)


def _build_dialect(sample: str, delimiter: str) -> Dialect:
    numbered_rows = list(islice(_iterate_rows(sample, delimiter), HEADER_SEARCH_ROW_COUNT))
    header = detect_header([row[: limits.MAX_COLUMN_COUNT + 1] for _, row in numbered_rows])
    data_rows = [row for _, row in numbered_rows[header.data_start_index :] if row]
    width_counts = Counter(map(len, data_rows))
    if set(width_counts) == {len(header.names) + 1}:
        # Either each row has a trailing delimiter, or the header has no cell for R's row names.
        has_trailing_delimiter = not any(row[-1] for row in data_rows)
        names = [*header.names, ""] if has_trailing_delimiter else ["", *header.names]
        header = replace(header, names=make_unique_names(names))
    width = len(header.names)
    return Dialect(
        delimiter,
        header,
        header_line_count=numbered_rows[header.data_start_index - 1][0] if header.data_start_index else 0,
        is_regular=width > 1 and width_counts[width] >= _MIN_REGULAR_ROW_SHARE * len(data_rows),
        has_initial_spaces=sample.count(f"{delimiter} ") > _MIN_SPACED_DELIMITER_SHARE * sample.count(delimiter),
    )


def _iterate_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each row's last line, and its cells."""
    csv.field_size_limit(10 * limits.MAX_LINE_CHARACTERS)
    reader = csv.reader(io.StringIO(text.replace("\0", "")), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader)


def read_delimited(stream: IO[str], dialect: Dialect) -> Iterator[Records]:
    """Yield the data rows of `stream`, in a batch of about BATCH_BYTES and then in larger ones."""
    for _ in range(dialect.header_line_count):
        stream.readline(limits.MAX_LINE_CHARACTERS)
    line = dialect.header_line_count + 1
    incomplete_row = ""
    batch_bytes = limits.BATCH_BYTES
    while (chunk := stream.read(batch_bytes)) or incomplete_row:
        batch_bytes = limits.LATER_BATCH_SIZE_FACTOR * limits.BATCH_BYTES
        line_remainder = "" if chunk.endswith("\n") else stream.readline(limits.MAX_LINE_CHARACTERS)
        if len(line_remainder) == limits.MAX_LINE_CHARACTERS:
            line += (incomplete_row + chunk).count("\n")
            raise limits.build_size_error(f"line {line}", limits.MAX_LINE_CHARACTERS, "Check that it is a table.")
        if not chunk or len(incomplete_row) > limits.MAX_LINE_CHARACTERS:
            raise CarpriceError(f"line {line}: a quote is opened and never closed. Close or remove it.")
        block = _ParsedBlock("".join((incomplete_row, chunk, line_remainder)), line, dialect)
        # A quoted cell with line breaks may continue in the next block.
        incomplete_row = block.last_row_text if block.ends_inside_quotes and not block.is_truncated else ""
        line = block.last_row_line if incomplete_row else block.next_line
        yield block.to_records()


class _ParsedBlock:
    """The rows of a block of whole lines. A ragged row has more or fewer cells than the header."""

    def __init__(self, text: str, first_line: int, dialect: Dialect) -> None:
        self._names = dialect.header.names
        self._delimiter = dialect.delimiter
        text = _normalize_for_arrow(text, dialect)
        # Arrow would parse trailing newlines as rows or, after an open quote, as part of a cell.
        tail = text[-_MAX_TRAILING_NEWLINES:]
        newline_count = len(tail) - len(tail.rstrip("\n"))
        buffer = pa.py_buffer(text.encode())
        content = buffer[: len(buffer) - newline_count] or b" "
        self._cells, ragged_rows = _parse_block(content, self._names, self._delimiter)

        line_counts, is_regular = _count_lines_per_row(self._cells, ragged_rows)
        start_lines = first_line + np.cumsum(line_counts) - line_counts
        self._lines = start_lines[is_regular]
        self._ragged_rows_by_line = dict(zip(start_lines[~is_regular].tolist(), ragged_rows.values(), strict=True))

        self.last_row_line = int(start_lines[-1])
        self.next_line = self.last_row_line + int(line_counts[-1]) + max(newline_count - 1, 0)
        self.last_row_text = _get_last_lines(text, len(text) - newline_count, int(line_counts[-1]))
        self.ends_inside_quotes = _ends_inside_quotes(self.last_row_text, self._delimiter)
        is_short = not is_regular[-1] and self._count_values(self.last_row_text) < len(self._names)
        has_content = bool(self.last_row_text.strip(f"{self._delimiter} "))
        self.is_truncated = (self.ends_inside_quotes or is_short) and has_content and "\n" not in self.last_row_text

    def to_records(self) -> Records:
        """Return the block's complete rows in line order, with short rows padded."""
        end_line = self.last_row_line if self.ends_inside_quotes or self.is_truncated else self.next_line
        lines = self._lines[self._lines < end_line]
        cells = self._cells.slice(0, len(lines))
        resized_rows = {}
        rejects = []
        for line, row_text in self._ragged_rows_by_line.items():
            if line >= end_line:
                break
            row = self._split_ragged_row(row_text)
            if resized_row := resize_row(row, len(self._names)):
                resized_rows[line] = resized_row
            else:
                rejects.append(build_wide_row_reject(line, row, self._names))
        if self.is_truncated:
            record = dict(zip(self._names, self._split_row(self.last_row_text), strict=False))
            rejects.append(build_truncation_reject(self.last_row_line, record))
        if resized_rows:
            lines = np.concatenate([lines, list(resized_rows)])
            resized_cells = build_text_table(list(resized_rows.values()), self._names)
            cells = pa.concat_tables([cells, resized_cells]).take(np.argsort(lines))
        cells, lines, unsplit_rejects = repair_unsplit_rows(cells, np.sort(lines), self._delimiter)
        return build_records(cells, lines, rejects + unsplit_rejects)

    def _split_row(self, row_text: str) -> list[str]:
        return next((row for _, row in _iterate_rows(row_text, self._delimiter)), [])

    def _split_ragged_row(self, row_text: str) -> list[str]:
        """Return the cells of `row_text`, or one cell for `repair_unsplit_rows` if it has another delimiter."""
        row = self._split_row(row_text)
        is_short = 1 < len(row) < len(self._names)
        if is_short and _ANY_DELIMITER.search(row[0]) and len(split_at_best_delimiter(row_text)) == len(self._names):
            return [row_text]
        return row

    def _count_values(self, row_text: str) -> int:
        row = self._split_ragged_row(row_text)
        return len(split_at_best_delimiter(row[0]) if len(row) == 1 else row)


def _normalize_for_arrow(text: str, dialect: Dialect) -> str:
    """Remove the spaces before quoted cells, and Markdown code fences."""
    if dialect.has_initial_spaces:
        delimiter = dialect.delimiter
        text = re.sub(rf'(?<=[{delimiter}]) +(?="[^"\n]*(?:""[^"\n]*)*"(?:[{delimiter}]|$))', "", text, flags=re.M)
    return _CODE_FENCE.sub("\n", text) if "`" in text else text


def _parse_block(content: pa.Buffer | bytes, names: list[str], delimiter: str) -> tuple[pa.Table, dict[int, str]]:
    """Return the rows that have one cell per name, and the text of each ragged row by its row index."""
    ragged_rows: dict[int, str] = {}

    def collect_ragged_row(row: arrow_csv.InvalidRow) -> str:
        ragged_rows[row.number - 1] = row.text
        return "skip"

    cells = arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=collect_ragged_row,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return cells, ragged_rows


def _count_lines_per_row(cells: pa.Table, ragged_rows: dict[int, str]) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's line count, and a mask of the rows in `cells`. Both have shape (n_regular + n_ragged,)."""
    line_counts = np.ones(cells.num_rows + len(ragged_rows), np.int64)
    is_regular = np.ones(len(line_counts), bool)
    is_regular[list(ragged_rows)] = False
    line_counts[list(ragged_rows)] += np.array([text.count("\n") for text in ragged_rows.values()], np.int64)
    for column in cells.columns:
        if any(b"\n" in get_string_buffers(chunk)[0] for chunk in column.chunks):
            line_counts[is_regular] += pc.count_substring(column, "\n").to_numpy()
    return line_counts, is_regular


def _get_last_lines(text: str, end_offset: int, line_count: int) -> str:
    """Return `text` from the start of the last `line_count` lines before `end_offset`."""
    offset = end_offset
    for _ in range(line_count):
        offset = text.rfind("\n", 0, offset)
    return text[offset + 1 :]


def _ends_inside_quotes(text: str, delimiter: str) -> bool:
    # A quote is special only at the start of a cell, so the one in 17" wheels is a literal.
    unquoted = re.sub(rf'(?<![^\n{delimiter}])"[^"]*+(?:""[^"]*+)*+"', "x", text)
    return bool(re.search(rf'(?<![^\n{delimiter}])"', unquoted))
