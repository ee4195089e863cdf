"""Runs a job for each market, so that one market's failure does not stop the others."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import Engine

from carprice.core.errors import CarpriceError
from carprice.db.errors import format_error
from carprice.jobs.publish_deals import refresh_deal_cache
from carprice.jobs.training_plan import TrainingTask, plan_training_rounds

TRAINING_NICENESS = 10


def lower_process_priority() -> None:
    """Let requests to a server on this machine preempt the training. Threads that exist already are not affected."""
    os.nice(TRAINING_NICENESS)


def select_training_tasks(engine: Engine, market: str | None) -> list[TrainingTask]:
    """Return the task of `market`, or if it is None those of all markets, in dependency order."""
    with engine.connect() as connection:
        rounds = plan_training_rounds(connection)
    tasks = [task for group in rounds for task in group if market in (None, task.code)]
    if not tasks:
        raise CarpriceError(f"The database has no listings in {market}.")
    return tasks


def retrain_market_models(
    engine: Engine, task: TrainingTask, *, force: bool = False, warm_start: bool = False
) -> list[str]:
    """Retrain a market's price model, then the time-to-sell model that depends on it, and return summary lines."""
    # Deferred, so that the scheduler and a command that fails early do not import the model libraries.
    from carprice.jobs.retrain import retrain_market
    from carprice.jobs.time_to_sell import update_time_to_sell

    summary = retrain_market(engine, task, force=force, warm_start=warm_start)
    with ThreadPoolExecutor(1) as executor:
        cache_refresh = executor.submit(refresh_deal_cache, engine, task.code)  # all of its work is the server's
        lines = update_time_to_sell(engine, task.code)
        cache_refresh.result()
    return [f"{task.code}: {summary}", *lines]


def run_for_each_market(tasks: Sequence[TrainingTask], function: Callable[[TrainingTask], None]) -> None:
    """Call `function` on each task, then raise one error that lists the failures."""
    failures = []
    for task in tasks:
        try:
            function(task)
        except Exception as error:
            if len(tasks) == 1:
                raise
            failures.append(f"{task.code}: {format_error(error)}")
    if failures:
        raise CarpriceError(" ".join(failures))
