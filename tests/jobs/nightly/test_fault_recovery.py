"""After each fault nothing committed is lost, nothing is doubled, and the next run finishes the work."""

import os
import subprocess

import pytest

from carprice.config.settings import Settings
from carprice.db.backup import restore_backup
from carprice.db.embedded.server import EmbeddedServer
from carprice.db.engine import open_database
from carprice.demo.http_server import serve_ads
from tests.conftest import CommandLine
from tests.jobs.nightly.conftest import WATCHED_DIRECTORY_TOML, import_second_night
from tests.support.dask_cluster import run_dask_cluster
from tests.support.dealer_imports import generate_ads, write_stock
from tests.support.polling import wait_until

COUNTS_SQL = """
    SELECT (SELECT count(*) FROM ads) AS ads, (SELECT count(*) FROM price_history) AS prices,
           (SELECT count(*) FROM valuations) AS valuations
"""
VALUATIONS_SQL = (
    "SELECT market, make, model, odometer_km, value, low, high, as_of FROM valuations ORDER BY 1, 2, 3, 4, 5"
)
BACKENDS_SQL = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid = ANY(%s)"


def build_expected_counts(count):
    return [{"ads": count, "prices": count, "valuations": count}]


@pytest.mark.parametrize(
    ("table", "committed_ad_count"),
    [("search_ads", 0), ("imports", 40), ("valuation_history", 100)],
    ids=["crawl", "import", "retrain"],
)
def test_run_recovers_after_sigkill_in_each_step(
    carprice, configure, export_directory, search_toml, block_writes, query, table, committed_ad_count
):
    configure(search_toml + WATCHED_DIRECTORY_TOML)
    with block_writes(table) as wait_until_blocked:
        job = carprice.start("run")
        backends = [row["pid"] for row in wait_until_blocked()]
        job.kill()
        job.communicate(timeout=60)  # its steps hold its standard error, so this waits for them to die too
    wait_until(lambda: not query(BACKENDS_SQL, backends))
    assert query(COUNTS_SQL) == [{"ads": committed_ad_count, "prices": committed_ad_count, "valuations": 0}]

    carprice("run")

    assert query(COUNTS_SQL) == build_expected_counts(100)
    assert query("SELECT count(*) FROM models") == [{"count": 1}]
    assert query("SELECT status FROM runs WHERE kind = 'night' ORDER BY run_id") == [
        {"status": "interrupted"},
        {"status": "ok"},
    ]


def test_update_is_atomic_and_recovers_after_sigkill(carprice, engine, first_night_backup, block_writes, query):
    restore_backup(engine, first_night_backup, overwrite=False)
    import_second_night(engine, carprice.directory)
    valuations = query(VALUATIONS_SQL)
    # The update is blocked after it has saved its model and deleted its listings' rows.
    with block_writes("valuation_history") as wait_until_blocked:
        job = carprice.start("run")
        backends = [row["pid"] for row in wait_until_blocked()]
        assert query(VALUATIONS_SQL) == valuations
        job.kill()
        job.communicate(timeout=60)
    wait_until(lambda: not query(BACKENDS_SQL, backends))
    assert query(VALUATIONS_SQL) == valuations

    assert "updated model 1" in carprice("run").stdout

    assert query("SELECT count(*) FROM models") == [{"count": 2}]
    assert query("SELECT count(*) FROM valuations") == query("SELECT count(*) FROM listings")


def test_run_recovers_after_postgresql_restart(carprice, configure, export_directory, block_writes, query, server):
    configure(WATCHED_DIRECTORY_TOML)
    with block_writes("valuation_history") as wait_until_blocked:
        job = carprice.start("run")
        wait_until_blocked()
        server.stop()
        server.start()
        _, errors = job.communicate(timeout=60)
    assert job.returncode != 0
    assert len(errors.splitlines()) == 1
    assert query(COUNTS_SQL) == [{"ads": 60, "prices": 60, "valuations": 0}]

    carprice("run")

    assert query(COUNTS_SQL) == build_expected_counts(60)


def test_concurrent_imports_and_crawl_store_each_ad_once(carprice, configure, export_directory, search_toml, query):
    configure(search_toml)
    duplicate_file = write_stock(export_directory / "again.csv", generate_ads(60))
    jobs = [
        *(
            carprice.start("import", path, "--market", "US", "--source", "dealer")
            for path in (export_directory / "stock.csv", duplicate_file)
        ),
        carprice.start("crawl"),
    ]

    for job in jobs:
        _, errors = job.communicate(timeout=120)
        assert job.returncode == 0, errors
    assert query(COUNTS_SQL) == [{"ads": 100, "prices": 100, "valuations": 0}]


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    EmbeddedServer(disk).stop()
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_full_disk_fails_the_import_and_the_update_without_data_loss(small_disk, first_night_backup, tmp_path):
    carprice = CommandLine(tmp_path, Settings(small_disk))
    engine = open_database(Settings(small_disk))
    restore_backup(engine, first_night_backup, overwrite=False)
    import_second_night(engine, tmp_path)
    engine.dispose()
    [counts] = carprice.sql(COUNTS_SQL)
    valuations = carprice.sql(VALUATIONS_SQL)
    large = write_stock(tmp_path / "large.csv", generate_ads(5000, first=2000))
    file_system, filler_file = os.statvfs(small_disk), small_disk / "ballast"
    filler_file.write_bytes(bytes(file_system.f_bavail * file_system.f_frsize - 300_000))

    assert "disk is full" in carprice.run_expecting_error("import", large, "--market", "US")
    assert "disk is full" in carprice.run_expecting_error("run")

    filler_file.unlink()
    assert carprice.sql(COUNTS_SQL) == [counts]
    assert carprice.sql(VALUATIONS_SQL) == valuations
    assert "updated model 1" in carprice("run").stdout
    carprice("import", large, "--market", "US")
    assert carprice.sql("SELECT count(*) FROM ads") == [{"count": counts["ads"] + 5000}]


def test_dask_run_matches_local_run_after_losing_a_worker(
    carprice, configure, engine, block_writes, query, settings_factory, first_night_backup, tmp_path
):
    local_settings = settings_factory()
    for database in (engine, open_database(local_settings)):
        restore_backup(database, first_night_backup, overwrite=False)
        import_second_night(database, tmp_path)
    with serve_ads(generate_ads(60, first=2000), per_page=30) as url:
        search_toml = f'[[search]]\nurl = "{url}"\nmarket = "US"\n'
        configure(search_toml)
        local = CommandLine(tmp_path, local_settings)
        local("run")
        with run_dask_cluster() as (scheduler, worker_processes):
            configure(f'dask_scheduler = "{scheduler.address}"\n{search_toml}')
            with block_writes("valuation_history") as wait_until_blocked:
                job = carprice.start("run")
                wait_until_blocked()
                busy = next(worker for worker in scheduler.workers.values() if worker.processing)
                worker_processes[busy.name].kill()
                wait_until(lambda: busy.address not in scheduler.workers)
            output, errors = job.communicate(timeout=180)

    assert job.returncode == 0, errors
    assert "updated model 1" in output
    assert len(query("SELECT DISTINCT model_id FROM valuations WHERE value IS NOT NULL")) == 2
    assert carprice.sql(VALUATIONS_SQL) == local.sql(VALUATIONS_SQL)
