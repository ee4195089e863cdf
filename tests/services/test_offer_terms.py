from types import SimpleNamespace

import pytest

from carprice.core.errors import CarpriceError
from carprice.core.markets import get_market
from carprice.services.offer_terms import parse_offer_terms


def parse_terms(code, reconditioning=None, margin=None):
    conventions = get_market(code)
    market = SimpleNamespace(conventions=conventions, currency=conventions.currencies[0])
    return parse_offer_terms(reconditioning, margin, market)


@pytest.mark.parametrize(
    ("code", "text", "expected_amount"),
    [
        ("US", "$1,200", 1200),
        ("US", "1.2k", 1200),
        ("US", "1,199.50 USD", 1200),
        ("US", " 0 ", 0),
        ("CA", "$900", 900),
        ("DE", "1.200", 1200),
        ("DE", "1.200,- €", 1200),
        ("DE", "1,5k", 1500),
        ("FR", "1\N{NARROW NO-BREAK SPACE}200 euros", 1200),
        ("CH", "CHF 1’200.–", 1200),
        ("CH", "Fr. 800", 800),
        ("IN", "Rs. 15,000/-", 15_000),
        ("IN", "1.5 lakh", 150_000),
        ("IN", "₹1,25,000", 125_000),
        ("BR", "R$ 2.500,00", 2500),
        ("KR", "50만원", 500_000),
    ],
)
def test_amounts_are_parsed_as_the_market_writes_them(code, text, expected_amount):
    terms = parse_terms(code, text, text)
    assert terms.reconditioning == terms.compute_margin(10**7) == expected_amount


@pytest.mark.parametrize(
    ("text", "expected_margin"),
    [("12%", 1200), ("8,5 %", 850), ("%7.1", 710), ("１２％", 1200), ("0%", 0), ("", 1000), (None, 1000), ("$50", 50)],
)
def test_margin_percentage_is_of_the_value(text, expected_margin):
    assert parse_terms("US", margin=text).compute_margin(10_000) == expected_margin


@pytest.mark.parametrize("option", ["reconditioning", "margin"])
@pytest.mark.parametrize(
    "text", ["some", "-500", "$-500", "−500", "-5%", "€500", "500 + 300", "120 percent", "100%", "1e99", "nan", "5OO"]
)
def test_invalid_amount_names_its_option(option, text):
    with pytest.raises(CarpriceError, match=f"Invalid {option}") as raised:
        parse_terms("US", **{option: text})
    assert raised.value.hint.option == option


@pytest.mark.parametrize("text", ["10", "0.15", "12,5"])
def test_small_bare_margin_is_ambiguous(text):
    with pytest.raises(CarpriceError, match="percent sign or a currency"):
        parse_terms("US", margin=text)
