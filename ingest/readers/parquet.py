"""Streams Parquet files."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from carprice.ingest.readers import limits
from carprice.ingest.readers.batches import build_records
from carprice.ingest.readers.encoding import Opener
from carprice.ingest.readers.header_detection import make_unique_names
from carprice.ingest.readers.nested_records import format_value
from carprice.ingest.records import Records


def read_parquet(open_bytes: Opener) -> Iterator[Records]:
    """Yield the file's rows as text, with one column per struct field. Line numbers count rows from 1."""
    first_line = 1
    with open_bytes() as stream:
        for batch in ParquetFile(stream).iter_batches(limits.BATCH_ROWS):
            table = pa.Table.from_batches([batch])
            while any(pa.types.is_struct(field.type) for field in table.schema):
                table = table.flatten()
            columns = [_convert_to_text(column) for column in table.columns]
            cells = pa.table(columns, names=make_unique_names(table.column_names))
            yield build_records(cells, np.arange(first_line, first_line + len(cells)), [])
            first_line += len(cells)


def _convert_to_text(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    if pa.types.is_nested(column.type):
        return pa.array([None if value is None else format_value(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        return pa.array([value and value.decode(errors="replace") for value in column.to_pylist()], pa.string())
    return pc.cast(column, pa.string())
