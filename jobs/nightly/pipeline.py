"""The nightly run: crawl and import, retrain each market that changed, and send alerts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy import Connection, Engine

from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError
from carprice.db.engine import open_database
from carprice.db.errors import format_error
from carprice.db.locks import Lock, hold_session_lock
from carprice.db.run_log import record_run
from carprice.jobs.crawl import expire_removed_searches
from carprice.jobs.nightly import steps as nightly_steps
from carprice.jobs.nightly.alerts import send_failure_alert
from carprice.jobs.nightly.executors import run_steps
from carprice.jobs.nightly.step_runner import Step, StepResult
from carprice.jobs.training_plan import plan_training_rounds

MAX_CONCURRENT_SITES = 4

ResultCallback = Callable[[StepResult], None]


def run_nightly(
    settings: Settings, on_result: ResultCallback, is_due: Callable[[Connection], bool] | None = None
) -> None:
    """Run the steps that carprice.toml lists. A failed step stops no other; all failures are raised at the end."""
    try:
        with _lock_nightly_run(settings) as engine:
            with engine.connect() as connection:
                if is_due and not is_due(connection):
                    return
            with record_run(engine, "night") as run:
                run.details = {"began": datetime.now(UTC)}  # by this machine's clock, which the schedule uses
                _raise_failures(_collect_results(_run_configured_steps(engine, settings), on_result))
    except Exception as error:
        send_failure_alert(settings.alerts, format_error(error))
        raise


def run_with_inputs(
    settings: Settings, crawl_steps: Sequence[Step], import_steps: Sequence[Step], on_result: ResultCallback
) -> None:
    """Run the same job on the searches and files that the user names."""
    with _lock_nightly_run(settings) as engine:
        results = _collect_results(_collect_ads(settings, crawl_steps, import_steps), on_result)
        if not all(result.failed for result in results):
            results += _collect_results(_retrain_markets(engine, settings), on_result)
        _raise_failures(results)


def _run_configured_steps(engine: Engine, settings: Settings) -> Iterator[StepResult]:
    directory_steps = [nightly_steps.build_directory_step(directory) for directory in settings.watched_directories]
    yield from _collect_ads(settings, nightly_steps.build_crawl_steps(settings.searches), directory_steps)
    if not settings.searches:  # otherwise a crawl has done this
        expire_removed_searches(engine, settings)
    try:
        yield from _retrain_markets(engine, settings)
    except CarpriceError as error:
        yield StepResult("retrain", "all markets", [format_error(error)], failed=True)
    if settings.alerts.filters:
        yield from _run_locally(settings, [nightly_steps.build_alert_step()])


def _collect_ads(settings: Settings, crawl_steps: Sequence[Step], import_steps: Sequence[Step]) -> Iterator[StepResult]:
    yield from run_steps(crawl_steps, settings, max_concurrency=MAX_CONCURRENT_SITES)
    yield from _run_locally(settings, import_steps)


def _retrain_markets(engine: Engine, settings: Settings) -> Iterator[StepResult]:
    with engine.connect() as connection:
        rounds = plan_training_rounds(connection)
    for tasks in rounds:
        yield from run_steps([nightly_steps.build_retrain_step(task) for task in tasks], settings, max_concurrency=1)


def _run_locally(settings: Settings, steps: Sequence[Step]) -> Iterator[StepResult]:
    """Run `steps` on this machine, since a cluster's workers do not have its files."""
    return run_steps(steps, replace(settings, dask_scheduler=None), max_concurrency=1)


@contextmanager
def _lock_nightly_run(settings: Settings) -> Iterator[Engine]:
    """Wait until no other process runs the job on this database, and hold that lock."""
    engine = open_database(settings)
    try:
        with engine.connect() as connection, hold_session_lock(connection, Lock.NIGHTLY_RUN):
            yield engine
    finally:
        engine.dispose()


def _collect_results(results: Iterable[StepResult], on_result: ResultCallback) -> list[StepResult]:
    collected = []
    for result in results:
        on_result(result)
        collected.append(result)
    return collected


def _raise_failures(results: Iterable[StepResult]) -> None:
    if failures := [result.message for result in results if result.failed]:
        raise CarpriceError(" ".join(failures))
