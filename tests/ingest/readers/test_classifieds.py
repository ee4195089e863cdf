import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.readers.classifieds import extract_car_fields, read_classified_ads
from carprice.ingest.records import Records

KM_PER_MILE = 1.609344


def clean_cars(records, market):
    return Cleaner(ImportOptions(market=market), for_valuing=True).clean(records).cars.to_pylist()


def assert_fields_match(car, expected):
    assert {field: car[field] for field in expected} == pytest.approx(expected, abs=0.6)


ADS = [
    (
        "MU",
        "SUZUKI Swift, an 2011, 1200-1300 cc, auto, 81,000 km, rouge, Rs 340,000 à déb. Tél: 5700 0011",
        {
            "model": "Swift",
            "year": 2011,
            "engine_cc": 1250,
            "odometer_km": 81000,
            "price": 340000,
            "transmission": "automatic",
        },
    ),
    (
        "MU",
        "A vendre Nissan Sunny N16 année 03, boîte manuelle, très bon état. Rs 150 000 5700 0012",
        {"model": "Sunny", "trim": "N16", "year": 2003, "price": 150000, "transmission": "manual", "odometer_km": None},
    ),
    (
        "MU",
        "PEUGEOT 2008, Yr 2017, 1.2L essence, 44000kms, 2nd owner, Rs520k neg. Call 57000013",
        {"model": "2008", "year": 2017, "engine_cc": 1200, "fuel": "petrol", "owners": 2, "price": 520000},
    ),
    ("MU", "Honda Fit 2009, 1300cc, prix à débattre. 5700 0014", {"year": 2009, "price": None, "odometer_km": None}),
    ("MU", "Citroën C3 an 2014, prix 210 000, km 93000", {"model": "C3", "price": 210000, "odometer_km": 93000}),
    (
        "US",
        "'07 CHEVY IMPALA LS, 6 cyl, 132K mi, $3,100 obo. 202-555-0111",
        {"make": "Chevrolet", "trim": "LS", "year": 2007, "odometer_km": 132000 * KM_PER_MILE, "price": 3100},
    ),
    ("US", "2015 Ford Edge SEL, 71,000 miles, was $14,900 now $13,750. (202) 555-0112", {"price": 13750}),
    ("US", "HONDA PILOT 2018 EX-L, 52k miles, $349/mo with $1,999 down. 202-555-0113", {"trim": "EX-L", "price": None}),
    (
        "US",
        "98 Jeep Cherokee 4.0L, 187,xxx mi, $900 202-555-0114",
        {"year": 1998, "engine_cc": 4000, "odometer_km": 187500 * KM_PER_MILE, "price": 900},
    ),
    (
        "US",
        "2011 Ram 1500 SLT. Paid $20,000, asking $12,500. 100k mile warranty. Call Bob 555-0115 after 6pm",
        {"model": "1500", "price": 12500, "odometer_km": None},
    ),
    ("US", "BMW 328i, 2007, 4200 obo, 150,000. 202-555-0116", {"price": 4200, "odometer_km": 150000 * KM_PER_MILE}),
    (
        "US",
        "2012 Honda Civic, $6,000, $4,000 in new parts, 90-95k miles",
        {"price": 6000, "odometer_km": 92500 * KM_PER_MILE},
    ),
    ("US", "2009 Toyota Yaris, new tires and battery, $3,900. Washington DC 20001", {"odometer_km": None}),
    ("US", "Zenvo ST1 2015, 3,000 miles, $900,000", {"make": "Zenvo", "model": "ST1", "price": 900000}),
    (
        "GB",
        "FORD FOCUS 1.6 Zetec, 58 plate, MOT March 2025, cambelt done at 80,000 miles, 92,000 miles, £1,995 ono",
        {"trim": "1.6 Zetec", "year": 2008, "odometer_km": 92000 * KM_PER_MILE, "price": 1995},
    ),
    (
        "GB",
        "Corsa 2012 (62), 45k, £30 road tax, electric windows, £2750. Tel 01632 960123",
        {"make": "Vauxhall", "year": 2012, "odometer_km": 45000 * KM_PER_MILE, "price": 2750, "fuel": None},
    ),
    (
        "FR",
        "Vds Clio 3 1.5 dCi 85 ch, 5 CV, 05/2009, 120 000 km, CT ok 03/2026, clim auto, 1ère main, "
        "3 500 € 01 99 00 12 34",
        {
            "model": "Clio",
            "year": 2009,
            "odometer_km": 120000,
            "price": 3500,
            "fuel": "diesel",
            "transmission": None,
            "owners": 1,
        },
    ),
    ("FR", "Renault Clio 3 120 000 km 2008 2 900 €", {"odometer_km": 120000, "year": 2008, "price": 2900}),
    ("FR", "Peugeot 206 900 € 2001 230000 km", {"model": "206", "price": 900, "year": 2001, "odometer_km": 230000}),
    (
        "FR",
        "Peugeot 207 CC de 2010, 98 000 km, 4500 euros",
        {"model": "207", "trim": "CC", "engine_cc": None, "price": 4500},
    ),
    ("FR", "Mégane RS 2016, 85 000 km, 21 900 € au lieu de 23 500 €.", {"trim": "RS", "year": 2016, "price": 21900}),
    (
        "FR",
        "Mercedes à vendre, C 220 d de 2018, km 98000, boîte auto, 299 €/mois ou 23.990 euros",
        {"model": "C-Class", "trim": "C 220 d", "odometer_km": 98000, "price": 23990, "transmission": "automatic"},
    ),
    ("CA", "Mazda 3 GS 2014, 142 000 km, 7 200 $ 514-555-0117", {"model": "3", "odometer_km": 142000, "price": 7200}),
    ("IN", "Maruti Swift VXI 2015, 45000 kms, single owner, 4.25 lakh", {"price": 425000, "owners": 1}),
    ("ZA", "VW Golf R 2016, 88 000 km, R 385 000", {"trim": "R", "year": 2016, "price": 385000}),
]


@pytest.mark.parametrize(("market", "ad", "expected"), ADS)
def test_the_fields_of_an_ad_are_extracted(market, ad, expected):
    [car] = clean_cars(read_classified_ads(ad), market)
    assert_fields_match(car, expected)


@pytest.mark.parametrize("separator", ["\n", "\n\n", "\r\n* "])
@pytest.mark.parametrize("width", [24, 31, 40, 55, 200])
def test_line_wrapping_and_spacing_do_not_change_the_fields(width, separator):
    ads = [ad for _, ad, _ in ADS]
    expected_rows = [read_classified_ads(ad).cells.drop("description").to_pylist()[0] for ad in ads]
    page = read_classified_ads(separator.join(textwrap.fill(ad, width, break_on_hyphens=False) for ad in ads))
    rows = page.cells.drop("description").to_pylist()
    assert [{field: value for field, value in row.items() if value} for row in rows] == expected_rows


PAGE = """\
CARS FOR SALE
-------------
2012 Honda Civic LX $8,000; 2014 Honda Fit $9,000. 202-555-0100
3 bedroom house, Sierra Vista, built 2005, $250,000. 202-555-0177
Set of 4 tires for Honda Civic, $200. 202-555-0188
Toyota Corolla wanted, 2010 or newer, up to $5,000. 202-555-0199

TOYOTA
Zephyra 2010, auto-
matic, $3,000 202-555-0101

MOTORCYCLES
Honda 125, 2015, $1,200. 202-555-0102

WANTED
Nissan Micra, any year, up to $2,000. 202-555-0103

Kia Rio 2013, 80,000 miles, $4,000. 202-555-0104
"""


def test_headings_are_skipped_and_non_car_ads_are_rejected():
    page = read_classified_ads(PAGE)
    actual = [(car["make"], car["model"], car["price"], car["transmission"]) for car in clean_cars(page, "US")]
    assert actual == [
        ("Honda", "Civic", 8000, None),
        ("Honda", "Fit", 9000, None),
        ("Toyota", "Zephyra", 3000, "automatic"),
        ("Kia", "Rio", 4000, None),
    ]
    assert [reject.reason for reject in page.unreadable] == [
        "not an ad for a car",
        "parts, not a car",
        "a wanted ad",
        "a motorcycle",
        "a wanted ad",
    ]
    lines = [*page.lines, *(reject.line for reject in page.unreadable)]
    assert len(set(lines)) == len(lines)
    assert list(page.lines[-2:]) == [9, 18]
    assert "555" not in str(page.cells.to_pylist()) + str(page.unreadable)


@pytest.mark.parametrize(
    ("market", "description", "expected"),
    [
        (
            "US",
            "2016 Toyota Camry LE, 40,000 miles",
            {"model": "Camry", "trim": "LE", "odometer_km": 40000 * KM_PER_MILE},
        ),
        ("US", "toyota camry 2016 41234 miles xle", {"trim": "XLE", "year": 2016, "price": None}),
        ("US", "Toyota, Camry, XLE, 2016", {"model": "Camry", "trim": "XLE", "year": 2016, "odometer_km": None}),
        ("US", "2019 Ford F-150 XLT 88512", {"model": "F-150", "trim": "XLT", "odometer_km": 88512 * KM_PER_MILE}),
        (
            "US",
            "Tesla Model 3 2021 30k mi $28,000",
            {"model": "Model 3", "odometer_km": 30000 * KM_PER_MILE, "price": 28000},
        ),
        ("US", "2024 Kia Soul 800 miles", {"year": 2024, "odometer_km": 800 * KM_PER_MILE}),
        (
            "DE",
            "vw golf 1.6 tdi 2015 120000 km diesel manual",
            {
                "make": "Volkswagen",
                "trim": "1.6 TDI",
                "odometer_km": 120000,
                "fuel": "diesel",
                "transmission": "manual",
            },
        ),
        ("DE", "Opel Corsa 2016 71.200 km Benzin 90 PS", {"odometer_km": 71200, "fuel": "petrol", "power_kw": 66.2}),
        ("FR", "2008 Peugeot 2008", {"model": "2008", "year": 2008}),
        ("FR", "Peugeot 2008 60000 km", {"model": "2008", "year": None, "odometer_km": 60000}),
        ("FR", "2008 peugeot 308 90k km", {"model": "308", "year": 2008, "odometer_km": 90000}),
        ("IN", "swift vdi 2014 1,45,500 km first owner", {"make": "Maruti Suzuki", "odometer_km": 145500, "owners": 1}),
        ("SE", "Volvo V70 2012 15 000 mil", {"model": "V70", "odometer_km": 150000}),
    ],
)
def test_the_fields_of_a_description_are_extracted(market, description, expected):
    [car] = clean_cars(Records.from_fields([extract_car_fields(description)]), market)
    assert_fields_match(car, expected)


def test_blank_and_oversized_text_is_rejected():
    for description in (" ", "Kia Rio " * 1000):
        with pytest.raises(CarpriceError):
            extract_car_fields(description)
    [reject] = read_classified_ads("Kia Rio 2013 $4,000 " + "and so on " * 1000).unreadable
    assert "too long" in reject.reason


TOKENS = "Kia Rio Peugeot 2008 '09 an 120 000 km k $ € Rs , . ; - ( Tél 5700 0001 ß İ ½ ǅ ٣ \n \n\n WANTED • à vendre"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text(max_size=40) | st.lists(st.sampled_from([*TOKENS.split(" "), " ", " ", " ", " "])).map("".join))
def test_any_text_gives_records_with_unique_line_numbers(text):
    page = read_classified_ads(text)
    lines = [*page.lines, *(reject.line for reject in page.unreadable)]
    assert len(set(lines)) == len(lines) == page.cells.num_rows + len(page.unreadable)


@pytest.mark.parametrize(
    "dateline",
    [
        "# Exported: 2023-10-03\n# Source: Classifieds",
        "Motoring, Saturday 4th March 2023, page 12",
        "Evening Post, March 4, 2023",
        "Petites annonces du 1er février 2023\nVOITURES",
        "04/03/2023",
    ],
)
def test_the_date_above_the_first_ad_is_not_its_year(dateline):
    cars = clean_cars(
        read_classified_ads(f"{dateline}\nToyota Corolla 2014, 82,000 miles, £5,450\nFord Ka 2016, £3,200"), "GB"
    )
    assert [(car["model"], car["year"]) for car in cars] == [("Corolla", 2014), ("Ka", 2016)]


def test_the_first_ad_may_start_with_its_registration_date():
    [car] = clean_cars(read_classified_ads("Registered 04/03/2014\nToyota Corolla, 82,000 miles, £5,450"), "GB")
    assert car["year"] == 2014


@pytest.mark.parametrize(("text", "expected_engine"), [
    ("Nissan Sunny 2005, 1400 à 1600 cc, 141 000 kms", "1400 à 1600 cc"),
    ("Nissan Sunny 2005, 2000 to 2400 cc, 141 000 kms", "2000 to 2400 cc"),
    ("Nissan Sunny 2005 à 1600 cc, 141 000 kms", "1600 cc"),
])  # fmt: skip
def test_an_engine_range_is_distinguished_from_the_year(text, expected_engine):
    row = extract_car_fields(text)
    assert (row["year"], row["engine"]) == ("2005", expected_engine)
