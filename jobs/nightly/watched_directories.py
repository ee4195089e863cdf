"""Imports the new and changed files of a watched directory."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Engine, select
from sqlalchemy.dialects.postgresql import insert

from carprice.config.import_options import ImportOptions
from carprice.config.settings import Settings
from carprice.config.watched_directories import WatchedDirectory
from carprice.core.errors import HintFormatter, OptionHint, format_command_line_hint
from carprice.db.engine import open_database
from carprice.db.errors import format_error
from carprice.db.run_log import record_run
from carprice.db.schema.imports import watched_files
from carprice.jobs.nightly.step_runner import StepResult

# Hidden files, the lock files of open spreadsheets, and incomplete transfers.
SKIPPED_PREFIXES = (".", "~")
SKIPPED_SUFFIXES = (".tmp", ".part", ".partial", ".filepart", ".crdownload", "thumbs.db", "desktop.ini")
MIN_UNMODIFIED_SECONDS = 2


def import_directory(directory: WatchedDirectory, settings: Settings) -> list[StepResult]:
    """Import each new file of `directory`, and return a result per file. A failed file is retried on the next run."""
    engine = open_database(settings)
    with record_run(engine, "folder", str(directory.path)) as run:
        results = [
            _import_watched_file(engine, directory, path, stat, settings)
            for path, stat in _find_new_files(engine, directory.path)
        ]
        failures = [result.lines[0] for result in results if result.failed]
        run.status = "failed" if failures else "ok"
        run.message = " ".join(failures) or f"New files: {len(results)}."
    return results or [StepResult("folder", str(directory.path), [f"{directory.path}: no new files."])]


def run_file_import(
    engine: Engine,
    path: Path,
    options: ImportOptions,
    settings: Settings,
    arrived: datetime | None = None,
    format_hint: HintFormatter = format_command_line_hint,
) -> StepResult:
    """Import the file at `path`, and return its summary as a step result."""
    from carprice.jobs.import_file import import_file

    result = import_file(engine, path, options, arrived=arrived, searches=settings.searches, format_hint=format_hint)
    return StepResult("import", path.name, [result.format_summary(), *result.notes], counts=result.get_counts())


def format_settings_hint(hint: OptionHint) -> str:
    """Return `hint` as a sentence that names a key of the directory's table in carprice.toml."""
    instruction = f"Set {hint.option} in the [[folder]] table of carprice.toml"
    if hint.example is None:
        return f"{instruction}."
    value = _quote(hint.example)
    if hint.option == "map":
        column, _, field = hint.example.rpartition("=")
        value = f"{{ {_quote(column)} = {_quote(field)} }}"
    return f"{instruction}, for example {hint.option} = {value}."


def _quote(text: str) -> str:
    """Return `text` as a TOML basic string, whose escapes are those of JSON."""
    return json.dumps(text, ensure_ascii=False)


def _find_new_files(engine: Engine, directory: Path) -> list[tuple[Path, os.stat_result]]:
    """Return the files that are not imported yet, oldest first. A file that is still being written is skipped."""
    with engine.connect() as connection:
        imported_signatures = {tuple(statement) for statement in connection.execute(select(watched_files))}
    files = {
        path: path.stat()
        for path in directory.iterdir()
        if path.is_file()
        and not path.name.startswith(SKIPPED_PREFIXES)
        and not path.name.lower().endswith(SKIPPED_SUFFIXES)
    }
    new_files = {
        path: stat for path, stat in files.items() if _get_file_signature(path, stat) not in imported_signatures
    }
    if any(time.time() - stat.st_mtime < MIN_UNMODIFIED_SECONDS for stat in new_files.values()):
        time.sleep(MIN_UNMODIFIED_SECONDS)
        new_files = {
            path: stat
            for path, stat in new_files.items()
            if path.exists() and _get_file_signature(path, path.stat()) == _get_file_signature(path, stat)
        }
    return sorted(new_files.items(), key=lambda file: (file[1].st_mtime_ns, file[0]))


def _import_watched_file(
    engine: Engine, directory: WatchedDirectory, path: Path, stat: os.stat_result, settings: Settings
) -> StepResult:
    arrived = min(datetime.fromtimestamp(stat.st_mtime, UTC), datetime.now(UTC))
    try:
        result = run_file_import(engine, path, directory.options, settings, arrived, format_settings_hint)
    except Exception as error:  # one bad file must not prevent the import of the others
        return StepResult("import", path.name, [format_error(error, format_settings_hint)], failed=True)
    statement = insert(watched_files).values(_get_file_signature(path, stat))
    with engine.begin() as connection:
        connection.execute(statement.on_conflict_do_update(index_elements=["path"], set_=dict(statement.excluded)))
    return result


def _get_file_signature(path: Path, stat: os.stat_result) -> tuple[str, int, int]:
    return str(path), stat.st_size, stat.st_mtime_ns
