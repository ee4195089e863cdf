import csv
import random
from dataclasses import replace
from io import StringIO

import pytest

from carprice.config.import_options import ImportOptions
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.ingest.names import split_name
from carprice.ingest.names.corrections import StoredTrims
from carprice.ingest.readers.classifieds.queries import split_car_descriptions
from carprice.ingest.records import Records
from carprice.services.market_cache import MarketCache
from carprice.services.market_registry import read_market_registry
from carprice.services.valuation_input import parse_car_text, read_valuation_input

# By market: the spellings of each part of one car, and its expected fields.
SPELLINGS = {
    "US": (
        [
            ["Toyota Camry LE", "toyta camry le", "LE Camry Toyota", "TOYOTA CAMY LE", "camery le"],
            ["2016"],
            ["120,000 miles", "120k mi", "120 thousand miles", "120.000 miles"],
            ["$9,500", "9500 obo"],
        ],
        ("Camry", "LE", 2016, 193_121, 9500),
    ),
    "CH": (
        [
            ["VW Golf GTI", "Volkswagen Golf gti", "Golf GTI"],
            ["2018", "Jg. 2018", "MFK 05/2025, 2018"],
            ["60.000", "60'000 km", "60.000 km"],
            ["Fr. 18'900.–", "CHF 18’900.-", "18'900.-"],
        ],
        ("Golf", "GTI", 2018, 60_000, 18_900),
    ),
    "DE": (
        [
            ["BMW 320d Touring", "bmw 320 D touring"],
            ["Bj 2014", "TÜV 05/2025, EZ 03/2014", "HU/AU neu 05/2025, 2014"],
            ["180.000 km", "180tkm", "180 Tsd km"],
            ["8.500 €", "8500 VB", "8.500,-"],
        ],
        ("3 Series", "320d Touring", 2014, 180_000, 8500),
    ),
    "CN": (
        [["丰田凯美瑞", "丰田 凯美瑞"], ["2018年", "2018款"], ["6.4万公里", "64000公里"], ["12.8万", "12.8万元"]],
        ("Camry", None, 2018, 64_000, 128_000),
    ),
}
IRRELEVANT_WORDS = ["*MUST SEE*", "call today", "xyzzy", "great deal!", "silver", "- wow -"]


@pytest.fixture
def read_cars(trained_connection, monkeypatch):
    known_models = {"Toyota": {"Camry", "Zephyra"}}
    monkeypatch.setattr("carprice.services.market_cache.read_known_models", lambda _: known_models)
    markets = read_market_registry(trained_connection)

    def read(texts, market="US"):
        records = Records.from_fields([parse_car_text(text) | {"market": market} for text in texts])
        return read_valuation_input(
            trained_connection, [records], ImportOptions(), LeaseTerms(), markets, MarketCache()
        )

    return read


@pytest.mark.parametrize("market", SPELLINGS)
def test_wording_does_not_change_the_parsed_car(read_cars, market):
    rng = random.Random(market)
    spellings, expected = SPELLINGS[market]
    texts = []
    for _ in range(60):
        parts = [*map(rng.choice, spellings), *rng.sample(IRRELEVANT_WORDS, 2)]
        rng.shuffle(parts)
        texts.append(", ".join(parts))
    cars = read_cars(texts, market).get_parsed_cars()
    for text, car in zip(texts, cars, strict=True):
        assert (car.model, car.trim, car.year, car.odometer_km, car.price) == expected, text
        expected_words = {word for word in ("Xyzzy", "Silver") if word.lower() in text}
        assert set((car.unrecognized or "").split()) == expected_words, text
    assert len({replace(car, unrecognized=None) for car in cars}) == 1


def test_condition_and_equipment_are_read_and_not_left_in_the_trim(read_cars):
    statements = ["salvage title", "for parts, not running", "clean title, no accidents", "heated seats"]
    cars = read_cars([f"2016 Toyota Camry LE 120k {statement}" for statement in statements]).get_parsed_cars()
    assert [car.condition for car in cars] == ["damaged", "damaged", "used", None]
    assert {(car.trim, car.unrecognized) for car in cars} == {("LE", None)}


@pytest.mark.parametrize(
    ("text", "expected_model", "expected_note"),
    [
        ("2016 Toyota Zephira", "Zephyra", '"Zephira" is read as Zephyra.'),
        ("2016 Nissan Ultimo", "Ultimo", "Altima"),
        ("1997 Ford Mustang 100 miles", "Mustang", "too low for the car's age"),
        ("2016 Toyota Camry 40000 12500", "Camry", "ignored: 12500."),
    ],
)
def test_corrections_and_ignored_values_are_reported(read_cars, text, expected_model, expected_note):
    valuation_input = read_cars([text])
    assert valuation_input.get_parsed_cars()[0].model == expected_model
    assert expected_note in " ".join(valuation_input.notes)


def test_trim_spellings_are_unified():
    trims = {split_name(f"Honda Accord {trim}").trim for trim in ("EX-L Nav", "exl navi", "EX L W/Navigation")}
    assert trims == {"EX-L Navigation"}


def test_typed_trim_takes_the_stored_order_and_spelling():
    stored = StoredTrims({"EX-L V6": 5, "Touring": 3, "EX-L Shiny": 1})
    assert stored.normalize_trim("V6 Shiny EX-L") == ("EX-L V6", ["Shiny"])
    assert stored.normalize_trim("Tourng") == ("Touring", [])


@pytest.mark.parametrize(
    ("arguments", "expected_count"),
    [
        (["2016", "Toyota", "Camry", "LE,", "40,000", "miles"], 1),
        (["Mini", "Cooper", "Countryman"], 1),
        (["2016 Toyota Camry", "40,000 miles", "salvage title"], 1),
        (["2016 Toyota Camry; 40,000 miles; $9,000"], 1),
        (["2016 Toyota Camry; 40,000 miles; Honda Accord EX"], 2),
        (["2016 Toyota Camry", "2019 Zorg Blaster"], 2),
        (["Camry", "Accord"], 2),
    ],
)
def test_arguments_are_grouped_by_car(arguments, expected_count):
    assert len(split_car_descriptions(arguments)) == expected_count


def test_each_typed_car_gets_a_row(read_only_cli):
    result = read_only_cli("value", "2020 Toyota Camry LE", "2020 Toyota Camry LE xyzzy", "--format", "csv")
    first, second = csv.DictReader(StringIO(result.stdout))
    assert first["value"] == second["value"] != ""
    assert (first["unrecognized"], second["unrecognized"]) == ("", "Xyzzy")
