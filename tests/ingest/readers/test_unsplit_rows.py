import openpyxl
import pytest

from carprice.ingest.readers import read_file
from carprice.ingest.records import RejectCode

FIRST_LINES = "id,title,year,km,price\n1006,Kia Rio,2015,80000,4000\n"
LAST_LINE = "1008,Ford Ka,2012,90000,2500\n"
BMW = ["1007", "BMW 320d", "2019", "65432", "21900"]


def read_batch(directory, text):
    path = directory / "stock.csv"
    path.write_text(text)
    [batch] = read_file(path)
    return batch


def get_row(batch, index):
    return list(batch.cells.to_pylist()[index].values())


@pytest.mark.parametrize("suffix", ["", "\n", "\n" + LAST_LINE])
@pytest.mark.parametrize(("line", "expected_row"), [
    (";".join(BMW), BMW),
    ("\t".join(BMW), BMW),
    (" | ".join(BMW), BMW),
    (";".join(BMW) + ";", BMW),
    (";".join(BMW) + ",,,,", BMW),
    (f'"{",".join(BMW)}"', BMW),
    (f'"{",".join(BMW)}",,,,', BMW),
    (";".join(f'"{cell}"' for cell in BMW), BMW),
    ("1007;BMW 320d, Touring;2019;;21900,50", ["1007", "BMW 320d, Touring", "2019", "", "21900,50"]),
    ("1007;BMW 320d;2019;65432;21900,50,,,", [*BMW[:4], "21900,50"]),
])  # fmt: skip
def test_an_unsplit_row_that_matches_the_columns_is_split(tmp_path, line, expected_row, suffix):
    batch = read_batch(tmp_path, FIRST_LINES + line + suffix)
    assert get_row(batch, 1) == expected_row
    assert batch.lines.tolist() == ([2, 3, 4] if LAST_LINE in suffix else [2, 3])
    assert batch.unreadable == []


@pytest.mark.parametrize("line", [
    "1007;BMW 320d;2019;21900",
    "1007;BMW;320d;2019;65432;21900",
    "1007;2019;BMW;Touring;21900",
    '"BMW 320d, 65,432 km, 21,900"',
])  # fmt: skip
def test_an_ambiguous_unsplit_row_is_malformed(tmp_path, line):
    batch = read_batch(tmp_path, f"{FIRST_LINES}{line}\n{LAST_LINE}")
    assert batch.lines.tolist() == [2, 4]
    assert [(reject.line, reject.code) for reject in batch.unreadable] == [(3, RejectCode.MALFORMED)]


@pytest.mark.parametrize("row", [
    ["BMW 320d | Navi | LED | AHK | 2019", "", "2019", "65432", "21900"],
    ["BMW 320d; Navi; LED", "2019", "", "", ""],
    ["Prices include tax; fees; plates", "", "", "", ""],
])  # fmt: skip
def test_delimiters_in_an_ordinary_first_cell_are_text(tmp_path, row):
    assert get_row(read_batch(tmp_path, FIRST_LINES + ",".join(row) + "\n"), 1) == row


def test_a_line_pasted_into_a_spreadsheet_is_split(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [*(line.split(",") for line in FIRST_LINES.splitlines()), [",".join(BMW)]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "stock.xlsx")
    [batch] = read_file(tmp_path / "stock.xlsx")
    assert get_row(batch, 1) == BMW
