"""Checks the schema version of a database, and upgrades it with Alembic."""

import logging
from collections.abc import Mapping
from pathlib import Path

from sqlalchemy import Connection, Engine, text

from carprice.core.errors import CarpriceError
from carprice.db.locks import Lock, acquire_transaction_lock
from carprice.db.schema.base import SCHEMA

logger = logging.getLogger(__name__)

MIGRATIONS_DIRECTORY = Path(__file__).parent / "migrations"
TEMPORARY_SCHEMA = "pg_temp"


def list_known_versions() -> list[str]:
    """Return the schema versions of this release, oldest first."""
    # Read from the file names, because importing Alembic would double the start-up time of every command.
    paths = (MIGRATIONS_DIRECTORY / "versions").glob("[0-9]*.py")
    return sorted(path.name.partition("_")[0] for path in paths)


def fetch_schema_version(connection: Connection) -> str | None:
    """Return the database's schema version, or None if it has no carprice schema."""
    if connection.scalar(text(f"SELECT to_regclass('{SCHEMA}.alembic_version')")) is None:
        return None
    version: str | None = connection.scalar(text(f"SELECT version_num FROM {SCHEMA}.alembic_version"))
    return version


def require_current_schema(engine: Engine, *, may_upgrade: bool, allow_older: bool = False) -> None:
    """Create the schema if it is absent. Upgrade an older one if `may_upgrade`, or leave it if `allow_older`.

    Raise `CarpriceError` for a newer schema, and for an older one that neither flag permits.
    """
    with engine.connect() as connection:
        version = fetch_schema_version(connection)
    known_versions = list_known_versions()
    current_version = known_versions[-1]
    if version == current_version or (allow_older and version in known_versions):
        return
    if version and version not in known_versions:
        raise CarpriceError(
            f"The database was written by a newer carprice (schema {version}, expected {current_version}). "
            "Upgrade carprice to use it."
        )
    if version and not may_upgrade:
        raise CarpriceError(
            f"The database has an older schema ({version}, expected {current_version}). "
            "Back it up, then run: carprice db upgrade"
        )
    logger.debug("Migrating the schema from version %s to %s", version or "none", current_version)
    with engine.begin() as connection:
        upgrade_schema(connection)
    logger.debug("The schema is at version %s", current_version)


def upgrade_schema(connection: Connection) -> None:
    """Run the pending migrations, then recreate the views, comments and table options."""
    from alembic import command
    from alembic.config import Config

    acquire_transaction_lock(connection, Lock.SCHEMA)
    # CREATE SCHEMA IF NOT EXISTS would need the CREATE privilege even if the schema exists.
    if not connection.scalar(text("SELECT 1 FROM pg_namespace WHERE nspname = :name"), {"name": SCHEMA}):
        connection.execute(text(f"CREATE SCHEMA {SCHEMA}"))
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    command.upgrade(config, "head")
    _recreate_stateless_objects(connection)


def migrate_temporary_tables(connection: Connection, start_version: str | None, end_version: str) -> None:
    """Run the migrations after `start_version` on temporary tables, leaving the real tables unchanged."""
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory

    logger.debug("Migrating temporary tables from version %s to %s", start_version or "none", end_version)
    scripts = list(ScriptDirectory(str(MIGRATIONS_DIRECTORY)).iterate_revisions(end_version, start_version))
    # Migration 0001 qualifies its names with the schema. The later ones rely on the search path.
    connection.execution_options(schema_translate_map={SCHEMA: TEMPORARY_SCHEMA})
    _execute_sql(connection, f"SET LOCAL search_path = {TEMPORARY_SCHEMA}")
    with Operations.context(MigrationContext.configure(connection)):
        for script in reversed(scripts):
            script.module.upgrade()
    _execute_sql(connection, f"SET LOCAL search_path = {SCHEMA}, public")
    connection.execution_options(schema_translate_map=None)


def _recreate_stateless_objects(connection: Connection) -> None:
    from carprice.db.schema.declared import metadata, repeatable_statements, views

    for statement in repeatable_statements:
        _execute_sql(connection, statement)
    for view in views:
        # A view is replaced and never dropped, because users' own views and grants depend on it.
        _execute_sql(connection, f"CREATE OR REPLACE VIEW {SCHEMA}.{view.name} AS {view.query}")
        _set_comments(connection, "VIEW", view.name, view.comment, view.column_comments)
    for table in metadata.sorted_tables:
        column_comments = {column.name: column.comment for column in table.columns}
        _set_comments(connection, "TABLE", table.name, table.comment, column_comments)
    version_comments = {"version_num": "The last migration applied."}
    _set_comments(connection, "TABLE", "alembic_version", "The schema version.", version_comments)


def _execute_sql(connection: Connection, statement: str) -> None:
    """Execute `statement` verbatim: neither % nor : marks a parameter."""
    connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


def _set_comments(
    connection: Connection,
    relation_type: str,
    relation_name: str,
    comment: str | None,
    column_comments: Mapping[str, str | None],
) -> None:
    targets = [f"{relation_type} {SCHEMA}.{relation_name}"]
    targets += [f'COLUMN {SCHEMA}.{relation_name}."{name}"' for name in column_comments]
    statements = "; ".join(f"COMMENT ON {target} IS %s" for target in targets)
    connection.exec_driver_sql(statements, (comment, *column_comments.values()))
