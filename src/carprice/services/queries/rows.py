"""Fetches the rows of a query as dictionaries."""

from typing import Any

from sqlalchemy import Connection, Result, text

from carprice.db.prepared_statements import execute_prepared

Rows = list[dict[str, Any]]


def fetch_prepared_rows(connection: Connection, name: str, query: str, parameter: object) -> Rows:
    """Run `query`, whose one parameter is $1, as the prepared statement `name`."""
    return _convert_rows(execute_prepared(connection, name, query, parameter))


def fetch_rows(connection: Connection, query: str, **parameters: Any) -> Rows:
    return _convert_rows(connection.execute(text(query), parameters))


def _convert_rows(result: Result[Any]) -> Rows:
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result.all()]
