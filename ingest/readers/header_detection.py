"""Finds a table's header below any title rows, and makes its column names unique."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

from carprice.core.errors import CarpriceError
from carprice.ingest.readers import limits
from carprice.ingest.schema_inference.headers import LOW_CONFIDENCE, is_unit, parse_header

HEADER_SEARCH_ROW_COUNT = 40
_MAX_SCORED_CELL_COUNT = 200
_MAX_NAME_LENGTH = 59
_CONCLUSIVE_NAME_COUNT = 4  # a row with this many recognized names is a header, whatever its other cells are
_NUMBER = re.compile(r"\W*\d[\d\W]*\w{0,5}")
_EMBEDDED_NUMBER = re.compile(r"(?<!\d)(?!1?00)\d{3}|\d,000")  # not the "l/100km" or "('000)" of a unit

Row = Sequence[str]


@dataclass(frozen=True)
class TableHeader:
    names: list[str]
    data_start_index: int  # the index of the first data row
    recognized_count: int  # the number of names that are in the vocabulary

    @property
    def is_recognized(self) -> bool:
        return self.recognized_count >= min(_CONCLUSIVE_NAME_COUNT, max(2, len(self.names) / 4))


def detect_header(rows: Sequence[Row]) -> TableHeader:
    """Return the row with the most recognized names, or else the first full row.

    If that row is data, the table has no header and the names are generated.
    """
    cell_counts = [count_nonblank_cells(row) for row in rows]
    max_cell_count = max(cell_counts, default=0)
    if not max_cell_count:
        return TableHeader([], len(rows), 0)
    is_full = [cell_count > max_cell_count / 2 for cell_count in cell_counts]
    first_full_index = is_full.index(True)
    data_indices = (index for index in range(first_full_index, len(rows)) if _is_data_row(rows[index]))
    first_data_index = next(data_indices, first_full_index + 3)

    scores = [_count_recognized_names(row) for row in rows[: first_data_index + 1]]
    header_index = max(range(len(scores)), key=lambda index: (scores[index], is_full[index], -index))
    is_data = header_index == first_data_index and scores[header_index] < cell_counts[header_index] / 3
    if scores[header_index] < 2 or is_data:
        header_index = first_full_index
        if header_index == first_data_index:
            return TableHeader(make_unique_names([""] * max(map(len, rows))), header_index, 0)

    names = list(rows[header_index])
    data_start_index = header_index + 1
    if data_start_index < len(rows) and _is_unit_row(rows[data_start_index]):
        units = chain(map(str.strip, rows[data_start_index]), repeat(""))
        names = [f"{name} ({unit})" if unit else name for name, unit in zip(names, units, strict=False)]
        data_start_index += 1
    return TableHeader(make_unique_names(names), data_start_index, scores[header_index])


def make_unique_names(names: Iterable[str]) -> list[str]:
    """Normalize the whitespace of `names`, name the blank ones by position, and number the duplicates."""
    unique_names: dict[str, None] = {}
    for position, raw_name in enumerate(names, 1):
        if position > limits.MAX_COLUMN_COUNT:
            raise CarpriceError(f"it has over {limits.MAX_COLUMN_COUNT:,} columns. Keep those that describe the cars.")
        name = " ".join(raw_name.replace("\0", "").replace("\ufeff", "").split()) or f"column {position}"
        candidate = name
        occurrence = 1
        while candidate in unique_names:
            occurrence += 1
            candidate = f"{name} ({occurrence})"
        unique_names[candidate] = None
    return list(unique_names)


def count_nonblank_cells(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _count_recognized_names(row: Row) -> int:
    cells = {
        cell
        for cell in row[:_MAX_SCORED_CELL_COUNT]
        if 0 < len(cell) <= _MAX_NAME_LENGTH and not _NUMBER.fullmatch(cell)
    }
    cells_with_numbers = {cell for cell in cells if _EMBEDDED_NUMBER.search(cell)}
    count = sum(
        any(candidate.confidence > LOW_CONFIDENCE for candidate in parse_header(cell).candidates)
        for cell in cells - cells_with_numbers
    )
    if count >= _CONCLUSIVE_NAME_COUNT:
        return count
    # Without this penalty, a classified ad would score as a header: "Vitz, an 2008, auto, 67,000 km".
    return max(count - len(cells_with_numbers), 0)


def _is_data_row(row: Row) -> bool:
    numbers = [cell.strip() for cell in row if _NUMBER.fullmatch(cell.strip())]
    # pandas names the columns of a headerless frame 0, 1, 2...
    is_column_numbering = len(numbers) > 2 and numbers == [str(index) for index in range(len(numbers))]
    return len(numbers) >= max(2, count_nonblank_cells(row) / 4) and not is_column_numbering


def _is_unit_row(row: Row) -> bool:
    cells = [cell for cell in row if re.search(r"[^\s-]", cell)]
    return bool(cells) and not any(map(_NUMBER.fullmatch, cells)) and sum(map(is_unit, cells)) > len(cells) / 2
