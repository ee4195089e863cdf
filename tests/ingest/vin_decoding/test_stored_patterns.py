import json

import pytest

from carprice.config.import_options import ImportOptions
from carprice.db.engine import open_database
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.ingest.records import Records
from carprice.ingest.vin_decoding.completion import REASON_UNKNOWN_MODEL, REASON_UNKNOWN_YEAR
from carprice.jobs.import_file import import_file
from carprice.services.market_cache import MarketCache
from carprice.services.market_registry import read_market_registry
from carprice.services.valuation_input import parse_car_text, read_valuation_input

HEADER = "vin,year,make,model,trim,odometer,price,color\n"
STORED_ROWS = """\
JTNBF1FK0GU100001,2016,Toyota,Camry,LE,41000,15000,red
JTNBF1FK1GU100002,2016,Toyota,Camry,LE,52000,14000,blue
JTNBF1FK2FU100003,2015,Toyota,Camry,SE,63000,13000,blue
JTDKN3DU0FU100004,2015,Toyota,Prius,LE,34000,12000,white
JTDKN4AU0FU100005,2015,Toyota,Yaris,L,25000,9000,black
WVWZZZ1KZAW100006,2010,Volkswagen,Golf,GTI,96000,7000,grey
WDD2050421R100007,2016,Mercedes-Benz,C-Class,C 200,47000,21000,black
"""


def import_rows(engine, directory, rows, source="dealer"):
    path = directory / f"{source}.csv"
    path.write_text(HEADER + rows)
    return import_file(engine, path, ImportOptions(market="US")).counts


@pytest.fixture(scope="module")
def read_car(settings_factory, tmp_path_factory):
    engine = open_database(settings_factory())
    import_rows(engine, tmp_path_factory.mktemp("files"), STORED_ROWS)

    def read_text(text, market="US", **fields):
        records = Records.from_fields([parse_car_text(text) | fields])
        with engine.connect() as connection:
            markets = read_market_registry(connection)
            return read_valuation_input(
                connection, [records], ImportOptions(market), LeaseTerms(), markets, MarketCache()
            )

    yield read_text
    engine.dispose()


@pytest.mark.parametrize(
    ("text", "expected_car"),
    [
        ("JTNBF1FK5GU200001 30,000 miles", ("Toyota", "Camry", "LE", 2016)),
        ("vin jtnbf1fk5fu200001, 30000", ("Toyota", "Camry", "SE", 2015)),  # the trim of its own year
        ("JTNBF1FK5HU200001 30,000 miles", ("Toyota", "Camry", "LE", 2017)),
        ("JTDKN3EU5FU200001 30,000 miles", ("Toyota", "Prius", "LE", 2015)),  # six characters agree
        ("2017 Toyota Camry SE JTNBF1FK5GU200001 30,000 miles", ("Toyota", "Camry", "SE", 2017)),
        ("Toyota Avalon JTNBF1FK5GU200001 30,000 miles", ("Toyota", "Avalon", None, 2016)),
        ("Honda Civic JTNBF1FK5GU200001 30,000 miles", ("Honda", "Civic", None, None)),
    ],
)
def test_new_vin_fills_the_fields_that_are_not_stated(read_car, text, expected_car):
    (car,) = read_car(text).get_parsed_cars()

    assert (car.make, car.model, car.trim, car.year) == expected_car
    assert (car.odometer_km, car.listing_id) == (48_280, None)


def test_trim_beside_a_vin_is_kept(read_car):
    (car,) = read_car("JTNBF1FK5GU200001 30,000 miles", trim="SE").get_parsed_cars()

    assert (car.model, car.trim) == ("Camry", "SE")


def test_stored_vin_is_that_listing_without_its_price(read_car):
    (car,) = read_car("JTNBF1FK1GU100002 60,000 miles", interior="tan").table.to_pylist()

    assert (car["model"], car["odometer_km"], car["price"], car["listing_id"]) == ("Camry", 96_561, None, 2)
    assert json.loads(car["extras"]) == {"color": "blue", "interior": "tan"}


@pytest.mark.parametrize(
    ("vin", "market", "expected_reason"),
    [
        ("JTDKN9ZU5FU200001", "US", REASON_UNKNOWN_MODEL),  # a Prius and a Yaris share the prefix
        ("JTNBF1FK51U200001", "US", REASON_UNKNOWN_MODEL),  # 15 years before the stored cars
        ("WVWZZZ3CZAW200001", "DE", REASON_UNKNOWN_MODEL),  # a Passat shares only the filler with the Golf
        ("WDD2050421R200001", "DE", REASON_UNKNOWN_YEAR),
        ("1HGCM82643A004352", "US", "it names no car, and its VIN is invalid"),
    ],
)
def test_undecodable_vin_gets_a_reason(read_car, vin, market, expected_reason):
    valuation_input = read_car(f"{vin} 30000 km", market)

    assert valuation_input.reject_reasons == {1: expected_reason}
    assert not len(valuation_input.cars)


def test_import_repairs_models_and_a_second_import_changes_nothing(engine, query, tmp_path):
    rows = STORED_ROWS + (
        "JTNBF1FK3GU300001,,,,,70000,11000,red\n"
        "JTNBF1FK3GU300002,2016,Toyota,Zzyzx,,80000,10500,red\n"
        "JTNBF1FK3GU300003,2016,Honda,,,90000,10200,red\n"
        "JTNBF1AK3GU300004,2016,Toyota,,,95000,10100,red\n"
    )
    sql = "SELECT make, model, year FROM listings WHERE vin LIKE '%30000_' ORDER BY right(vin, 1)"
    expected_cars = [("Toyota", "Camry", 2016)] * 2 + [("Honda", None, 2016), ("Toyota", None, 2016)]

    assert import_rows(engine, tmp_path, rows).new == 11
    assert import_rows(engine, tmp_path, rows).duplicates == 11
    assert [tuple(car.values()) for car in query(sql)] == expected_cars

    counts = import_rows(engine, tmp_path, rows.replace("10500", "9900"))

    assert (counts.new, counts.updated) == (0, 1)
    assert [tuple(car.values()) for car in query(sql)] == expected_cars
