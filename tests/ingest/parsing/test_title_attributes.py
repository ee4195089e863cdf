import pytest


def test_titles_and_combined_cells_supply_missing_fields(clean):
    result = clean(
        "title;details;price\n"
        "Peugeot 2008 1.2 PureTech 110 ch;2019 | 45 000 km | Manuelle;12500\n"
        "Peugeot 2008;;12500\n"
        "2016 Golf 2.0 TDI DSG TÜV 2025;2016 · 99.000 km · Diesel;11500\n",
        "FR",
    )
    names = ("year", "odometer_km", "engine_cc", "fuel", "transmission")
    assert [[car[name] for name in names] for car in result.cars] == [
        [2019, 45000, 1200, "petrol", "manual"],
        [None] * 5,
        [2016, 99000, 2000, "diesel", "automatic"],
    ]
    assert result["power_kw"][0] == pytest.approx(80.9)


def test_title_distinguishes_plugin_hybrid(clean):
    content = "title;fuel;price\nKia Niro PHEV;Hybrid;21000\nKia Niro HEV;Hybrid;19000\n"
    assert clean(content, "DE")["fuel"] == ["plugin_hybrid", "hybrid"]


@pytest.mark.parametrize(("title", "market_code", "year", "odometer_km"), [
    ("Suzuki Ertiga GX 2017 KM 58RB", "ID", 2017, 58_000),
    ("Suzuki Ertiga 2017 km 60rban", "ID", 2017, 60_000),
    ("Suzuki Ertiga 2017 km rendah", "ID", 2017, None),
    ("Suzuki Ertiga 2017 35 ribu km", "ID", 2017, 35_000),
    ("Fiat Panda 2016 Km: 112.500", "IT", 2016, 112_500),
    ("Fiat Panda 2023 km 0", "IT", 2023, None),
    ("Peugeot 3008 km 91000 anno 2019", "IT", 2019, 91_000),
    ("Ford Ka 2015 km 80 mil", "BR", 2015, 80_000),
    ("Kia Rio 2016 пробег 120 тыс", "RU", 2016, 120_000),
    ("Kia Morning 2019 odo 5 vạn", "VN", 2019, 50_000),
    ("Ford Puma 2022 mileage 10,000", "GB", 2022, 16_093),
    ("Opel Astra 2000 km 2023", "DE", 2023, 2_000),
    ("Opel Astra 2019 85000 km 12.500 €", "DE", 2019, 85_000),
    ("Opel Astra 2019 150 KM 45.000 zł", "PL", 2019, None),
    ("Opel Astra 2016 Euro 6", "DE", 2016, None),
])  # fmt: skip
def test_year_and_odometer_are_extracted_from_title(clean, title, market_code, year, odometer_km):
    result = clean(f"title;color\n{title};red\n", market_code, for_valuing=True)
    assert (result["year"], result["odometer_km"]) == ([year], [odometer_km])


@pytest.mark.parametrize(("title", "market_code", "transmission", "fuel"), [
    ("Daihatsu Xenia R at 2016 bensin", "ID", "automatic", "petrol"),
    ("Isuzu Panther LS Solar M/T", "ID", "manual", "diesel"),
    ("Honda Jazz RS Metik", "ID", "automatic", None),
    ("Ford Everest máy dầu số sàn", "VN", "manual", "diesel"),
    ("Kia Rio 1.6 AT Comfort", "DE", "automatic", None),
    ("Honda City VX MT", "IN", "manual", None),
    ("Toyota Prius solar roof at a low price", "US", None, None),
    ("FORD FOCUS 2015 AT A LOW PRICE", "US", None, None),
    ("Ford Ranger in Helena, MT", "US", None, None),
])  # fmt: skip
def test_transmission_and_fuel_are_extracted_from_title(clean, title, market_code, transmission, fuel):
    result = clean(f"title;year\n{title};2016\n", market_code, for_valuing=True)
    assert (result["transmission"], result["fuel"]) == ([transmission], [fuel])
