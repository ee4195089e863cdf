import pytest

from carprice.core.errors import CarpriceError
from carprice.core.markets import find_market_by_currency, find_market_by_host, get_currencies, get_market, get_markets


def test_every_market_has_known_currencies_and_units():
    for entry in get_markets().values():
        assert set(entry.currencies) <= get_currencies().keys()
        assert entry.distance_unit in ("km", "mi", "mil")
        assert entry.power_unit in ("hp", "ps", "kw")
        assert entry.economy_unit in ("l/100km", "km/l", "mpg", "imperial mpg")
        assert (entry.decimal_separator, entry.date_order) in {
            (mark, order) for mark in ".," for order in ("dmy", "mdy")
        }


def test_a_market_is_found_by_code_or_name():
    assert {get_market(name).code for name in ("GB", "gb", "UK", "United Kingdom")} == {"GB"}
    with pytest.raises(CarpriceError, match='"XX" is not a known market'):
        get_market("XX")


@pytest.mark.parametrize(("host", "expected_code"), [
    ("www.autotrader.co.uk", "GB"), ("autoscout24.de", "DE"), ("webmotors.com.br", "BR"), ("tucarro.com.co", "CO"),
    ("cars.com", None), ("wheels.co", None), ("127.0.0.1", None), ("de", None),
])  # fmt: skip
def test_a_country_domain_determines_the_market(host, expected_code):
    assert find_market_by_host(host) == expected_code


def test_only_a_single_country_currency_determines_the_market():
    assert [find_market_by_currency(currency) for currency in ("INR", "EUR", "USD")] == ["IN", None, None]
