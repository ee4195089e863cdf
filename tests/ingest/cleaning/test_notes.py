import pytest

import carprice
from carprice.config.import_options import ImportOptions
from carprice.config.watched_directories import WatchedDirectory
from carprice.jobs.nightly import watched_directories

UNDATED_SALE = "make,model,year,mileage,sold price\nFord,Focus,2018,41234,9100\n"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "exports").mkdir()
    path = tmp_path / "exports" / "stock.csv"
    path.write_text(UNDATED_SALE)
    return path


def test_python_notes_name_arguments(settings, path):
    with carprice.connect(settings.database_url) as client:
        notes = " ".join(client.import_file(path, market="GB").notes)
    assert "If that is wrong, pass the argument as_of." in notes
    assert "If that is wrong, pass the argument price_kind." in notes


def test_notes_of_a_watched_directory_name_settings(settings, path, monkeypatch):
    monkeypatch.setattr(watched_directories, "MIN_UNMODIFIED_SECONDS", 0)
    directory = WatchedDirectory(path.parent, ImportOptions(market="GB"))
    [result] = watched_directories.import_directory(directory, settings)
    assert "If that is wrong, set as_of in the [[folder]] table of carprice.toml." in " ".join(result.lines)
