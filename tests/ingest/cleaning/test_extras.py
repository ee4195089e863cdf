import pyarrow as pa
import pytest

from carprice.ingest.pii import redact_cells, redact_text


def build_table(header, cells):
    rows = [f"Kia;Rio;2016;{61_000 + index};950000;{cell}\n" for index, cell in enumerate(cells)]
    return f"make;model;year;km;price;{header}\n" + "".join(rows)


@pytest.mark.parametrize(("market", "cells", "expected"), [
    ("IN", ["7,05,000", "1,12,50,000", "Rs. 7,05,000"], ["705000", "11250000", "Rs. 705000"]),
    ("IN", ["8.61 Lakh", "1.28 Cr", "1.598"], ["861000", "12800000", "1.598"]),
    ("SE", ["20.500", "1.234.567,50", "20 500 kr", "1'250"], ["20500", "1234567.5", "20500 kr", "1250"]),
    ("SE", ["5,59", "4,255", "4,5 m"], ["5.59", "4.255", "4.5 m"]),
    ("SE", ["48.137", "52.520008"], ["48.137", "52.520008"]),
    ("SE", ["01067", "114 55", "12.03.2019", "1,2,3", "205/55"], ["01067", "114 55", "12.03.2019", "1,2,3", "205/55"]),
])  # fmt: skip
def test_numbers_in_extras_are_stored_in_plain_format(clean, market, cells, expected):
    result = clean(build_table("msrp", cells), market)
    assert [extras["msrp"] for extras in result.json("extras")] == expected


@pytest.mark.parametrize("private_text", [
    "Hauptstraße 12", "Berliner Str. 5a", "Karl-Marx-Allee 101", "Kerkstraat 7", "Storgatan 3", "123 Main Street",
    "4500 N Lamar Blvd, Suite 2", "18 Oak Drive", "12 rue de la Paix", "8 bis, avenue Victor Hugo", "Calle Mayor, 5",
    "Via Giuseppe Verdi 21", "Rua das Flores, 120", "ul. Długa 7/2", "ул. Ленина, д. 5", "Atatürk Cad. No: 14",
    "PO Box 118", "DE89 3704 0044 0532 0130 00", "IBAN: GB82WEST12345698765432", "NL91 ABNA 0417 1643 00",
    "FR14 2004 1010 0505 0001 3M02 606", "be68539007547034",
])  # fmt: skip
def test_street_addresses_and_ibans_are_removed(private_text):
    assert redact_cells(pa.array([f"Golf GTI, {private_text}", private_text])).to_pylist() == ["Golf GTI", None]


@pytest.mark.parametrize("text", [
    "Porsche 911 996 3400 Carrera", "911 996 3400", "Porsche 718 982 2497", "Peugeot 206 110 1587", "BMW 320 184 1995",
    "2005 Buick Park Avenue", "Ram 1500 Rebel Off Road", "4 Wheel Drive", "Ford Focus 250 Turbo ST", "Jeep Renegade 4",
    "Fiat Strada Working 2", "Porsche Carrera Cabrio 4", "BMW Touring 320", "Peugeot 208 Active Drive", "Sitzplatz 5",
    "be198214-0cc3-46d1-be53-c820566bf155", "Chevrolet C/K 1500", "Nissan Note 123 CP CVT Highway",
    "WF05XXGCC5FK12345", "GT86 2012 2000 Sport", "Kia Ceed 136 GT St-Line", "Honda Civic 4 Dr", "5 places de série",
])  # fmt: skip
def test_model_names_and_numbers_are_kept(text):
    assert redact_text(text) == text


@pytest.mark.parametrize(("text", "expected"), [
    ("Toyota 202 555 0143", "Toyota"), ("Fiat 500 600 123 456", "Fiat 500"),
    ("Porsche 911 202 555 0100", "Porsche 911"),
])  # fmt: skip
def test_a_phone_number_after_a_make_or_model_is_removed(text, expected):
    assert redact_text(text) == expected


@pytest.mark.parametrize(
    "header", ["dealerAddress1", "address.addr1", "Anschrift", "Indirizzo", "IBAN", "bank account"]
)
def test_address_and_account_columns_reach_neither_cars_nor_rejects(clean, header):
    result = clean(build_table(header, ["Zum Anger", "Zum Anger;surplus cell"]), "SE")
    assert (len(result.cars), len(result.rejects)) == (1, 1)
    assert "Anger" not in f"{result.cars} {result.rejects}"


def test_a_city_cell_loses_its_street(clean):
    assert clean(build_table("city", ["Storgatan 3, Lund"]), "SE")["city"] == ["Lund"]
