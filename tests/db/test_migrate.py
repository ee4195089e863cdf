import shutil

import pytest

from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError
from carprice.db import migrate
from carprice.db.backup import create_backup, restore_backup
from carprice.db.embedded.server import EmbeddedServer
from carprice.db.engine import open_database
from tests.support.ad_factories import load_ads, make_ad


def test_newer_schema_is_rejected_and_left_unchanged(carprice, query):
    query("UPDATE alembic_version SET version_num = '9999'")

    for command in (["status"], ["db", "upgrade"], ["retrain"]):
        assert "newer carprice" in carprice.run_expecting_error(*command)

    assert query("SELECT * FROM alembic_version") == [{"version_num": "9999"}]
    assert query("SELECT * FROM runs") == []


@pytest.fixture
def simulate_next_release(tmp_path, monkeypatch):
    """Return a function that adds one more migration to this release."""

    def add_migration():
        directory = shutil.copytree(migrate.MIGRATIONS_DIRECTORY, tmp_path / "migrations")
        (directory / "versions" / "9999_later.py").write_text(
            f"from alembic import op\nrevision, down_revision = '9999', '{migrate.list_known_versions()[-1]}'\n"
            "def upgrade(): op.execute('ALTER TABLE ad_records ADD later int DEFAULT 7')"
        )
        monkeypatch.setattr(migrate, "MIGRATIONS_DIRECTORY", directory)

    return add_migration


def test_older_schema_on_external_server_requires_db_upgrade_which_keeps_data(
    settings, engine, query, simulate_next_release
):
    load_ads(engine, make_ad("a"))
    query("CREATE VIEW mine AS SELECT source_id, price FROM ads")
    simulate_next_release()

    with pytest.raises(CarpriceError, match="carprice db upgrade"):
        open_database(settings)
    assert query("SELECT * FROM alembic_version") != [{"version_num": "9999"}]
    open_database(settings, upgrade=True).dispose()

    assert query("SELECT source_id, later FROM mine JOIN ad_records USING (source_id)") == [
        {"source_id": "a", "later": 7}
    ]


def test_restore_migrates_older_backup_and_rejects_newer_one(
    settings, engine, query, simulate_next_release, tmp_path, monkeypatch
):
    load_ads(engine, make_ad("a"))
    create_backup(engine, tmp_path / "older.backup")
    simulate_next_release()
    open_database(settings, upgrade=True).dispose()
    load_ads(engine, make_ad("b"))
    create_backup(engine, tmp_path / "newer.backup")

    restore_backup(engine, tmp_path / "older.backup", overwrite=True)
    assert query("SELECT source_id, later FROM ad_records") == [{"source_id": "a", "later": 7}]

    monkeypatch.undo()
    with pytest.raises(CarpriceError, match="newer carprice"):
        restore_backup(engine, tmp_path / "newer.backup", overwrite=True)


def test_older_embedded_database_is_upgraded_automatically(tmp_path, simulate_next_release):
    settings = Settings(tmp_path / "home")
    try:
        load_ads(engine := open_database(settings), make_ad("a"))
        simulate_next_release()
        open_database(settings).dispose()
        with engine.connect() as connection:
            assert connection.exec_driver_sql("SELECT source_id, later FROM ad_records").all() == [("a", 7)]
    finally:
        EmbeddedServer(settings.home).stop()
