import os
import signal
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError
from carprice.db.embedded import server as server_module
from carprice.db.embedded.binaries import find_binary_directory
from carprice.db.embedded.server import EmbeddedServer
from tests.conftest import CommandLine


@pytest.fixture
def embedded(tmp_path):
    """Yield a command line with no database URL, whose CARPRICE_HOME is too long for a socket path."""
    home = tmp_path / ("a long, private name " * 5) / "home"
    home.parent.mkdir(mode=0o700)
    yield CommandLine(tmp_path, Settings(home))
    EmbeddedServer(home).stop()


def test_concurrent_first_commands_create_one_private_server_that_psql_reaches(embedded):
    with ThreadPoolExecutor(3) as pool:
        urls = set(pool.map(lambda _: embedded("db", "url").stdout.strip(), range(3)))

    [url] = urls
    home = Path(embedded.env["CARPRICE_HOME"])
    psql_command = [
        find_binary_directory() / "psql",
        url,
        "-Atc",
        "SELECT count(*), current_setting('listen_addresses') FROM listings",
    ]
    assert subprocess.run(psql_command, capture_output=True, text=True).stdout == "0|\n"
    assert (home / "postgres").stat().st_uid != 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in (home.parent, home, home / "postgres")} == {0o700}


def test_server_binaries_run_with_a_locale(tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "find_binary_directory", lambda _major_version: Path("/usr/bin"))

    process = server_module._run_binary(tmp_path, "printenv", "LC_ALL")

    assert process.stdout == "C\n"


def test_wait_for_another_process_that_starts_the_server_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "FILE_LOCK_TIMEOUT_SECONDS", 0.01)

    with FileLock(tmp_path / "postgres.lock"), pytest.raises(CarpriceError, match=r"Timed out .*postgres\.lock"):
        EmbeddedServer(tmp_path).start()


def test_server_restarts_after_a_stop_and_after_a_crash(embedded):
    start_time_sql = "SELECT pg_postmaster_start_time()"
    first_start = embedded.sql(start_time_sql)
    assert "Stopped" in embedded("db", "stop").stderr
    assert "not running" in embedded("db", "stop").stderr
    second_start = embedded.sql(start_time_sql)

    pid = int((Path(embedded.env["CARPRICE_HOME"]) / "postgres/postmaster.pid").read_text().split()[0])
    os.kill(pid, signal.SIGQUIT)
    time.sleep(0.2)

    assert len({str(first_start), str(second_start), str(embedded.sql(start_time_sql))}) == 3


def test_unreachable_external_server_is_an_error_that_omits_the_password(embedded, tmp_path):
    embedded.env["CARPRICE_DATABASE_URL"] = f"postgres://dealer:hunter2@/cars?host={tmp_path}"

    line = embedded.run_expecting_error("status")

    assert "Cannot reach the database" in line
    assert "hunter2" not in line
    assert not Path(embedded.env["CARPRICE_HOME"]).exists()
