"""The steps of the nightly run. Each imports its libraries in its own process, so the scheduler stays small."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sqlalchemy import select

from carprice.config.import_options import ImportOptions
from carprice.config.searches import Search
from carprice.config.settings import Settings
from carprice.config.watched_directories import WatchedDirectory
from carprice.core.import_optimizations import import_lightgbm_without_scikit_learn
from carprice.core.urls import get_host
from carprice.db.engine import open_database
from carprice.db.run_log import record_run
from carprice.db.schema.stock import hazard_models
from carprice.jobs.market_loop import lower_process_priority, retrain_market_models
from carprice.jobs.nightly.alerts import send_car_alerts
from carprice.jobs.nightly.step_runner import Step, StepResult
from carprice.jobs.nightly.watched_directories import import_directory, run_file_import
from carprice.jobs.publish_deals import refresh_deal_cache
from carprice.jobs.training_plan import TrainingTask, is_market_unchanged


def build_crawl_steps(searches: Sequence[Search], *, throttled: bool = True) -> list[Step]:
    """Return one step per host, since a process can throttle only its own requests."""
    searches_by_host: dict[str, list[Search]] = {}
    for search in searches:
        searches_by_host.setdefault(get_host(search.url), []).append(search)
    return [Step("crawl", site, partial(_run_crawl, group, throttled)) for site, group in searches_by_host.items()]


def build_import_step(path: Path, options: ImportOptions) -> Step:
    return Step("import", str(path), partial(_run_import, path, options))


def build_directory_step(directory: WatchedDirectory) -> Step:
    return Step("folder", str(directory.path), partial(import_directory, directory))


def build_retrain_step(task: TrainingTask) -> Step:
    return Step("retrain", task.code, partial(_run_retrain, task))


def build_alert_step() -> Step:
    return Step("alerts", "saved filters", _send_alerts)


def _run_crawl(searches: Sequence[Search], throttled: bool, settings: Settings) -> list[StepResult]:
    from carprice.jobs.crawl import crawl_searches

    results = crawl_searches(settings, searches, throttled=throttled)
    return [StepResult("crawl", result.search, [result.format_summary()], failed=result.failed) for result in results]


def _run_import(path: Path, options: ImportOptions, settings: Settings) -> list[StepResult]:
    return [run_file_import(open_database(settings), path, options, settings)]


def _run_retrain(task: TrainingTask, settings: Settings) -> list[StepResult]:
    engine = open_database(settings)
    lower_process_priority()
    with engine.connect() as connection:
        is_unchanged = is_market_unchanged(connection, task.code)
        has_hazard_model = connection.scalar(select(hazard_models.c.market).filter_by(market=task.code)) is not None
    if not is_unchanged:
        import_lightgbm_without_scikit_learn()
        return [StepResult("retrain", task.code, retrain_market_models(engine, task, warm_start=True))]
    with record_run(engine, "retrain", task.code) as run:
        run.message = "No listing has changed, so its values stand."
        refresh_deal_cache(engine, task.code)
    lines = [f"{task.code}: {run.message}"]
    if not has_hazard_model:
        from carprice.jobs.time_to_sell import update_time_to_sell

        lines += update_time_to_sell(engine, task.code)
    return [StepResult("retrain", task.code, lines)]


def _send_alerts(settings: Settings) -> list[StepResult]:
    return [StepResult("alerts", "saved filters", [send_car_alerts(open_database(settings), settings.alerts)])]
