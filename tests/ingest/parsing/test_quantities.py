import pytest

from carprice.core.markets import get_market
from carprice.core.units import KM_PER_UNIT
from carprice.ingest.parsing.quantities import (
    parse_consumption,
    parse_distance,
    parse_engine,
    parse_power,
    parse_torque,
    parse_torque_rpm,
)


@pytest.mark.parametrize(("text", "market_code", "km"), [
    ("1,05,000 km", "IN", 105_000), ("51,000 mi.", "CA", 82_077), ("61k miles", "US", 98_170),
    ("145 - 150K KM", "MY", 147_500), ("140000 to 159999 km", "EG", 150_000), ("8 450 mil", "SE", 84_500),
    ("85 mil km", "ES", 85_000), ("216 100 км", "RU", 216_100), ("120 тыс. км", "RU", 120_000),
    ("3.5万公里", "CN", 35_000), ("85tkm", "DE", 85_000), ("km 45.000", "IT", 45_000), ("1.2 Lakh km", "IN", 120_000),
])  # fmt: skip
def test_distance_is_parsed_with_unit(text, market_code, km):
    amount = parse_distance(text, get_market(market_code))
    assert amount.value * KM_PER_UNIT[amount.unit] == pytest.approx(km, abs=1)


@pytest.mark.parametrize(("parse", "text", "market_code", "value"), [
    (parse_power, "81.8 bhp", "IN", 61),
    (parse_power, "88.504 bhp", "IN", 66),
    (parse_power, "1,020 hp", "US", 760.6),
    (parse_power, "87 bhp @ 6000 rpm", "IN", 64.9),
    (parse_power, "110 kW (150 PS)", "DE", 110),
    (parse_power, "150", "DE", 110.3),
    (parse_power, "150", "CZ", 150),
    (parse_power, "80 KM", "PL", 58.8),
    (parse_power, "2.0 л / 163 л.с. / Дизель", "RU", 119.9),
    (parse_power, "bhp", "IN", None),
    (parse_engine, "1 390 cm3", "PL", 1390),
    (parse_engine, "1.598", "DE", 1598),
    (parse_engine, "1,6", "DE", 1600),
    (parse_engine, "1200-1300 cc", "MU", 1250),
    (parse_engine, "300.0HP 3.7L V6 Cylinder Engine", "US", 3700),
    (parse_engine, "4 cyl, 1.5 L", "AU", 1500),
    (parse_engine, "2.0 Turbo", "GE", 2000),
    (parse_engine, "350 ci", "US", 5735),
    (parse_engine, "V6", "US", None),
    (parse_engine, "£160", "GB", None),
    (parse_torque, "22.4 kgm at 1750-2750rpm", "IN", 219.7),
    (parse_torque, "12.7@ 2,700(kgm@ rpm)", "IN", 124.5),
    (parse_torque, "115@ 2,500(kgm@ rpm)", "IN", 115),
    (parse_torque, "380Nm(38.7kgm)@ 2500rpm", "IN", 380),
    (parse_torque, "200 lb-ft @ 1,750 RPM", "US", 271.2),
    (parse_consumption, "22,00 kmpl", "IN", 4.545),
    (parse_consumption, "6.7 L / 100 km", "AU", 6.7),
    (parse_consumption, "5,9 l/100 km (komb.)", "DE", 5.9),
    (parse_consumption, "40 mpg", "US", 5.88),
    (parse_consumption, "40 mpg", "GB", 7.062),
    (parse_consumption, "26.6 km/kg", "IN", None),
    (parse_consumption, "17 kWh/100 km", "DE", None),
])  # fmt: skip
def test_quantity_is_converted_to_stored_unit(parse, text, market_code, value):
    assert parse(text, get_market(market_code)) == value


@pytest.mark.parametrize(("text", "rpm"), [
    ("113Nm@ 4200rpm", 4200), ("600Nm@ 1750-2250rpm", 2000), ("48@ 3,000+/-500(NM@ rpm)", 3000), ("400Nm", None),
])  # fmt: skip
def test_rpm_is_parsed_from_torque_cell(text, rpm):
    assert parse_torque_rpm(text) == rpm


@pytest.mark.parametrize(("text", "expected_cc"), [
    ("3 (дизель)", 3000), ("4 (газ-бензин)", 4000), ("2 Diesel", 2000), ("Benzin, 1", 1000), ("1968 Diesel", 1968),
    ("4 Cylinder Gasoline", None), ("V6 Gasoline", None), ("Euro 6 Diesel", None),
])  # fmt: skip
def test_engine_size_is_parsed_beside_fuel(text, expected_cc):
    assert parse_engine(text, get_market("KZ")) == expected_cc
