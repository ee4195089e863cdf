"""Starts carprice's subprocesses by forking a server that has already imported their modules.

Importing takes seconds, and the tests start hundreds of processes. A forked process is a real one, with its own pid,
descriptors, environment, signals and exit status. `multiprocessing`'s fork server passes neither standard streams nor
descriptors by number, and does not serve the processes that it has started.
"""

import inspect
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

# Set in a subprocess's environment to start it as a user would, which also tests its imports.
FRESH_INTERPRETER_VARIABLE = "TEST_FRESH_INTERPRETER"
# Variables that are read only at start-up or on import. A command that changes one gets a fresh interpreter.
STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LANG", "LC_", "TZ", "OPENBLAS", "CARPRICE_CHROMIUM", FRESH_INTERPRETER_VARIABLE)
PROGRAMS = ("carprice", "scrapy")
STATUS_BYTES = 4
STANDARD_POPEN = subprocess.Popen


class ForkingPopen(STANDARD_POPEN):
    """Forks PROGRAMS and `python -P -m MODULE` from the server, and starts any other command as usual."""

    server = None
    _status_socket = None

    # Popen has no public hook between creating its pipes and starting the process.
    def _execute_child(self, *arguments):
        options = inspect.signature(super()._execute_child).bind(*arguments).arguments
        environment = dict(options["env"] or os.environ)
        command = [] if options["shell"] else _get_python_arguments(options["args"], environment)
        if not command or _get_startup_variables(environment) != _get_startup_variables(self.server.environment):
            super()._execute_child(*arguments)
            return
        streams = [options[name] for name in ("p2cread", "c2pwrite", "errwrite")]
        descriptors = {target: target if source == -1 else source for target, source in enumerate(streams)}
        descriptors |= {descriptor: descriptor for descriptor in options["pass_fds"]}
        request = {
            "command": command,
            "directory": str(Path(options["cwd"] or ".").absolute()),
            "environment": {name: os.fspath(value) for name, value in environment.items()},
            "descriptors": list(descriptors),
            "start_new_session": options["start_new_session"],
        }
        self._status_lock = threading.Lock()
        self._status_socket, server_end = socket.socketpair()
        with server_end:
            self.server.send_request(request, [server_end.fileno(), *descriptors.values()])
        self.pid = _receive_integer(self._status_socket)
        self._close_pipe_fds(*(options[pipe + end] for pipe in ("p2c", "c2p", "err") for end in ("read", "write")))

    def poll(self):
        if self._status_socket is None:
            return super().poll()
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self._status_socket is None:
            return super().wait(timeout)
        if not select.select([self._status_socket], [], [], timeout and max(timeout, 0))[0]:
            raise subprocess.TimeoutExpired(self.args, timeout)
        with self._status_lock:
            if self.returncode is None:
                self.returncode = _receive_integer(self._status_socket)
        return self.returncode

    def __del__(self):
        if self._status_socket is not None:
            self._status_socket.close()
        super().__del__()


class ForkServer:
    """The client's end of a server that starts on first use, so that a run of in-process tests does not pay for it."""

    def __init__(self, request_socket=None):
        self.environment = dict(os.environ)
        self._request_socket = request_socket
        self._process = None
        self._lock = threading.Lock()

    def send_request(self, request, descriptors):
        with self._lock:
            if self._request_socket is None:
                self._start_process()
        socket.send_fds(self._request_socket, [json.dumps(request).encode()], descriptors)

    def stop(self):
        if self._process:
            self._request_socket.close()
            self._process.communicate()

    def _start_process(self):
        self._request_socket, server_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with server_end:
            descriptors = [server_end.fileno(), self._request_socket.fileno()]
            self._process = STANDARD_POPEN(
                [sys.executable, "-m", "tests.support.fork_server", *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                cwd=Path(__file__).parents[2],
                env=self.environment,
            )


@contextmanager
def use_fork_server():
    """Replace `subprocess.Popen` with `ForkingPopen` inside the block."""
    server = ForkServer()
    if sys.platform == "linux":  # macOS's system libraries do not support fork without exec
        install_forking_popen(server)
    try:
        yield
    finally:
        subprocess.Popen = STANDARD_POPEN
        server.stop()


def install_forking_popen(server):
    ForkingPopen.server = server
    subprocess.Popen = ForkingPopen


def _get_startup_variables(environment):
    return {name: value for name, value in environment.items() if name.startswith(STARTUP_VARIABLE_PREFIXES)}


def _get_python_arguments(command, environment):
    """Return the script's path or `-m MODULE`, and the arguments. Return [] if `command` cannot be forked."""
    program, *arguments = map(os.fspath, command if isinstance(command, list | tuple) else [command])
    if program in PROGRAMS:
        return [shutil.which(program, path=environment["PATH"]), *arguments]
    if program == sys.executable and arguments[:2] == ["-P", "-m"]:
        return arguments[1:]
    return []


def send_integer(connection, value):
    with suppress(BrokenPipeError):
        connection.sendall(value.to_bytes(STATUS_BYTES, signed=True))


def _receive_integer(connection):
    data = connection.recv(STATUS_BYTES, socket.MSG_WAITALL)
    assert data, "The fork server has exited."
    return int.from_bytes(data, signed=True)
