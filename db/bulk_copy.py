"""Transfers Arrow tables to and from PostgreSQL with COPY."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from io import BytesIO
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from psycopg2.errors import LockNotAvailable
from pyarrow import csv
from sqlalchemy import Connection, text

from carprice.db.arrow_types import CSV_ARROW_TYPES
from carprice.db.binary_decoder import decode_array_row
from carprice.db.binary_encoder import encode_table
from carprice.db.copy_sink import BatchSink
from carprice.db.lock_holders import annotate_lock_timeout
from carprice.db.schema.base import quote_column_names
from carprice.db.temporary_tables import create_temporary_table

if TYPE_CHECKING:
    import pandas as pd

CSV_BLOCK_BYTES = 16 << 20
_ARRAY_ESCAPES = str.maketrans({"\0": "", "\\": "\\\\", '"': '\\"'})


class BinaryCopyWriter:
    """Appends rows to one table. Encoding does not use the connection, so it can overlap the previous write."""

    def __init__(self, connection: Connection, table_name: str) -> None:
        self._connection = connection
        self._table_name = table_name
        with _open_cursor(connection) as cursor:
            cursor.execute(f"SELECT * FROM {table_name} LIMIT 0")
            self._type_oids = {column.name: column.type_code for column in cursor.description}

    def encode(self, rows: pa.Table) -> Callable[[], None]:
        """Encode `rows`, and return a function that sends them to the server."""
        return partial(self._send_chunks, rows.column_names, encode_table(rows, self._type_oids))

    def _send_chunks(self, column_names: list[str], chunks: list[bytes]) -> None:
        remaining_chunks = iter(chunks)
        stream = SimpleNamespace(read=lambda _size: next(remaining_chunks, b""), readline=None)
        statement = f"COPY {self._table_name} ({quote_column_names(column_names)}) FROM STDIN (FORMAT binary)"
        with _open_cursor(self._connection) as cursor:
            cursor.copy_expert(statement, stream)


def copy_rows(connection: Connection, table_name: str, rows: pa.Table) -> None:
    """Append `rows` to the columns of the same names. NaN and infinity become NULL, and NUL characters are removed."""
    if len(rows):
        send_rows = BinaryCopyWriter(connection, table_name).encode(rows)
        send_rows()


@contextmanager
def stage_rows(connection: Connection, rows: pa.Table, *, like: str) -> Iterator[str]:
    """Copy `rows` into a temporary table with the column types of the relation `like`, and yield its name."""
    column_list = quote_column_names(rows.column_names)
    with create_temporary_table(connection, "staged", f"SELECT {column_list} FROM {like} LIMIT 0") as table_name:
        copy_rows(connection, table_name, rows)
        # Without a row count, the planner scans the whole target table to update a few of its rows.
        connection.exec_driver_sql(f'ANALYZE {table_name} ("{rows.column_names[0]}")')
        yield table_name


def read_table(connection: Connection, query: str, parameters: Mapping[str, Any] | None = None) -> pa.Table:
    """Return the result of `query`, with `numeric` as float, and JSON and arrays as text.

    Parameters are written `:name`, as in SQLAlchemy's `text`. Cast one with `CAST(:name AS type)`, not with `::`.
    """
    tables: list[pa.Table] = []
    with _open_cursor(connection) as cursor, ThreadPoolExecutor(1) as executor:
        bound_sql = _bind_parameters(connection, cursor, query, parameters)
        # Cached per connection, because planning a query a second time can take as long as running it.
        schema_cache = connection.info.setdefault("result_schemas", {})
        if query not in schema_cache:
            schema_cache[query] = _fetch_result_schema(cursor, bound_sql)
        schema = schema_cache[query]
        sink = BatchSink(executor, lambda content: tables.append(parse_copy_csv(memoryview(content), schema)))
        cursor.copy_expert(f"COPY ({bound_sql}) TO STDOUT (FORMAT csv)", sink)
        sink.finish()
    return pa.concat_tables(tables) if tables else schema.empty_table()


def read_arrays(
    connection: Connection, query: str, names: Sequence[str], parameters: Mapping[str, Any] | None = None
) -> dict[str, np.ndarray]:
    """Return the columns `names` of `query` as NumPy arrays, several times faster than `read_table`.

    They must be integers, booleans, timestamps or arrays of those, without NULL. Timestamps become microseconds since
    1970, and arrays are flattened. The server builds the result in memory, so it must be below 1 GB.
    A query without rows gives an empty dictionary.
    """
    aggregates = ", ".join(f"array_agg({name})" for name in names)
    output = BytesIO()
    with _open_cursor(connection) as cursor:
        bound_sql = _bind_parameters(connection, cursor, query, parameters)
        cursor.copy_expert(f"COPY (SELECT {aggregates} FROM ({bound_sql}) AS result) TO STDOUT (FORMAT binary)", output)
    arrays = zip(names, decode_array_row(output.getbuffer()), strict=True)
    return {name: array for name, array in arrays if array is not None}


def read_frame(connection: Connection, query: str, parameters: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Return the result of `read_table` as a DataFrame."""
    return read_table(connection, query, parameters).to_pandas()


def format_array(column: pa.Array | pa.ChunkedArray) -> str:
    """Format the texts or numbers of `column` as an array literal, without NUL characters."""
    elements = (
        "NULL" if value is None else f'"{str(value).translate(_ARRAY_ESCAPES)}"' for value in column.to_pylist()
    )
    return "{" + ",".join(elements) + "}"


def format_id_array(ids: np.ndarray) -> str:
    """Format the sorted, distinct `ids` as a bigint[] literal, which PostgreSQL parses faster than ARRAY[...]."""
    return "{" + ",".join(map(str, sort_distinct(ids).tolist())) + "}"


def sort_distinct(values: np.ndarray) -> np.ndarray:
    """Return the sorted, distinct `values`. `np.unique` hashes integers first, which takes many times as long."""
    values = np.sort(values, axis=None)
    return np.delete(values, np.flatnonzero(values[1:] == values[:-1]))


@contextmanager
def _open_cursor(connection: Connection) -> Iterator[Any]:
    # SQLAlchemy does not see statements on a driver cursor, and commits only a transaction that it has begun.
    if not connection.in_transaction():
        connection.begin()
    try:
        with closing(connection.connection.cursor()) as cursor:
            yield cursor
    except LockNotAvailable as error:
        annotate_lock_timeout(connection.engine, error)
        raise


def _bind_parameters(connection: Connection, cursor: Any, query: str, parameters: Mapping[str, Any] | None) -> str:
    return str(cursor.mogrify(str(text(query).compile(connection)), parameters or {}).decode())


def _fetch_result_schema(cursor: Any, bound_sql: str) -> pa.Schema:
    cursor.execute(f"SELECT * FROM ({bound_sql}) AS described LIMIT 0")
    return pa.schema((column.name, CSV_ARROW_TYPES.get(column.type_code, pa.string())) for column in cursor.description)


def parse_copy_csv(content: memoryview, schema: pa.Schema) -> pa.Table:
    """Return the rows of `content`, the output of COPY in CSV format."""
    return csv.read_csv(
        pa.BufferReader(content),
        csv.ReadOptions(column_names=schema.names, block_size=CSV_BLOCK_BYTES),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            true_values=["t"],
            false_values=["f"],
        ),
    )
