"""Streams the result of a user's query as typed Arrow tables, in a transaction that cannot write."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg2
import pyarrow as pa
from psycopg2.errors import InvalidCursorDefinition, ReadOnlySqlTransaction
from sqlalchemy import Engine

from carprice.db.arrow_types import CSV_ARROW_TYPES, TypeOid
from carprice.db.bulk_copy import parse_copy_csv
from carprice.db.copy_sink import BatchSink
from carprice.db.errors import format_error
from carprice.db.query_parameters import QueryError, bind_parameters, strip_statement_end
from carprice.db.read_only_query import OPEN_CURSOR_SQL

TIMESTAMP_OID = 1114
INTERVAL_OID = 1186
DURATION_TYPE = pa.duration("us")
# A `real` is read from its decimal text, so that 110.3 does not become 110.30000305.
SCALAR_TYPES = CSV_ARROW_TYPES | {
    TypeOid.REAL: pa.float64(),
    TIMESTAMP_OID: pa.timestamp("us"),
    INTERVAL_OID: DURATION_TYPE,
}
SELECT_TYPES_SQL = """
    SELECT oid, CASE WHEN typcategory = 'A' THEN typelem END, typname IN ('json', 'jsonb')
    FROM pg_type WHERE oid = ANY(%s)"""


@dataclass(frozen=True)
class ResultColumn:
    """A column of a result. An array is transferred as JSON text, and `item_type` is the type of its elements."""

    name: str
    arrow_type: pa.DataType
    is_json: bool
    item_type: pa.DataType | None


class ArrowQuery:
    """A validated query. `open_arrow_query` creates one."""

    def __init__(self, cursor: Any, query: str) -> None:
        self._cursor = cursor
        # The line break ends a trailing comment.
        self._subquery = f"({query}\n) AS result"
        self.columns = self._describe_columns()
        self.schema = pa.schema((column.name, column.arrow_type) for column in self.columns)

    def count_rows(self, max_count: int) -> int:
        """Return the number of rows, or `max_count` if there are more."""
        self._cursor.execute(f"SELECT count(*) FROM (SELECT FROM {self._subquery} LIMIT {max_count:d}) AS limited")
        return int(self._cursor.fetchone()[0])

    def stream_batches(self, consume: Callable[[pa.Table], object]) -> None:
        """Call `consume` with each batch of rows in order, on another thread, while the server produces the next."""
        # Positional aliases, because a result may repeat a name.
        aliases = [f"c{index}" for index in range(len(self.columns))]
        expressions = map(_build_expression, aliases, self.columns)
        query = f"SELECT {', '.join(expressions)} FROM {self._subquery} ({', '.join(aliases)})"
        with ThreadPoolExecutor(1) as executor:
            sink = BatchSink(executor, lambda content: consume(self._parse_batch(content, aliases)))
            self._cursor.copy_expert(f"COPY ({query}) TO STDOUT (FORMAT csv)", sink)
            sink.finish()

    def _describe_columns(self) -> list[ResultColumn]:
        self._cursor.execute(f"SELECT * FROM {self._subquery} LIMIT 0")
        description = [(column.name, column.type_code) for column in self._cursor.description]
        if not description:
            raise QueryError("The query selects no column.")
        self._cursor.execute(SELECT_TYPES_SQL, [[oid for _, oid in description]])
        types = {oid: (item_oid, is_json) for oid, item_oid, is_json in self._cursor}
        columns = []
        for name, oid in description:
            item_oid, is_json = types[oid]
            item_type = SCALAR_TYPES.get(item_oid, pa.string()) if item_oid else None
            columns.append(ResultColumn(name, SCALAR_TYPES.get(oid, pa.string()), is_json or bool(item_oid), item_type))
        return columns

    def _parse_batch(self, content: bytearray, aliases: list[str]) -> pa.Table:
        types = [pa.int64() if dtype == DURATION_TYPE else dtype for dtype in self.schema.types]
        try:
            table = parse_copy_csv(memoryview(content), pa.schema(zip(aliases, types, strict=True)))
        except pa.ArrowInvalid as error:
            raise QueryError(f"A value of the result does not fit its type. Cast it to text. {error}") from None
        return table.rename_columns(self.schema.names).cast(self.schema)


@contextmanager
def open_arrow_query(engine: Engine, query: str, parameters: Mapping[str, Any] | None = None) -> Iterator[ArrowQuery]:
    """Yield `query` with its `:name` `parameters` bound. Raise `QueryError` if it is invalid or would write."""
    connection = engine.raw_connection()
    try:
        cursor = connection.cursor()
        query = bind_parameters(cursor, strip_statement_end(query), parameters or {})
        if "\0" in query:
            raise QueryError("SQL must not contain a NUL character.")
        # Opening a cursor proves that this is one complete statement, which therefore cannot close the enclosing COPY.
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        cursor.execute(OPEN_CURSOR_SQL, (query,))
        yield ArrowQuery(cursor, query)
    except (InvalidCursorDefinition, ReadOnlySqlTransaction):
        raise QueryError("The SQL must be one query that only reads.") from None
    except psycopg2.DatabaseError as error:
        if isinstance(error, psycopg2.OperationalError):
            raise
        raise QueryError(format_error(error)) from None
    finally:
        # Not returned to the pool: a COPY may be unfinished, and the query may hold session locks.
        connection.invalidate()


def _build_expression(alias: str, column: ResultColumn) -> str:
    if column.item_type is not None:
        return f"array_to_json({alias})"
    if column.arrow_type == DURATION_TYPE:
        return f"(extract(epoch FROM {alias}) * 1000000)::bigint"
    return alias
