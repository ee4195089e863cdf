import pytest

from carprice.ingest.names.catalog import load_makes
from carprice.ingest.vin_decoding.structure import decode_make, decode_year
from carprice.ingest.vocabulary import load_vocabulary


@pytest.mark.parametrize(
    ("vin", "market", "expected_make", "expected_year"),
    [
        ("1HGCM82633A004352", "US", "Honda", 2003),
        ("4T1BF1FK0GU100001", "US", "Toyota", 2016),
        ("4T1SV21E0LU100001", "US", "Toyota", 1990),  # a digit in position 7 selects the first cycle
        ("WVWZZZ1KZAW100001", "DE", "Volkswagen", 2010),  # but not in Europe
        ("WDD2050421R100001", "DE", "Mercedes-Benz", None),  # position 10 is the steering side
        ("WBA3C1C50EK100001", "US", "BMW", 2014),
        ("WBA3C1C50EK100001", "DE", "BMW", None),
        ("1C4RJFAG00C100001", "US", None, None),  # several makes, and 0 is not a year code
    ],
)
def test_structure_gives_make_and_year(vin, market, expected_make, expected_year):
    assert decode_make(vin) == expected_make
    assert decode_year(vin, market, expected_make) == expected_year


def test_stored_years_select_the_cycle():
    assert decode_year("WVWZZZ1HZPW100001", "DE", "Volkswagen", [1992, 1995]) == 1993


def test_vocabulary_uses_canonical_makes():
    vocabulary = load_vocabulary("vins")

    assert {*vocabulary["manufacturers"], *vocabulary["year_code"]["makes"]} <= load_makes().keys()
