import stat
from zipfile import ZipFile

import pytest

from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError
from carprice.db.backup import create_backup, restore_backup
from carprice.db.embedded.server import EmbeddedServer
from carprice.db.engine import open_database
from carprice.db.schema.declared import metadata
from tests.conftest import CommandLine
from tests.support.dealer_imports import generate_ads, import_ads, retrain_test_market


def hash_tables(engine):
    with engine.connect() as connection:
        return {
            name: connection.exec_driver_sql(
                f"SELECT md5(string_agg(t::text, '' ORDER BY t::text)) FROM {name} t"
            ).scalar()
            for name in metadata.tables
        }


@pytest.fixture
def backup_path(settings_factory, tmp_path):
    source = open_database(settings_factory())
    import_ads(source, tmp_path, generate_ads(10))
    create_backup(source, tmp_path / "ten.backup")
    return tmp_path / "ten.backup"


def test_backup_moves_the_embedded_database_to_an_external_server(carprice, engine, query, tmp_path):
    embedded_settings = Settings(tmp_path / "home")
    embedded = CommandLine(tmp_path, embedded_settings)
    source = open_database(embedded_settings)
    try:
        import_ads(source, tmp_path, generate_ads(80))
        retrain_test_market(source)
        expected = hash_tables(source)
        embedded("db", "backup", "all.backup")
        expected_values = embedded("value", "dealer.csv", "--format", "csv").stdout
    finally:
        EmbeddedServer(embedded_settings.home).stop()

    carprice("db", "restore", "all.backup")

    assert hash_tables(engine) == expected
    assert carprice("value", "dealer.csv", "--format", "csv").stdout == expected_values
    assert stat.S_IMODE((tmp_path / "all.backup").stat().st_mode) == 0o600
    assert import_ads(engine, tmp_path, generate_ads(5, first=500)).run_id == 3
    assert query("SELECT count(DISTINCT ad_id) FROM ads") == [{"count": 85}]


def test_restore_requires_overwrite_and_keeps_user_views(carprice, engine, query, backup_path, tmp_path):
    import_ads(engine, tmp_path, generate_ads(30))
    query("CREATE VIEW public.user_view AS SELECT count(*) FROM listings")

    assert "--overwrite" in carprice.run_expecting_error("db", "restore", backup_path)
    assert query("TABLE public.user_view") == [{"count": 30}]
    carprice("db", "restore", backup_path, "--overwrite")
    assert query("TABLE public.user_view") == [{"count": 10}]


@pytest.mark.parametrize("damage", [lambda data: data[:-200], lambda data: data[:60] + bytes(400) + data[460:]])
def test_damaged_backup_changes_nothing(carprice, engine, backup_path, tmp_path, damage):
    import_ads(engine, tmp_path, generate_ads(30))
    expected_hashes = hash_tables(engine)
    backup_path.write_bytes(damage(backup_path.read_bytes()))

    assert "is damaged" in carprice.run_expecting_error("db", "restore", backup_path, "--overwrite")
    assert hash_tables(engine) == expected_hashes


def test_backup_replaces_an_earlier_backup_but_no_other_file_without_overwrite(carprice, engine, tmp_path):
    (tmp_path / "cars.csv").write_text("id,make\n")
    with ZipFile(tmp_path / "cars.xlsx", "w") as workbook:
        workbook.writestr("sheet1.xml", "")

    for path in (tmp_path / "cars.csv", tmp_path / "cars.xlsx"):
        expected_bytes = path.read_bytes()
        with pytest.raises(CarpriceError, match="not a carprice backup") as raised:
            create_backup(engine, path)
        assert raised.value.hint.option == "overwrite"
        assert path.read_bytes() == expected_bytes

    carprice("db", "backup", "cars.csv", "--overwrite")
    import_ads(engine, tmp_path, generate_ads(3))
    assert create_backup(engine, tmp_path / "cars.csv") > 3


def test_user_table_in_the_schema_is_neither_backed_up_nor_emptied(engine, query, tmp_path):
    query("CREATE TABLE notes (id serial, note text); INSERT INTO notes (note) VALUES ('first')")
    create_backup(engine, tmp_path / "store.backup")
    query("INSERT INTO notes (note) VALUES ('second')")

    restore_backup(engine, tmp_path / "store.backup", overwrite=True)

    assert query("INSERT INTO notes (note) VALUES ('third') RETURNING id") == [{"id": 3}]
    assert query("SELECT count(*) FROM notes") == [{"count": 3}]
