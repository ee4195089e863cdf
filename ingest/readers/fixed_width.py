"""Reads plain-text tables whose columns are aligned with spaces or divided by vertical bars."""

import re
from collections.abc import Callable, Iterator

from carprice.ingest.readers.batches import read_rows
from carprice.ingest.readers.header_detection import HEADER_SEARCH_ROW_COUNT, Row, TableHeader, detect_header
from carprice.ingest.records import Records

LineSplitter = Callable[[str], Row]

# A blank line, a horizontal rule, a code fence, or psql's row count.
_DECORATION_LINE = re.compile(r"[\s|+:=_─-╿-]*|```\w*|\(\d+ rows?\)")
_VERTICAL_BAR = re.compile(r"[|│┃]")
_CELL = re.compile(r"\S+(?: \S+)*")


def detect_fixed_width_header(sample: str) -> tuple[TableHeader, LineSplitter]:
    """Return the best header of `sample`, and the function that splits its lines into cells."""
    lines = [line for _, line in _get_content_lines(sample)[:HEADER_SEARCH_ROW_COUNT]]
    splitters: list[LineSplitter] = [_split_at_bars, _split_at_gaps, str.split]
    candidates = [(detect_header([split_line(line) for line in lines]), split_line) for split_line in splitters]
    # Single spaces also separate the words of prose, so they are delimiters only if all rows have equal width.
    header, _ = candidates[-1]
    if any(len(line.split()) != len(header.names) for line in lines[header.data_start_index :]):
        candidates.pop()
    return max(candidates, key=lambda candidate: candidate[0].recognized_count)


def read_fixed_width(text: str, header: TableHeader, split_line: LineSplitter) -> Iterator[Records]:
    """Yield the rows of `text`. `header` and `split_line` come from `detect_fixed_width_header`."""
    lines = _get_content_lines(text)
    _, header_line = lines[header.data_start_index - 1]
    header_spans = [cell.span() for cell in _CELL.finditer(header_line.expandtabs())]

    def split_row(line: str) -> Row:
        cells = split_line(line)
        has_blank_cells = split_line is _split_at_gaps and len(cells) < len(header_spans)
        return _split_by_position(line, header_spans) if has_blank_cells else cells

    return read_rows(((line_number, split_row(line)) for line_number, line in lines), header)


def _get_content_lines(text: str) -> list[tuple[int, str]]:
    """Return the line number and text of each line that is not decoration."""
    lines = text.replace("\xa0", " ").split("\n")
    return [(line_number, line) for line_number, line in enumerate(lines, 1) if not _DECORATION_LINE.fullmatch(line)]


def _split_at_bars(line: str) -> Row:
    return [cell.strip() for cell in _VERTICAL_BAR.split(re.sub(r"^\s*[|│┃]|[|│┃]\s*$", "", line))]


def _split_at_gaps(line: str) -> Row:
    """Split `line` at tabs and at runs of two or more spaces."""
    return _CELL.findall(line)


def _split_by_position(line: str, header_spans: list[tuple[int, int]]) -> Row:
    """Assign each value of `line` to the header whose character span it overlaps most."""
    cells: list[list[str]] = [[] for _ in header_spans]
    for match in _CELL.finditer(line.expandtabs()):
        overlaps = [min(end, match.end()) - max(start, match.start()) for start, end in header_spans]
        cells[overlaps.index(max(overlaps))].append(match[0])
    return [" ".join(values) for values in cells]
