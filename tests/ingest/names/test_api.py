import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carprice.ingest.names import classify_name, split_name, split_names
from carprice.ingest.names.catalog import load_makes


def split_row(*, file_name=None, known_models=None, market=None, **cells):
    table = pa.table({name: pa.array([cell], pa.string()) for name, cell in cells.items()})
    [row] = split_names(table, file_name=file_name, known_models=known_models, market=market).to_pylist()
    return row


def split_car_name(**arguments):
    row = split_row(**arguments)
    assert row["not_a_car"] is None
    return row["make"], row["model"], row["trim"]


@pytest.mark.parametrize(
    ("title", "make", "model", "trim"),
    [
        ("2016 Toyota Camry LE", "Toyota", "Camry", "LE"),
        ("Maruti Swift Dzire VDi BS IV", "Maruti Suzuki", "Dzire", "Swift VDI BSIV"),
        ("Maruti Suzuki Maruti 800 AC", "Maruti Suzuki", "800", "AC"),
        ("Land Rover Range Rover Sport HSE", "Land Rover", "Range Rover Sport", "HSE"),
        ("Range Rover Evoque 2.2 SD4", "Land Rover", "Range Rover Evoque", "2.2 SD4"),
        ("Land Cruiser 200", "Toyota", "Land Cruiser", "200"),
        ("CHEVY silverado 1500 lt", "Chevrolet", "Silverado 1500", "LT"),
        ("Škoda Octavia Combi 1,6 TDI", "Skoda", "Octavia", "Combi 1.6 TDI"),
        ("Verkaufe_VW_Golf_4_1_4_mit_TÜV_10/17!!", "Volkswagen", "Golf", "4 1.4"),
        ("VW-Polo-GTI", "Volkswagen", "Polo", "GTI"),
        ("OpelCorsa 1.4 GL", "Opel", "Corsa", "1.4 GL"),
        ("Mazda3 i Sport", "Mazda", "3", "I Sport"),
        ("Lexus RX450h", "Lexus", "RX", "450h"),
        ("Lexus IS F Sport", "Lexus", "IS", "F Sport"),
        ("Kia Soul+", "Kia", "Soul", "Plus"),
        ("Citroën DS3 So Chic", "DS", "DS 3", "SO Chic"),
        ("Dodge Ram 1500 SLT", "Ram", "1500", "SLT"),
        ("Mini Cooper S Countryman ALL4", "MINI", "Countryman", "Cooper S ALL4"),
        ("Smart looking Toyota Yaris", "Toyota", "Yaris", None),
        ("Golf 4 mit Audi Felgen", "Volkswagen", "Golf", "4 Audi Felgen"),
        ("Gleaming red Corolla XLi", "Toyota", "Corolla", "XLI"),
        ("Toyata Corolla", "Toyota", "Corolla", None),
        ("Nissan Fromtier SV", "Nissan", "Frontier", "SV"),
        ("gmc yukonslt", "GMC", "Yukon", "SLT"),
        ("2015 Honda Civic 1.8 S - FREE WARRANTY", "Honda", "Civic", "1.8 S"),
        ("Ford Focus Zetec 87’000 km £2,995 call Ann 07700900123", "Ford", "Focus", "Zetec"),
        ("Suzuki Ertiga GX AT 2017 KM 58RB", "Suzuki", "Ertiga", "GX AT"),
        # Numbers
        ("Peugeot 2008", "Peugeot", "2008", None),
        ("2008 Peugeot 2008 Allure", "Peugeot", "2008", "Allure"),
        ("Peugeot 2008 308 SW", "Peugeot", "308", "SW"),
        ("2008 Peugeot 207", "Peugeot", "207", None),
        ("Peugeot 206 CC", "Peugeot", "206", "CC"),
        ("Volvo XC 90 L D5", "Volvo", "XC90", "L D5"),
        ("lexus rx-series 350", "Lexus", "RX", "350"),
        ("Mazda 3 2.3", "Mazda", "3", "2.3"),
        ("Mazda 5 door", "Mazda", None, "5 Door"),
        ("Hyundai Ioniq 5 door", "Hyundai", "Ioniq", "5 Door"),
        ("BMW 316", "BMW", "3 Series", "316"),
        ("BMW 520 D Touring", "BMW", "5 Series", "520d Touring"),
        ("BMW E46 M3", "BMW", "M3", "E46"),
        ("BMW X5 M Sport xDrive30d", "BMW", "X5", "M Sport xDrive 30d"),
        ("BMW 130 PS", "BMW", None, "130 PS"),
        ("Mercedes-AMG C63 S", "Mercedes-Benz", "C-Class", "AMG C 63 S"),
        ("Mercedes ML350", "Mercedes-Benz", "M-Class", "ML 350"),
        ("Mercedes 300 CE", "Mercedes-Benz", "E-Class", "300 CE"),
        ("Mercedes GLC-Class GLC 300", "Mercedes-Benz", "GLC", "300"),
        # Other scripts
        ("Тойота Камри 2.5", "Toyota", "Camry", "2.5"),
        ("ЛАДА Гранта", "Lada", "Granta", None),
        ("БМВ Х5", "BMW", "X5", None),
        ("Мерседес Е-класс", "Mercedes-Benz", "E-Class", None),
        ("ВАЗ 21099", "Lada", "21099", None),
        ("トヨタ　プリウス Ｓ", "Toyota", "Prius", "S"),
        ("丰田卡罗拉 1.2T", "Toyota", "Corolla", "1.2T"),
        ("현대 그랜저", "Hyundai", "Grandeur", None),
        # Not in the catalog
        ("TOYOTA ZEPHYRA 1.5 GX", "Toyota", "Zephyra", "1.5 GX"),
        ("Toyota 1.5 automatic", "Toyota", None, "1.5 Automatic"),
        ("Zenvo ST1 Turbo", "Zenvo", "ST1", "Turbo"),
        ("Schönes Familienauto", None, None, "Familienauto"),
    ],
)
def test_title_is_split_into_make_model_and_trim(title, make, model, trim):
    assert split_car_name(title=title) == (make, model, trim)


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        ("BMW 3er 320d|bmw Serie 3 320 d|BMW 3-series 320D|BMW 3 серии 320d|320d", ("BMW", "3 Series", "320d")),
        (
            "Mercedes C220d|MERCEDES-BENZ C 220 D|Mercedes Benz Classe C 220d|mercedes_benz_c_klasse_C_220_d",
            ("Mercedes-Benz", "C-Class", "C 220 d"),
        ),
        ("Honda CRV EX-L|honda cr v ex l|HONDA CR-V EXL", ("Honda", "CR-V", "EX-L")),
        ("Ford F150 XLT 3.5L|ford f 150 xlt 3.5|Ford F-150 XLT 3,5", ("Ford", "F-150", "XLT 3.5")),
        ("Toyota QZ 40|toyota qz-40|TOYOTA QZ40", ("Toyota", "QZ40", None)),
    ],
)
def test_spelling_variants_give_one_canonical_name(spellings, expected):
    assert {split_car_name(title=title) for title in spellings.split("|")} == {expected}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"make": "Land", "model": "Rover Defender SE"}, ("Land Rover", "Defender", "SE")),
        (
            {"make": "landrover", "model": "range", "trim": "rover sport hse"},
            ("Land Rover", "Range Rover Sport", "HSE"),
        ),
        ({"make": "rover", "model": "lr 2"}, ("Land Rover", "LR2", None)),
        ({"make": "rover", "model": "sport hse"}, ("Land Rover", "Range Rover Sport", "HSE")),
        ({"make": "rover", "model": "range evoque se"}, ("Land Rover", "Range Rover Evoque", "SE")),
        ({"make": "rover", "model": "range hse"}, ("Land Rover", "Range Rover", "HSE")),
        ({"make": "rover", "model": "hse"}, ("Land Rover", "Range Rover", "HSE")),
        ({"make": "rover", "model": "series iii"}, ("Land Rover", "Series", "III")),
        ({"make": "rover", "model": "25 sport"}, ("Rover", "25", "Sport")),
        ({"make": "land rover", "model": "sport"}, ("Land Rover", "Range Rover Sport", None)),
        ({"make": "land rover", "model": "discovery sport"}, ("Land Rover", "Discovery Sport", None)),
        ({"make": "gmc", "model": "sierra denali 3500hd"}, ("GMC", "Sierra 3500", "Denali")),
        ({"make": "chevrolet", "model": "silverado k1500"}, ("Chevrolet", "Silverado 1500", None)),
        ({"title": "Chevrolet Silverado LT $2500"}, ("Chevrolet", "Silverado", "LT")),
        ({"make": "ram", "model": "rebel"}, ("Ram", "1500", "Rebel")),
        ({"make": "Mercedes-Benz", "model": "200"}, ("Mercedes-Benz", None, "200")),
        ({"make": "Mercedes", "model": "200", "title": "Mercedes CLA 200"}, ("Mercedes-Benz", "CLA", "200")),
        ({"make": "HONDA", "model": "Accord EX", "trim": "EX V6"}, ("Honda", "Accord", "EX V6")),
        ({"make": "Toyota Corolla"}, ("Toyota", "Corolla", None)),
        ({"make": "Corolla"}, ("Toyota", "Corolla", None)),
        ({"make": "Genesis"}, ("Genesis", None, None)),
        ({"model": "Mercedes-Benz E200"}, ("Mercedes-Benz", "E-Class", "E 200")),
        ({"make": "Saab", "model": "3-Sep"}, ("Saab", "9-3", None)),
        ({"make": "peugeot", "model": "andere", "title": "Peugeot_307_CC"}, ("Peugeot", "307", "CC")),
        ({"make": "peugeot", "model": "2_reihe", "title": "Peugeot_206_Style"}, ("Peugeot", "206", "2 Style")),
        ({"make": "Peugeot", "title": "2008 Allure"}, ("Peugeot", "2008", "Allure")),
        ({"make": "VW", "model": "Golf", "title": "VW Golf Plus 1.6"}, ("Volkswagen", "Golf Plus", "1.6")),
        ({"make": "Jeep", "model": "Grand Cherokee", "title": "Jeep Cherokee"}, ("Jeep", "Grand Cherokee", None)),
        ({"model": "Porsche 718", "title": "Porsche 718 2.0 Cayman"}, ("Porsche", "Cayman", "718 2.0")),
        ({"make": "Kia", "model": "Rio", "trim": "LX", "title": "Kia Rio LX hot deal"}, ("Kia", "Rio", "LX")),
        ({"make": "Urgently", "title": "Urgently selling Chevrolet Beat"}, ("Chevrolet", "Beat", None)),
        ({"make": "TAZZARI", "model": "zero classic"}, ("Tazzari", "Zero", "Classic")),
        ({"make": "Singer", "model": "Gazelle"}, ("Singer", "Gazelle", None)),
        ({"make": "Other", "model": "N/A"}, (None, None, None)),
        (
            {"model": "1.0 FLEX", "url": "https://kia.example/comprar/hyundai/hb20/1-0-flex/2021/3711555?ref=fiat-uno"},
            ("Hyundai", "HB20", "1.0 Flex"),
        ),
        ({"model": "Spirit 1.0", "url": "/chevrolet/celta/3711555"}, ("Chevrolet", "Celta", "Spirit 1.0")),
        ({"title": "Audi 2.0 TDI", "url": "/d/audi-a4-2-0-tdi-1277087"}, ("Audi", "A4", "2.0 TDI")),
        ({"title": "Audi 2.0 TDI", "url": "/ford-focus-centre/1277087"}, ("Audi", None, "2.0 TDI")),
        ({"model": " Up", "file_name": "uk_vw.csv"}, ("Volkswagen", "up!", None)),
        ({"model": "208", "file_name": "peugeot-2024.csv"}, ("Peugeot", "208", None)),
        ({"model": "Fiesta", "file_name": "audi_dealer.csv"}, ("Ford", "Fiesta", None)),
        ({"model": "Zephyra", "file_name": "mini_sample.csv"}, (None, "Zephyra", None)),
        ({"title": "swift", "market": "IN"}, ("Maruti Suzuki", "Swift", None)),
        ({"title": "Suzuki Swift", "market": "IN"}, ("Maruti Suzuki", "Swift", None)),
        ({"title": "swift", "market": "DE"}, ("Suzuki", "Swift", None)),
        ({"model": "Corsa", "market": "GB"}, ("Vauxhall", "Corsa", None)),
        ({"make": "Opel", "model": "Corsa", "market": "GB"}, ("Opel", "Corsa", None)),
    ],
)
def test_name_is_resolved_across_columns_url_and_file_name(cells, expected):
    assert split_car_name(**cells) == expected


@pytest.mark.parametrize(
    ("title", "reason"),
    [
        ("Royal Enfield Classic 350", "a motorcycle"),
        ("Bajaj Pulsar 150", "a motorcycle"),
        ("Hero Honda Passion Pro", "a motorcycle"),
        ("Honda CB Shine", "a motorcycle"),
        ("Activa 4g", "a motorcycle"),
        ("BMW F 650 GS", "a motorcycle"),
        ("Scania R450", "a lorry or a bus"),
        ("Suche VW Golf", "a wanted ad"),
        ("Honda CB3 Accord", None),
        ("Ford F-150 Harley-Davidson", None),
        ("Harley-Davidson F-150", None),
        ("Toyota Celica with Yamaha engine", None),
        ("Bajaj Qute", None),
        ("KTM X-Bow", None),
        ("MAN TGE 3.140", None),
        ("Dodge Shadow", None),
        ("Suche neuen Besitzer für VW Golf", None),
    ],
)
def test_non_car_has_reject_reason(title, reason):
    assert split_row(title=title)["not_a_car"] == reason


def test_stored_models_extend_the_catalog():
    known = {"Tazzari": ["Zero"], "Toyota": ["Zephyra-X"], "Mercedes-Benz": ["200"]}
    assert split_car_name(title="tazzari zero sport", known_models=known) == ("Tazzari", "Zero", "Sport")
    assert split_car_name(title="zephyra x 1.5", known_models=known) == ("Toyota", "Zephyra-X", "1.5")
    cells = {"make": "Mercedes", "model": "200", "title": "Mercedes C 200"}
    assert split_car_name(**cells, known_models=known) == split_car_name(**cells)


def test_every_catalog_model_round_trips():
    pairs = {(make.name, model.name) for make in load_makes().values() for model in make.model_names.values()}
    misread = {pair: result for pair in pairs if (result := split_name(" ".join(pair))[:3]) != (*pair, None)}
    assert misread == {}


def test_rows_keep_their_order_among_repeats_and_blanks():
    table = pa.table(
        {
            "title": pa.chunked_array([["Kia Rio", None], ["Kia Rio", "", "Fiat Uno"]]),
            "url": ["/1", "/seat-ibiza", "/3", None, "/5"],
        }
    )
    assert split_names(table)["model"].to_pylist() == ["Rio", "Ibiza", "Rio", None, "Uno"]
    assert split_names(table.slice(0, 0)).num_rows == 0


@pytest.mark.parametrize(
    ("cell", "expected_type"),
    [
        ("VW", "make"),
        ("Golf 1.6", "model"),
        ("C Class", "model"),
        ("2016 Ford Ranger XL", "title"),
        ("North Dakota", None),
        ("Diesel", None),
        ("2016", None),
        ("", None),
    ],
)
def test_cell_is_classified_as_make_model_or_title(cell, expected_type):
    assert classify_name(cell) == expected_type


NAME_FRAGMENTS = (
    "BMW Mercedes Mini Rover Ford C 220 d 3 er 320 2008 - + _ / . , ( é х 级 ß İ ½ ² ٣ Golf Series km 000 Grand tel"
)
CELLS = (
    st.none() | st.text(max_size=20) | st.lists(st.sampled_from([*NAME_FRAGMENTS.split(), " ", " ", " "])).map("".join)
)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(title=CELLS, make=CELLS, model=CELLS, trim=CELLS, url=CELLS)
def test_any_cells_give_normalized_names_or_nulls(title, make, model, trim, url):
    for value in split_row(title=title, make=make, model=model, trim=trim, url=url).values():
        assert value is None or value == " ".join(value.split()) != ""
