"""PostgreSQL advisory locks. The server releases a lock when its connection closes, so none can become stale."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import Any
from zlib import crc32

from psycopg2.errors import LockNotAvailable
from sqlalchemy import Connection, Select, func, select
from sqlalchemy.exc import DBAPIError

from carprice.core.errors import CarpriceError
from carprice.db.lock_holders import describe_advisory_lock_holders

logger = logging.getLogger(__name__)

TIMEOUT_VARIABLE = "CARPRICE_LOCK_TIMEOUT_MINUTES"
DEFAULT_TIMEOUT_MINUTES = 120  # above the longest import or retrain, and below the default step_timeout_minutes
NIGHTLY_RUN_TIMEOUT_MINUTES = 24 * 60
MIN_TIMEOUT_MINUTES = 0.001  # lock_timeout is in milliseconds, and 0 disables it
MAX_TIMEOUT_MINUTES = 30_000  # lock_timeout is a 32-bit integer
MAX_SILENT_WAIT_SECONDS = 30
REPORTS_HOLDER_OPTION = "reports_lock_holder"  # marks a statement whose caller describes the holder on a timeout


class Lock(IntEnum):
    """The first of a lock's two keys. Other applications share the key space, so the values are distinctive."""

    SCHEMA = 0x43415200
    RUN = 0x43415201
    ADS = 0x43415202
    SEARCH = 0x43415203
    MARKET = 0x43415204
    NIGHTLY_RUN = 0x43415205


class LockUnavailableError(CarpriceError):
    """Another process holds the lock, and the caller chose not to wait or has timed out."""


def get_lock_timeout_seconds(lock: Lock | None = None) -> float:
    """Return the longest wait for `lock`, or for a table or row lock if it is None."""
    value = os.environ.get(TIMEOUT_VARIABLE)
    if not value:
        return 60 * (NIGHTLY_RUN_TIMEOUT_MINUTES if lock is Lock.NIGHTLY_RUN else DEFAULT_TIMEOUT_MINUTES)
    with suppress(ValueError):
        if MIN_TIMEOUT_MINUTES <= float(value) <= MAX_TIMEOUT_MINUTES:
            return 60 * float(value)
    raise CarpriceError(
        f'{TIMEOUT_VARIABLE} must be a number from {MIN_TIMEOUT_MINUTES} to {MAX_TIMEOUT_MINUTES}, got "{value}".'
    )


def acquire_transaction_lock(connection: Connection, lock: Lock, key: int | str = 0) -> None:
    """Wait for the lock on (`lock`, `key`), and hold it until the transaction ends."""
    lock_keys = _get_lock_keys(lock, key)
    if not connection.scalar(select(func.pg_try_advisory_xact_lock(*lock_keys))):
        _wait_for_lock(connection, lock, key, select(func.pg_advisory_xact_lock(*lock_keys)))


@contextmanager
def hold_session_lock(
    connection: Connection, lock: Lock, key: int | str = 0, unavailable_message: str | None = None
) -> Iterator[None]:
    """Commit, and hold the lock on (`lock`, `key`) across the transactions of the block.

    If another process holds it, wait, or raise `LockUnavailableError` if `unavailable_message` is set.
    """
    lock_keys = _get_lock_keys(lock, key)
    if not connection.scalar(select(func.pg_try_advisory_lock(*lock_keys))):
        if unavailable_message is not None:
            raise LockUnavailableError(unavailable_message)
        _wait_for_lock(connection, lock, key, select(func.pg_advisory_lock(*lock_keys)))
    connection.commit()
    try:
        yield
    finally:
        with suppress(DBAPIError):  # a lost connection has already released the lock
            connection.rollback()
            connection.execute(select(func.pg_advisory_unlock(*lock_keys)))
            connection.commit()


def _get_lock_keys(lock: Lock, key: int | str) -> tuple[int, int]:
    """Return the two signed 32-bit keys that PostgreSQL's advisory lock functions take."""
    if isinstance(key, str):
        key = crc32(key.encode()) >> 1
    return lock.value, key


def _wait_for_lock(connection: Connection, lock: Lock, key: int | str, statement: Select[Any]) -> None:
    """Execute `statement`, which acquires the lock. Log its holder after a while, and raise on a timeout."""
    logger.debug("Waiting for the %s lock with key %s", lock.name, key)
    start_time = time.monotonic()
    timeout_seconds = get_lock_timeout_seconds(lock)
    silent_seconds = min(MAX_SILENT_WAIT_SECONDS, timeout_seconds / 2)
    if not _execute_with_timeout(connection, statement, silent_seconds):
        logger.info("Waiting for %s.", _describe_lock(connection, lock, key))
        if not _execute_with_timeout(connection, statement, timeout_seconds - silent_seconds):
            description = _describe_lock(connection, lock, key)
            raise LockUnavailableError(
                f"Timed out after {timeout_seconds / 60:g} minutes waiting for {description}. "
                f"End that process, or raise {TIMEOUT_VARIABLE}."
            )
    logger.debug("Acquired the %s lock with key %s after %.1f s", lock.name, key, time.monotonic() - start_time)


def _execute_with_timeout(connection: Connection, statement: Select[Any], timeout_seconds: float) -> bool:
    """Return whether `statement` acquired its lock in time. The transaction stays usable either way."""
    previous_timeout = connection.scalar(select(func.current_setting("lock_timeout")))
    try:
        with connection.begin_nested():
            connection.execute(select(func.set_config("lock_timeout", f"{timeout_seconds:f}s", True)))
            connection.execute(statement, execution_options={REPORTS_HOLDER_OPTION: True})
            connection.execute(select(func.set_config("lock_timeout", previous_timeout, True)))
    except DBAPIError as error:
        if isinstance(error.orig, LockNotAvailable):
            return False
        raise
    return True


def _describe_lock(connection: Connection, lock: Lock, key: int | str) -> str:
    holders = describe_advisory_lock_holders(connection, *_get_lock_keys(lock, key))
    name = lock.name.lower().replace("_", " ")
    return f"the {name} lock{f' of {key}' if key else ''}, which is held by {holders}"
