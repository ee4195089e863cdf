import csv
import json
from io import StringIO

import pytest

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.reports.comparable_rows import write_with_comparables
from carprice.reports.table_writers import Format
from carprice.reports.valuation_rows import build_text_rows
from carprice.services.comparables import find_batch_comparables
from carprice.services.valuation_input import parse_car_text

TEXTS = ["2020 Toyota Camry LE, 40,000 miles", "banana"]


@pytest.fixture
def batch(trained_connection, valuation_service):
    cars = list(map(parse_car_text, TEXTS))
    return valuation_service.value_records(trained_connection, cars, ImportOptions(), LeaseTerms())


def test_comparables_start_with_the_nearest_of_the_model(trained_connection, batch):
    listings, no_listings = find_batch_comparables(trained_connection, batch, 12)

    assert listings[0].listing_id == batch.results[0].comparable_ids[0]
    assert len({listing.listing_id for listing in listings}) == 12
    assert all(listing.model == "Camry" and abs(listing.year - 2020) <= 2 for listing in listings)
    assert no_listings == []


def test_common_model_is_searched_in_a_narrow_band(trained_connection, batch, monkeypatch):
    monkeypatch.setattr("carprice.services.comparables.SUFFICIENT_COUNT", 10)

    [listings, _] = find_batch_comparables(trained_connection, batch, 100)

    assert len(listings) >= 10
    assert all(abs(listing.year - 2020) <= 1 and abs(listing.odometer_km - 64_374) <= 30_000 for listing in listings)


@pytest.mark.parametrize("limit", [0, -1, 101])
def test_comparable_count_is_limited(trained_connection, batch, limit):
    with pytest.raises(CarpriceError, match="from 1 to 100"):
        find_batch_comparables(trained_connection, batch, limit)


def test_csv_and_json_keep_one_row_per_car(trained_connection, batch, capsys):
    comparables = find_batch_comparables(trained_connection, batch, 2)
    expected_id = comparables[0][1].listing_id

    write_with_comparables(*build_text_rows(batch, TEXTS, compact=False), comparables, Format.csv)
    csv_rows = list(csv.DictReader(StringIO(capsys.readouterr().out)))
    write_with_comparables(*build_text_rows(batch, TEXTS, compact=False), comparables, Format.json)
    json_rows = json.loads(capsys.readouterr().out)

    assert [row["comparable_2_listing_id"] for row in csv_rows] == [str(expected_id), ""]
    assert [[car["listing_id"] for car in row["nearest"][1:]] for row in json_rows] == [[expected_id], []]
    assert json_rows[0]["odometer_km"] == 64_374


def test_value_table_lists_comparables_in_the_market_unit(read_only_cli):
    values, comparables = read_only_cli("value", TEXTS[0], "--comparables", 7, "--months", 12).stdout.split(
        "Comparables"
    )

    assert "40,000 mi" in values
    assert "_km" not in values
    assert comparables.count("Toyota Camry") == comparables.count(" mi") == 7
