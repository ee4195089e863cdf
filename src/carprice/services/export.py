"""Exports a documented relation to a file, in constant memory. The file appears complete or not at all."""

import difflib
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Engine

from carprice.core.errors import CarpriceError, OptionHint
from carprice.db.arrow_query import open_arrow_query
from carprice.db.dictionary import PUBLIC_RELATIONS
from carprice.db.schema.base import SCHEMA
from carprice.services.export_writers import WRITERS


class OutputExistsError(CarpriceError):
    """The output file exists, and `overwrite` is not set."""


def export_relation(
    engine: Engine,
    relation: str,
    path: Path,
    where: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> int:
    """Write the rows of `relation` that satisfy the SQL condition `where` to `path`, and return their count.

    The extension of `path` selects the format. `parameters` are the values of the `:name` parameters in `where`.
    """
    relation = _resolve_relation(relation)
    writer_class = WRITERS.get(path.suffix.lower())
    if writer_class is None:
        raise CarpriceError(f'Invalid output file "{path}": expected one of the extensions {", ".join(WRITERS)}.')
    _validate_output_path(path, overwrite)
    sql = f"SELECT * FROM {SCHEMA}.{relation}" + ("" if where is None else f" WHERE {where}")
    with open_arrow_query(engine, sql, parameters) as query:
        max_row_count = writer_class.max_row_count
        if max_row_count and query.count_rows(max_row_count + 1) > max_row_count:
            raise CarpriceError(
                f"{relation} has over {max_row_count:,} rows to export, the most that a worksheet holds. "
                "Export it to Parquet or CSV, or select fewer rows with a where condition."
            )
        with _write_atomically(path, overwrite) as partial_path, writer_class(partial_path, query) as writer:
            query.stream_batches(writer.write_batch)
    return writer.row_count


def _resolve_relation(name: str) -> str:
    relation = name.strip().lower().removeprefix(f"{SCHEMA}.")
    if relation not in PUBLIC_RELATIONS:
        suggestions = difflib.get_close_matches(relation, PUBLIC_RELATIONS, n=1)
        advice = f" Did you mean {suggestions[0]}?" if suggestions else ""
        raise CarpriceError(f'Unknown relation "{name}": expected one of {", ".join(PUBLIC_RELATIONS)}.{advice}')
    return relation


def _validate_output_path(path: Path, overwrite: bool) -> None:
    if not path.parent.is_dir():
        raise CarpriceError(f"{path}: the directory {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise CarpriceError(f"{path} is not a regular file.")
    if path.exists() and not overwrite:
        raise OutputExistsError(f"{path} exists already.", hint=OptionHint("overwrite"))


@contextmanager
def _write_atomically(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    target = path.resolve()  # a symbolic link is kept, and its target replaced
    partial_path = target.with_name(f".carprice-{secrets.token_hex(4)}.partial")
    try:
        partial_path.touch(exist_ok=False)
        if target.exists():
            partial_path.chmod(target.stat().st_mode | stat.S_IWUSR)
        yield partial_path
        with partial_path.open("rb") as stream:
            os.fsync(stream.fileno())
        _validate_output_path(path, overwrite)  # another process may have created it meanwhile
        partial_path.replace(target)
    except OSError as error:
        raise CarpriceError(f"{path} was not written: {error.strerror or error}.") from None
    finally:
        partial_path.unlink(missing_ok=True)
