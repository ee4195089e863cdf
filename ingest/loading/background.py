"""Overlaps the reading, the cleaning and the database write of consecutive batches."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

MAX_PENDING_WRITES = 6  # bounds the memory of the queued batches
PREFETCHED_BATCH_COUNT = 3

BatchType = TypeVar("BatchType")


class BackgroundWriter:
    """Runs writes in order on one thread. Call `wait` before using their connection for anything else."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "writer")
        self._queue: deque[Future[object]] = deque()

    def submit(self, write: Callable[[], object]) -> None:
        """Queue `write`, blocking while the queue is full. An earlier write's exception is raised here or by `wait`."""
        while self._queue and (self._queue[0].done() or len(self._queue) >= MAX_PENDING_WRITES):
            self._queue.popleft().result()
        self._queue.append(self._executor.submit(write))

    def wait(self) -> None:
        while self._queue:
            self._queue.popleft().result()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def prefetch_batches(batches: Iterator[BatchType]) -> Iterator[BatchType]:
    """Yield `batches`, computing the next ones on another thread while the caller works on the current one."""
    executor = ThreadPoolExecutor(1, "prefetcher")
    try:
        queue = deque(executor.submit(next, batches, None) for _ in range(PREFETCHED_BATCH_COUNT))
        while (batch := queue.popleft().result()) is not None:
            queue.append(executor.submit(next, batches, None))
            yield batch
    finally:
        executor.shutdown(cancel_futures=True)
