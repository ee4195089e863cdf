"""Receives the output of COPY in batches, so that one is processed while the server produces the next."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

BATCH_BYTES = 16 << 20


class BatchSink:
    """The file object of a COPY. The driver writes one row at a time, so each batch ends with a complete row."""

    def __init__(self, executor: ThreadPoolExecutor, consume: Callable[[bytearray], object]) -> None:
        self._executor = executor
        self._consume = consume
        self._buffer = bytearray()
        self._pending: Future[object] | None = None

    def write(self, row: bytes) -> None:
        self._buffer += row
        if len(self._buffer) >= BATCH_BYTES:
            self._submit_buffer()

    def finish(self) -> None:
        """Consume the last batch on this thread, so that a small result starts no other."""
        self._wait_for_consumer()
        if self._buffer:
            self._consume(self._buffer)

    def _submit_buffer(self) -> None:
        self._wait_for_consumer()
        self._pending = self._executor.submit(self._consume, self._buffer)
        self._buffer = bytearray()

    def _wait_for_consumer(self) -> None:
        if self._pending:
            self._pending.result()
