"""Reads Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from itertools import islice
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

from carprice.core.errors import CarpriceError
from carprice.ingest.readers.batches import SourceTable, read_rows
from carprice.ingest.readers.header_detection import HEADER_SEARCH_ROW_COUNT, Row, detect_header

CellRange = tuple[tuple[int, int], tuple[int, int]]  # (top, left), (bottom, right)


def read_workbook(stream: IO[bytes]) -> Iterator[SourceTable]:
    """Yield a table for each visible sheet that has cells."""
    try:
        workbook = CalamineWorkbook.from_filelike(stream)
        for metadata in workbook.sheets_metadata:
            if metadata.visible != SheetVisibleEnum.Visible:
                continue
            sheet, merged_ranges = _load_sheet(workbook, metadata.name)
            if sheet.start:
                first_rows = islice(sheet.iter_rows(), HEADER_SEARCH_ROW_COUNT)
                header = detect_header([list(map(_format_cell, row)) for row in first_rows])
                rows = _iterate_rows(sheet, merged_ranges, sheet.start[1], header.data_start_index)
                yield SourceTable(metadata.name, read_rows(enumerate(rows, 1), header))
    except CalamineError as error:
        advice = "Save it again with no password. Delete stray cells far from the table."
        raise CarpriceError(f"the workbook cannot be read ({error}). {advice}") from None


def _load_sheet(workbook: CalamineWorkbook, name: str) -> tuple[CalamineSheet, list[CellRange]]:
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _iterate_rows(
    sheet: CalamineSheet, merged_ranges: list[CellRange], column_offset: int, data_start_index: int
) -> Iterator[Row]:
    """Yield the rows of `sheet` as text. A vertically merged data cell, such as a make, is repeated in each row."""
    merged_columns_by_row: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in merged_ranges:
        if top >= data_start_index:
            for row_index in range(top + 1, min(bottom, sheet.total_height) + 1):
                merged_columns_by_row.setdefault(row_index, []).append(left - column_offset)
    previous_row: list[str] = []
    for row_index, cells in enumerate(sheet.iter_rows()):
        row = list(map(_format_cell, cells))
        for column_index in merged_columns_by_row.get(row_index, ()):
            if 0 <= column_index < len(row):
                row[column_index] = previous_row[column_index]
        previous_row = row
        yield row


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # Excel's precision, which hides floating-point rounding errors
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
