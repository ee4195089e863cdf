"""Inference of the currencies, units and scales that a file omits."""

import pytest

from carprice.core.errors import CarpriceError


def build_table(price, odometer=lambda age: 15_000 * age, header="make;year;mileage;price"):
    """Return a CSV of 30 cars, 1 to 10 years old. `price` maps a car's retained share of value to its cell."""
    rows = [f"Toyota;{2020 - age};{odometer(age)};{price(0.88**age)}" for age in [*range(1, 11)] * 3]
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize(("market", "new_price", "expected_price", "currency"), [
    ("IN", 10, 880_000, "INR"),
    ("BR", 100, 88_000, "BRL"),
    ("CN", 20, 176_000, "CNY"),
    ("JP", 250, 2_200_000, "JPY"),
    ("JP", 2500, 2_200_000, "JPY"),
    ("KR", 3000, 26_400_000, "KRW"),
    ("VN", 1000, 880_000_000, "VND"),
    ("TR", 1500, 1_320_000, "TRY"),
    ("UA", 20_000, 17_600, "USD"),
    ("UA", 800_000, 704_000, "UAH"),
    ("RO", 25_000, 22_000, "EUR"),
])  # fmt: skip
def test_only_plausible_unit_is_selected_and_reported(clean, market, new_price, expected_price, currency):
    result = clean(build_table(lambda retained_share: round(new_price * retained_share, 2)), market)
    assert (result["price"][0], result["currency"][0]) == (expected_price, currency)
    assert f"{currency}, the only plausible unit" in result.notes


def test_three_decimals_among_small_numbers_are_not_thousands(clean):
    result = clean(
        build_table(lambda retained_share: round(10 * retained_share, 2))
        + "Honda;2015;50000;4.255\nHonda;2005;50000;95,000\n",
        "IN",
    )
    assert result["price"][-2:] == [425_500, 95_000]


@pytest.mark.parametrize(("market", "new_price", "message", "hint_option"), [
    ("GE", 30_000, "could mean GEL .* or USD ", "currency"),
    ("DE", 350, "not a plausible car price in DE", "map"),  # monthly rates
    ("US", 1_200_000, "not a plausible car price in US", "map"),  # rupees or cents
])  # fmt: skip
def test_ambiguous_price_unit_raises_an_error_with_a_hint(clean, market, new_price, message, hint_option):
    with pytest.raises(CarpriceError, match=message) as raised:
        clean(build_table(lambda retained_share: round(new_price * retained_share)), market)
    assert raised.value.hint.option == hint_option


@pytest.mark.parametrize(("options", "currency"), [
    ({"currency": "usd"}, "USD"), ({"column_map": {"price": "price:GEL"}}, "GEL"),
])  # fmt: skip
def test_option_resolves_an_ambiguous_currency(clean, options, currency):
    assert set(
        clean(build_table(lambda retained_share: round(30_000 * retained_share)), "GE", **options)["currency"]
    ) == {currency}


def test_very_expensive_and_very_cheap_cars_are_not_rescaled(clean):
    assert (
        clean(build_table(lambda retained_share: f"${1_200_000 * retained_share:,.0f}"), "US")["price"][0] == 1_056_000
    )
    assert clean(build_table(lambda retained_share: round(2000 * retained_share)), "US")["price"][0] == 1760


def test_a_currency_column_is_read_row_by_row(clean):
    result = clean("make,year,price,currency\nFiat,2015,35000,PLN\nFiat,2015,8000,EUR\nFiat,2015,8000,XAF\n", "PL")
    assert result["price"] == [35_000, 8000, None]
    assert result["currency"][:2] == ["PLN", "EUR"]


@pytest.mark.parametrize(("market", "distance_per_year", "km"), [
    ("UA", 15, 15_000), ("GB", 10, 16_093), ("CN", 1.5, 15_000), ("SE", 1500, 15_000), ("SE", 15_000, 15_000),
])  # fmt: skip
def test_odometer_unit_is_inferred_from_the_cars_ages(clean, market, distance_per_year, km):
    result = clean(build_table(lambda _: "", odometer=lambda age: distance_per_year * age), market)
    assert result["odometer_km"][0] == km
    assert '"mileage" is read in' in result.notes


def test_odometers_of_new_cars_are_not_rescaled(clean):
    assert set(clean("make,year,km,price\n" + "Kia,2024,12,21000\n" * 30, "DE")["odometer_km"]) == {12}


def test_odometer_with_no_plausible_unit_raises_an_error(clean):
    with pytest.raises(CarpriceError, match="fits no unit of distance"):
        clean(build_table(lambda _: 9000, odometer=lambda age: 1), "DE")


def test_scale_is_read_from_the_header(clean):
    result = clean("make;year;km ('000);Price (lakhs)\nHonda;2015;45;4.5\n", "IN")
    assert (result["odometer_km"], result["price"]) == ([45_000], [450_000])
