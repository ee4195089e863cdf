import json
import re
import signal

import pytest

from tests.jobs.nightly.conftest import WATCHED_DIRECTORY_TOML
from tests.support.dealer_imports import generate_ads, write_stock
from tests.support.polling import wait_until

RUNS_SQL = "SELECT kind, status FROM runs ORDER BY run_id"
NIGHTLY_RUNS_SQL = "SELECT status FROM runs WHERE kind = 'night' AND status <> 'running'"


def test_second_run_of_a_file_adds_nothing(carprice, export_directory, query):
    first = json.loads(carprice("run", export_directory / "stock.csv", "--market", "US", "--json").stdout)
    second_run = carprice("run", export_directory / "stock.csv", "--market", "US", "--verbose")

    assert (first["rows"], first["new"]) == (60, 60)
    assert "DEBUG carprice.jobs.nightly.step_runner: Starting step retrain US" in second_run.stderr
    assert "0 new" in second_run.stdout
    assert "No listing has changed" in second_run.stdout
    assert query("SELECT count(*), max(model_id) FROM valuations") == [{"count": 60, "max": 1}]


@pytest.mark.parametrize("content", [None, b"", bytes(range(256)) * 40], ids=["missing", "empty", "binary"])
def test_unusable_file_is_reported_in_one_line_and_stores_no_ad(carprice, query, content):
    if content is not None:
        (carprice.directory / "cars.csv").write_bytes(content)

    assert "cars.csv" in carprice.run_expecting_error("run", "cars.csv", "--market", "US")
    assert query("SELECT * FROM ads") == []
    # A file that was read and rejected is logged, so that `carprice status` reports it.
    assert query(RUNS_SQL) == ([{"kind": "import", "status": "failed"}] if content else [])


def test_failed_step_does_not_stop_the_others(carprice, configure, export_directory, search_toml, query):
    (export_directory / "broken.csv").write_text("employee,department\nA,Sales\n")
    (export_directory / "~$open.xlsx").write_text("a spreadsheet's lock")
    (carprice.directory / "config.py").write_text("raise SystemExit('the user's own module')")
    configure(search_toml + WATCHED_DIRECTORY_TOML + '[[folder]]\npath = "gone"\n')

    message = carprice.run_expecting_error("run")

    assert "broken.csv" in message
    assert "gone" in message
    assert "open.xlsx" not in message
    assert query("SELECT count(*) FROM valuations") == [{"count": 100}]
    assert [tuple(run.values()) for run in query(RUNS_SQL)] == [
        ("night", "failed"),
        ("crawl", "ok"),
        ("folder", "failed"),
        ("import", "ok"),
        ("import", "failed"),
        ("folder", "failed"),
        ("retrain", "ok"),
    ]


def test_watched_file_is_imported_again_only_after_it_changes(carprice, configure, export_directory, query):
    configure(WATCHED_DIRECTORY_TOML)
    imports = "SELECT count(*) FROM runs WHERE kind = 'import'"
    carprice("run")
    assert "no new files" in carprice("run").stdout
    assert query(imports) == [{"count": 1}]

    write_stock(export_directory / "stock.csv", generate_ads(5, first=500))
    carprice("run")

    assert query(imports) == [{"count": 2}]
    assert query("SELECT count(*) FROM valuations") == [{"count": 65}]


def test_hung_step_times_out(carprice, configure, export_directory, block_writes, query):
    configure("step_timeout_minutes = 0.03\n" + WATCHED_DIRECTORY_TOML)

    with block_writes("ad_records"):
        assert "stopped after 0.03 minutes" in carprice.run_expecting_error("run")

    assert (
        "stopped after" in query("SELECT message FROM runs WHERE kind = 'folder' AND status = 'failed'")[0]["message"]
    )


def test_killed_import_releases_its_locks_while_its_query_is_blocked(carprice, export_directory, block_writes, query):
    with block_writes("ad_records") as wait_until_blocked:
        process = carprice.start("import", *export_directory.iterdir(), "--market", "US")
        wait_until_blocked()
        process.kill()
        process.communicate()
        locks_sql = """SELECT FROM pg_locks JOIN pg_database ON oid = database
            WHERE locktype = 'advisory' AND datname = current_database()"""
        wait_until(lambda: not query(locks_sql))


def test_scheduler_runs_the_job_and_writes_valuations(carprice, configure, export_directory, query):
    configure('schedule = "every 2s"\n' + WATCHED_DIRECTORY_TOML)
    scheduler = carprice.start("schedule")
    try:
        wait_until(lambda: query("SELECT count(*) FROM valuations") == [{"count": 60}])
        write_stock(export_directory / "more.csv", generate_ads(10, first=500))
        wait_until(lambda: query("SELECT count(*) FROM valuations") == [{"count": 70}])
    finally:
        scheduler.terminate()
        _, log = scheduler.communicate(timeout=60)

    assert scheduler.returncode == 0
    assert re.search(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d Next run", log, re.MULTILINE)
    assert "Traceback" not in log


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_scheduler_stops_during_a_run(carprice, configure, export_directory, block_writes, query, signal_number):
    configure(WATCHED_DIRECTORY_TOML)
    with block_writes("imports") as wait_until_blocked:
        scheduler = carprice.start("schedule")
        wait_until_blocked()
        scheduler.send_signal(signal_number)
        _, log = scheduler.communicate(timeout=60)

    assert "Traceback" not in log
    assert query(NIGHTLY_RUNS_SQL) == [{"status": "interrupted"}]


def test_missed_run_is_started_once_by_two_schedulers(carprice, configure, export_directory, query):
    configure('schedule = "0 0 1 1 *"\n' + WATCHED_DIRECTORY_TOML)
    query("""INSERT INTO runs (kind, status, details) VALUES ('night', 'ok', '{"began": "2020-01-01 00:00+00"}')""")
    schedulers = [carprice.start("schedule") for _ in range(2)]
    try:
        for scheduler in schedulers:
            assert any("Next run" in line for line in scheduler.stderr)
    finally:
        for scheduler in schedulers:
            scheduler.terminate()
            scheduler.communicate(timeout=60)

    assert query(NIGHTLY_RUNS_SQL) == [{"status": "ok"}] * 2
    assert query("SELECT count(*) FROM valuations") == [{"count": 60}]


def test_status_fails_after_two_periods_without_success(carprice, configure, query):
    configure('schedule = "every 24h"\n' + WATCHED_DIRECTORY_TOML)
    assert "no listings yet" in carprice("status").stdout
    directory = str(carprice.directory / "exports")
    run = "INSERT INTO runs (kind, subject, status, started_at, finished_at) SELECT 'folder', %s, %s, at, at FROM {}"
    query(run.format("(SELECT now() - interval '47 hours' AS at) t"), directory, "ok")
    query(run.format("(SELECT now() AS at) t"), directory, "failed")
    carprice("status")

    query("UPDATE runs SET finished_at = finished_at - interval '2 hours'")

    assert f"two schedule periods: folder {directory}" in carprice.run_expecting_error("status")
