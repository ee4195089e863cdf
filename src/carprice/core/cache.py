"""Caches the results of functions that query the database."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from threading import Condition, Lock, Thread
from typing import Generic, TypeVar

from cachetools import LRUCache, cached

Result = TypeVar("Result")


def cache_query(query: Callable[..., Result], max_size: int) -> Callable[..., Result]:
    """Wrap `query(connection, *key)` in an LRU cache that ignores `connection`.

    Threads that request the same key wait for the first one; other keys are not blocked.
    """

    def make_key(_connection: object, *key: Hashable) -> tuple[Hashable, ...]:
        return key

    return cached(LRUCache(max_size), key=make_key, condition=Condition())(query)


@dataclass(frozen=True)
class _Entry(Generic[Result]):
    version: Hashable
    future: Future[Result]


class VersionedCache(Generic[Result]):
    """Holds one result, and reloads it in a thread when its version changes. One load runs at a time."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._loaded: _Entry[Result] | None = None
        self._loading: _Entry[Result] | None = None

    def get_result(self, version: Hashable, load: Callable[[], Result], *, allow_stale: bool) -> tuple[Result, bool]:
        """Return the result and whether it is stale. With `allow_stale`, only the first load blocks."""
        while True:
            with self._lock:
                loaded = self._loaded
                if loaded and loaded.version == version:
                    return loaded.future.result(), False
                if not self._loading:
                    self._loading = _Entry(version, Future())
                    Thread(target=self._load_entry, args=[self._loading, load], daemon=True).start()
                loading = self._loading
            if loaded and allow_stale:
                return loaded.future.result(), True
            result = loading.future.result()
            if loading.version == version:
                return result, False

    def _load_entry(self, entry: _Entry[Result], load: Callable[[], Result]) -> None:
        try:
            result = load()
        except Exception as error:
            with self._lock:
                # The next caller then waits for a new load, and so receives its error.
                self._loaded = self._loading = None
            entry.future.set_exception(error)
        else:
            with self._lock:
                entry.future.set_result(result)
                self._loaded = entry
                self._loading = None
