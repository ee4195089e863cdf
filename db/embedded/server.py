"""The PostgreSQL server that carprice manages when no database URL is set."""

import hashlib
import logging
import os
import pwd
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import psycopg2
from filelock import FileLock, Timeout

from carprice.core.conda import is_root
from carprice.core.errors import CarpriceError
from carprice.db.embedded.binaries import find_binary_directory

logger = logging.getLogger(__name__)

PORT = 5432  # only part of the socket's file name: the server has no TCP listener
MAX_SOCKET_DIRECTORY_BYTES = 88
STARTUP_TIMEOUT_SECONDS = 600  # crash recovery replays up to max_wal_size
FILE_LOCK_TIMEOUT_SECONDS = 3 * STARTUP_TIMEOUT_SECONDS  # the holder may also be installing the binaries
CONNECT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 0.1
# On macOS, a server without a valid locale in its environment exits with "postmaster became multithreaded".
SERVER_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C", "LANG": "C"}
INITDB_OPTIONS = ("--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--lc-ctype=C.UTF-8")
SERVER_SETTINGS = {
    "listen_addresses": "''",
    "port": PORT,
    "unix_socket_directories": "'.'",  # the data directory, which only its owner can access
    "timezone": "UTC",
    "shared_buffers": "512MB",
    "work_mem": "64MB",
    "maintenance_work_mem": "256MB",
    "dynamic_shared_memory_type": "mmap",  # a container's /dev/shm is too small for parallel joins
    "wal_level": "minimal",
    "max_wal_senders": 0,
    "max_wal_size": "4GB",
    "random_page_cost": 1.1,
    "log_checkpoints": "off",
    "log_min_error_statement": "panic",  # statements can contain sellers' contact details
}
# The application role is not a superuser, so SQL cannot read files or run programs.
BOOTSTRAP_STATEMENTS = (
    "CREATE ROLE carprice LOGIN CREATEDB CREATEROLE",
    "ALTER ROLE carprice SET search_path = carprice, public",
    "CREATE DATABASE carprice OWNER carprice STRATEGY file_copy",
)


@dataclass(frozen=True)
class EmbeddedServer:
    """The server whose data directory, log and lock file are in `home`."""

    home: Path

    @property
    def data_directory(self) -> Path:
        return self.home / "postgres"

    @property
    def log_path(self) -> Path:
        return self.home / "postgres.log"

    def build_url(self, role: str = "carprice", database: str = "carprice") -> str:
        """Return the URL that connects to `database` as `role` through the Unix socket."""
        socket_directory = quote(str(self._get_socket_directory()))
        return f"postgresql://{role}@/{database}?host={socket_directory}&port={PORT}"

    def start(self) -> None:
        """Create the cluster and start the server, as far as needed, and wait until it accepts connections."""
        if self._accepts_connections():
            return
        with self._hold_file_lock():
            if not self.data_directory.exists():
                self._create_cluster()
            if not self._is_running():
                self._start_process()
            self._wait_until_ready()

    def stop(self) -> bool:
        """Stop the server, and return whether it was running."""
        if not self.data_directory.exists():
            return False
        with self._hold_file_lock():
            if not self._is_running():
                return False
            logger.debug("Stopping the embedded PostgreSQL in %s", self.data_directory)
            options = ("--mode=fast", f"--timeout={STARTUP_TIMEOUT_SECONDS}")
            self._raise_if_failed(_run_binary(self.data_directory, "pg_ctl", "stop", *options))
            return True

    @contextmanager
    def _hold_file_lock(self) -> Iterator[None]:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock_path = self.home / "postgres.lock"
        try:
            with FileLock(lock_path, timeout=FILE_LOCK_TIMEOUT_SECONDS):
                yield
        except Timeout:
            raise CarpriceError(
                f"Timed out after {FILE_LOCK_TIMEOUT_SECONDS:g} s waiting for {lock_path}, which is held by another "
                "carprice process that is starting or stopping the embedded PostgreSQL."
            ) from None

    def _accepts_connections(self) -> bool:
        try:
            with closing(psycopg2.connect(self.build_url(), connect_timeout=CONNECT_TIMEOUT_SECONDS)):
                return True
        except psycopg2.OperationalError:
            return False

    def _is_running(self) -> bool:
        if not (self.data_directory / "postmaster.pid").exists():
            return False
        return _run_binary(self.data_directory, "pg_ctl", "status").returncode == 0

    def _create_cluster(self) -> None:
        logger.debug("Creating the embedded PostgreSQL in %s", self.data_directory)
        # Renamed when it is complete, so that an interrupted first start leaves no partial cluster.
        staging_directory = self.home / "postgres.staging"
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(mode=0o700)
        if is_root():
            account = _get_unprivileged_account()
            os.chown(staging_directory, account.pw_uid, account.pw_gid)
        self._raise_if_failed(_run_binary(staging_directory, "initdb", *INITDB_OPTIONS))
        single_user_options = ("--single", "-c", "exit_on_error=on", "postgres")
        script = "\n".join(BOOTSTRAP_STATEMENTS)
        self._raise_if_failed(_run_binary(staging_directory, "postgres", *single_user_options, stdin=script))
        with (staging_directory / "postgresql.conf").open("a") as config_file:
            config_file.writelines(f"{name} = {value}\n" for name, value in SERVER_SETTINGS.items())
        staging_directory.rename(self.data_directory)

    def _start_process(self) -> None:
        logger.debug("Starting the embedded PostgreSQL in %s, with its log in %s", self.data_directory, self.log_path)
        options = ("--silent", f"--timeout={STARTUP_TIMEOUT_SECONDS}")
        with self.log_path.open("w") as log_file:
            process = _run_binary(self.data_directory, "pg_ctl", "start", *options, stdout=log_file.fileno())
        process.stdout = self.log_path.read_text(errors="replace")
        self._raise_if_failed(process)

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not self._accepts_connections():
            if time.monotonic() > deadline or not self._is_running():
                raise CarpriceError(f"The embedded PostgreSQL does not accept connections. See {self.log_path}.")
            time.sleep(POLL_INTERVAL_SECONDS)
        logger.debug("The embedded PostgreSQL accepts connections")

    def _raise_if_failed(self, process: subprocess.CompletedProcess[str]) -> None:
        if process.returncode:
            lines = process.stdout.strip().splitlines() or [f"exit status {process.returncode}"]
            reason = next((line for line in lines if "FATAL" in line or "error" in line), lines[-1])
            raise CarpriceError(f"The embedded PostgreSQL in {self.home} failed: {reason}")

    def _get_socket_directory(self) -> Path:
        """Return the data directory, or a symlink to it if its path is too long for a socket or has a comma."""
        encoded_path = os.fsencode(self.data_directory)
        if len(encoded_path) <= MAX_SOCKET_DIRECTORY_BYTES and b"," not in encoded_path:
            return self.data_directory
        symlink_directory = Path(f"/tmp/carprice-{os.geteuid()}")
        symlink_directory.mkdir(mode=0o700, exist_ok=True)
        if symlink_directory.lstat().st_uid != os.geteuid():
            raise CarpriceError(
                f"{symlink_directory} belongs to another user. Remove it, or set a shorter CARPRICE_HOME."
            )
        symlink = symlink_directory / hashlib.sha256(encoded_path).hexdigest()[:16]
        with FileLock(symlink_directory / "lock"):
            if not symlink.is_symlink():
                symlink.symlink_to(self.data_directory)
        return symlink


def _run_binary(
    data_directory: Path, name: str, *arguments: str, stdin: str = "", stdout: int = subprocess.PIPE
) -> subprocess.CompletedProcess[str]:
    """Run the PostgreSQL binary `name` on `data_directory`. Under root, it runs as the directory's owner."""
    version_path = data_directory / "PG_VERSION"
    major_version = int(version_path.read_text()) if version_path.exists() else None
    binary_path = find_binary_directory(major_version) / name
    directory_stat = data_directory.stat()
    drop_privileges = is_root()
    descriptor = os.open(data_directory, os.O_RDONLY)
    # Through an inherited descriptor, the unprivileged user needs no permission on the parent directories.
    pgdata = f"/proc/self/fd/{descriptor}" if drop_privileges else str(data_directory)
    try:
        return subprocess.run(
            [binary_path, *arguments],
            env={**SERVER_ENVIRONMENT, "PGDATA": pgdata},
            pass_fds=[descriptor],
            cwd="/",
            user=directory_stat.st_uid if drop_privileges else None,
            group=directory_stat.st_gid if drop_privileges else None,
            extra_groups=[] if drop_privileges else None,
            input=stdin,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            text=True,
        )
    finally:
        os.close(descriptor)


def _get_unprivileged_account() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")
