"""The server behind `ForkingPopen`: imports carprice once, and forks a process for each request."""

import atexit
import fcntl
import gc
import importlib
import inspect
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from carprice.core.openmp import load_openmp
from tests.support.forking_popen import ForkServer, install_forking_popen, send_integer

PRELOADED_MODULES = (
    "carprice.scraper.settings",  # first, as in a crawl: it configures libraries through the environment
    "alembic.command",
    "apprise",
    "lightgbm",
    "pyarrow.acero",
    "pyarrow.dataset",
    "pyarrow.parquet",
    "scrapy.cmdline",
    "scrapy.core.downloader.handlers.http11",
    "sqlalchemy.dialects.postgresql.psycopg2",
    "uvicorn",
)
PRELOADED_PACKAGES = (
    "carprice",
    "scrapy.commands",
    "scrapy.downloadermiddlewares",
    "scrapy.extensions",
    "scrapy.spidermiddlewares",
)
SKIPPED_MODULE_PREFIXES = ("carprice.__main__", "carprice.db.migrations")  # importing these runs a program
WARM_UP_MARKETS = ("US", "DE")  # those of most tests
WARM_UP_AD_COUNT = 60
MAX_REQUEST_BYTES = 200_000
MAX_DESCRIPTOR_COUNT = 16


def preload_modules():
    load_openmp()
    for name in PRELOADED_MODULES:
        importlib.import_module(name)
    for name in PRELOADED_PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if not module.name.startswith(SKIPPED_MODULE_PREFIXES):
                # Some modules need an optional dependency, and some are deprecated.
                with suppress(ImportError), warnings.catch_warnings(action="ignore"):
                    importlib.import_module(module.name)


def fill_caches():
    """Call each cached function of carprice that has no parameters. These load the packaged data files."""
    for module in [module for name, module in sys.modules.items() if name.startswith("carprice.")]:
        for value in list(vars(module).values()):
            if hasattr(type(value), "cache_info") and not inspect.signature(value).parameters:
                value()


def clean_sample_file():
    """Compile the cleaner's patterns and load its gazetteers, which takes longer than cleaning a test's file."""
    from carprice.config.import_options import ImportOptions
    from carprice.ingest.cleaning import Cleaner
    from carprice.ingest.readers import read_file
    from tests.support.dealer_imports import generate_ads, write_stock

    with TemporaryDirectory() as directory:
        path = write_stock(Path(directory, "stock.csv"), generate_ads(WARM_UP_AD_COUNT))
        for market in WARM_UP_MARKETS:
            cleaner = Cleaner(ImportOptions(market=market))
            for batch in read_file(path):
                cleaner.clean(batch)


def serve_requests(server_socket):
    """Fork for each request, and return the request and its descriptors in the forked process."""
    status_sockets = {}  # by pid

    def report_exits(*_):
        for pid in list(status_sockets):
            with suppress(ChildProcessError):  # a nested call of this handler has reported it
                exited_pid, status = os.waitpid(pid, os.WNOHANG)
                if exited_pid:
                    with status_sockets.pop(pid) as status_socket:
                        send_integer(status_socket, os.waitstatus_to_exitcode(status))

    signal.signal(signal.SIGCHLD, report_exits)
    # Standard input closes however the test process ends.
    while sys.stdin not in select.select([sys.stdin, server_socket], [], [])[0]:
        message, descriptors, _, _ = socket.recv_fds(server_socket, MAX_REQUEST_BYTES, MAX_DESCRIPTOR_COUNT)
        request = json.loads(message)
        status_socket = socket.socket(fileno=descriptors.pop(0))
        pid = os.fork()
        if pid == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if request["start_new_session"]:
                os.setsid()
            # Sent after setsid, so that the client can signal the process group at once.
            send_integer(status_socket, os.getpid())
            for inherited_socket in (server_socket, status_socket, *status_sockets.values()):
                inherited_socket.close()
            return request, descriptors
        status_sockets[pid] = status_socket
        report_exits()  # the process may have exited before it was registered
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def move_descriptor(descriptor, minimum):
    moved_descriptor = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, minimum)
    os.close(descriptor)
    return moved_descriptor


class FastExit:
    """Exits after the other `atexit` handlers, since finalizing the modules would copy most of the server's pages."""

    def __init__(self):
        self._status = None
        atexit.register(self._exit_process)  # handlers run in reverse order

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, _traceback):
        if error_type is None:
            self._status = 0
        elif error_type is SystemExit and isinstance(error.code, int | None):
            self._status = error.code or 0

    def _exit_process(self):
        if self._status is not None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(self._status)


def run_command(command):
    """Run `command`, which is a script's path or `-m MODULE` followed by arguments, as `__main__`."""
    if command[0] == "-m":
        sys.argv = command[1:]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* found in sys.modules", RuntimeWarning)
            runpy.run_module(command[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = command
        runpy.run_path(command[0], run_name="__main__")


def main():
    server_descriptor, client_descriptor = map(int, sys.argv[1:])
    del sys.path[0]  # the checkout, which a user's process does not have on its path
    initial_names = set(os.environ)
    fast_exit = FastExit()
    gc.disable()
    preload_modules()
    fill_caches()
    clean_sample_file()
    assert threading.active_count() == 1, "A forked process would lack the threads that preloading has started."
    gc.freeze()  # a collection in a forked process would copy every page that holds an object
    gc.enable()
    preloaded_variables = {name: value for name, value in os.environ.items() if name not in initial_names}

    request, descriptors = serve_requests(socket.socket(fileno=server_descriptor))

    targets = request["descriptors"]
    client_descriptor, *descriptors = [
        move_descriptor(source, max(targets) + 1) for source in (client_descriptor, *descriptors)
    ]
    for source, target in zip(descriptors, targets, strict=True):
        os.dup2(source, target)
        os.close(source)
    os.chdir(request["directory"])
    os.environ.clear()
    os.environ.update(preloaded_variables | request["environment"])
    install_forking_popen(ForkServer(socket.socket(fileno=client_descriptor)))
    with fast_exit:
        run_command(request["command"])


if __name__ == "__main__":
    main()
