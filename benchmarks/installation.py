"""An installed version of carprice, for the benchmarks that compare two."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.harness import build_environment

PID_FILE_PATTERN = "**/postmaster.pid"


@dataclass(frozen=True)
class Installation:
    """A `carprice` command with a store of its own."""

    name: str
    command: Sequence[str]
    home: Path

    @property
    def environment(self) -> dict[str, str]:
        return build_environment(self.home)

    def run_command(self, *arguments: object) -> str:
        """Return the command's standard output. Exit with its error message if it fails."""
        command = [*self.command, *map(str, arguments)]
        result = subprocess.run(command, env=self.environment, capture_output=True, encoding="utf-8")
        if result.returncode:
            sys.exit(f"{self.name}: {result.stderr}")
        return result.stdout

    def fetch_rows(self, query: str) -> list[dict]:
        return json.loads(self.run_command("sql", query, "--format", "json"))

    def find_postgres_process(self) -> psutil.Process:
        [pid_path] = self.home.glob(PID_FILE_PATTERN)
        return psutil.Process(int(pid_path.read_text().split()[0]))
