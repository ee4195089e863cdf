"""Starts the nightly run whenever it is due."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from threading import Event

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from sqlalchemy import Connection, text

from carprice.config.schedule import build_trigger, get_next_run_time
from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError
from carprice.db.engine import open_database
from carprice.db.errors import format_error
from carprice.jobs.nightly.pipeline import run_nightly
from carprice.jobs.nightly.step_runner import StepResult

logger = logging.getLogger(__name__)

# A failed run counts, or a scheduler in a restart loop would crawl without pause. An interrupted one does not.
LAST_RUN_START_QUERY = text("""
    SELECT max((details ->> 'began')::timestamptz) FROM runs WHERE kind = 'night' AND status IN ('ok', 'failed')
""")


def run_scheduler(read_settings: Callable[[], Settings]) -> None:
    """Run forever. The settings, except the schedule itself, are reloaded before each run."""
    settings = read_settings()
    trigger = build_trigger(settings)
    open_database(settings).dispose()  # report an invalid database URL now, not at the first run

    def log_result(result: StepResult) -> None:
        for line in [f"Failed: {result.message}"] if result.failed else result.lines:
            logger.info(line)

    def run_if_due() -> None:
        nonlocal settings
        try:
            settings = read_settings()
        except (CarpriceError, OSError) as error:
            logger.warning("Keeping the previous settings. %s", format_error(error))
        try:
            run_nightly(settings, log_result, is_due=lambda connection: _is_due(connection, trigger))
        except Exception as error:  # the next run may succeed
            logger.error("The nightly run failed. %s", format_error(error))
        next_run_time = get_next_run_time(trigger, datetime.now(UTC)).astimezone(trigger.timezone)
        logger.info("Next run: %s.", f"{next_run_time:%Y-%m-%d %H:%M:%S %Z}")

    # APScheduler swallows whatever a job raises, Ctrl-C included, so it only wakes this thread.
    wakeup = Event()
    scheduler = BackgroundScheduler(timezone=trigger.timezone)
    scheduler.add_job(wakeup.set, trigger, next_run_time=datetime.now(UTC), coalesce=True, misfire_grace_time=None)
    scheduler.start()
    while wakeup.wait():
        wakeup.clear()
        run_if_due()


def _is_due(connection: Connection, trigger: BaseTrigger) -> bool:
    """Return False if another scheduler or a manual run has already covered the current period."""
    last_start = connection.scalar(LAST_RUN_START_QUERY)
    return last_start is None or get_next_run_time(trigger, last_start) <= datetime.now(UTC)
