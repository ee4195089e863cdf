"""Upgrades the databases and backups of earlier releases. `tests/data/write_backup.py` lists their contents."""

import json
import re
from datetime import date
from pathlib import Path
from zipfile import ZipFile

import pytest
from alembic import command
from alembic.config import Config

from carprice.config.import_options import parse_import_options
from carprice.db import migrate
from carprice.db.backup import MANIFEST_NAME, create_backup, restore_backup
from carprice.db.engine import create_database_engine, open_database
from carprice.db.schema.declared import metadata
from carprice.ingest.loading import raw_files
from carprice.jobs import import_maintenance
from carprice.jobs.import_file import import_file
from carprice.jobs.retrain import retrain_market
from carprice.jobs.training_plan import TrainingTask
from tests.support.mock_pages import generate_cars
from tests.support.mock_site import MockSite, crawl_in_subprocess

DATA_DIRECTORY = Path(__file__).parents[1] / "data" / "schema_0001"
BACKUP_PATH = DATA_DIRECTORY / "store.backup"
EXPECTED = json.loads((DATA_DIRECTORY / "expected.json").read_text())
RELEASE_DIRECTORIES = sorted(DATA_DIRECTORY.parent.glob("schema_*"))
AD_IDS_SQL = "SELECT ad_id, listing_id, source, source_id FROM ads ORDER BY ad_id"
INACTIVE_ADS_SQL = "SELECT source_id FROM ads WHERE NOT active ORDER BY 1"


def create_old_database(settings):
    engine = create_database_engine(settings.database_url)
    with engine.begin() as connection, ZipFile(BACKUP_PATH) as archive:
        connection.exec_driver_sql("CREATE SCHEMA carprice")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(migrate.MIGRATIONS_DIRECTORY))
        command.upgrade(config, "0001")
        cursor = connection.connection.cursor()
        for view in EXPECTED["views"]:
            cursor.execute(f"CREATE VIEW {view['name']} AS {view['query']}")
        manifest = json.loads(archive.read(MANIFEST_NAME))
        for table_name, columns in manifest["columns"].items():
            cursor.copy_from(archive.open(table_name), table_name, columns=columns)
        for sequence_name, next_value in manifest["sequences"].items():
            cursor.execute("SELECT setval(%s, %s, false)", (sequence_name, next_value))
        cursor.execute("CREATE VIEW public.user_view AS SELECT * FROM deals; GRANT SELECT ON ads TO PUBLIC")
    engine.dispose()


def hash_rows_by_table(engine):
    with engine.connect() as connection:
        return {
            name: connection.exec_driver_sql(f"SELECT md5(row::text) FROM {name} AS row ORDER BY 1").all()
            for name in metadata.tables
        }


@pytest.fixture
def restored_backup(engine):
    restore_backup(engine, BACKUP_PATH, overwrite=False)


@pytest.fixture(params=RELEASE_DIRECTORIES, ids=lambda directory: directory.name)
def release(request):
    """The path of each release's backup, and the results that the release gave for it."""
    return request.param / "store.backup", json.loads((request.param / "expected.json").read_text())


def test_old_backup_restores_completely_and_keeps_views_and_grants(release, engine, query):
    backup_path, expected = release
    query("CREATE VIEW public.user_view AS SELECT count(*) FROM listings; GRANT SELECT ON ad_records TO PUBLIC")

    restore_backup(engine, backup_path, overwrite=False)

    for sql, expected_rows in expected["results"].items():
        assert query(sql) == expected_rows
    assert query("TABLE public.user_view") == query("SELECT count(*) FROM listings")
    assert query("SELECT has_table_privilege('public', 'ad_records', 'SELECT') AS granted") == [{"granted": True}]


def test_old_database_is_backed_up_unchanged_and_upgrades_like_its_backup(settings_factory, engine, tmp_path):
    old_settings = settings_factory(schema=False)
    create_old_database(old_settings)

    create_backup(open_database(old_settings, allow_older=True), tmp_path / "old.backup")
    upgraded_engine = open_database(old_settings, upgrade=True)
    restore_backup(engine, tmp_path / "old.backup", overwrite=False)

    assert json.loads(ZipFile(tmp_path / "old.backup").read(MANIFEST_NAME))["schema"] == "0001"
    assert hash_rows_by_table(upgraded_engine) == hash_rows_by_table(engine)
    with upgraded_engine.connect() as connection:
        connection.exec_driver_sql("TABLE public.user_view")
        assert connection.exec_driver_sql("SELECT has_table_privilege('public', 'ads', 'SELECT')").scalar()
        for sql, expected_rows in EXPECTED["results"].items():
            assert connection.exec_driver_sql(sql).mappings().all() == expected_rows


def test_old_model_values_a_car_without_a_retrain(release, engine, carprice):
    backup_path, expected = release
    restore_backup(engine, backup_path, overwrite=False)

    output = carprice("value", "2019 VW Golf, 60000 km", "--market", "DE", "--format", "json").stdout

    assert json.loads(output)[0]["value"] == pytest.approx(expected["value"][0]["value"], rel=0.02)


def test_model_of_format_2_is_updated_and_corrections_stay(engine, query, tmp_path):
    restore_backup(engine, DATA_DIRECTORY.with_name("schema_0012") / "store.backup", overwrite=False)
    path = tmp_path / "portal_2024-03-04.csv"
    path.write_text("id,make,model,year,km,price\nN1,Skoda,Octavia,2019,61234,16500\n")
    import_file(engine, path, parse_import_options("DE", source="portal"))

    assert "updated model" in retrain_market(engine, TrainingTask("DE"), warm_start=True)
    assert query("SELECT count(value) FROM ad_valuations WHERE source_id = 'N1'") == [{"count": 1}]
    assert query("SELECT DISTINCT correction_id FROM corrections WHERE status = 'applied' ORDER BY 1") == [
        {"correction_id": correction_id} for correction_id in (1, 2, 3)
    ]


def test_old_snapshots_get_their_scopes(restored_backup, query):
    rows = query("SELECT source, market, own, day FROM snapshots ORDER BY run_id")

    assert [tuple(row.values()) for row in rows] == [
        ("stock", "DE", False, date(2024, 3, 1)),
        ("stock", "DE", False, date(2024, 3, 2)),
        ("stock", "AT", False, date(2024, 3, 3)),
        ("mine", "DE", True, date(2024, 3, 2)),
    ]


def test_old_files_imported_again_find_their_ads(restored_backup, engine, query, tmp_path):
    expected_ids = query(AD_IDS_SQL)

    for old_import in query("SELECT * FROM imports ORDER BY run_id"):
        path = tmp_path / old_import["file_name"]
        with engine.connect() as connection:
            raw_files.restore_raw_file(connection, old_import["digest"], path)
        assert import_file(engine, path, parse_import_options(**old_import["options"])).counts.new == 0, path.name

    assert query(AD_IDS_SQL) == expected_ids
    assert query(INACTIVE_ADS_SQL) == [{"source_id": "S0"}]
    assert query("SELECT count(*) FROM snapshots WHERE held > 0") == [{"count": 0}]


def test_old_search_crawled_again_finds_its_ads(restored_backup, settings, query):
    expected_ids = query(AD_IDS_SQL)
    site = MockSite(generate_cars(4)[1:])
    query("UPDATE searches SET url = %s", site.base_url + "/cars")

    try:
        crawl_in_subprocess(settings, [site.search(market="LU", source="site")])
    finally:
        site.close()

    assert query(AD_IDS_SQL) == expected_ids
    assert query(INACTIVE_ADS_SQL) == [{"source_id": "S0"}, {"source_id": "a0"}]


def test_old_imports_are_recleaned_and_undone(restored_backup, engine, query):
    expected_ids = query(AD_IDS_SQL)
    import_maintenance.undo_import(engine, run_id=2)
    assert query("SELECT count(*) FROM ads WHERE source = 'stock' AND market = 'DE' AND active") == [{"count": 8}]

    import_maintenance.reclean_imports(engine)

    assert query(AD_IDS_SQL) == [row for row in expected_ids if row["source_id"] not in ("S8", "S9")]
    assert query(INACTIVE_ADS_SQL) == []


def test_later_migrations_leave_the_schema_to_the_search_path():
    """A qualified name would change the real table while `restore` migrates a temporary copy."""
    for path in sorted((migrate.MIGRATIONS_DIRECTORY / "versions").glob("[0-9]*.py"))[1:]:
        assert not re.search(r"(?<!from )\bcarprice\.\w", path.read_text()), path.name
