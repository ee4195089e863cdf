"""Prefixes, placeholders, registry codes and repeated words in names."""

import pyarrow as pa
import pytest

from carprice.ingest.names import split_names


def split_cells(**cells):
    table = pa.table({name: pa.array([cell], pa.string()) for name, cell in cells.items()})
    [row] = split_names(table).to_pylist()
    return row["make"], row["model"], row["trim"]


@pytest.mark.parametrize(("make", "model", "expected"), [
    ("기아", "더 뉴카니발", ("Kia", "Carnival")),
    ("기아", "올뉴모닝(JA)", ("Kia", "Morning")),
    ("기아", "더K9", ("Kia", "K9")),
    ("기아", "디 올 뉴 니로 EV", ("Kia", "Niro")),
    ("현대", "YF쏘나타", ("Hyundai", "Sonata")),
    ("현대", "베뉴", ("Hyundai", "Venue")),
    ("현대", "더 뉴 가나다", ("Hyundai", "가나다")),
    ("르노코리아(삼성)", "뉴SM5", ("Renault Samsung", "SM5")),
    ("KG모빌리티(쌍용)", "G4 렉스턴", ("SsangYong", "Rexton")),
    ("トヨタ", "新型プリウス", ("Toyota", "Prius")),
    ("本田", "十代思域", ("Honda", "Civic")),
    ("Toyota", "All New Qorvia", ("Toyota", "Qorvia")),
    ("Renault", "Nouvelle Qorvia", ("Renault", "Qorvia")),
    ("Chrysler", "New Yorker", ("Chrysler", "New Yorker")),
])  # fmt: skip
def test_generation_prefix_is_not_the_model(make, model, expected):
    assert split_cells(make=make, model=model)[:2] == expected


def test_generation_prefix_stays_in_the_trim():
    assert split_cells(make="기아", model="더 뉴레이", trim="1.0") == ("Kia", "Ray", "더 뉴 1.0")


@pytest.mark.parametrize(
    "placeholder", ["Lainnya", "Diğer", "기타", "その他", "Autre modèle", "Otros", "Другая", "Khác"]
)
def test_placeholder_is_not_a_model(placeholder):
    assert split_cells(title="Chery Qorvia GX", make="Chery", model=placeholder) == ("Chery", "Qorvia", "GX")
    assert split_cells(make="Chery", model=placeholder) == ("Chery", None, None)


@pytest.mark.parametrize(("make", "model", "trim", "expected"), [
    ("Audi", "TT", "S line", ("TT", "S-Line")),
    ("Audi", "TT", "S tronic", ("TT", "S-Tronic")),
    ("Audi", "TT", "S", ("TTS", None)),
    ("Audi", "TT", "TTS Roadster", ("TTS", "Roadster")),
    ("Audi", "Q5", "SQ5 TDI", ("SQ5", "TDI")),
    ("Citroen", "C4", "C4 Picasso Feel", ("C4 Picasso", "Feel")),
    ("Citroen", "C3", "E HDI", ("C3", "E HDi")),
    ("Fiat", "500", "X Line", ("500", "X Line")),
    ("Ford", "Ka/Ka+", "Titanium", ("Ka", "KA+ Titanium")),
])  # fmt: skip
def test_trim_changes_the_model_only_where_it_names_one(make, model, trim, expected):
    assert split_cells(make=make, model=model, trim=trim)[1:] == expected


@pytest.mark.parametrize(("make", "model", "expected"), [
    ("HYUN", "ELANTRA", ("Hyundai", "Elantra")),
    ("MERZ", "C300", ("Mercedes-Benz", "C-Class")),
    ("MERC", "SABLE", ("Mercury", "Sable")),
    ("PORS", "911", ("Porsche", "911")),
    ("CHRY", "300", ("Chrysler", "300")),
    ("LNDR", "LR4", ("Land Rover", "LR4")),
    ("SUBR", "OUTBACK", ("Subaru", "Outback")),
    ("VOLK", "JETTA", ("Volkswagen", "Jetta")),
    ("VOLV", "XC90", ("Volvo", "XC90")),
    ("INFI", "G35", ("Infiniti", "G")),
    ("CADIL", None, ("Cadillac", None)),
    ("TOYT", None, ("Toyota", None)),
    ("NISS", "PATHF", ("Nissan", "Pathfinder")),
    ("CHEV", "SILV", ("Chevrolet", "Silverado")),
    ("TOYO", "CORO", ("Toyota", "Coro")),  # Corolla or Corona
    ("Lion", "Qorvia", ("Lion", "Qorvia")),  # its letters are in "Lincoln"
])  # fmt: skip
def test_registry_codes_and_truncations_are_expanded(make, model, expected):
    assert split_cells(make=make, model=model)[:2] == expected


@pytest.mark.parametrize(("title", "expected"), [
    ("2014 ACUR TL SH-AWD", ("Acura", "TL", "SH-AWD")),
    ("Peugeot 308 Euro 6 Allure", ("Peugeot", "308", "Euro 6 Allure")),
    ("Mercedes-Benz B 220B 220 d Urban", ("Mercedes-Benz", "B-Class", "B 220 d Urban")),
    ("BMW 525525d Touring", ("BMW", "5 Series", "525d Touring")),
])  # fmt: skip
def test_title_with_a_code_or_a_repeated_badge(title, expected):
    assert split_cells(title=title) == expected
