"""Locates the PostgreSQL binaries: the system's if it has them, otherwise conda-forge's."""

import os
import re
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

from carprice.core import conda

MIN_MAJOR_VERSION = 15
DEFAULT_MAJOR_VERSION = 17
SERVER_BINARIES = ("postgres", "initdb", "pg_ctl")


def find_binary_directory(major_version: int | None = None) -> Path:
    """Return the directory with the binaries of `major_version`, installing them if the system has none.

    A data directory opens only with the major version that created it. None accepts any supported version.
    """
    for directory in _find_system_directories():
        system_version = _get_major_version(directory)
        if system_version == major_version or (major_version is None and system_version >= MIN_MAJOR_VERSION):
            return directory
    major_version = major_version or DEFAULT_MAJOR_VERSION
    return conda.install_package(f"postgresql-{major_version}", f"postgresql {major_version}.*") / "bin"


def _find_system_directories() -> Iterator[Path]:
    debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    for directory in [*map(Path, os.get_exec_path()), *debian_directories]:
        if all(os.access(directory / name, os.X_OK) for name in SERVER_BINARIES):
            resolved_directory = (directory / "postgres").resolve().parent
            # Under root the server runs as an unprivileged user, who must be able to reach the binaries.
            if not conda.is_root() or _is_world_traversable(resolved_directory):
                yield resolved_directory


def _is_world_traversable(directory: Path) -> bool:
    return all(path.stat().st_mode & stat.S_IXOTH for path in (directory, *directory.parents))


def _get_major_version(directory: Path) -> int:
    """Return the major version of the `postgres` in `directory`, or 0 if it prints none."""
    output = subprocess.run([directory / "postgres", "--version"], capture_output=True, text=True).stdout
    match = re.search(r"\d+", output)
    return int(match[0]) if match else 0
