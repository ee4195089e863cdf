"""Describes the sessions that hold a lock, for the message of a lock timeout."""

from contextlib import suppress

from psycopg2.errors import LockNotAvailable
from sqlalchemy import Connection, Engine, text

from carprice.db.errors import EXPECTED_ERRORS
from carprice.db.schema.base import SCHEMA

MAX_LISTED_HOLDERS = 3
# The start time of another role's session is NULL without the pg_read_all_stats privilege.
SELECT_HOLDERS_SQL = """
    SELECT concat_ws(', ', nullif(application_name, ''), 'role ' || usename, 'backend ' || pid,
                     'connected at ' || date_trunc('second', backend_start))
    FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()
      AND pid IN (SELECT pid FROM pg_locks WHERE granted AND {lock_condition})
    ORDER BY xact_start, pid LIMIT {limit}
"""
IS_ADVISORY_LOCK_SQL = "locktype = 'advisory' AND (classid, objid, objsubid) = (:class_id, :object_id, 2)"
IS_TABLE_LOCK_SQL = f"relation IN (SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace('{SCHEMA}'))"


def describe_advisory_lock_holders(connection: Connection, class_id: int, object_id: int) -> str:
    return _describe_holders(connection, IS_ADVISORY_LOCK_SQL, {"class_id": class_id, "object_id": object_id})


def annotate_lock_timeout(engine: Engine, error: BaseException) -> None:
    """If `error` is the timeout of a table or row lock, add a note that lists the sessions that may have caused it."""
    # NOWAIT raises the same error class from another function.
    if isinstance(error, LockNotAvailable) and error.diag.source_function == "ProcessInterrupts":
        with suppress(*EXPECTED_ERRORS), engine.connect() as connection:
            holders = _describe_holders(connection, IS_TABLE_LOCK_SQL, {})
            error.add_note(f"Locks on carprice's tables are held by {holders}.")


def _describe_holders(connection: Connection, lock_condition: str, parameters: dict[str, int]) -> str:
    connection.execute(text("SELECT pg_stat_clear_snapshot()"))  # a transaction caches pg_stat_activity
    query = SELECT_HOLDERS_SQL.format(lock_condition=lock_condition, limit=MAX_LISTED_HOLDERS)
    return "; ".join(connection.scalars(text(query), parameters)) or "a session that has just ended"
