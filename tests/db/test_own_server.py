"""A user's own server: poolers, session timeouts, missing privileges and other encodings."""

from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta

import psycopg2
import pytest
from psycopg2.errors import QueryCanceled

from carprice.core.errors import CarpriceError
from carprice.db import connector
from carprice.db.backup import create_backup, restore_backup
from carprice.db.engine import open_database
from carprice.db.locks import Lock, hold_session_lock
from carprice.db.read_only_query import execute_read_only_query
from carprice.jobs.import_maintenance import reclean_imports
from tests.conftest import execute_as_superuser, get_database_name
from tests.support.dealer_imports import DAY, generate_ads, import_ads
from tests.support.mock_pages import generate_cars
from tests.support.mock_site import MockSite, crawl_in_subprocess
from tests.support.pgbouncer import run_pgbouncer
from tests.support.polling import wait_until

ADVISORY_LOCKS_SQL = """SELECT FROM pg_locks JOIN pg_database ON oid = database
    WHERE locktype = 'advisory' AND datname = current_database()"""


def open_backends(url, count):
    """Make the pooler at `url` open `count` server connections, and leave them idle."""
    with ExitStack() as stack:
        for _ in range(count):
            connection = stack.enter_context(closing(psycopg2.connect(url)))
            connection.cursor().execute("SELECT")
            stack.callback(connection.commit)


@pytest.mark.parametrize(
    ("pool_mode", "round_robin", "backend_count"),
    [("transaction", 0, 0), ("transaction", 0, 5), ("transaction", 1, 2), ("transaction", 1, 5), ("statement", 0, 0)],
)
def test_pooler_that_shares_sessions_is_rejected_before_any_setting_leaks(
    settings, pool_mode, round_robin, backend_count
):
    with run_pgbouncer(settings, pool_mode=pool_mode, server_round_robin=round_robin) as pooled_settings:
        open_backends(pooled_settings.database_url, backend_count)

        with pytest.raises(CarpriceError, match="pool_mode = session"):
            open_database(pooled_settings)

        with closing(psycopg2.connect(pooled_settings.database_url)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute("SHOW lock_timeout")
            assert cursor.fetchone() == ("0",)


def test_many_searches_run_on_a_session_pool_of_ten_and_leave_no_lock(settings, query):
    with (
        closing(MockSite(generate_cars(2))) as site,
        run_pgbouncer(settings, pool_mode="session", default_pool_size=10) as pooled_settings,
    ):
        searches = [site.search(f"/cars?search={index}") for index in range(30)]

        crawl_in_subprocess(pooled_settings, searches)

        assert query("SELECT status, count(*) FROM runs GROUP BY status") == [{"status": "ok", "count": 30}]
        wait_until(lambda: not query(ADVISORY_LOCKS_SQL))


def test_wait_for_a_full_session_pool_times_out(settings, monkeypatch):
    monkeypatch.setattr(connector, "POOLER_PROBE_TIMEOUT_SECONDS", 0.1)
    with run_pgbouncer(settings, pool_mode="session", default_pool_size=1) as pooled_settings:
        engine = open_database(pooled_settings)
        monkeypatch.setattr(connector, "POOLER_TIMEOUT_SECONDS", 0.1)

        with engine.connect(), pytest.raises(CarpriceError, match=r"Timed out after 0\.1 s .* pool_size"):
            engine.connect()
        engine.dispose()


def test_server_timeouts_apply_to_user_queries_and_not_to_jobs(settings, server):
    timeouts = ["idle_session_timeout", "idle_in_transaction_session_timeout", "statement_timeout"]
    database = get_database_name(settings)
    execute_as_superuser(server, *[f"ALTER DATABASE {database} SET {name} = '500ms'" for name in timeouts])
    engine = open_database(settings)

    with engine.connect() as idle, hold_session_lock(idle, Lock.MARKET, "US"), engine.connect() as in_transaction:
        in_transaction.exec_driver_sql("SELECT")
        with engine.connect() as busy:
            busy.exec_driver_sql("SELECT pg_sleep(0.6)")
        assert len(in_transaction.exec_driver_sql(ADVISORY_LOCKS_SQL).all()) == 1
    with pytest.raises(QueryCanceled), execute_read_only_query(engine, "SELECT pg_sleep(60)"):
        pass
    engine.dispose()


def test_role_without_the_temporary_privilege_imports_and_recleans(settings, server, query, tmp_path):
    database = get_database_name(settings)
    execute_as_superuser(server, f"REVOKE TEMPORARY ON DATABASE {database} FROM PUBLIC, carprice")
    engine = open_database(settings)
    ads = generate_ads(20)

    import_ads(engine, tmp_path, ads)
    import_ads(engine, tmp_path, ads.assign(price=ads["price"] - 500), as_of=DAY + timedelta(days=1))
    reclean_imports(engine, [], ())
    engine.dispose()

    assert sorted(row["price"] for row in query("SELECT price FROM ads")) == sorted(ads["price"] - 500)
    assert query("SELECT FROM pg_class WHERE relpersistence = 'u'") == []


def test_latin1_database_is_rejected_and_its_backup_restores_elsewhere(settings, server, engine, query, tmp_path):
    execute_as_superuser(server, "CREATE DATABASE latin OWNER carprice ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    latin_settings = replace(settings, database_url=server.build_url(database="latin"))
    with pytest.raises(CarpriceError, match="must be UTF8, got LATIN1"):
        open_database(latin_settings)

    latin_engine = open_database(latin_settings, allow_older=True)
    import_ads(latin_engine, tmp_path, generate_ads(1), source="Müller")
    create_backup(latin_engine, tmp_path / "latin.backup")
    latin_engine.dispose()
    restore_backup(engine, tmp_path / "latin.backup", overwrite=False)

    assert query("SELECT lower(source) AS source FROM ads") == [{"source": "müller"}]
