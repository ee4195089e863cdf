"""Writes batches of a query's result as Parquet, CSV or xlsx."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, json, parquet

from carprice.core.errors import CarpriceError
from carprice.core.escaping import escape_spreadsheet_cell
from carprice.db.arrow_query import ArrowQuery, ResultColumn

XLSX_MAX_ROW_COUNT = 1_048_575  # below the header
XLSX_MAX_CELL_CHARACTERS = 32_767
XLSX_CHUNK_ROW_COUNT = 2_000  # limits the number of Python objects
XLSX_COLUMN_WIDTH = 19  # fits a timestamp
# Matches every cell that `escape_spreadsheet_cell` changes, so that Python sees only a few.
_MAY_NEED_ESCAPING = r"^ *[-+=@]|[^\pL\pM\pN\pP\pS ]"


class ExportWriter(ABC):
    """Writes one file, which is complete after a `with` block that raises no exception."""

    max_row_count: ClassVar[int | None] = None

    def __init__(self, path: Path, query: ArrowQuery) -> None:
        self.row_count = 0
        self._columns = query.columns
        self._open_file(path, query.schema)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_details: object) -> None:
        self._close_file(is_complete=exception_type is None)

    def write_batch(self, batch: pa.Table) -> None:
        self._write_rows(batch)
        self.row_count += len(batch)

    @abstractmethod
    def _open_file(self, path: Path, schema: pa.Schema) -> None: ...

    @abstractmethod
    def _write_rows(self, batch: pa.Table) -> None: ...

    @abstractmethod
    def _close_file(self, *, is_complete: bool) -> None: ...


class ParquetWriter(ExportWriter):
    """Writes an array as a list, and JSON with Parquet's JSON type."""

    def _open_file(self, path: Path, schema: pa.Schema) -> None:
        self._schema = pa.schema((column.name, _get_parquet_type(column)) for column in self._columns)
        self._writer = parquet.ParquetWriter(path, self._schema)

    def _write_rows(self, batch: pa.Table) -> None:
        arrays = [
            cells if column.item_type is None else _parse_json_arrays(cells, column.item_type)
            for column, cells in zip(self._columns, batch.columns, strict=True)
        ]
        self._writer.write_table(pa.table(arrays, schema=self._schema))

    def _close_file(self, *, is_complete: bool) -> None:
        self._writer.close()


class CsvWriter(ExportWriter):
    """Writes UTF-8. Text that a spreadsheet would evaluate is prefixed with an apostrophe."""

    def _open_file(self, path: Path, schema: pa.Schema) -> None:
        self._stream = path.open("wb")
        self._stream.write(f"{','.join(schema.names)}\n".encode())
        self._writer = csv.CSVWriter(self._stream, schema, write_options=csv.WriteOptions(include_header=False))

    def _write_rows(self, batch: pa.Table) -> None:
        arrays = [_escape_cells(cells) if cells.type == pa.string() else cells for cells in batch.columns]
        self._writer.write_table(pa.table(arrays, schema=batch.schema))

    def _close_file(self, *, is_complete: bool) -> None:
        with self._stream:
            self._writer.close()


class XlsxWriter(ExportWriter):
    """Writes one worksheet. Text has the string type, so it is never a formula or a link. Timestamps are in UTC."""

    max_row_count = XLSX_MAX_ROW_COUNT

    def _open_file(self, path: Path, schema: pa.Schema) -> None:
        from xlsxwriter import Workbook

        # The rows are buffered beside the output, since the system's temporary directory may be in memory.
        self._buffer_directory = TemporaryDirectory(prefix=path.name, dir=path.parent)
        options = {"constant_memory": True, "tmpdir": self._buffer_directory.name, "nan_inf_to_errors": True}
        self._workbook = Workbook(path, options | {"remove_timezone": True, "use_zip64": True})
        self._sheet = self._workbook.add_worksheet()
        self._sheet.freeze_panes(1, 0)
        self._sheet.set_column(0, len(schema) - 1, XLSX_COLUMN_WIDTH)
        self._sheet.write_row(0, 0, schema.names, self._workbook.add_format({"bold": True}))
        self._literal_format = self._workbook.add_format({"quote_prefix": True})
        self._cell_writers = [self._select_cell_writer(dtype) for dtype in schema.types]

    def _select_cell_writer(self, dtype: pa.DataType) -> Callable[[int, int, Any], object]:
        if pa.types.is_temporal(dtype):
            pattern = "yyyy-mm-dd" if pa.types.is_date(dtype) else "yyyy-mm-dd hh:mm:ss"
            return partial(self._sheet.write_datetime, cell_format=self._workbook.add_format({"num_format": pattern}))
        if pa.types.is_string(dtype):
            return self._write_text
        return self._sheet.write_boolean if pa.types.is_boolean(dtype) else self._sheet.write_number

    def _write_text(self, row_index: int, column_index: int, text: str) -> None:
        if len(text) > XLSX_MAX_CELL_CHARACTERS:
            raise CarpriceError(
                f"{self._columns[column_index].name} has {len(text):,} characters in row {row_index:,}, and an xlsx "
                f"cell holds at most {XLSX_MAX_CELL_CHARACTERS:,}. Export it to Parquet or CSV."
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # The library takes such a string for its own rich-text XML, and would write it unescaped.
            self._sheet.write_rich_string(row_index, column_index, text[0], text[1], text[2:])
            return
        # The quote prefix keeps the cell text after a user edits it.
        cell_format = self._literal_format if text.lstrip().startswith(("=", "+", "-", "@")) else None
        self._sheet.write_string(row_index, column_index, text, cell_format)

    def _write_rows(self, batch: pa.Table) -> None:
        row_index = self.row_count
        for chunk in batch.to_batches(XLSX_CHUNK_ROW_COUNT):
            for row in zip(*(cells.to_pylist() for cells in chunk.columns), strict=True):
                row_index += 1
                for column_index, cell in enumerate(row):
                    if cell is not None:
                        self._cell_writers[column_index](row_index, column_index, cell)

    def _close_file(self, *, is_complete: bool) -> None:
        from xlsxwriter.exceptions import FileCreateError

        with self._buffer_directory:
            try:
                if is_complete:  # this compresses every row, which would delay an interrupt
                    self._workbook.close()
            except FileCreateError as error:
                raise error.args[0] from None  # the OSError that it wraps


WRITERS: dict[str, type[ExportWriter]] = {".parquet": ParquetWriter, ".csv": CsvWriter, ".xlsx": XlsxWriter}


def _get_parquet_type(column: ResultColumn) -> pa.DataType:
    if column.item_type is not None:
        return pa.list_(column.item_type)
    return pa.json_() if column.is_json else column.arrow_type


def _parse_json_arrays(cells: pa.ChunkedArray, item_type: pa.DataType) -> pa.ChunkedArray:
    """Convert JSON arrays to Arrow lists, by parsing each distinct one as a line of a JSON Lines document."""
    encoded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
    lines = pc.binary_join_element_wise('{"items":', encoded.dictionary.fill_null("null"), "}", "")
    document = "\n".join(lines.to_pylist()).encode()
    table = json.read_json(
        pa.BufferReader(document),
        json.ReadOptions(use_threads=False, block_size=len(document) + 1),
        json.ParseOptions(explicit_schema=pa.schema([("items", pa.list_(item_type))])),
    )
    return table["items"].take(encoded.indices)


def _escape_cells(cells: pa.ChunkedArray) -> pa.Array:
    encoded = cells.combine_chunks().dictionary_encode()
    is_candidate = pc.match_substring_regex(encoded.dictionary, _MAY_NEED_ESCAPING)
    escaped = pa.array(map(escape_spreadsheet_cell, encoded.dictionary.filter(is_candidate).to_pylist()), pa.string())
    return pc.replace_with_mask(encoded.dictionary, is_candidate, escaped).take(encoded.indices)
