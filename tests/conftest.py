"""One real PostgreSQL server for the test session, and a separate database for each test."""

import gc
import itertools
import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg2
import pytest
from hypothesis import settings as hypothesis_settings
from psycopg2.extensions import parse_dsn

from carprice.config.settings import Settings
from carprice.db.embedded.server import EmbeddedServer
from carprice.db.engine import open_database
from tests.support.forking_popen import FRESH_INTERPRETER_VARIABLE, use_fork_server

pytest_plugins = [
    "tests.support.appraisal_database",
    "tests.support.browser",
    "tests.support.scheduling",
    "tests.support.trained_database",
]

ROOT = Path(__file__).parents[1]
DATABASE_COUNTER = itertools.count()

# The xdist workers and their subprocesses inherit these.
RUNTIME_VARIABLES = {
    # Idle BLAS and OpenMP threads spin, on the cores that the other workers need.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_WAIT_POLICY": "passive",
    # By default, glibc returns freed arrays to the kernel, and a small fit spends a quarter of its time in page faults.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
GC_ALLOCATION_THRESHOLD = 50_000
RAM_DISK = Path("/dev/shm")
MIN_RAM_DISK_FREE_BYTES = 4 << 30  # a run takes under 1 GB

os.environ.update(RUNTIME_VARIABLES | os.environ)
gc.set_threshold(GC_ALLOCATION_THRESHOLD)

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


def pytest_configure():
    """Put the temporary directories on a RAM disk, if there is one. Each PostgreSQL database is hundreds of files."""
    if (
        os.access(RAM_DISK, os.W_OK)
        and shutil.disk_usage(RAM_DISK).free >= MIN_RAM_DISK_FREE_BYTES
        and not os.statvfs(RAM_DISK).f_flag & os.ST_NOEXEC
    ):
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(RAM_DISK))


def pytest_xdist_auto_num_workers():
    return os.cpu_count() + 1  # the extra worker runs while another waits for a server or a subprocess


def pytest_collection_finish():
    gc.freeze()  # later collections skip the imported modules and the collected tests


def get_database_name(settings):
    return parse_dsn(settings.database_url)["dbname"]


def execute_as_superuser(server, *statements):
    """Execute `statements` as the superuser of `server`."""
    with closing(psycopg2.connect(server.build_url("postgres", "postgres"))) as connection:
        connection.autocommit = True
        for statement in statements:
            connection.cursor().execute(statement)


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    """Keep the tests away from the user's own settings and database."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("CARPRICE_")]:
            patch.delenv(name)
        home = tmp_path_factory.mktemp("home")
        patch.setenv("CARPRICE_HOME", str(home))
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        with use_fork_server():
            yield
    EmbeddedServer(home).stop()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = EmbeddedServer(tmp_path_factory.mktemp("server"))
    open_database(Settings(server.home)).dispose()
    execute_as_superuser(server, "ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()")
    yield server
    server.stop()
    shutil.rmtree(server.data_directory)  # pytest keeps the temporary directories of a failed run


@pytest.fixture(scope="session")
def settings_factory(server, tmp_path_factory):
    """Return a factory for the settings of a new database.

    It is a copy of the database of `template_settings`, or else empty. With `schema=False` it has no carprice schema.
    """

    def create_settings(template_settings=None, schema=True):
        name = f"test_{next(DATABASE_COUNTER)}"
        empty_template = "carprice" if schema else "template0"
        template = get_database_name(template_settings) if template_settings else empty_template
        execute_as_superuser(server, f"CREATE DATABASE {name} OWNER carprice TEMPLATE {template} STRATEGY file_copy")
        return Settings(tmp_path_factory.mktemp("home"), server.build_url(database=name))

    return create_settings


@pytest.fixture
def template_settings():
    """Override this to start a test with a copy of a populated database, which must have no open connection."""
    return


@pytest.fixture
def settings(settings_factory, template_settings, server):
    settings = settings_factory(template_settings)
    yield settings
    # Each database takes 9 MB of disk, and autovacuum visits each one every minute.
    execute_as_superuser(server, f"DROP DATABASE {get_database_name(settings)} WITH (FORCE)")


@pytest.fixture
def engine(settings):
    engine = open_database(settings)
    yield engine
    engine.dispose()


@pytest.fixture
def query(engine):
    """Return a function that executes SQL in the test's database and returns the rows as dictionaries."""

    def execute_sql(sql, *parameters):
        with engine.begin() as connection:
            result = connection.exec_driver_sql(sql, parameters or None, {"no_parameters": not parameters})
            return [dict(row) for row in result.mappings()] if result.returns_rows else []

    return execute_sql


class CommandLine:
    """Runs the installed commands in `directory`, on the database of `settings`.

    The processes are forked with their modules already imported, unless `fresh_interpreter` is set.
    """

    def __init__(self, directory, settings, fresh_interpreter=False):
        self.directory = directory
        self.env = {**os.environ, "CARPRICE_HOME": str(settings.home)}
        if settings.database_url:
            self.env["CARPRICE_DATABASE_URL"] = settings.database_url
        if fresh_interpreter:
            self.env[FRESH_INTERPRETER_VARIABLE] = "1"

    def __call__(self, *arguments, check=True, program="carprice"):
        process = subprocess.run(
            [program, *map(str, arguments)], cwd=self.directory, env=self.env, capture_output=True, text=True
        )
        assert not check or process.returncode == 0, process.stderr
        return process

    def start(self, *arguments, program="carprice"):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([program, *map(str, arguments)], cwd=self.directory, env=self.env, text=True, **pipes)

    def run_expecting_error(self, *arguments):
        """Assert that the command fails with one line on standard error, and return that line."""
        process = self(*arguments, check=False)
        assert process.returncode != 0
        [line] = process.stderr.splitlines()
        return line

    def sql(self, query):
        return json.loads(self("sql", query, "--format", "json").stdout)


@pytest.fixture
def carprice(tmp_path, settings):
    return CommandLine(tmp_path, settings)


@pytest.fixture(scope="session")
def shared():
    directory = ROOT.parent / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("the real files and pages in ../shared are absent")
    return directory
