"""Thread parallelism. Each task runs on one thread, so results do not depend on the number of cores."""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

MAX_THREADS = 8
_THREAD_NAME_PREFIX = "pricing"

Task = TypeVar("Task")
Result = TypeVar("Result")


def map_in_threads(function: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """Apply `function` to each task in a thread pool, and return the results in order. A nested call is serial."""
    tasks = list(tasks)
    thread_count = min(len(tasks), os.cpu_count() or 1, MAX_THREADS)
    if thread_count < 2 or threading.current_thread().name.startswith(_THREAD_NAME_PREFIX):
        return [function(task) for task in tasks]
    with ThreadPoolExecutor(thread_count, _THREAD_NAME_PREFIX) as pool:
        return list(pool.map(function, tasks))


def split_rows(row_count: int, batch_size: int) -> list[slice]:
    return [slice(start, start + batch_size) for start in range(0, row_count, batch_size)]


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context manager that limits BLAS to one thread."""
    return _get_threadpool_controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller(_has_scipy_blas: bool) -> ThreadpoolController:
    """A controller knows only the libraries loaded before it, and SciPy's BLAS is loaded only for fitting."""
    return ThreadpoolController()
