"""Coalesces concurrent calls into batches, for work whose fixed cost is much higher than its cost per item."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREAD_COUNT = 16


class Batcher(Generic[Item, Result]):
    """Processes the items of one key a batch at a time. No item waits for a batch to fill.

    `process_batch` returns one result per item. If it fails, each item is retried alone and gets its own error.
    """

    def __init__(self, process_batch: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        self._process_batch = process_batch
        self._executor = ThreadPoolExecutor(MAX_THREAD_COUNT)
        self._lock = Lock()
        self._queues: dict[Hashable, list[tuple[Item, Future[Result]]]] = {}  # each key has one scheduled task

    def submit_item(self, key: Hashable, item: Item) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # so that a caller who leaves cannot cancel it
        with self._lock:
            is_idle = key not in self._queues
            self._queues.setdefault(key, []).append((item, future))
        if is_idle:
            self._executor.submit(self._process_queue, key)
        return future

    def _process_queue(self, key: Hashable) -> None:
        with self._lock:
            entries = self._queues[key]
            self._queues[key] = []
        self._resolve_entries(entries)
        with self._lock:
            if self._queues[key]:
                self._executor.submit(self._process_queue, key)  # behind the other keys, which a loop would starve
            else:
                del self._queues[key]

    def _resolve_entries(self, entries: Sequence[tuple[Item, Future[Result]]]) -> None:
        try:
            pairs = list(zip(entries, self._process_batch([item for item, _ in entries]), strict=True))
        except Exception as error:
            if len(entries) == 1:
                entries[0][1].set_exception(error)
                return
            for entry in entries:
                self._resolve_entries([entry])
        else:
            for (_, future), result in pairs:
                future.set_result(result)
