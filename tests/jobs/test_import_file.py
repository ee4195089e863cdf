import itertools
import json
import signal
import time
from datetime import date

import pytest

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.db.locks import Lock, acquire_transaction_lock
from carprice.jobs import import_maintenance
from carprice.jobs.accept_run import accept_run
from carprice.jobs.import_file import LARGE_BATCH_ROW_COUNT, import_file
from tests.support.ad_factories import load_ads, make_ad, read_database_contents, write_stock_file

INDEX_COUNT_SQL = "SELECT count(*) FROM pg_indexes WHERE tablename = 'ad_records'"


def import_snapshot(engine, path, day):
    return import_file(engine, path, ImportOptions("GB", date(2024, 3, day), "garage", snapshot=True, own=True))


def get_active_stock_numbers(query):
    return {int(row["source_id"][1:]) for row in query("SELECT source_id FROM ads WHERE active")}


def test_snapshot_retires_missing_ads_until_they_return(engine, query, tmp_path):
    import_snapshot(engine, write_stock_file(tmp_path, range(10)), 1)
    assert import_snapshot(engine, write_stock_file(tmp_path, range(3, 12)), 2).retirements.retired_count == 3
    assert get_active_stock_numbers(query) == set(range(3, 12))
    assert query("SELECT DISTINCT inactive_reason, own FROM ads WHERE NOT active") == [
        {"inactive_reason": "missing from a snapshot", "own": True}
    ]
    import_snapshot(engine, write_stock_file(tmp_path, range(1, 11)), 2)  # a second export of that day
    assert get_active_stock_numbers(query) == set(range(1, 11))


def test_crawl_reactivates_an_ad_that_a_snapshot_lacked(engine, query, tmp_path):
    import_snapshot(engine, write_stock_file(tmp_path, range(3)), 1)
    import_snapshot(engine, write_stock_file(tmp_path, range(2)), 2)
    load_ads(engine, make_ad("S2", on=100, source="garage", make="Ford", model="Focus"), crawled=True)
    assert get_active_stock_numbers(query) == {0, 1, 2}


def test_a_real_history_file_keeps_each_price(engine, query, shared):
    import_file(engine, shared / "data/mu_carfind_history.csv", ImportOptions("MU"))
    assert len(query("SELECT FROM price_history GROUP BY ad_id HAVING count(*) > 1")) == pytest.approx(970, rel=0.02)


def test_snapshot_does_not_retire_ads_of_other_sources(engine, query, tmp_path):
    import_file(engine, write_stock_file(tmp_path, [20]), ImportOptions("GB", date(2024, 1, 1), "rival"))
    import_snapshot(engine, write_stock_file(tmp_path, range(3)), 1)
    assert get_active_stock_numbers(query) == {0, 1, 2, 20}


@pytest.mark.parametrize(
    ("car_count", "lost_bytes", "expected_text"), [(4, 0, "over half"), (9, 22, "middle of a row")]
)
def test_a_truncated_snapshot_retires_none_until_accepted(
    engine, query, tmp_path, car_count, lost_bytes, expected_text
):
    import_snapshot(engine, write_stock_file(tmp_path, range(10)), 1)
    path = write_stock_file(tmp_path, range(car_count))
    path.write_bytes(path.read_bytes()[: -lost_bytes or None])
    result = import_snapshot(engine, path, 2)
    assert expected_text in result.format_summary()
    assert f"carprice accept {result.run_id}" in result.format_summary()
    assert get_active_stock_numbers(query) == set(range(10))
    assert (
        accept_run(engine, result.run_id)
        == result.retirements.pending_count
        == 10 - len(get_active_stock_numbers(query))
        > 0
    )
    with pytest.raises(CarpriceError, match="nothing to accept"):
        accept_run(engine, result.run_id)


def test_active_ads_do_not_depend_on_snapshot_order(engine, query, tmp_path):
    stock_by_day = {1: range(10), 2: range(2, 12), 3: range(2, 5)}
    for order in itertools.permutations(stock_by_day):
        for day in order:
            import_snapshot(engine, write_stock_file(tmp_path, stock_by_day[day]), day)
        assert get_active_stock_numbers(query) == set(range(2, 12))
        query("DELETE FROM ad_records; DELETE FROM ad_versions; DELETE FROM snapshots")


def test_real_snapshots_in_any_order_give_the_same_history(engine, query, shared):
    files = sorted((shared / "data").glob("mu_carfind_2022-*.csv"))
    results = []
    for order in ("012", "201", "120"):
        run_ids = [import_file(engine, files[int(index)], ImportOptions("MU")).run_id for index in order]
        results.append(read_database_contents(query))
        repriced = query("SELECT FROM price_history GROUP BY ad_id HAVING count(*) > 1")
        for run_id in run_ids:
            import_maintenance.undo_import(engine, run_id)
    assert all(result[name] == results[0][name] for result in results for name in ("ads", "prices"))
    assert len(results[0]["ads"]) == pytest.approx(2177, rel=0.02)
    assert len(repriced) == pytest.approx(121, rel=0.05)


def test_real_files_are_deduplicated(engine, query, shared):
    import_file(engine, shared / "data/us_midsize_sedans_2019.csv", ImportOptions("US"))
    assert 6250 <= query("SELECT count(price) FROM listings")[0]["count"] <= 6400
    counts = [import_file(engine, shared / "data/in_cardekho_v3.csv", ImportOptions("IN")).counts for _ in range(2)]
    assert [(result.row_count, result.new) for result in counts] == [(8128, 6926), (8128, 0)]


def test_the_command_counts_rows_and_keeps_rejects_once(carprice, tmp_path):
    path = write_stock_file(tmp_path, [1, 2, 2])
    path.write_text(path.read_text() + "S9,Ford,Focus,2019,1,2,3,4,5\n")
    carprice("import", path, "--market", "GB")
    counts = json.loads(
        carprice(
            "import", path, write_stock_file(tmp_path, [2, 3], name="stock (1).csv"), "--market", "GB", "--json"
        ).stdout
    )
    assert counts.items() >= {"rows": 6, "new": 1, "updated": 0, "duplicates": 4, "rejected": 1}.items()
    assert carprice.sql("SELECT source, line FROM rejects") == [{"source": "stock", "line": 5}]


def test_a_dry_run_shows_the_columns_and_stores_nothing(carprice, query, tmp_path):
    output = carprice("import", write_stock_file(tmp_path, range(3)), "--market", "GB", "--dry-run").stdout
    assert any(line.split()[:2] == ["mileage", "odometer"] for line in output.splitlines())
    assert "3 rows, 0 rejected" in output
    assert query("SELECT FROM ads UNION ALL SELECT FROM runs") == []


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [(None, "no such file"), (b"", "empty"), (bytes(range(256)) * 9, "bad.csv"), (b"make,model,price\n", "bad.csv")],
    ids=["missing", "empty", "binary", "header only"],
)
def test_invalid_file_prints_one_error_line_and_stores_nothing(carprice, query, tmp_path, content, expected_text):
    if content is not None:
        (tmp_path / "bad.csv").write_bytes(content)
    assert expected_text in carprice.run_expecting_error("import", "bad.csv", "--market", "GB")
    assert query("SELECT FROM ads UNION ALL SELECT FROM imports UNION ALL SELECT FROM kept_inputs") == []
    assert query("SELECT status FROM runs") == ([{"status": "failed"}] if content else [])


def wait_until_blocked(query, count):
    waiting = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    deadline = time.monotonic() + 120
    while len(query(waiting)) < count:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_killed_import_blocks_no_reader_and_leaves_nothing_half_loaded(carprice, engine, query, tmp_path):
    path = write_stock_file(tmp_path, range(LARGE_BATCH_ROW_COUNT))
    index_count = query(INDEX_COUNT_SQL)
    with engine.begin() as connection:
        connection.exec_driver_sql("LOCK imports IN SHARE MODE")  # blocks the import after it has written the ads
        process = carprice.start("import", path, "--market", "GB")
        wait_until_blocked(query, 1)
        assert query("SET LOCAL lock_timeout = '1s'; SELECT FROM listings") == []
        process.send_signal(signal.SIGKILL)
        process.communicate()
    assert query("SELECT FROM ads UNION ALL SELECT FROM kept_inputs UNION ALL SELECT FROM import_sightings") == []
    assert query(INDEX_COUNT_SQL) != index_count

    assert import_file(engine, write_stock_file(tmp_path, range(3)), ImportOptions("GB")).counts.new == 3
    assert query(INDEX_COUNT_SQL) == index_count
    assert query("SELECT status FROM runs ORDER BY run_id") == [{"status": "interrupted"}, {"status": "ok"}]


def test_a_large_import_with_a_repeated_ad_can_use_the_indexes_that_it_builds(engine, query, tmp_path):
    path = write_stock_file(tmp_path, range(LARGE_BATCH_ROW_COUNT))
    repriced_row = write_stock_file(tmp_path, [0], name="repriced.csv", discount=500).read_text().splitlines()[1]
    path.write_text(f"{path.read_text()}{repriced_row}\n")
    assert import_file(engine, path, ImportOptions("GB")).counts.updated == 1
    assert query("SELECT FROM pg_index WHERE indrelid = CAST('ad_records' AS regclass) AND indcheckxmin") == []


def test_concurrent_imports_create_no_duplicates(carprice, engine, query, tmp_path):
    path = write_stock_file(tmp_path, range(50))
    with engine.begin() as connection:
        acquire_transaction_lock(connection, Lock.ADS)
        processes = [carprice.start("import", path, "--market", "GB", "--json") for _ in range(2)]
        wait_until_blocked(query, 2)
    assert sorted(json.loads(process.communicate()[0])["new"] for process in processes) == [0, 50]
    assert len(query("SELECT FROM price_history")) == 50


@pytest.mark.parametrize(
    ("header", "active_cells", "ended_cells"),
    [
        ("title,status", "Ford Focus,available", "Ford Focus,sold"),
        ("title,status", "Ford Focus,In prep", "Ford Focus,verkauft"),
        ("title,is_active", "Ford Focus,1", "Ford Focus,0"),
        ("title,removed_at", "Ford Focus,", "Ford Focus,2024-03-02"),
        ("title", "Ford Focus", "*** SOLD *** Ford Focus"),
    ],
)
def test_status_change_ends_an_ad_without_an_identifier(engine, query, tmp_path, header, active_cells, ended_cells):
    path = tmp_path / "stock.csv"
    for day_number, cells in enumerate([active_cells, ended_cells], 1):
        path.write_text(f"{header},year,mileage,price\n{cells},2018,40000,9500\n")
        import_file(engine, path, ImportOptions("GB", date(2024, 3, day_number)))
    assert query("SELECT active FROM ads") == [{"active": False}]
