"""Runs frequent queries as prepared statements, because planning one can take longer than running it."""

from typing import Any

from sqlalchemy import Connection, CursorResult, text


def execute_prepared(connection: Connection, name: str, query: str, *parameters: object) -> CursorResult[Any]:
    """Run `query`, whose parameters are $1, $2 and so on, as the prepared statement `name`."""
    prepared_names = connection.info.setdefault("prepared_statements", set())
    if name not in prepared_names:
        connection.execute(text(f"PREPARE {name} AS {query}"))
        prepared_names.add(name)
    arguments = f"({', '.join(['%s'] * len(parameters))})" if parameters else ""
    return connection.exec_driver_sql(f"EXECUTE {name} {arguments}", parameters)
