"""Records each run in the `runs` table, and detects runs whose process was killed."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Engine, Row, func, select, text
from sqlalchemy.exc import DBAPIError

from carprice.core.errors import CarpriceError
from carprice.db.errors import format_error
from carprice.db.locks import Lock, hold_session_lock
from carprice.db.schema.runs import runs

logger = logging.getLogger(__name__)

# A run holds an advisory lock on its ID, so a `running` row without that lock has no process any more.
ORPHANED_RUN_CONDITION_SQL = f"""status = 'running' AND run_id NOT IN (
    SELECT objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND classid = {Lock.RUN.value}
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"""
MARK_INTERRUPTED_SQL = f"""
    UPDATE runs SET status = 'interrupted', message = 'The process ended before the run did.'
    WHERE run_id IN (SELECT run_id FROM runs WHERE {ORPHANED_RUN_CONDITION_SQL} FOR UPDATE SKIP LOCKED)"""


@dataclass
class Run:
    """A run in progress. The caller sets the fields that `finish` stores."""

    id: int
    status: str = "ok"
    message: str | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def finish(self, connection: Connection) -> None:
        """Store the result, unless it is stored already. Call this in the work's transaction to commit both at once."""
        statement = (
            runs.update()
            .where(runs.c.run_id == self.id, runs.c.finished_at.is_(None))
            .values(
                finished_at=func.clock_timestamp(),
                status=self.status,
                message=self.message,
                details=self.details or None,
            )
        )
        connection.execute(statement)


@contextmanager
def record_run(
    engine: Engine, kind: str, subject: str | None = None, lock_connection: Connection | None = None
) -> Iterator[Run]:
    """Insert a row into `runs`, yield its `Run`, and store its result or its error when the block ends.

    Concurrent runs of one process can share `lock_connection`. Without it, each run opens its own connection.
    """
    with nullcontext(lock_connection) if lock_connection else engine.connect() as connection:
        connection.execute(text(MARK_INTERRUPTED_SQL))
        insert_run = runs.insert().values(kind=kind, subject=subject).returning(runs.c.run_id)
        run = Run(connection.execute(insert_run).scalar_one())
        with hold_session_lock(connection, Lock.RUN, run.id):
            logger.debug("Run %d started: %s %s", run.id, kind, subject or "")
            start_time = time.monotonic()
            try:
                yield run
            except BaseException as error:
                run.status = "failed" if isinstance(error, Exception) else "interrupted"
                run.message = format_error(error)
                with suppress(DBAPIError):  # if the database itself failed, the original error is the one to raise
                    _commit_result(engine, run)
                raise
            else:
                _commit_result(engine, run)
            finally:
                logger.debug("Run %d ended after %.1f s: %s", run.id, time.monotonic() - start_time, run.status)


def fetch_run(connection: Connection, run_id: int) -> Row[Any]:
    """Return the row of `runs` for the `run_id` that a user passed, or raise `CarpriceError`."""
    run = connection.execute(select(runs).where(runs.c.run_id == run_id)).first()
    if run is None:
        raise CarpriceError(f'There is no run {run_id}. `carprice sql "SELECT * FROM runs"` lists them.')
    return run


def _commit_result(engine: Engine, run: Run) -> None:
    with engine.begin() as connection:
        run.finish(connection)
