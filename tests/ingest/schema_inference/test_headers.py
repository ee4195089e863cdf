import pytest

from carprice.core.markets import get_market
from carprice.ingest.schema_inference.headers import parse_header_unit


def test_unit_in_header_or_cell_overrides_market_default(clean):
    result = clean(
        "make,year,MILEAGE/KM,power (kW),price_usd\nFord,2015,100000,90,4250\nKia,2016,10000 miles,90 PS,€900\n", "GB"
    )
    assert result["odometer_km"] == [100_000, 16_093]
    assert result["power_kw"] == [90, pytest.approx(66.2)]
    assert result["currency"] == ["USD", "EUR"]


@pytest.mark.parametrize(("header", "field", "unit", "scale"), [
    ("Leistung [kW]", "power", "kw", None), ("powerPS", "power", "ps", None), ("Moc KM", "power", "ps", None),
    ("Mileage (km/l)", "consumption", "km/l", None), ("consumption_l_per_100km", "consumption", "l/100km", None),
    ("imperial mpg", "consumption", "imperial mpg", None), ("Torque (lb-ft)", "torque", "lb-ft", None),
    ("Mileage", "odometer", None, None), ("Runned_Miles", "odometer", "mi", None), ("tkm", "odometer", "km", 1e3),
    ("swedish mil", "odometer", "mil", None), ("里程(万公里)", "odometer", "km", 1e4),
    ("Price ($)", "price", "USD", None),
    ("Price in thousands", "price", None, 1e3), ("가격(만원)", "price", "KRW", 1e4), ("PRICEEUR", "price", "EUR", None),
])  # fmt: skip
def test_unit_and_scale_are_parsed_from_header(header, field, unit, scale):
    assert parse_header_unit(header, field, get_market("DE"))[:2] == (unit, scale)


@pytest.mark.parametrize(("header", "expected_currency"), [
    ("price (TRY)", "TRY"), ("price_GEL", "GEL"), ("PRICE (MAD)", "MAD"), ("PRICE ALL IN", None),
    ("price all in", None),
])  # fmt: skip
def test_currency_code_in_header_applies_in_any_market(header, expected_currency):
    assert parse_header_unit(header, "price", get_market("DE")).name == expected_currency


@pytest.mark.parametrize("header", ["priceInfo.priceCents", "price_in_cents", "prix (centimes)"])
def test_price_in_cents_is_converted_to_major_unit(clean, header):
    content = f"title;year;{header}\nFord Focus;2016;995000\nOpel Astra;2019;1425000\nFiat Panda;2005;95000\n"
    assert clean(content, "NL")["price"] == [9950, 14250, 950]
