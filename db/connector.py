"""Opens driver connections, after checking that the server and any pooler in front of it are supported."""

import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from threading import Event, Timer
from typing import Any

import psycopg2

from carprice.core.errors import CarpriceError
from carprice.db.embedded.binaries import MIN_MAJOR_VERSION
from carprice.db.embedded.server import CONNECT_TIMEOUT_SECONDS
from carprice.db.errors import format_error
from carprice.db.locks import get_lock_timeout_seconds

POOLER_TIMEOUT_SECONDS = 60
POOLER_PROBE_TIMEOUT_SECONDS = 1
POOLER_PROBE_ROUNDS = 3
KEEPALIVE_IDLE_SECONDS = 60  # firewalls drop a silent connection, and the one that holds a lock is silent for hours
SESSION_SETTINGS = {
    "search_path": "carprice, public",
    "timezone": "'UTC'",
    "datestyle": "'ISO'",
    "jit": "off",
    "default_transaction_isolation": "'read committed'",  # after a lock wait, a query must see the holder's writes
    # A connection is idle, in or outside a transaction, for as long as a file is cleaned or a model is trained.
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "statement_timeout": "0",
    "client_connection_check_interval": "'1s'",  # or a killed process keeps its locks until its query ends
}
TRANSACTION_TIMEOUT_MIN_VERSION = 170_000
TRANSACTION_POOLING_MESSAGE = (
    "The database URL points to a connection pooler in transaction or statement mode, which would leak carprice's "
    "locks. Connect directly to PostgreSQL, or set pool_mode = session for this database."
)


class Connector:
    """Opens the connections of one engine. Only the first one is checked, since all reach the same database."""

    def __init__(self, parameters: dict[str, str], *, require_utf8: bool) -> None:
        self._parameters = parameters
        self._require_utf8 = require_utf8
        self._is_checked = False

    def open_session(self) -> Any:
        """Return a new connection with SESSION_SETTINGS applied."""
        connection = self._connect()
        try:
            with _limit_pooler_wait(connection, POOLER_TIMEOUT_SECONDS):
                if not self._is_checked:
                    self._check_server(connection)  # before any SET, which a pooler would pass on to other clients
                    self._is_checked = True
                _configure_session(connection)
        except BaseException:
            connection.close()
            raise
        connection.autocommit = False
        return connection

    def _connect(self) -> Any:
        defaults = {
            "connect_timeout": CONNECT_TIMEOUT_SECONDS,
            "keepalives_idle": KEEPALIVE_IDLE_SECONDS,
            "application_name": f"carprice pid {os.getpid()} on {socket.gethostname()}",  # identifies a lock's holder
        }
        try:
            connection = psycopg2.connect(**{**defaults, **self._parameters, "client_encoding": "UTF8"})
        except psycopg2.OperationalError as error:
            raise CarpriceError(f"Cannot reach the database. {format_error(error)}") from None
        connection.autocommit = True
        return connection

    def _check_server(self, connection: Any) -> None:
        major_version = connection.server_version // 10_000
        if major_version < MIN_MAJOR_VERSION:
            raise CarpriceError(f"The server must be PostgreSQL {MIN_MAJOR_VERSION} or later, got {major_version}.")
        backend_pid, encoding = _fetch_row(connection, "SELECT pg_backend_pid(), getdatabaseencoding()")
        if self._require_utf8 and encoding != "UTF8":
            raise CarpriceError(
                f"The database's encoding must be UTF8, got {encoding}. Create one with: "
                "CREATE DATABASE cars ENCODING 'UTF8' TEMPLATE template0. "
                "`carprice db backup` and `carprice db restore` move existing data to it."
            )
        has_pooler = backend_pid != connection.get_backend_pid()  # a pooler reports a process ID of its own at login
        if has_pooler and self._is_backend_shared(connection, backend_pid):
            raise CarpriceError(TRANSACTION_POOLING_MESSAGE)

    def _is_backend_shared(self, connection: Any, backend_pid: int) -> bool:
        """Return whether the pooler gives `backend_pid` to another client, or gives `connection` another backend."""
        # If the pool has no second connection, the idle `connection` is keeping its backend, as in session mode.
        with (
            suppress(CarpriceError),
            closing(self._connect()) as probe,
            _limit_pooler_wait(probe, POOLER_PROBE_TIMEOUT_SECONDS),
        ):
            for _ in range(POOLER_PROBE_ROUNDS):
                if _fetch_backend_pid(probe) == backend_pid:
                    return True
        return any(_fetch_backend_pid(connection) != backend_pid for _ in range(POOLER_PROBE_ROUNDS))


def _configure_session(connection: Any) -> None:
    settings = {**SESSION_SETTINGS, "lock_timeout": f"'{get_lock_timeout_seconds():f}s'"}
    if connection.server_version >= TRANSACTION_TIMEOUT_MIN_VERSION:
        settings["transaction_timeout"] = "0"
    with connection.cursor() as cursor:
        cursor.execute("; ".join(f"SET {name} = {value}" for name, value in settings.items()))


@contextmanager
def _limit_pooler_wait(connection: Any, timeout_seconds: float) -> Iterator[None]:
    """Abort the block's queries after `timeout_seconds`.

    A full pooler accepts the login and queues the first query, which neither libpq nor the server can time out.
    """
    timed_out = Event()

    def abort_connection() -> None:
        timed_out.set()
        with suppress(OSError):
            connection_socket.shutdown(socket.SHUT_RDWR)

    with socket.socket(fileno=os.dup(connection.fileno())) as connection_socket:
        timer = Timer(timeout_seconds, abort_connection)
        timer.start()
        try:
            yield
        except psycopg2.Error as error:
            if not timed_out.is_set():
                raise CarpriceError(f"Cannot reach the database. {format_error(error)}") from None
            raise CarpriceError(
                f"Timed out after {timeout_seconds:g} s waiting for a database connection: other clients hold all "
                "of the pooler's connections. Close some (PgBouncer's SHOW CLIENTS lists them), or raise pool_size."
            ) from None
        finally:
            timer.cancel()
            timer.join()


def _fetch_backend_pid(connection: Any) -> int:
    return int(_fetch_row(connection, "SELECT pg_backend_pid()")[0])


def _fetch_row(connection: Any, query: str) -> tuple[Any, ...]:
    with connection.cursor() as cursor:
        cursor.execute(query)
        return tuple(cursor.fetchone())
