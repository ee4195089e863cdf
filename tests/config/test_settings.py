import json
import re
import subprocess
import sys
import traceback
from datetime import date
from importlib.resources import files

import pytest

from carprice.config.settings import load_settings
from carprice.core.errors import CarpriceError

SEARCH = '[[search]]\nurl = "https://cars.example/"\n'
CAR_FILTER = '[alerts]\nto = "json://localhost"\n[[alerts.cars]]\nname = "Cheap"\n'


@pytest.fixture
def load_toml(tmp_path, monkeypatch):
    def load(text):
        (tmp_path / "my.toml").write_text(text)
        monkeypatch.setenv("CARPRICE_CONFIG", str(tmp_path / "my.toml"))
        return load_settings()

    return load


def test_environment_overrides_the_file(load_toml, monkeypatch):
    assert load_toml('database_url = "postgresql:///a"').database_url == "postgresql:///a"
    monkeypatch.setenv("CARPRICE_DATABASE_URL", "postgresql:///b")
    assert load_toml('database_url = "postgresql:///a"').database_url == "postgresql:///b"


def test_watched_directory_is_relative_to_the_file_and_takes_import_options(load_toml, tmp_path):
    [directory] = load_toml(
        '[[folder]]\npath = "in"\nmarket = "uk"\nas_of = 2024-05-01\nmap = { Ask = "price" }'
    ).watched_directories

    assert directory.path == tmp_path / "in"
    assert (directory.options.market, directory.options.as_of) == ("GB", date(2024, 5, 1))
    assert directory.options.column_map == {"Ask": "price"}


def test_every_example_in_the_template_is_valid(load_toml):
    template = files("carprice.config").joinpath("template.toml").read_text()
    assert load_toml(template).searches == ()

    settings = load_toml(re.sub(r"(?m)^# (\[|\w+ = )", r"\1", template))

    assert len(settings.searches) == len(settings.watched_directories) == len(settings.alerts.filters) == 1
    assert "PASSWORD" not in repr(settings)


def test_filter_numbers_keep_their_type(load_toml):
    """A filter is identified by the JSON of its conditions, so 18000 must not become 18000.0."""
    [car_filter] = load_toml(CAR_FILTER + "max_price = 18000\nmin_power_kw = 80.5").alerts.filters

    assert json.dumps(car_filter.conditions) == '{"max_price": 18000, "min_power_kw": 80.5}'


@pytest.mark.parametrize("value", ["2024-05-01", "2024-05-01T10:00:00", '"2024-05-01"'])
def test_as_of_accepts_a_date_a_timestamp_or_a_string(load_toml, value):
    [directory] = load_toml(f'[[folder]]\npath = "in"\nas_of = {value}').watched_directories

    assert directory.options.as_of == date(2024, 5, 1)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('shedule = "02:30"', 'the top level has no setting "shedule". Use schedule.'),
        ("schedule = 2", '"schedule" in the top level must be a string in quotes, got 2.'),
        ("schedule = ", "my.toml: Invalid value"),
        ("step_timeout_minutes = true", '"step_timeout_minutes" in the top level must be a number above 0, got true.'),
        ('step_timeout_minutes = "60"', 'must be a number above 0, got "60".'),
        ("step_timeout_minutes = 0", "must be a number above 0, got 0."),
        ("step_timeout_minutes = nan", "must be a number above 0, got nan."),
        ('[search]\nurl = "x"', '"search" in the top level must be written as [[search]] tables, got a table.'),
        ("search = [1]", '"search" in the top level must be written as [[search]] tables, got 1.'),
        ('[[search]]\nurll = "x"', '[[search]] number 1 has no setting "urll". Use url.'),
        (SEARCH + SEARCH + 'markt = "DE"', '[[search]] number 2 has no setting "markt". Use market.'),
        (SEARCH + 'own = "yes"', '"own" in [[search]] number 1 must be true or false, got "yes".'),
        (SEARCH + "selectors = { price = 5 }", "must be a table of non-empty strings in quotes, got 5."),
        (SEARCH + 'units = { odometer = " " }', 'must be a table of non-empty strings in quotes, got " ".'),
        (SEARCH + 'price_filter = ["min"]', "must be two URL parameters"),
        ('[[folder]]\nmarket = "DE"', '[[folder]] number 1 needs "path".'),
        ('[[folder]]\npath = "in"\nmarket = "Germany"', 'Invalid market "Germany"'),
        ('[[folder]]\npath = "in"\nas_of = 2024', '"as_of" in [[folder]] number 1 must be a date'),
        ("[alerts]\nto = []", '"to" in [alerts] must be one or more Apprise URLs'),
        (CAR_FILTER + "max_km = 1", '[[alerts.cars]] number 1 has no setting "max_km"'),
        (CAR_FILTER + "max_price = true", '"max_price" in [[alerts.cars]] number 1 must be a number, got true.'),
    ],
)
def test_invalid_file_is_rejected_in_one_line(load_toml, text, expected_message):
    with pytest.raises(CarpriceError) as raised:
        load_toml(text)

    [line] = str(raised.value).splitlines()
    assert expected_message in line


@pytest.mark.parametrize(
    "text",
    [
        'databse_url = "postgresql://me:hunter2@localhost/cars"',
        'database_url = ["postgresql://me:hunter2@localhost/cars"]',
        'database_url = { password = "hunter2" }',
        'alerts = "tgram://hunter2/1"',
        'search = ["https://me:hunter2@cars.example/"]',
        '[alerts]\nto = ["json://me:hunter2@localhost", 1]',
    ],
)
def test_error_and_its_traceback_omit_passwords(load_toml, text):
    with pytest.raises(CarpriceError) as raised:
        load_toml(text)

    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_pydantic_is_not_imported_without_a_settings_file(tmp_path):
    script = """
import sys
from carprice.config.searches import parse_search
from carprice.config.settings import load_settings
load_settings()
parse_search({"url": "https://cars.example/"})
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
