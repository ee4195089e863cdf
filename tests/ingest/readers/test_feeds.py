import gzip
import json
import zipfile
from datetime import UTC, datetime

import pytest

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.readers import read_file
from carprice.ingest.records import RejectCode

CARS = [
    {"id": "71", "make": "Škoda", "model": "Fabia", "year": 2019, "km": 61400, "price": 9990, "fuel": "diesel"},
    {"id": "72", "make": "Kia", "model": "Ceed", "year": 2021, "km": 38200, "price": 17490, "fuel": "petrol"},
]
GENERATED_AT = datetime(2024, 3, 5, 8, tzinfo=UTC)
PLAIN_RECORD = (
    "<id>{id}</id><make>{make}</make><model>{model}</model><year>{year}</year>"
    "<mileage>{km}</mileage><price>{price}</price><fuel>{fuel}</fuel>"
)
GOOGLE_RECORD = (
    "<g:id>{id}</g:id><g:brand>{make}</g:brand><g:model>{model}</g:model><g:year>{year}</g:year>"
    "<g:mileage>{km} KM</g:mileage><g:price>{price}.00 EUR</g:price><g:engine>{fuel}</g:engine>"
)
# The document with {} for its records, and one record.
XML_LAYOUTS = {
    "google": (
        '<rss xmlns:g="urn:g"><channel><title>Stock</title><pubDate>Mon, 01 Jan 2018 00:00:00 GMT</pubDate>'
        "<lastBuildDate>Tue, 05 Mar 2024 08:00:00 GMT</lastBuildDate>{}</channel></rss>",
        f"<item>{GOOGLE_RECORD}</item>",
    ),
    "atom": (
        '<feed xmlns="urn:atom" xmlns:g="urn:g"><updated>2024-03-05T09:00:00+01:00</updated>{}</feed>',
        f"<entry><id>urn:entry</id>{GOOGLE_RECORD}</entry>",
    ),
    "catalog": (
        '<listings generated="2024-03-05T08:00:00Z"><title>Stock</title>{}</listings>',
        "<listing><vehicle_id>{id}</vehicle_id><make>{make}</make><model>{model}</model><year>{year}</year>"
        "<mileage><value>{km}</value><unit>KM</unit></mileage><price>{price} EUR</price>"
        "<image><url>https://example.com/1.jpg</url></image><image><url>https://example.com/2.jpg</url></image>"
        "<fuel_type>{fuel}</fuel_type></listing>",
    ),
    "attributes": (
        '<stock exported_at="2024-03-05 08:00">{}</stock>',
        '<unit id="{id}" make="{make}" model="{model}" year="{year}" km="{km}" price="{price}" fuel="{fuel}"/>',
    ),
    "groups": (
        "<export><header><exportDate>2024-03-05T08:00:00Z</exportDate></header><vehicles>{}</vehicles></export>",
        '<vehicle id="{id}"><basic><make>{make}</make><model><![CDATA[{model}]]></model><year>{year}</year></basic>'
        '<mileage unit="km">{km}</mileage><price currency="EUR">{price}</price>'
        '<param name="Fuel">{fuel}</param><param name="Note">a&nbsp;b</param></vehicle>',
    ),
}


def build_xml(document, record, cars=CARS):
    return document.format("\n".join(record.format(**car) for car in cars))


def read_batches(directory, content, name="feed.xml", market="DE"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_file(path, market=market))


def clean_cars(batches, market="DE"):
    cleaner = Cleaner(ImportOptions(market=market))
    return [car for batch in batches for car in cleaner.clean(batch).cars.to_pylist()]


def get_facts(cars):
    return [
        (car["source_id"], car["model"], car["year"], car["odometer_km"], car["price"], car["fuel"]) for car in cars
    ]


EXPECTED_FACTS = [(car["id"], car["model"], car["year"], car["km"], car["price"], car["fuel"]) for car in CARS]


@pytest.mark.parametrize("car_count", [1, 2])
@pytest.mark.parametrize("layout", XML_LAYOUTS)
def test_xml_layouts_give_the_same_cars_and_timestamp(tmp_path, layout, car_count):
    batches = read_batches(tmp_path, "\n<?xml version='1.0'?>" + build_xml(*XML_LAYOUTS[layout], CARS[:car_count]))
    assert get_facts(clean_cars(batches)) == EXPECTED_FACTS[:car_count]
    assert [batch.stated_at for batch in batches] == [GENERATED_AT]


def test_xml_records_may_have_several_tags_and_parents(tmp_path):
    first, second = (PLAIN_RECORD.format(**car) for car in CARS)
    content = f"<stock><used><car>{first}</car><note>x</note></used><demo><van>{second}</van></demo></stock>"
    [batch] = read_batches(tmp_path, content)
    assert get_facts(clean_cars([batch])) == EXPECTED_FACTS
    assert batch.lines.tolist() == [1, 2]


def test_a_catalog_address_gives_the_city_and_no_street(tmp_path):
    address = '<address><component name="addr1">Am Markt 3</component><component name="city">Kiel</component></address>'
    [car] = clean_cars(read_batches(tmp_path, build_xml("<a>{}</a>", f"<car>{PLAIN_RECORD}{address}</car>", CARS[:1])))
    assert car["city"] == "Kiel"
    assert "Markt" not in str(car)


def test_xml_is_read_from_archives_and_in_its_declared_encoding(tmp_path):
    content = ('<?xml version="1.0" encoding="ISO-8859-2"?>' + build_xml(*XML_LAYOUTS["google"])).encode("iso-8859-2")
    with zipfile.ZipFile(tmp_path / "feed.zip", "w") as archive:
        archive.writestr("manifest.xml", "<files><file>feed.xml</file></files>")
        archive.writestr("feed.xml", content)
    for packed in (gzip.compress(content), (tmp_path / "feed.zip").read_bytes()):
        [batch] = read_batches(tmp_path, packed, "packed")
        assert batch.cells["brand"].to_pylist() == ["Škoda", "Kia"]


def test_a_large_xml_feed_is_read_whole_and_a_truncated_one_is_marked(tmp_path):
    content = build_xml(*XML_LAYOUTS["google"], CARS * 2_000)
    [batch] = read_batches(tmp_path, content[:-60])
    assert batch.cells.num_rows == 3_999
    assert [reject.code for reject in batch.unreadable] == [RejectCode.TRUNCATED]


INVALID_XML = {
    "internal entity": ('<!DOCTYPE a [<!ENTITY x "y">]><a>&x;</a>', 'declares the XML entity "x"'),
    "external entity": ('<!DOCTYPE a [<!ENTITY x SYSTEM "other.xml">]><a>&x;</a>', 'declares the XML entity "x"'),
    "deep": ("<a>" * 200, "nested over 100"),
    "ampersand": ("<a>\n<b>R & D</b></a>", "line 2: it is not valid XML"),
    "no cars": ("<staff><person><name>A</name></person></staff>", "no XML element has a car's fields"),
    "large record": (build_xml("<a>{}<car>", f"<car>{PLAIN_RECORD}</car>") + "x" * 5_000_000, "over the limit of 4 MB"),
}


@pytest.mark.parametrize("name", INVALID_XML)
def test_invalid_xml_raises_an_error_that_names_the_cause(tmp_path, name):
    content, message = INVALID_XML[name]
    with pytest.raises(CarpriceError, match=message):
        read_batches(tmp_path, content)


@pytest.mark.parametrize("template", [
    '{{"total": 2, "cars": [\n{},\n{}]}}', '{{"total": 2, "cars": [{},\n{}\n]}}',
    '{{"cars": [{}]}}\n{{"cars": [{}]}}\n',
])  # fmt: skip
def test_json_with_one_record_per_line_inside_an_envelope_is_a_document(tmp_path, template):
    batches = read_batches(tmp_path, template.format(*map(json.dumps, CARS)), "cars.json")
    assert get_facts(clean_cars(batches)) == EXPECTED_FACTS


@pytest.mark.parametrize(("envelope", "expected"), [
    ({"generated_at": "2024-03-05T08:00:00Z", "created": "2018-01-01"}, GENERATED_AT),
    ({"meta": {"exportedAt": 1709625600}}, GENERATED_AT),
    ({"Stand": "05.03.2024 08:00"}, GENERATED_AT),
    ({"dealer": {"created_at": "2018-01-01"}}, None),
    ({"updated": "today"}, None),
])  # fmt: skip
def test_the_timestamp_of_a_json_envelope_is_read(tmp_path, envelope, expected):
    [batch] = read_batches(tmp_path, json.dumps(envelope | {"cars": CARS}), "cars.json")
    assert batch.stated_at == expected


@pytest.mark.parametrize("serialize", [repr, json.dumps])
def test_dicts_and_lists_in_cells_become_columns(tmp_path, serialize):
    rows = [
        ("Kia Rio 2018", {"Getriebe": "Automatik", "Türen": 5, "Farbe": None}, ["ABS", "Navi"]),
        ("Kia Ceed 2019", {"Kraftstoff": "Diesel", "Getriebe": "Schaltgetriebe"}, []),
    ]
    lines = [f"{title}\t9500\t{serialize(specs)}\t{serialize(options)}\n" for title, specs, options in rows]
    cars = clean_cars(read_batches(tmp_path, "title\tprice\tspecs\toptions\n" + "".join(lines), "cars.tsv"))
    assert [(car["transmission"], car["fuel"]) for car in cars] == [("automatic", None), ("manual", "diesel")]
    assert json.loads(cars[0]["extras"]) == {"options": "ABS, Navi", "türen": "5"}


def test_a_cell_that_only_resembles_a_literal_is_unchanged(tmp_path):
    cells = ["['new'] Kia Rio", "[SOLD] Kia Rio", "{'a': len('b')}", "['" + "[" * 500]
    [batch] = read_batches(tmp_path, "title\tyear\tprice\n" + "".join(f"{cell}\t2018\t9500\n" for cell in cells))
    assert batch.cells["title"].to_pylist() == cells


def test_an_unpaired_surrogate_in_json_rows_is_removed(tmp_path):
    content = json.dumps([["title", "year", "price"], ["Kia Rio\ud83d", 2018, 9500]])
    assert read_batches(tmp_path, content, "cars.json")[0].cells["title"].to_pylist() == ["Kia Rio"]


@pytest.mark.parametrize(("market", "encoding", "city"), [
    ("LT", "cp1257", "Panevėžys"), ("RU", "cp1251", "Пермь"), ("CN", "gbk", "北京"), ("PL", "utf-8", "Łódź"),
])  # fmt: skip
@pytest.mark.parametrize("ascii_row_count", [0, 20_000])
def test_the_markets_code_page_decodes_early_and_late_bytes(tmp_path, market, encoding, city, ascii_row_count):
    text = "make,year,price,city\n" + "Ford,2016,12500,X\n" * ascii_row_count + f"Ford,2016,12500,{city}\n"
    [batch] = read_batches(tmp_path, text.encode(encoding), "cars.csv", market)
    assert batch.cells["city"][-1].as_py() == city


@pytest.mark.parametrize(("name", "content", "expected_codes"), [
    ("cars.csv", "make,year,price\nKia,2015,4000\nKia,Rio,2015,4000\nKia,20", ["malformed", "truncated"]),
    ("cars.jsonl", f'{json.dumps(CARS[0])}\n{{"make"}}\n7\n{{"ma', ["malformed", "malformed", "truncated"]),
    ("ads.txt", "Toyota Vitz 2008, 67,000 km, Rs 375,000\n\nTyres for sale, Rs 4,000\n", ["not_a_car"]),
])  # fmt: skip
def test_rejects_carry_their_code(tmp_path, name, content, expected_codes):
    batches = read_batches(tmp_path, content, name)
    assert [reject.code for batch in batches for reject in batch.unreadable] == expected_codes
