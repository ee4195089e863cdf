"""Calls functions in a child process, which can be killed without affecting its parent and dies with it."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from carprice.core.logs import configure_logging
from carprice.core.runtime import tune_runtime

State = TypeVar("State")
Result = TypeVar("Result")


class ChildProcessDiedError(Exception):
    """The child process exited before it returned a result."""

    def __init__(self, exit_status: int) -> None:
        super().__init__(f"The child process exited with status {exit_status}.")
        self.exit_status = exit_status


class ChildProcess(Generic[State]):
    """A Python process that holds a copy of `state` and serves one call at a time.

    It has its own process group, so Ctrl-C does not reach it and `kill` also stops the processes that it started.
    An exception in a call terminates it: functions return their expected failures as results.
    """

    def __init__(self, state: State) -> None:
        self._connection, child_connection = Pipe()
        with child_connection:
            descriptor = child_connection.fileno()
            # -P keeps the working directory off sys.path, where a user's modules could shadow libraries.
            command = [sys.executable, "-P", "-m", __name__, str(descriptor)]
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[descriptor],
                start_new_session=True,
            )
        with suppress(OSError):  # the first call reports a child that has died
            self._connection.send(state)

    def call(self, function: Callable[..., Result], *arguments: Any, timeout_seconds: float | None = None) -> Result:
        """Return `function(state, *arguments)`. Raise `TimeoutError` or `ChildProcessDiedError` if there is none."""
        try:
            self._connection.send((function, arguments))
            if self._connection.poll(timeout_seconds):
                result: Result = self._connection.recv()
                return result
        except (EOFError, OSError):
            raise ChildProcessDiedError(self._process.wait()) from None
        raise TimeoutError(f"The child process returned no result within {timeout_seconds} seconds.")

    def kill(self) -> None:
        """Kill the child's process group. Any thread may call this."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        """Kill the child, and release its resources."""
        self.kill()
        self._process.wait()
        self._connection.close()


def _serve_calls(connection: Connection) -> None:
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_receive_requests, args=(connection, requests), daemon=True).start()
    state = pickle.loads(requests.get())
    while True:
        function, arguments = pickle.loads(requests.get())
        connection.send(function(state, *arguments))


def _receive_requests(connection: Connection, requests: SimpleQueue[bytes]) -> None:
    # The pipe closes however the parent dies. The child must follow at once, to release its database locks.
    with suppress(EOFError, OSError):
        while True:
            requests.put(connection.recv_bytes())
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    tune_runtime()
    configure_logging()
    parent_descriptor = int(sys.argv[1])
    os.set_inheritable(parent_descriptor, False)
    _serve_calls(Connection(parent_descriptor))
