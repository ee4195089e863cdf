"""Binds `:name` parameters in a user's SQL.

SQLAlchemy's `text` also binds inside string literals and comments, and does not accept `:name::type`.
"""

import re
from collections.abc import Mapping
from typing import Any

from psycopg2 import ProgrammingError

from carprice.core.errors import CarpriceError

# Every alternative but the last is text in which a colon starts no parameter.
_TOKEN = re.compile(
    r"""\b[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | (?P<comment>--[^\n]* | /\*.*?\*/)
    | (?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag) | ::
    | (?P<in_keyword>\b(?i:IN)\s+)?(?<!\w):(?P<name>[^\W\d]\w*)""",
    re.VERBOSE | re.DOTALL,
)


class QueryError(CarpriceError):
    """A query or its parameters are invalid, or the query tried to write."""


def bind_parameters(cursor: Any, query: str, parameters: Mapping[str, Any]) -> str:
    """Return `query` with each `:name` replaced by the literal of its value, as the driver's `cursor` quotes it."""
    names = {token["name"] for token in _TOKEN.finditer(query) if token["name"]}
    if missing_names := sorted(names - parameters.keys()):
        raise QueryError(f"The parameter :{missing_names[0]} has no value.")
    if unused_names := sorted(parameters.keys() - names):
        raise QueryError(f"The parameter {unused_names[0]} has a value, but the SQL has no :{unused_names[0]}.")

    def replace_parameter(token: re.Match[str]) -> str:
        if not token["name"]:
            return token[0]
        value = parameters[token["name"]]
        if token["in_keyword"] and isinstance(value, list):
            value = tuple(value)  # the driver writes a list as an array, which IN does not take
        return (token["in_keyword"] or "") + _quote_value(cursor, token["name"], value)

    return _TOKEN.sub(replace_parameter, query)


def strip_statement_end(query: str) -> str:
    """Return `query` without its trailing semicolons and comments, so that it can be a subquery."""
    without_comments = _TOKEN.sub(lambda token: " " * len(token[0]) if token["comment"] else token[0], query)
    return query[: len(without_comments.rstrip("; \t\r\n"))]


def _quote_value(cursor: Any, name: str, value: object) -> str:
    try:
        literal: bytes = cursor.mogrify("%s", [value])
    except (ProgrammingError, ValueError) as error:
        raise QueryError(f"The parameter {name} has no SQL equivalent: {error}") from None
    return literal.decode()
