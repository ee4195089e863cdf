import csv
import random
from datetime import date
from io import StringIO

import pyarrow as pa
import pytest

from carprice.ingest.parsing.condition import Condition, detect_conditions
from tests.support.ad_factories import load_ads, make_ad

DAMAGE_STATEMENTS = {
    "US": ["salvage title", "Title: REBUILT", "for parts", "not running", "no rust, flood damage", "120k blown engine"],
    "GB": ["Cat S", "spares or repair", "non-runner"],
    "DE": [
        "Karosse ohne Motor",
        "Motorschaden",
        "an Bastler",
        "ohne TÜV, Unfallwagen",
        "TÜV Mai Getriebeschaden",
        "fuer_Bastler",
    ],
    "FR": ["accidentée", "pour pieces", "moteur HS"],
    "ES": ["motor averiado", "para piezas"],
    "RU": ["после ДТП", "не на ходу"],
}
UNDAMAGED_STATEMENTS = {
    "US": [
        *("accident-free", "clean title", "no damage", "parts replaced", "rebuilt engine", "not a salvage title"),
        *("no accidents, flood damage or salvage title", "never been in an accident", "flood damage: none"),
        *("needs new engine mount", "minor hail damage", "we buy damaged cars"),
    ],
    "GB": ["never written off", "no accident/flood damage", "HPI clear"],
    "DE": ["unfallfrei", "kein Motorschaden", "kein Unfallwagen oder Bastlerfahrzeug", "Klima defekt"],
    "FR": ["jamais accidentée", "non accidenté"],
    "ES": ["nunca accidentado"],
    "RU": ["не битый"],
    "VN": ["cam kết không đâm đụng, ngập nước"],
}
NEUTRAL_SENTENCES = ["One owner", "New tyres", "Call today", "Service history", "Sehr gepflegt"]
AS_OF = date(2024, 6, 1)


def format_csv(rows):
    output = StringIO()
    writer = csv.DictWriter(output, rows[0])
    writer.writeheader()
    writer.writerows({"make": "Ford", "model": "Focus", "year": 2015, "price": 9000} | row for row in rows[1:])
    return output.getvalue()


@pytest.fixture
def clean_rows(clean):
    def clean_with_defaults(rows, market="US", **options):
        header = dict.fromkeys(["make", "model", "year", "price", *rows[0]])
        return clean(format_csv([header, *rows]), market, as_of=AS_OF, currency="USD", **options)

    return clean_with_defaults


@pytest.mark.parametrize("market", UNDAMAGED_STATEMENTS)
def test_damage_is_detected_whatever_the_surrounding_sentences(clean_rows, market):
    rng = random.Random(market)
    rows = []
    expected = []
    for statements, is_damaged in ((DAMAGE_STATEMENTS.get(market, []), True), (UNDAMAGED_STATEMENTS[market], False)):
        for statement in statements * 3:
            sentences = [*rng.sample(NEUTRAL_SENTENCES, 2), rng.choice([str, str.upper, str.lower])(statement)]
            rng.shuffle(sentences)
            rows.append({"description": ". ".join(sentences)})
            expected.append((rows[-1], is_damaged))
    conditions = clean_rows(rows, market)["condition"]
    assert [(row, condition == "damaged") for row, condition in zip(rows, conditions, strict=True)] == expected


def test_short_texts_give_the_same_condition_alone_and_in_a_batch():
    damaged = [text.lower() for texts in DAMAGE_STATEMENTS.values() for text in texts]
    undamaged = [text.lower() for market in ("US", "DE", "FR") for text in UNDAMAGED_STATEMENTS[market]]
    conditions = detect_conditions(pa.array(damaged + undamaged), is_short=True)
    assert (conditions == Condition.DAMAGED).tolist() == [True] * len(damaged) + [False] * len(undamaged)
    assert [detect_conditions(pa.array([text]), is_short=True)[0] for text in damaged + undamaged] == list(conditions)


@pytest.mark.parametrize(
    ("header", "expected_by_cell"),
    [
        ("title_status", {"clean": "used", "rebuilt": "damaged", "parts only": "damaged", "missing": None}),
        ("notRepairedDamage", {"ja": "damaged", "nein": "used", "": None}),
        ("accident", {"Yes": "damaged", "None reported": "used", "At least 1 accident reported": "used", "1": None}),
        ("clean_title", {"Yes": "used", "No": None}),
        ("itemCondition", {"https://schema.org/DamagedCondition": "damaged", "UsedCondition": "used"}),
        ("État", {"Pour Pièces": "damaged", "Très bon": "used", "Neuf": "used"}),
        ("Fahrzeugzustand", {"Beschädigtes Fahrzeug": "damaged", "Unbeschädigtes Fahrzeug": "used"}),
    ],
)
def test_condition_is_read_from_columns(clean_rows, header, expected_by_cell):
    assert clean_rows([{header: cell} for cell in expected_by_cell])["condition"] == list(expected_by_cell.values())


def test_mapped_condition_is_new_only_for_an_undriven_car(clean_rows):
    rows = [{"x": "New", "year": 2024, "miles": miles} for miles in (5, 30_000)]
    assert clean_rows(rows, column_map={"x": "condition"})["condition"] == ["new", "used"]


def test_drivetrain_and_equipment_are_normalized(clean_rows):
    result = clean_rows(
        [
            {"drive": "front", "trim": "SE w/Nav", "features": "Leather; Moonroof", "description": "Ask for our AWD"},
            {"drive": "", "trim": "4x4", "features": "", "description": "Sitzheizung, AHK, ohne Navi"},
            {"drive": "", "trim": "", "features": "", "description": "Front seats like new"},
        ]
    )
    assert result["drivetrain"] == ["fwd", "awd", None]
    assert result["equipment"] == ["{leather,navigation,sunroof}", "{heated_seats,tow_hitch}", None]


def test_inspection_and_first_owner_are_read_from_titles(clean_rows):
    titles = ["Ford_Focus_TÜV_neu_1._Hand", "Ford Focus Tuev bis 03/17", "Ford Focus ohne TÜV 2. Hand"]
    result = clean_rows([{"title": title} for title in titles], "DE")
    assert result["equipment"] == ["{inspection,new_inspection}", "{inspection}", "{no_inspection}"]
    assert result["owners"] == [1, None, None]


def test_description_terms_omit_word_order_prices_and_contact_details(clean_rows):
    descriptions = ["Garage kept, ask Anna", "anna ASK kept garage $9,000 555-0111 anna@example.com", "Rusty", "9000"]
    result = clean_rows([{"description": text} for text in descriptions])
    terms = [extras.get("description_terms") for extras in result.json("extras")]
    assert terms[0] == terms[1] != terms[2]
    assert terms[3] is None
    assert "anna" not in str(result.cars).lower()


@pytest.mark.parametrize("market", ["US", "DE", "IN"])
def test_only_implausible_odometers_are_dropped(clean_rows, market):
    rng = random.Random(market)
    ages = [rng.randrange(1, 20) for _ in range(40)]
    plausible = [(2024 - age, age * rng.randrange(40, 120) * 100) for age in ages] + [
        (2024, 5),
        (2023, 80),
        (2015, 90_000),
    ]
    implausible = [(1997, 100), (2015, 123_456), (2022, 1598), (2022, 8_950), (2023, 900_000)]
    rows = [
        {"year": year, "odometer": value, "engine_cc": 1598, "price": 8_950} for year, value in plausible + implausible
    ]
    result = clean_rows(rows, market)
    assert None not in result["odometer_km"][: len(plausible)]
    assert result["odometer_km"][len(plausible) :] == [None] * len(implausible)
    assert [dropped["odometer_km"] for dropped in result.json("dropped_values")[len(plausible) :]] == [
        "100: too low for the car's age",
        "123456: a placeholder",
        "1598: it repeats the engine size",
        "8950: it repeats the price",
        "900000: too high for the car's age",
    ]


def test_lowest_odometer_bin_of_an_old_car_is_dropped(clean_rows):
    rows = [{"year": 2000, "odometer": odometer, "price": 900} for odometer in (5_000, 10_000)]
    assert clean_rows(rows, "DE")["odometer_km"] == [None, 10_000]


def test_listing_is_damaged_if_any_ad_says_so_and_keeps_its_equipment(engine, query):
    vin = "WVWZZZ1KZAW000001"
    load_ads(engine, make_ad(1, vin=vin, condition="damaged", equipment="{leather,sunroof}"))
    load_ads(engine, make_ad(1, on=2, vin=vin, price=14_000.0))
    load_ads(engine, make_ad(2, on=5, vin=vin, source="marketplace", condition="used"))
    assert query("SELECT condition, equipment, ad_count FROM listings") == [
        {"condition": "damaged", "equipment": ["leather", "sunroof"], "ad_count": 2}
    ]
