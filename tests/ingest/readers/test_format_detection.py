import csv
import gzip
import io
import json
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carprice.core.errors import CarpriceError
from carprice.ingest.readers import limits, read_file

HEADER = ["make", "model", "year", "price"]
ROWS = [["Citroën", "C3", "2018", "9500"], ["Ford", "Focus, ST", "2016", "12500"]]
CARS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
CSV = 'make,model,year,price\nCitroën,C3,2018,9500\nFord,"Focus, ST",2016,12500\n'


def read_content(directory, content, name="cars.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    batches = list(read_file(path))
    rows = [row for batch in batches for row in batch.cells.to_pylist()]
    lines = [line for batch in batches for line in batch.lines.tolist()]
    return rows, lines, [reject for batch in batches for reject in batch.unreadable]


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_xlsx(**sheets):
    workbook = openpyxl.Workbook()
    buffer = io.BytesIO()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer)
    return buffer.getvalue()


def build_ods(rows):
    namespaces = " ".join(
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text")
    )
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    table = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
    body = f'<office:spreadsheet><table:table table:name="stock">{table}</table:table></office:spreadsheet>'
    body = f"<office:body>{body}</office:body>"
    return build_zip(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {namespaces}>{body}</office:document-content>",
        }
    )


def build_xlsx_with_distant_cell():
    workbook = openpyxl.load_workbook(io.BytesIO(build_xlsx(stock=[HEADER, *ROWS])))
    buffer = io.BytesIO()
    workbook["stock"]["XFD1048576"] = "x"
    workbook.save(buffer)
    return buffer.getvalue()


def build_parquet(table):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(table, buffer)
    return buffer.getvalue()


TYPED_ROWS = [[make, model, int(year), float(price)] for make, model, year, price in ROWS]
FILES_BY_NAME = {
    "plain.csv": CSV,
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac.csv": CSV.replace("\n", "\r"),
    "bom.csv": CSV.encode("utf-8-sig"),
    "unicode text.txt": "".join("\t".join(row) + "\r\n" for row in [HEADER, *ROWS]).encode("utf-16"),
    "semicolons.csv": "sep=;\n" + "".join(";".join(row) + "\n" for row in [HEADER, *ROWS]),
    "titled.csv": "Stock list,,,\nExported:,2024-05-09,,\n\n" + CSV + ",,,\n\n",
    "grouped.csv": "Vehicle,,,Money\n" + CSV,
    "fenced.txt": f"```csv\n{CSV}```\n",
    "spaced.csv": CSV.replace(",", ", ").replace(",  ", ", "),
    "aligned.txt": "Our cars\n\nmake     model      year  price\n"
    + "".join("{:9}{:11}{:6}{}\n".format(*r) for r in ROWS),
    "drawn.md": "".join(f"| {' | '.join(row)} |\n" for row in [HEADER, ["---"] * 4, *ROWS]),
    "lines.jsonl": "".join(json.dumps(car) + "\n" for car in CARS),
    "list.json": json.dumps(CARS, indent=2),
    "response.json": json.dumps({"total": 2, "filters": [{"name": "a"}], "data": {"results": CARS}}),
    "appended.json": json.dumps(CARS[:1]) + json.dumps(CARS[1:]),
    **{
        f"{orient}.json": pd.DataFrame(CARS).to_json(orient=orient) for orient in ("columns", "index", "split", "table")
    },
    "book.xlsx": build_xlsx(notes=[["Read me"]], stock=[["Stock"], [], HEADER, *TYPED_ROWS]),
    "book.ods": build_ods([HEADER, *ROWS]),
    "cars.parquet": build_parquet(pa.table(list(map(list, zip(*TYPED_ROWS, strict=True))), names=HEADER)),
    "cars.csv.gz": gzip.compress(CSV.encode()),
    "cars.zip": build_zip({"data/cars.csv": CSV, "about.txt": "Some cars.", "__MACOSX/._cars.csv": "x"}),
    "no extension": build_xlsx(stock=[HEADER, *TYPED_ROWS]),
}


@pytest.mark.parametrize("name", FILES_BY_NAME)
def test_every_format_gives_the_same_cells(tmp_path, name):
    rows, lines, rejects = read_content(tmp_path, FILES_BY_NAME[name], name)
    assert [{key: row[key].strip() for key in HEADER} for row in rows] == CARS
    assert (len(set(lines)), rejects) == (2, [])


@pytest.mark.parametrize(("text", "encoding"), [
    ("Марка;Модель;Год;Цена\nЛада;Гранта;2015;350000\n", "cp1251"),
    ("Značka;Model;Rok;Cena\nŠkoda;Octavia červená;2015;150 000 Kč\n", "cp1250"),
    ("品牌;车系;年份;售价\n大众;朗逸;2016;8.8万\n", "gbk"),
    ("make;model;year;price\nFord;Focus;2017;£9,500\n", "cp1252"),
    ("make;model;year;price\nFord;Focus;2017;£9,500\n", "utf-8"),
])  # fmt: skip
def test_the_encoding_is_detected(tmp_path, text, encoding):
    [row], _, _ = read_content(tmp_path, text.encode(encoding))
    assert list(row.values()) == text.splitlines()[1].split(";")


def test_a_late_non_ascii_character_determines_the_encoding(tmp_path):
    text = "make,model,year,price\n" + "Ford,Focus,2016,12500\n" * 100_000 + "Citroën,Méhari,1978,9500\n"
    assert read_content(tmp_path, text.encode("cp1252"))[0][-1]["model"] == "Méhari"


def test_ragged_rows_keep_their_line_numbers(tmp_path):
    text = 'make,model,year,price\n\nFord,"Ka\nred",2012,2500\nKia,Rio\nKia,Rio,EX,2015,4000\n'
    text += 'Kia,17" Rio,2015,4000,,\nKia,Ri'
    rows, lines, rejects = read_content(tmp_path, text)
    assert ([row["price"] for row in rows], lines) == (["2500", "", "4000"], [3, 5, 7])
    assert [(reject.line, reject.reason) for reject in rejects] == [
        (6, "it has 5 cells where the header has 4"),
        (8, "the file is truncated in this row"),
    ]


@pytest.mark.parametrize(("name", "text"), [
    ("cars.csv", CSV + 'Kia,Rio,2015,"4,0'), ("cars.jsonl", FILES_BY_NAME["lines.jsonl"] + '{"make": "Ki'),
])  # fmt: skip
def test_a_truncated_last_row_is_rejected(tmp_path, name, text):
    rows, _, [reject] = read_content(tmp_path, text, name)
    assert rows == CARS
    assert "truncated" in reject.reason


CELL_TEXT = st.text(st.sampled_from('ab 1,;"\n'), max_size=6)


@settings(max_examples=150)
@given(st.lists(st.lists(CELL_TEXT, min_size=3, max_size=3), min_size=1, max_size=8), st.integers(1, 60), st.booleans())
def test_csv_round_trips_at_any_block_size(tmp_path_factory, rows, block_size, has_final_newline):
    rows = [["Ford", "Ka", "2012", "2500"], *(["Kia", *row] for row in rows)]
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([HEADER, *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "BATCH_BYTES", block_size)
        actual_rows, lines, rejects = read_content(
            tmp_path_factory.mktemp("csv"), buffer.getvalue()[: None if has_final_newline else -1]
        )
    assert ([list(row.values()) for row in actual_rows], rejects) == (rows, [])
    assert lines == [2 + index + sum("".join(row).count("\n") for row in rows[:index]) for index in range(len(rows))]


def test_headers_are_made_unique_and_merged_with_a_unit_row(tmp_path):
    [row], _, _ = read_content(tmp_path, ",make,mileage,price,price\n,,km,EUR,EUR\n0,Ford,1000,9500,9400\n")
    assert list(row) == ["column 1", "make", "mileage (km)", "price (EUR)", "price (EUR) (2)"]


def test_a_table_without_a_header_loses_no_row(tmp_path):
    rows, _, _ = read_content(tmp_path, CSV.partition("\n")[2])
    assert [row["column 3"] for row in rows] == ["2018", "2016"]


def test_r_row_names_do_not_shift_the_columns(tmp_path):
    assert read_content(tmp_path, '"make","year","price"\n"1","Ford",2016,12500\n')[0][0]["price"] == "12500"


def test_a_blank_fixed_width_cell_does_not_shift_the_columns(tmp_path):
    text = "MAKE    YEAR  MILEAGE  PRICE\nFord    2016  38000    12500\nKia     2015           4000\n"
    assert read_content(tmp_path, text, "cars.txt")[0][1] == {
        "MAKE": "Kia",
        "YEAR": "2015",
        "MILEAGE": "",
        "PRICE": "4000",
    }


@pytest.mark.parametrize("name", ["ads.txt", "ads.csv"])
def test_classified_ads_with_regular_commas_are_not_a_table(tmp_path, name):
    text = "TOYOTA Vitz, an 2008, auto, essence, Rs 375000\nNISSAN March, an 2004, auto, essence, Rs 210000\n"
    rows, _, _ = read_content(tmp_path, text, name)
    assert [row["year"] for row in rows] == ["2008", "2004"]


def test_nested_json_is_flattened(tmp_path):
    car = {"price": {"amount": 9500.0}, "specs": [{"name": "Fuel", "value": "Diesel"}], "tags": ["a", 1], "sold": False}
    assert read_content(tmp_path, json.dumps([car]), "cars.json")[0] == [
        {"price.amount": "9500.0", "specs.Fuel": "Diesel", "tags": "a, 1", "sold": "false"}
    ]


def test_an_unpaired_surrogate_is_removed(tmp_path):
    assert read_content(tmp_path, '[{"title": "Ford Ka \\ud83d", "price": null}, {}]', "cars.json")[0] == [
        {"title": "Ford Ka ", "price": None}
    ]


def test_every_sheet_and_archive_member_with_priced_cars_is_read(tmp_path):
    workbook = build_xlsx(
        Audi=[[], HEADER, ["", "A3", 2018, 9500]], Sums=[["make", "cars"]] * 2, Kia=[HEADER, TYPED_ROWS[0]]
    )
    content = build_zip({"a.xlsx": workbook, "b.csv": "make,year\nFord,2012\n", "c.csv": CSV})
    (tmp_path / "all.zip").write_bytes(content)
    assert [(batch.table_name, batch.lines.tolist()) for batch in read_file(tmp_path / "all.zip")] == [
        ("Audi a.xlsx", [3]), ("Kia a.xlsx", [5]), ("c.csv", [7, 8]),
    ]  # fmt: skip


def test_a_spreadsheets_dates_and_numbers_become_plain_text(tmp_path):
    content = build_xlsx(cars=[["make", "year", "price"], ["Ford", datetime(2019, 3, 1), 0.1 + 0.2]])
    assert read_content(tmp_path, content, "cars.xlsx")[0] == [{"make": "Ford", "year": "2019-03-01", "price": "0.3"}]


def test_a_vertically_merged_cell_is_repeated_in_each_row(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [[], [None, *HEADER], [None, *TYPED_ROWS[1]], [None, None, "Ka", 2012, 2500]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B3:B4")
    workbook.save(content := io.BytesIO())
    rows, lines, _ = read_content(tmp_path, content.getvalue(), "cars.xlsx")
    assert ([row["make"] for row in rows], lines) == (["Ford", "Ford"], [3, 4])


INVALID_FILES = {
    "empty.csv": (b"", "is empty"),
    "header.csv": ("make,year,price\n", "no rows"),
    "binary.csv": (bytes(range(256)) * 40, "not text"),
    "prose.txt": ("Dear all,\nthe meeting is on Monday.\n", "neither a table"),
    "page.csv": ("<html><body>Sign in</body></html>", "web page"),
    "quote.csv": (CSV + 'Kia,"Rio,2015,4000\nKia,Rio,2015,4000\n', "line 4: a quote is opened"),
    "cut.json": (FILES_BY_NAME["list.json"][:-9], "not valid JSON"),
    "deep.json": ("[" * 100_000, "damaged"),
    "cut.csv.gz": (FILES_BY_NAME["cars.csv.gz"][:-12], "truncated"),
    "cut.xlsx": (FILES_BY_NAME["book.xlsx"][:-200], "truncated"),
    "cut.parquet": (FILES_BY_NAME["cars.parquet"][:-50], "truncated"),
    "old.xls": (b"\xd0\xcf\x11\xe0" + bytes(600), "workbook cannot be read"),
    "far.xlsx": (build_xlsx_with_distant_cell(), "Cell limit.*Delete stray cells"),
    "pictures.zip": (build_zip({"a.jpg": "x"}), "contains no CSV"),
    "cell.csv": (CSV + f"Kia,{'x' * 1_100_000},2015,4000\n", 'line 4: the cell in column "model" is over the limit'),
    "wide.csv": (",".join(HEADER * 600) + "\n1\n", "over 2,000 columns"),
    "line.jsonl": (FILES_BY_NAME["lines.jsonl"] + "x" * 4_100_000, "line 3 is over the limit"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_an_invalid_file_raises_an_error_with_its_name_and_reason(tmp_path, name):
    content, expected_message = INVALID_FILES[name]
    with pytest.raises(CarpriceError, match=f"^{name}: .*{expected_message}"):
        read_content(tmp_path, content, name)


@pytest.mark.parametrize("compress", [gzip.compress, lambda content: build_zip({"cars.csv": content})])
def test_an_excessive_compression_ratio_raises_an_error(tmp_path, compress):
    with pytest.raises(CarpriceError, match="decompresses to over 500 times"):
        read_content(tmp_path, compress(CSV.encode() + b"\n" * 20_000_000), "cars.zip")


def test_an_oversized_line_and_a_missing_file_raise_errors(tmp_path):
    with pytest.raises(CarpriceError, match="line 4 is over the limit"):
        read_content(tmp_path, CSV + "x" * 17_000_000)
    with pytest.raises(CarpriceError, match="No such file"):
        list(read_file(tmp_path / "none.csv"))


@pytest.mark.parametrize(
    ("market", "encoding", "cell"), [("GB", "cp1252", "£9500"), ("IE", "cp1252", "£9500"), ("PL", "cp1250", "Łódź")]
)
def test_the_market_selects_an_ambiguous_code_page(tmp_path, market, encoding, cell):
    path = tmp_path / "cars.csv"
    path.write_text(f"make,model,year,price,note\nFord,Focus,2017,9500,{cell}\n", encoding=encoding)

    assert next(read_file(path, market=market)).cells["note"].to_pylist() == [cell]
