import pytest


def test_second_column_fills_missing_values_of_first(clean):
    result = clean("model,price,fuel type,fuel type2\nFord Ka,4000,Petrol,\nFord Focus,9000,29,Diesel\n", "GB")
    assert result["fuel"] == ["petrol", "diesel"]


@pytest.mark.parametrize(("header", "cells", "market_code", "expected"), [
    ("Palivo", ["Nafta"], "AT", ["diesel"]),
    ("Palivo", ["Nafta"], "AR", ["diesel"]),
    ("Combustible", ["Nafta", "Diésel"], "US", ["petrol", "diesel"]),
    ("Combustible", ["Nafta/Eléctrico", "Nafta/GNC"], "CZ", ["hybrid", "cng"]),
    ("fuel", ["Nafta", "Benzín"], "UY", ["diesel", "petrol"]),
    ("fuel", ["Nafta"], "AR", ["petrol"]),
    ("fuel", ["Nafta"], "SK", ["diesel"]),
    ("Kraftstoff", ["Gas"], "US", ["lpg"]),
    ("fuel", ["Gas", "Gasoline", "Gas/Electric"], "US", ["petrol", "petrol", "hybrid"]),
])  # fmt: skip
def test_ambiguous_fuel_follows_the_language_of_the_file(clean, header, cells, market_code, expected):
    rows = "".join(f"Ford;2018;{cell}\n" for cell in cells)
    assert clean(f"make;year;{header}\n{rows}", market_code, for_valuing=True)["fuel"] == expected


@pytest.mark.parametrize(
    "headers", ["Primary Fuel;Secondary Fuel", "fuelType1;fuelType2", "Kraftstoff;Zweitkraftstoff"]
)
def test_second_fuel_column_combines_with_the_first(clean, headers):
    expected = {
        "Electricity;Premium Gasoline": "hybrid",
        "Diesel;Electric": "hybrid",
        "Gasoline;E85": "petrol",
        "Gasoline;Ethanol": "petrol",
        "Gasoline;Liquefied Petroleum Gas": "lpg",
        "Electric;": "electric",
        ";Diesel": "diesel",
        ";": None,
    }
    rows = "".join(f"Ford;2018;15000;{fuels}\n" for fuels in expected)
    assert clean(f"make;year;price;{headers}\n{rows}", "US")["fuel"] == list(expected.values())
