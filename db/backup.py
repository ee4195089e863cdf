"""Backs up and restores the carprice schema.

A backup is a zip archive with a manifest and one COPY file per table. Unlike pg_dump, this needs no client binaries
of the server's version, and a restore keeps the views and grants that users have defined on the relations.
"""

import json
import os
import zlib
from collections.abc import Mapping
from io import BufferedWriter
from pathlib import Path
from tempfile import mkstemp
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import Connection, Engine, exists, func, select, text

from carprice.core.errors import CarpriceError, OptionHint
from carprice.db.locks import Lock, acquire_transaction_lock
from carprice.db.migrate import TEMPORARY_SCHEMA, fetch_schema_version, list_known_versions, migrate_temporary_tables
from carprice.db.schema.base import SCHEMA, quote_column_names
from carprice.db.schema.declared import metadata

MANIFEST_NAME = "carprice.json"
BUFFER_BYTES = 1 << 20
OVERWRITE_HINT = OptionHint("overwrite")
SELECT_STORED_COLUMNS_SQL = """
    SELECT attname FROM pg_attribute
    WHERE attrelid = to_regclass(:table) AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum"""


def create_backup(engine: Engine, path: Path, *, overwrite: bool = False) -> int:
    """Write a backup to `path` atomically, readable by its owner only, and return the row count.

    An existing file that is not a backup is replaced only with `overwrite`.
    """
    _check_destination(path, overwrite)
    descriptor, temporary_name = mkstemp(dir=path.parent, prefix=f".{path.name}.")
    temporary_path = Path(temporary_name)
    try:
        with os.fdopen(descriptor, "wb") as file, engine.connect() as connection:
            with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
                row_count = _write_archive(connection, archive)
            file.flush()
            os.fsync(descriptor)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    return row_count


def restore_backup(engine: Engine, path: Path, *, overwrite: bool) -> int:
    """Load the backup at `path` in one transaction, and return the row count.

    A database that is not empty is replaced only with `overwrite`.
    """
    try:
        with ZipFile(path) as archive, engine.begin() as connection:
            manifest = json.loads(archive.read(MANIFEST_NAME))
            if manifest["schema"] not in list_known_versions():
                raise CarpriceError(f"{path} was written by a newer carprice. Upgrade carprice to restore it.")
            _delete_all_rows(connection, overwrite)
            if manifest["schema"] == fetch_schema_version(connection):
                row_count = _load_tables(connection, archive, manifest["columns"], SCHEMA)
            else:
                row_count = _load_older_tables(connection, archive, manifest["columns"], manifest["schema"])
            _set_sequences(connection, manifest["sequences"])
    except (BadZipFile, KeyError, ValueError, EOFError, zlib.error):
        raise CarpriceError(f"{path} is damaged or is not a carprice backup.") from None
    return row_count


def _check_destination(path: Path, overwrite: bool) -> None:
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise CarpriceError(f"Invalid backup path {path}: expected a regular file in an existing directory.")
    if not overwrite and path.exists() and path.stat().st_size and not _is_backup(path):
        raise CarpriceError(
            f"{path} exists and is not a carprice backup. Replacing it needs confirmation.", hint=OVERWRITE_HINT
        )


def _is_backup(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return MANIFEST_NAME in archive.namelist()
    except BadZipFile:
        return False


def _write_archive(connection: Connection, archive: ZipFile) -> int:
    """Write a consistent snapshot of all tables and the manifest to `archive`, and return the row count."""
    # With row_security off, a role that cannot read every row gets an error instead of an incomplete backup.
    connection.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL row_security = off"))
    cursor: Any = connection.connection.cursor()
    row_count = 0
    columns_by_table = _get_columns_by_table(connection, SCHEMA)
    for table_name, columns in columns_by_table.items():
        member: Any = archive.open(table_name, "w", force_zip64=True)
        with BufferedWriter(member, BUFFER_BYTES) as writer:
            cursor.copy_expert(f"COPY {SCHEMA}.{table_name} ({quote_column_names(columns)}) TO STDOUT", writer)
        row_count += cursor.rowcount
    next_values = {
        name: connection.scalar(text(f"SELECT last_value + is_called::int FROM {SCHEMA}.{name}"))
        for name in sorted(_get_sequence_names(connection))
    }
    manifest = {"schema": fetch_schema_version(connection), "columns": columns_by_table, "sequences": next_values}
    archive.writestr(MANIFEST_NAME, json.dumps(manifest))
    return row_count


def _delete_all_rows(connection: Connection, overwrite: bool) -> None:
    acquire_transaction_lock(connection, Lock.ADS)
    tables = metadata.sorted_tables
    connection.execute(text(f"LOCK {', '.join(table.fullname for table in tables)} IN EXCLUSIVE MODE"))
    if not overwrite and any(connection.scalar(select(exists(table.select()))) for table in tables):
        raise CarpriceError("The database is not empty, and a restore replaces all of its data.", hint=OVERWRITE_HINT)
    for table in reversed(tables):
        connection.execute(table.delete())


def _load_tables(
    connection: Connection, archive: ZipFile, columns_by_table: Mapping[str, list[str]], schema: str
) -> int:
    cursor: Any = connection.connection.cursor()
    row_count = 0
    existing_columns = _get_columns_by_table(connection, schema)
    for table_name, columns in columns_by_table.items():
        # The manifest is untrusted input, so only names that the catalog has may be interpolated into SQL.
        if not set(columns) <= set(existing_columns[table_name]):
            raise ValueError(f"table {table_name} lacks one of the columns {columns}")
        statement = f"COPY {schema}.{table_name} ({quote_column_names(columns)}) FROM STDIN"
        with archive.open(table_name) as member:
            cursor.copy_expert(statement, member, BUFFER_BYTES)
        row_count += cursor.rowcount
        connection.execute(text(f"ANALYZE {schema}.{table_name}"))
    return row_count


def _load_older_tables(
    connection: Connection, archive: ZipFile, columns_by_table: Mapping[str, list[str]], version: str
) -> int:
    """Load a backup of schema `version` into temporary tables, migrate them, and copy them to the real tables."""
    migrate_temporary_tables(connection, None, version)
    row_count = _load_tables(connection, archive, columns_by_table, TEMPORARY_SCHEMA)
    migrate_temporary_tables(connection, version, "head")
    for table_name, columns in _get_columns_by_table(connection, TEMPORARY_SCHEMA).items():
        column_list = quote_column_names(columns)
        connection.exec_driver_sql(f"""
            INSERT INTO {SCHEMA}.{table_name} ({column_list})
            SELECT {column_list} FROM {TEMPORARY_SCHEMA}.{table_name};
            ANALYZE {SCHEMA}.{table_name}""")
    connection.exec_driver_sql("DISCARD TEMP")
    return row_count


def _set_sequences(connection: Connection, next_values: Mapping[str, int]) -> None:
    for name in _get_sequence_names(connection) & next_values.keys():
        connection.execute(select(func.setval(f"{SCHEMA}.{name}", next_values[name], False)))


def _get_columns_by_table(connection: Connection, schema: str) -> dict[str, list[str]]:
    """Return the column names of each carprice table in `schema`, in dependency order.

    They come from the catalog, because an older schema differs from the declared one.
    """
    columns_by_table = {}
    for table in metadata.sorted_tables:
        columns = connection.scalars(text(SELECT_STORED_COLUMNS_SQL), {"table": f"{schema}.{table.name}"}).all()
        if columns:
            columns_by_table[table.name] = list(columns)
    return columns_by_table


def _get_sequence_names(connection: Connection) -> set[str]:
    """Return the sequences of carprice's identity columns, without any that users have created in the schema."""
    query = text(f"""
        SELECT split_part(pg_get_serial_sequence('{SCHEMA}.' || table_name, column_name), '.', 2)
        FROM information_schema.columns
        WHERE table_schema = '{SCHEMA}' AND table_name = ANY(:table_names) AND is_identity = 'YES'""")
    return set(connection.scalars(query, {"table_names": [table.name for table in metadata.sorted_tables]}))
