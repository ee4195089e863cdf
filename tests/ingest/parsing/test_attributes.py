import pytest

from carprice.core.markets import get_market
from carprice.ingest.parsing.attributes import (
    parse_body,
    parse_fuel,
    parse_owners,
    parse_registration_month,
    parse_transmission,
    parse_year,
)


@pytest.mark.parametrize(("text", "year", "month"), [
    ("2019", 2019, None), ("2005.0", 2005, None), ("2018/2019", 2018, None), ("03.2019", 2019, 3),
    ("2019-12-01", 2019, 12), ("15/06/2010", 2010, 6), ("Dezember 2019", 2019, 12), ("Mar-17", 2017, 3),
    ("'09", 2009, None), ("98", 1998, None), ("05/16", 2016, None), ("201905", 2019, 5), ("2016年05月", 2016, 5),
    ("H28", 2016, None), ("令和2年", 2020, None), ("2560", 2017, None), ("1395", 2016, None),
    ("19/05식(20년형)", 2019, None), ("19/05", 2019, None), ("sale", None, None),
])  # fmt: skip
def test_year_and_registration_month_are_parsed(text, year, month):
    assert (parse_year(text), parse_registration_month(text, get_market("DE"))) == (year, month)


@pytest.mark.parametrize(("text", "market_code", "fuel"), [
    ("Gasoline", "US", "petrol"), ("gas", "US", "petrol"), ("Gas", "UA", "lpg"), ("Nafta", "AR", "petrol"),
    ("Nafta", "CZ", "diesel"), ("Electric/Gasoline", "DE", "hybrid"), ("Plug-In Hybrid", "US", "plugin_hybrid"),
    ("Benzyna+LPG", "PL", "lpg"), ("Petrol + CNG", "IN", "cng"), ("Дизель", "RU", "diesel"), ("Xăng", "VN", "petrol"),
    ("가솔린+전기", "KR", "hybrid"), ("纯电动", "CN", "electric"), ("not supported", "US", None),
])  # fmt: skip
def test_fuel_is_parsed_in_market_dialect(text, market_code, fuel):
    assert parse_fuel(text, get_market(market_code)) == fuel


@pytest.mark.parametrize(("text", "expected_transmission"), [
    ("6-Speed A/T", "automatic"), ("6MT", "manual"), ("Semi-Auto", "automatic"), ("BVM6", "manual"), ("M", "manual"),
    ("Yarı Otomatik", "automatic"), ("Düz Vites", "manual"), ("механическая", "manual"), ("フロア6MT", "manual"),
    ("manual, 5 speeds", "manual"), ("задний", None),
])  # fmt: skip
def test_transmission_is_parsed(text, expected_transmission):
    assert parse_transmission(text) == expected_transmission


@pytest.mark.parametrize(("text", "owners"), [
    ("Second_Owner", 2), ("Fourth & Above Owner", 4), ("1ère main", 1), ("3 или более", 3), ("Test Drive Car", 0),
])  # fmt: skip
def test_owner_count_is_parsed(text, owners):
    assert parse_owners(text) == owners


@pytest.mark.parametrize(("text", "expected"), [
    ("Hybrides", "hybrid"), ("Hybrides rechargeables", "plugin_hybrid"), ("Électriques", "electric"),
    ("Híbridos", "hybrid"), ("Diesels", "diesel"), ("Benziner", "petrol"), ("Benzinli", "petrol"),
    ("Elektromotor", "electric"), ("Superb", None), ("Electronic", None),
])  # fmt: skip
def test_inflected_fuel_is_parsed(text, expected):
    assert parse_fuel(text, get_market("FR")) == expected


def test_inflected_transmission_is_parsed():
    assert [parse_transmission(text) for text in ("Automatiques", "Manuelles")] == ["automatic", "manual"]


@pytest.mark.parametrize(("text", "expected"), [
    ("Caravan", "wagon"), ("Karavan", "wagon"), ("Breaks", "wagon"), ("Berlines", "sedan"), ("Monovolum", "mpv"),
])  # fmt: skip
def test_body_is_parsed(text, expected):
    assert parse_body(text) == expected
