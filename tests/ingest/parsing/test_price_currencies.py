import pytest

from carprice.core.markets import get_market
from carprice.ingest.parsing.prices import UNKNOWN_CURRENCY, parse_currency, parse_price


@pytest.mark.parametrize(("text", "expected_currency"), [
    ("70.000 HRK", "HRK"), ("70000 kn", "HRK"), ("DEM 12.000", "DEM"), ("450000 TRY", "TRY"), ("XOF 4 500 000", "XOF"),
    ("9000 ZWD", "ZWD"), ("12000 top Zustand", None), ("12000 ALL IN", None), ("12000 VHB", None), ("12000 OBO", None),
    ("Euro 6.500", "EUR"), ("12.500 € Euro 6", "EUR"),
])  # fmt: skip
def test_the_currency_next_to_an_amount_is_parsed(text, expected_currency):
    amount = parse_price(text, get_market("DE"))
    assert (amount.unit, amount.error) == (expected_currency, None)


@pytest.mark.parametrize("text", ["12000 XYZ", "QQQ 12.000"])
def test_an_unknown_code_is_not_the_markets_currency(text):
    assert parse_price(text, get_market("DE")).error is UNKNOWN_CURRENCY


@pytest.mark.parametrize("text", ["Euro 6", "EURO 6d-TEMP", "Euro5", "EU6"])
def test_an_emission_class_is_not_a_price(text):
    assert parse_price(text, get_market("DE")).error == "no amount"


def test_a_currency_cell_accepts_any_iso_code():
    assert [parse_currency(text, ("EUR",)) for text in ("top", "GEL", "LTL", "XYZ")] == ["TOP", "GEL", "LTL", None]
