import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from carprice.core.errors import CarpriceError
from carprice.db.bulk_copy import read_table
from carprice.db.engine import open_database
from carprice.db.errors import EXPECTED_ERRORS, format_error
from carprice.db.locks import TIMEOUT_VARIABLE, Lock, LockUnavailableError, acquire_transaction_lock, hold_session_lock
from carprice.db.read_only_query import execute_read_only_query
from tests.support.polling import wait_until


def test_held_lock_raises_for_its_own_key_only_and_until_it_is_released(engine):
    with engine.connect() as holder, engine.connect() as contender:
        with hold_session_lock(holder, Lock.SEARCH, "a"):
            with (
                pytest.raises(LockUnavailableError, match="In use"),
                hold_session_lock(contender, Lock.SEARCH, "a", "In use"),
            ):
                pass
            with hold_session_lock(contender, Lock.SEARCH, "b", "In use"):
                pass
        with hold_session_lock(contender, Lock.SEARCH, "a", "In use"):
            pass


def test_transaction_lock_waits_for_the_holder_and_logs_the_wait(engine, query, debug_messages):
    with ThreadPoolExecutor(1) as executor, engine.connect() as contender, engine.connect() as holder:
        acquire_transaction_lock(holder, Lock.ADS)
        assert debug_messages == []

        future = executor.submit(acquire_transaction_lock, contender, Lock.ADS)
        wait_until(lambda: query("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
        assert debug_messages == ["Waiting for the ADS lock with key 0"]

        holder.commit()
        future.result()
        assert debug_messages[1].startswith("Acquired the ADS lock")


def test_advisory_lock_timeout_names_the_holder(engine, monkeypatch, debug_messages):
    with engine.connect() as holder, engine.connect() as contender, hold_session_lock(holder, Lock.MARKET, "DE"):
        monkeypatch.setenv(TIMEOUT_VARIABLE, "0.001")
        with pytest.raises(LockUnavailableError) as error, hold_session_lock(contender, Lock.MARKET, "DE"):
            pass

        description = f"the market lock of DE, which is held by carprice pid {os.getpid()}"
        assert description in str(error.value)
        assert f"backend {holder.connection.get_backend_pid()}," in str(error.value)
        assert debug_messages[-1].startswith(f"Waiting for {description}")
        assert contender.exec_driver_sql("SHOW lock_timeout").scalar() == "2h"


@pytest.mark.parametrize(
    "execute_query",
    [
        lambda connection, sql: connection.exec_driver_sql(sql),
        read_table,
        lambda connection, sql: execute_read_only_query(connection.engine, sql).__enter__(),
    ],
)
def test_table_lock_timeout_names_the_holder(settings, engine, monkeypatch, execute_query):
    with engine.connect() as holder:
        monkeypatch.setenv(TIMEOUT_VARIABLE, "0.001")
        contender_engine = open_database(settings)
        holder.exec_driver_sql("LOCK runs")
        with contender_engine.connect() as contender, pytest.raises(EXPECTED_ERRORS) as error:
            execute_query(contender, "SELECT run_id FROM runs")
        contender_engine.dispose()

        assert format_error(error.value).startswith("Timed out waiting for a table or row lock.")
        assert f"backend {holder.connection.get_backend_pid()}," in format_error(error.value)


@pytest.mark.parametrize("value", ["0", "-1", "nan", "1e9", "5m"])
def test_invalid_lock_timeout_is_rejected(settings, monkeypatch, value):
    monkeypatch.setenv(TIMEOUT_VARIABLE, value)
    with pytest.raises(CarpriceError, match=f'{TIMEOUT_VARIABLE} must be a number .*, got "{value}"'):
        open_database(settings)
