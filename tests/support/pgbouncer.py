"""A real PgBouncer in front of the tests' PostgreSQL server."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from psycopg2.extensions import parse_dsn

from tests.support.polling import wait_until

PORT = 6432  # only part of the socket's file name
CONFIG_TEMPLATE = """
[databases]
cars = host={host} port={port} dbname={dbname} user={user}
[pgbouncer]
unix_socket_dir = {directory}
listen_port = {listen_port}
auth_type = any
query_wait_timeout = 0
"""


@contextmanager
def run_pgbouncer(settings, **options):
    """Yield `settings` with the URL of a PgBouncer that has the configuration `options` and only a Unix socket."""
    binary_path = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if binary_path is None:
        pytest.skip("pgbouncer is not installed")
    parameters = parse_dsn(settings.database_url)
    data_directory = Path(parameters["host"])
    owner = data_directory.stat()
    # PgBouncer does not run as root. As the server's user, it reaches the private data directory by a descriptor.
    is_root = os.geteuid() == 0
    descriptor = os.open(data_directory, os.O_RDONLY)
    if is_root:
        parameters["host"] = f"/proc/self/fd/{descriptor}"
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chown(directory, owner.st_uid, -1)
        config = CONFIG_TEMPLATE.format(directory=directory, listen_port=PORT, **parameters)
        config_path = Path(directory, "pgbouncer.ini")
        config_path.write_text(config + "".join(f"{name} = {value}\n" for name, value in options.items()))
        config_path.chmod(0o644)
        account = {"user": owner.st_uid, "group": owner.st_gid} if is_root else {}
        with subprocess.Popen([binary_path, config_path], pass_fds=[descriptor], cwd=directory, **account) as process:
            os.close(descriptor)
            try:
                wait_until(lambda: _accepts_connections(f"{directory}/.s.PGSQL.{PORT}"))
                yield replace(settings, database_url=f"postgresql://carprice@/cars?host={directory}&port={PORT}")
            finally:
                process.kill()


def _accepts_connections(socket_path):
    with closing(socket.socket(socket.AF_UNIX)) as client:
        return client.connect_ex(socket_path) == 0
