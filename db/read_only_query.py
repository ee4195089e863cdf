"""Executes a user's query in a transaction that cannot write."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from psycopg2.errors import InvalidCursorDefinition, LockNotAvailable, ReadOnlySqlTransaction
from sqlalchemy import Engine

from carprice.core.errors import CarpriceError
from carprice.db.lock_holders import annotate_lock_timeout

FETCH_BATCH_SIZE = 10_000
# A server-side cursor accepts a single query, so "COMMIT; DELETE ..." cannot leave the read-only transaction.
# The server's own statement_timeout, which carprice's jobs disable, applies to a user's query.
OPEN_CURSOR_SQL = """
    SET TRANSACTION READ ONLY;
    SET LOCAL statement_timeout TO DEFAULT;
    SET LOCAL cursor_tuple_fraction = 1;
    SELECT set_config('carprice.query', %s, true);
    DO $$
    DECLARE query_result refcursor := 'query_result';
    BEGIN OPEN query_result NO SCROLL FOR EXECUTE current_setting('carprice.query'); END
    $$
"""


@contextmanager
def execute_read_only_query(engine: Engine, query: str) -> Iterator[tuple[list[str], Iterator[tuple[Any, ...]]]]:
    """Execute `query`, and yield its column names and an iterator that fetches its rows in batches."""
    connection = engine.raw_connection()
    cursor = connection.cursor()

    def fetch_batch() -> list[tuple[Any, ...]]:
        cursor.execute(f"FETCH {FETCH_BATCH_SIZE} FROM query_result")
        return list(cursor.fetchall())

    try:
        cursor.execute(OPEN_CURSOR_SQL, (query,))
        first_batch = fetch_batch()  # the column names are known only after a fetch
        column_names = [column[0] for column in cursor.description]
        later_batches = iter(fetch_batch, [])
        yield column_names, chain(first_batch, chain.from_iterable(later_batches))
    except (InvalidCursorDefinition, ReadOnlySqlTransaction):
        raise CarpriceError('sql is read-only and takes one query. To write, use psql "$(carprice db url)".') from None
    except LockNotAvailable as error:
        annotate_lock_timeout(engine, error)
        raise
    finally:
        connection.close()
