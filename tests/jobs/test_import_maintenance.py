from datetime import date

import pytest

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.records import CleanedBatch
from carprice.jobs import import_maintenance
from carprice.jobs.accept_run import accept_run
from carprice.jobs.import_file import import_file
from tests.support.ad_factories import read_database_contents, write_stock_file

AD_IDS_SQL = "SELECT source, source_id, ad_id, listing_id FROM ads ORDER BY ad_id"


def import_stock(engine, path, day, market="GB", source="garage", **options):
    return import_file(engine, path, ImportOptions(market, date(2024, 3, day), source, **options)).run_id


@pytest.mark.parametrize(
    "wrong_options",
    [
        {"market": "US"},
        {"column_map": {"mileage": "odometer:km"}},
        {"snapshot": True, "own": True},
        {"source": "portal"},
        {"price_kind": "sold"},
    ],
    ids=str,
)
def test_undo_restores_the_previous_state(engine, query, tmp_path, wrong_options):
    import_stock(engine, write_stock_file(tmp_path, range(8)), 1)
    import_stock(engine, write_stock_file(tmp_path, range(4, 6)), 1, source="other")
    expected_contents = read_database_contents(query)
    expected_ids = query(AD_IDS_SQL)
    expected_matches = query("SELECT * FROM ad_matches ORDER BY ad_id")
    expected_file_count = len(query("TABLE kept_inputs"))
    run_id = import_stock(engine, write_stock_file(tmp_path, range(2, 10), discount=100), 2, **wrong_options)
    assert read_database_contents(query) != expected_contents
    import_maintenance.undo_import(engine, run_id)
    assert read_database_contents(query) == expected_contents
    assert query(AD_IDS_SQL) == expected_ids
    assert query("SELECT * FROM ad_matches ORDER BY ad_id") == expected_matches
    assert len(query("TABLE kept_inputs")) == expected_file_count
    assert query("SELECT status FROM runs WHERE run_id = %s", run_id) == [{"status": "undone"}]


def test_earlier_import_can_be_undone_after_later_imports_and_a_purge(engine, query, tmp_path):
    wrong_run_id = import_stock(engine, write_stock_file(tmp_path, range(8)), 1, market="US")
    later_run_ids = [
        import_stock(engine, write_stock_file(tmp_path, range(1, 6)), day, snapshot=True) for day in (1, 2)
    ]
    import_maintenance.purge_raw_files(engine)
    import_maintenance.undo_import(engine, wrong_run_id)
    contents_after_undo = read_database_contents(query)
    for run_id in later_run_ids:
        import_maintenance.undo_import(engine, run_id)
    assert read_database_contents(query) == {"ads": [], "listings": [], "prices": []}
    for day in (1, 2):
        import_stock(engine, write_stock_file(tmp_path, range(1, 6)), day, snapshot=True)
    assert read_database_contents(query) == contents_after_undo


def test_undo_rejects_undone_unknown_and_non_import_runs(carprice, engine, tmp_path):
    run_id = import_stock(engine, write_stock_file(tmp_path, range(2)), 1)
    assert "2 ads removed" in carprice("undo", run_id).stdout
    assert "undone already" in carprice.run_expecting_error("undo", run_id)
    for invalid_run_id, expected_message in [(run_id + 1, "not an import"), (10**12, "no run")]:
        with pytest.raises(CarpriceError, match=expected_message):
            import_maintenance.undo_import(engine, invalid_run_id)


def test_reclean_applies_the_current_rules_and_keeps_every_id(engine, query, tmp_path, monkeypatch):
    def import_all():
        import_stock(engine, write_stock_file(tmp_path, range(8)), 1, snapshot=True)
        import_stock(engine, write_stock_file(tmp_path, range(6, 9)), 1, source="portal")
        accept_run(
            engine, import_stock(engine, write_stock_file(tmp_path, range(5, 8), discount=100), 2, snapshot=True)
        )

    def clean_with_wrong_make(cleaner, records, clean=Cleaner.clean):
        cars = clean(cleaner, records).cars
        return CleanedBatch(cars.set_column(cars.column_names.index("make"), "make", [["Frod"] * len(cars)]), [])

    with monkeypatch.context() as patch:
        patch.setattr(Cleaner, "clean", clean_with_wrong_make)
        import_all()
    expected_ids = query(AD_IDS_SQL)
    assert query("SELECT DISTINCT make FROM listings") == [{"make": "Frod"}]
    import_maintenance.reclean_imports(engine)
    recleaned = read_database_contents(query)
    assert query(AD_IDS_SQL) == expected_ids
    assert query("TABLE listing_aliases") == []

    for row in query("SELECT run_id FROM imports"):
        import_maintenance.undo_import(engine, row["run_id"])
    import_all()
    assert recleaned == read_database_contents(query)


def test_purge_deletes_raw_files_and_keeps_the_ads(carprice, engine, query, tmp_path):
    import_stock(engine, write_stock_file(tmp_path, range(3)), 1)
    query("UPDATE runs SET started_at = '2024-03-01'")
    import_stock(engine, write_stock_file(tmp_path, range(2, 5)), 2)
    expected_contents = read_database_contents(query)
    carprice("purge", "--before", "2024-04-01")
    assert "Skipped 1 imports" in carprice("reclean").stdout
    assert read_database_contents(query) == expected_contents
    import_maintenance.purge_raw_files(engine)
    assert query("TABLE kept_inputs") == []
    with pytest.raises(CarpriceError, match="purged"):
        import_maintenance.reclean_imports(engine)


def test_role_with_select_on_every_table_cannot_read_raw_files(engine, query, tmp_path):
    import_stock(engine, write_stock_file(tmp_path, range(3)), 1)
    query("""CREATE ROLE reads_every_table; GRANT reads_every_table TO CURRENT_USER;
        GRANT USAGE ON SCHEMA carprice TO reads_every_table;
        GRANT SELECT ON ALL TABLES IN SCHEMA carprice TO reads_every_table""")
    counts_sql = "SELECT (SELECT count(*) FROM kept_inputs) AS inputs, (SELECT count(*) FROM ads) AS ads"
    assert query(counts_sql) == [{"inputs": 1, "ads": 3}]
    assert query(f"SET LOCAL ROLE reads_every_table; {counts_sql}") == [{"inputs": 0, "ads": 3}]
