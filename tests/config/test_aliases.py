"""The user's aliases in carprice.toml, on each route by which a car is read."""

import json
import os
import time
from dataclasses import replace

import pytest

from carprice.config.aliases import Aliases, activate_aliases
from carprice.config.import_options import ImportOptions
from carprice.config.searches import Search
from carprice.config.settings import load_settings
from carprice.core.errors import CarpriceError
from carprice.db.engine import open_database
from carprice.ingest.names import split_name
from carprice.jobs.correct_ads import set_fields
from carprice.jobs.import_file import import_file
from carprice.jobs.import_maintenance import reclean_imports
from carprice.scraper.storage.item_cleaning import clean_ads
from carprice.services.corrections import AdSelection

ALIASES = """
[aliases]
makes = { "Wolfsburg" = "vw", "ZMC" = "Zephyr Motors" }
models.VW = { "Hase" = "golf", "Golf Plus" = "Golf" }
models."Zephyr Motors" = { "Z 1" = "Zed One" }
headers = { "Zettel" = "price", "Uhr" = "odometer:mi" }
"""
STOCK = "stock number,make,model,year,Uhr,price,Zettel\nS1,Wolfsburg,Hase,2018,10000,15000,14000\n"
EXPECTED_CAR = {"make": "Volkswagen", "model": "Golf", "odometer_km": 16_093, "price": 14_000}
CARS_SQL = "SELECT make, model, odometer_km, price FROM ads"


@pytest.fixture
def load_aliases(tmp_path, monkeypatch):
    def load_from_text(text=ALIASES):
        (tmp_path / "carprice.toml").write_text(text)
        monkeypatch.chdir(tmp_path)
        return load_settings().aliases

    yield load_from_text
    activate_aliases(Aliases())


@pytest.mark.parametrize(("text", "expected"), [
    ("2018 WOLFSBURG hase GTI", ("Volkswagen", "Golf", "GTI")),
    ("Hase", ("Volkswagen", "Golf", None)),
    ("VW Golf Plus", ("Volkswagen", "Golf", None)),
    ("zmc z-1", ("Zephyr Motors", "Zed One", None)),
    ("Zephyr Motors Zed One", ("Zephyr Motors", "Zed One", None)),
])  # fmt: skip
def test_names_follow_the_active_aliases(load_aliases, text, expected):
    without_aliases = split_name(text)
    activate_aliases(load_aliases())
    assert split_name(text)[:3] == expected != without_aliases[:3]
    activate_aliases(Aliases())
    assert split_name(text) == without_aliases


def test_crawled_items_follow_the_aliases(load_aliases):
    activate_aliases(load_aliases())
    item = {
        "url": "https://cars.example/1",
        "title": "Wolfsburg Hase",
        "year": "2018",
        "price": "14000",
        "Uhr": "10000",
    }
    cars = clean_ads([item], Search("https://cars.example/", market="DE"), {}).cars
    assert cars.select(list(EXPECTED_CAR)).to_pylist() == [EXPECTED_CAR]


def test_new_aliases_keep_the_stored_ad_and_its_correction(load_aliases, settings, engine, query, tmp_path):
    path = tmp_path / "stock.csv"
    path.write_text("stock number,make,model,year,mileage,price\nS1,Wolfsburg,Hase,2018,16093,14000\n")
    import_file(engine, path, ImportOptions("DE"))
    set_fields(engine, AdSelection(ad_ids=[1]), {"fuel": "diesel"})
    open_database(replace(settings, aliases=load_aliases())).dispose()
    assert import_file(engine, path, ImportOptions("DE")).counts.updated == 1
    reclean_imports(engine)
    assert query(f"{CARS_SQL} WHERE fuel = 'diesel' AND ad_id = 1") == query(CARS_SQL) == [EXPECTED_CAR]


def test_watched_directory_follows_the_aliases(carprice, query, tmp_path):
    (tmp_path / "carprice.toml").write_text(f'{ALIASES}\n[[folder]]\npath = "exports"\nmarket = "DE"\n')
    (tmp_path / "exports").mkdir()
    (tmp_path / "exports" / "stock.csv").write_text(STOCK)
    os.utime(tmp_path / "exports" / "stock.csv", (time.time() - 60,) * 2)  # a newer file may still be growing
    carprice("run", check=False)  # one car is too few for a model
    assert query(CARS_SQL) == [EXPECTED_CAR]


@pytest.mark.parametrize(("table", "message"), [
    ('models = { "Hase" = "Golf" }', "a table for each make"),
    ('make = { "VW" = "Volkswagen" }', "Use makes"),
    ('makes = { "-" = "Volkswagen" }', "at least one letter or digit"),
])  # fmt: skip
def test_invalid_aliases_are_rejected(load_aliases, table, message):
    with pytest.raises(CarpriceError, match=message):
        load_aliases(f"[aliases]\n{table}")


def test_header_alias_of_an_unknown_field_is_rejected(load_aliases, engine, tmp_path):
    activate_aliases(load_aliases('[aliases]\nheaders = { "Zettel" = "prise" }'))
    (tmp_path / "stock.csv").write_text(STOCK)
    with pytest.raises(CarpriceError, match=r"\[aliases\] headers.*Did you mean price"):
        import_file(engine, tmp_path / "stock.csv", ImportOptions("DE"))


def test_typed_car_follows_the_aliases(read_only_cli):
    aliases = '[aliases]\nmakes = { "Aichi" = "Toyota" }\nmodels.Toyota = { "Kanmuri" = "Camry" }'
    (read_only_cli.directory / "carprice.toml").write_text(aliases)
    [row] = json.loads(read_only_cli("value", "2020 aichi kanmuri LE, 40k miles", "--format", "json").stdout)
    assert (row["make"], row["model"]) == ("Toyota", "Camry")
    assert row["value"] > 0
