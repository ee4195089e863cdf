import pytest

from carprice.ingest.parsing.file_names import parse_name_date, parse_source_name


@pytest.mark.parametrize(("name", "source", "day"), [
    ("stock_2024-05-09.csv", "stock", "2024-05-09"),
    ("Stock 20240509_1530 (2).xlsx", "stock", "2024-05-09"),
    ("stock-09.05.2024 - Copy.csv.gz", "stock", "2024-05-09"),
    ("stock 9 May 2024.csv", "stock", "2024-05-09"),
    ("Bestand_Oktober_2024.csv", "bestand", "2024-10-01"),
    ("2024-05_north_lot.jsonl", "north_lot", "2024-05-01"),
    ("sedans_2019.csv", "sedans", None),
    ("cars_4340.csv", "cars_4340", None),
])  # fmt: skip
def test_source_and_date_are_parsed_from_file_name(name, source, day):
    name_date = parse_name_date(name, "dmy", set)
    assert (parse_source_name(name), str(name_date and name_date.date)) == (source, str(day))
