import csv
import json
from datetime import datetime
from functools import partial

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import carprice
from carprice.core.errors import CarpriceError
from carprice.db import copy_sink
from carprice.db.dictionary import PUBLIC_RELATIONS
from carprice.db.engine import open_database
from carprice.demo.sample_files import build_dealer_export
from carprice.services.export import export_relation
from carprice.services.export_writers import XlsxWriter
from tests.support.dealer_imports import DAY, generate_ads

EXTENSIONS = ["parquet", "csv", "xlsx"]
RISKY_TITLES = ['=HYPERLINK("https://cars.example")', "+1 Golf", "@Golf", " -Golf", "<r><f>1</f></r>"]
GERMAN_CARS = pd.DataFrame(
    {
        "Titel": ["VW Golf 1.4 TSI Navi Schiebedach", "=Audi A4 Avant quattro", "BMW 320d Unfallwagen", "Škoda Fabia"],
        "Erstzulassung": ["03/2016", "11/2019", "2012", "07/2009"],
        "Kilometerstand": ["85.000 km", "999 km", None, "201.500 km"],
        "Leistung": ["150 PS", "140 kW", None, "60 PS"],
        "Verbrauch": ["5,125 l/100km", None, "4,7 l/100km", None],
        "Preis": ["12.500 €", "24.369,75 € netto", "auf Anfrage", "CHF 2’900"],
        "Ort": ["Köln", "München", None, "Berlin"],
        "Farbe": ['rot, "metallic"', None, "blau", "-"],
        "Status": [None, "reserviert", "verkauft", None],
    }
)
INDIAN_CARS = pd.DataFrame(
    {
        "name": ["Maruti Swift VDI", "Hyundai i20 Asta"],
        "year": [2014, 2017],
        "km_driven": [145_500, 30_000],
        "torque": ["190Nm@ 2000rpm", "22.4 kgm at 1750-2750rpm"],
        "price": ["4.5 Lakh", "7.25 Lakh"],
    }
)
VIETNAMESE_CARS = pd.DataFrame({"name": ["Bentley Bentayga"], "year": [2022], "price": [15_000_000_000]})


@pytest.fixture(scope="module")
def market_settings(settings_factory):
    """Five markets, with own stock, sales, a listing of two ads, and an ad that a snapshot has retired."""
    settings = settings_factory()
    stock = build_dealer_export(generate_ads(24))
    with carprice.connect(settings.database_url) as client:
        client.import_frame(stock[:12], market="US", source="dealer", as_of=DAY, snapshot=True)
        client.import_frame(stock[1:12], market="US", source="dealer", as_of=DAY.replace(day=9), snapshot=True)
        client.import_frame(stock[11:14], market="US", source="portal", as_of=DAY)
        client.import_frame(stock[14:17], market="US", source="mine", as_of=DAY, own=True)
        british_cars = stock[17:].drop(columns=["VIN", "City", "State"]).replace(r"\$", "£", regex=True)
        client.import_frame(british_cars, market="GB", as_of=DAY, price_kind="sold")
        for market, cars in {"DE": GERMAN_CARS, "IN": INDIAN_CARS, "VN": VIETNAMESE_CARS}.items():
            client.import_frame(cars, market=market, as_of=DAY)
    return settings


@pytest.fixture(scope="module")
def market_client(market_settings):
    with carprice.connect(market_settings.database_url) as client:
        yield client


def read_listings(client):
    listings = client.read_sql("SELECT * FROM listings ORDER BY market, make, model, year, odometer_km")
    is_retired = ~listings["active"] & listings["price_kind"].eq("asking") & listings["status"].isna()
    listings.loc[is_retired, "status"] = "removed"
    return listings.drop(columns=["listing_id", "ad_count"])


@pytest.mark.parametrize(("relation", "extension"), [*(("listings", name) for name in EXTENSIONS), ("ads", "csv")])
def test_export_imports_again_to_the_same_listings(market_client, settings, tmp_path, relation, extension):
    path = tmp_path / f"cars-2020-01-01.{extension}"
    expected = read_listings(market_client)
    row_count = market_client.export(relation, path)

    with carprice.connect(settings.database_url) as client:
        client.import_file(path)
        pd.testing.assert_frame_equal(read_listings(client), expected)
        assert client.import_file(path).duplicates == row_count
        client.reclean()
        pd.testing.assert_frame_equal(read_listings(client), expected)
    assert market_client.import_file(path).duplicates == row_count
    pd.testing.assert_frame_equal(read_listings(market_client), expected)
    assert expected["market"].nunique() == 5


def test_edited_cells_of_an_export_are_cleaned(market_client, settings):
    listings = market_client.read_sql("SELECT * FROM listings WHERE model = 'Golf' AND market = 'DE'")
    extras = {"farbe": "rot", "kontakt": "Tel. 0221 1234567"}
    edited = listings.assign(make="VW", odometer_km="10.000 miles", price="9.900 €", extras=[extras], lot="B7")

    with carprice.connect(settings.database_url) as client:
        client.import_frame(edited)
        [row] = client.read_sql("SELECT make, odometer_km, price, extras FROM listings").to_numpy().tolist()

    assert row == ["Volkswagen", 16_093, 9_900, {"farbe": "rot", "lot": "B7"}]


def test_outdated_export_changes_nothing_and_an_edited_row_is_stored(settings):
    with carprice.connect(settings.database_url) as client:
        client.import_frame(INDIAN_CARS.assign(id=["a1", "a2"]), market="IN", as_of=DAY)
        listings = client.read_sql("SELECT * FROM listings")
        client.import_frame(
            INDIAN_CARS.assign(id=["a1", "a2"], price=400_000)[:1], market="IN", as_of=DAY.replace(day=9)
        )

        assert client.import_frame(listings).duplicates == 2
        assert client.import_frame(listings.query("model == 'i20'").assign(price=700_000)).duplicates == 0


@pytest.mark.parametrize("relation", ["listings", "ads"])
def test_export_as_a_snapshot_adds_no_ad_and_retires_only_the_deleted_row(settings, tmp_path, relation):
    cars = pd.DataFrame({"make": "Ford", "model": "Focus", "year": [2015, 2017, 2019], "price": [7000, 9000, 13_000]})
    cars = cars.assign(mileage=["91,234 km", "62,345 km", "33,456 km"], vin=[None, None, "WVWZZZ1KZAW000001"])
    states_sql = "SELECT source, year, active, extract(day FROM last_seen)::int FROM ads ORDER BY ad_id"
    with carprice.connect(settings.database_url) as client:
        client.import_frame(cars, market="DE", source="north", as_of=DAY.replace(day=2))
        client.import_frame(cars[2:].assign(id="b1"), market="DE", source="south", as_of=DAY.replace(day=2))
        before = client.read_sql(states_sql)
        client.export(relation, tmp_path / "cars.csv", where="year > 2015")

        summary = client.import_file(tmp_path / "cars.csv", as_of=DAY.replace(day=9), snapshot=True)

        assert (summary.new, summary.retired) == (0, 1)
        assert client.read_sql(states_sql).to_numpy().tolist() == [
            ["north", 2015, False, 2],
            ["north", 2017, True, 9],
            ["north", 2019, True, 9],
            ["south", 2019, True, 9],
        ]
        client.undo(summary.run_id)
        pd.testing.assert_frame_equal(client.read_sql(states_sql), before)


def test_parquet_has_typed_columns_and_one_row_group_per_batch(market_client, tmp_path, monkeypatch):
    monkeypatch.setattr(copy_sink, "BATCH_BYTES", 2_000)
    path = tmp_path / "cars.parquet"

    row_count = market_client.export("listings", path, where="true ORDER BY listing_id")

    table = parquet.read_table(path)
    expected_types = {
        "year": pa.int16(),
        "price": pa.float64(),
        "own": pa.bool_(),
        "first_seen": pa.timestamp("us", "UTC"),
        "equipment": pa.list_(pa.string()),
        "extras": pa.json_(),
    }
    assert {name: table[name].type for name in expected_types} == expected_types
    assert parquet.read_metadata(path).num_row_groups > 3
    stored = market_client.read_sql("SELECT * FROM listings ORDER BY listing_id")
    assert len(table) == row_count
    assert table["equipment"].to_pylist() == stored["equipment"].tolist()
    assert [json.loads(text or "null") for text in table["extras"].to_pylist()] == stored["extras"].tolist()


def test_text_is_never_a_formula(engine, settings, query, tmp_path):
    with carprice.connect(settings.database_url) as client:
        client.import_frame(build_dealer_export(generate_ads(len(RISKY_TITLES))), market="US", as_of=DAY)
    query("UPDATE ad_records SET title = (%s::text[])[ad_id], longitude = -70.5", RISKY_TITLES)

    for extension in ("csv", "xlsx"):
        export_relation(engine, "ads", tmp_path / f"ads.{extension}", "true ORDER BY ad_id")

    csv_rows = list(csv.DictReader((tmp_path / "ads.csv").read_text().splitlines()))
    assert [row["title"] for row in csv_rows] == [*(f"'{title}" for title in RISKY_TITLES[:-1]), RISKY_TITLES[-1]]
    assert csv_rows[0]["longitude"] == "-70.5"
    cells = {column[0].value: column[1:] for column in openpyxl.load_workbook(tmp_path / "ads.xlsx").active.columns}
    assert [(cell.value, cell.data_type) for cell in cells["title"]] == [(title, "s") for title in RISKY_TITLES]
    assert cells["title"][0].quotePrefix
    assert [cells[name][0].value for name in ("seen_at", "longitude", "active")] == [datetime(2024, 5, 1), -70.5, True]


def test_every_documented_relation_exports(trained_settings, tmp_path):
    engine = open_database(trained_settings)
    readers = {"parquet": pd.read_parquet, "csv": pd.read_csv, "xlsx": partial(pd.read_excel, engine="openpyxl")}
    for relation in PUBLIC_RELATIONS:
        for extension, read_file in readers.items():
            path = tmp_path / f"{relation}.{extension}"
            row_count = export_relation(engine, relation, path, "true LIMIT 3")
            assert len(read_file(path)) == row_count, path.name
    engine.dispose()


@pytest.mark.parametrize(
    ("relation", "file_name", "where", "message"),
    [
        ("listing", "cars.csv", None, "Did you mean listings"),
        ("kept_inputs", "cars.csv", None, "Unknown relation"),
        ("listings", "cars.json", None, "extensions .parquet, .csv, .xlsx"),
        ("listings", "absent/cars.csv", None, "does not exist"),
        ("listings", "cars.csv", "colour = 'red'", '"colour" does not exist'),
        ("listings", "cars.csv", "", "syntax error"),
        ("listings", "cars.csv", "true; COMMIT; DELETE FROM ad_records", "only reads"),
        ("listings", "cars.csv", "true) AS x; COMMIT; DELETE FROM ad_records; SELECT * FROM (SELECT 1", "syntax error"),
        ("listings", "cars.csv", "nextval(pg_get_serial_sequence('runs', 'run_id')) > 0", "only reads"),
        ("listings", "cars.parquet", "1 / (listing_id - 20) < 9", "division by zero"),
        ("listings", "cars.xlsx", "listing_id < 5", "over 3 rows.*Parquet or CSV"),
    ],
)
def test_failed_export_changes_nothing(market_client, tmp_path, monkeypatch, relation, file_name, where, message):
    monkeypatch.setattr(copy_sink, "BATCH_BYTES", 2_000)
    monkeypatch.setattr(XlsxWriter, "max_row_count", 3)
    old_path = tmp_path / file_name.rpartition("/")[2]
    old_path.write_text("old")

    with pytest.raises(CarpriceError, match=message):
        market_client.export(relation, tmp_path / file_name, where=where, overwrite=True)

    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(old_path, "old")]
    assert market_client.export("ads", tmp_path / "ads.xlsx", where="ad_id <= 3") == 3


def test_xlsx_refuses_a_cell_that_it_would_truncate(engine, settings, query, tmp_path):
    with carprice.connect(settings.database_url) as client:
        client.import_frame(INDIAN_CARS, market="IN")
    query("UPDATE ad_records SET title = repeat('x', 40000)")

    with pytest.raises(CarpriceError, match="title has 40,000 characters in row 1"):
        export_relation(engine, "listings", tmp_path / "cars.xlsx")

    assert list(tmp_path.iterdir()) == []


def test_command_exports_and_replaces_a_file_only_on_request(read_only_cli, tmp_path):
    path = tmp_path / "deals.parquet"
    path.write_text("old")
    path.chmod(0o600)

    refusal = read_only_cli.run_expecting_error("export", "deals", path)
    output = read_only_cli("export", "deals", path, "--where", "make LIKE 'Toy%' LIMIT 2", "--overwrite").stdout

    assert refusal.endswith("exists already. Set --overwrite.")
    assert output == f"Wrote 2 rows to {path}.\n"
    assert pd.read_parquet(path)["make"].tolist() == ["Toyota", "Toyota"]
    assert path.stat().st_mode & 0o777 == 0o600
