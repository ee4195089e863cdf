"""The metadata and the helper functions with which the schema modules declare tables and views."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, DateTime, MetaData

SCHEMA = "carprice"
TIMESTAMPTZ = DateTime(timezone=True)

# Columns that several relations share: the SQL type and the comment, by name.
ColumnGroup = dict[str, tuple[Any, str]]

metadata = MetaData(
    schema=SCHEMA,
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "ix": "%(table_name)s_%(column_0_N_name)s_idx",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
        "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
    },
)


@dataclass(frozen=True)
class View:
    name: str
    comment: str
    column_comments: dict[str, str]  # in the order of the query's columns
    query: str


# Views, comments and these idempotent statements contain no data, so each upgrade recreates them without a migration.
views: list[View] = []
repeatable_statements: list[str] = []


def define_column(name: str, sql_type: Any, comment: str, *constraints: Any, **options: Any) -> Column[Any]:
    """Return a `Column`. `comment` is required, because the data dictionary is generated from it."""
    return Column(name, sql_type, *constraints, comment=comment, **options)


def define_columns(*groups: ColumnGroup, primary_key: str | None = None) -> list[Column[Any]]:
    """Return a `Column` for each entry of `groups`."""
    return [
        define_column(name, sql_type, comment, primary_key=name == primary_key, autoincrement=False)
        for group in groups
        for name, (sql_type, comment) in group.items()
    ]


def define_view(name: str, comment: str, column_comments: dict[str, str], query: str) -> View:
    """Register a view in `views`, and return it."""
    view = View(name, comment, column_comments, query)
    views.append(view)
    return view


def get_comments(*groups: ColumnGroup) -> dict[str, str]:
    """Return the comment of each column of `groups`, by name."""
    return {name: comment for group in groups for name, (_, comment) in group.items()}


def select_columns(group: ColumnGroup, *names: str) -> ColumnGroup:
    """Return the entries `names` of `group`, in that order."""
    return {name: group[name] for name in names}


def quote_column_names(names: Iterable[str]) -> str:
    """Return the comma-separated, quoted `names`, which must come from the schema and not from user input."""
    return ", ".join(f'"{name}"' for name in names)
