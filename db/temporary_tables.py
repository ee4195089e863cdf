"""Creates tables that exist within one transaction, whether or not the role has the TEMPORARY privilege."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, text

from carprice.core.errors import CarpriceError
from carprice.db.schema.base import SCHEMA

SELECT_PRIVILEGES_SQL = f"""
    SELECT has_database_privilege(current_database(), 'TEMPORARY') AS may_create_temporary,
           has_schema_privilege('{SCHEMA}', 'CREATE') AS may_create_in_schema,
           pg_backend_pid() AS backend_pid, current_user AS role"""


@contextmanager
def create_temporary_table(connection: Connection, name: str, query: str) -> Iterator[str]:
    """Store the result of `query` in a table for the block, which must not commit, and yield its qualified name."""
    persistence, name_prefix = _select_table_location(connection)
    table_name = name_prefix + name
    connection.execute(text(f"CREATE {persistence} TABLE {table_name} AS {query}"))
    yield table_name
    connection.execute(text(f"DROP TABLE {table_name}"))


def _select_table_location(connection: Connection) -> tuple[str, str]:
    """Return the persistence keyword and the name prefix that the role's privileges allow."""
    if "table_privileges" not in connection.info:
        connection.info["table_privileges"] = connection.execute(text(SELECT_PRIVILEGES_SQL)).one()
    privileges = connection.info["table_privileges"]
    if privileges.may_create_temporary:
        return "TEMPORARY", "pg_temp."
    if privileges.may_create_in_schema:
        # The table is never committed, so no other session sees it and a crash leaves nothing behind.
        return "UNLOGGED", f"{SCHEMA}.temporary_{privileges.backend_pid}_"
    raise CarpriceError(
        f"To write ads, the role {privileges.role} needs TEMPORARY on the database or CREATE on the schema {SCHEMA}."
    )
