"""Argument parsing, temporary databases and process measurement for the benchmarks."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Engine, text

from carprice.config.settings import Settings
from carprice.db.embedded.server import EmbeddedServer
from carprice.db.engine import open_database

REPOSITORY = Path(__file__).resolve().parents[1]
CARPRICE_COMMAND = [sys.executable, "-m", "carprice"]


class ResourceUsage(NamedTuple):
    seconds: float
    peak_memory_mb: float
    cpu_seconds: float = math.nan  # of the process and its children, without PostgreSQL


def create_parser(description: str) -> argparse.ArgumentParser:
    """Return a parser whose help keeps the line breaks of `description`."""
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


@contextmanager
def create_temporary_database() -> Iterator[tuple[Settings, Engine]]:
    """Start an embedded PostgreSQL in a temporary directory, and delete it on exit."""
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(Path(home))
        engine = open_database(settings)
        try:
            yield settings, engine
        finally:
            engine.dispose()
            EmbeddedServer(settings.home).stop()


def build_environment(home: Path) -> dict[str, str]:
    """Return an environment in which carprice uses the database and the carprice.toml in `home`, not the user's."""
    config_path = home / "carprice.toml"
    config_path.touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CARPRICE_")}
    return environment | {"CARPRICE_HOME": str(home), "CARPRICE_CONFIG": str(config_path)}


def run_carprice(*arguments: object, environment: dict[str, str]) -> str:
    """Return the standard output of a `carprice` command. Exit with its error message if it fails."""
    command = [*CARPRICE_COMMAND, *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def measure_module(
    module: str, *arguments: object, environment: dict[str, str] | None = None, directory: Path = REPOSITORY
) -> ResourceUsage:
    """Run `python -m module` in `directory`, and return its wall time, peak resident memory and CPU time."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.DEVNULL)
    _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"{module} exited with status {os.waitstatus_to_exitcode(wait_status)}.")
    return ResourceUsage(time.perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def check_row_count(engine: Engine, table_name: str, minimum: int, maximum: float) -> None:
    """Exit unless `table_name` has from `minimum` to `maximum` rows, because the timing would then be invalid."""
    with engine.connect() as connection:
        row_count = connection.scalar(text(f"SELECT count(*) FROM {table_name}"))
    if not minimum <= row_count <= maximum:
        sys.exit(f"{table_name} must have from {minimum:,} to {maximum:,} rows, got {row_count:,}.")
