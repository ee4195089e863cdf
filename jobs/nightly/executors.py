"""Executes steps on this machine or on a Dask cluster."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager

from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError
from carprice.db.errors import format_error
from carprice.jobs.nightly.step_runner import Step, StepResult, kill_running_steps, record_failure, run_step

CONNECT_TIMEOUT_SECONDS = 20


def run_steps(steps: Sequence[Step], settings: Settings, max_concurrency: int) -> Iterator[StepResult]:
    """Yield the steps' results as they complete. `max_concurrency` applies to local execution only."""
    if not steps:
        return
    with _open_executor(settings.dask_scheduler, max_concurrency) as executor:
        futures = {executor.submit(run_step, step, settings): step for step in steps}
        for future in as_completed(futures):
            if error := future.exception():
                yield record_failure(futures[future], settings, format_error(error))
            else:
                yield from future.result()


@contextmanager
def _open_executor(dask_scheduler: str | None, max_concurrency: int) -> Iterator[Executor]:
    if dask_scheduler is None:
        pool = ThreadPoolExecutor(max_concurrency)
        try:
            yield pool
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            kill_running_steps()
        return
    try:
        from distributed import Client
    except ImportError:
        raise CarpriceError('dask_scheduler needs the Dask extra: pip install ".[dask]" in the checkout.') from None
    try:
        client = Client(dask_scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
    except OSError as error:
        raise CarpriceError(f"The Dask cluster at {dask_scheduler} cannot be used: {format_error(error)}") from None
    with client:
        yield client.get_executor(pure=False)
