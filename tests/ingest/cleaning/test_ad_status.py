import pytest

from carprice.config.import_options import ImportOptions
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.records import Records, RejectCode


@pytest.mark.parametrize(
    ("header", "cells", "expected_statuses"),
    [
        ("status", ["Sold", "Available", "Sale pending"], ["sold", None, "reserved"]),
        ("Verfügbarkeit", ["verkauft", "verfügbar", "nicht mehr verfügbar"], ["sold", None, "removed"]),
        ("상태", ["판매완료", "판매중"], ["sold", None]),
        ("is_active", ["0", "1", ""], ["removed", None, None]),
        ("sold", ["Y", "N"], ["sold", None]),
        ("removed_at", ["2024-03-02", "", "2099-01-01"], ["removed", None, None]),
        ("status", ["Used", "New"], [None, None]),
        ("title status", ["clean", "salvage"], [None, None]),
    ],
)
def test_status_is_read_from_a_column(clean, header, cells, expected_statuses):
    rows = "".join(f"Ford,Focus,2018,9500,{cell}\n" for cell in cells)
    assert clean(f"make,model,year,price,{header}\n{rows}", "DE")["status"] == expected_statuses


def test_cell_that_is_not_a_status_stays_in_extras(clean):
    result = clean("make,model,price,status\nFord,Ka,3500,Sold\nFord,Focus,9500,In prep\n", "GB")
    assert result.json("extras") == [{}, {"status": "In prep"}]


@pytest.mark.parametrize(
    ("title", "expected_status"),
    [
        ("VERKAUFT - VW Golf GTI", "sold"),
        ("*** SOLD *** VW Golf GTI", "sold"),
        ("SOLD/VENDUE - VW Golf GTI", "sold"),
        ("NOW SOLD VW Golf GTI", "sold"),
        ("VW Golf GTI (vendido)", "sold"),
        ("VW Golf **SPRZEDANY** GTI", "sold"),
        ("[판매완료] VW Golf GTI", "sold"),
        ("ПРОДАНО! VW Golf GTI", "sold"),
        ("VW Golf GTI réservé", "reserved"),
        ("VW Golf GTI - DEPOSIT TAKEN", "reserved"),
    ],
)
def test_title_marker_sets_the_status_and_is_removed_from_the_name(clean, title, expected_status):
    marked, unmarked = clean(f"title,year,price\n{title},2018,9500\nVW Golf GTI,2018,9500\n", "DE").cars
    assert marked["status"] == expected_status
    for field in ("make", "model", "trim", "title"):
        assert marked[field] == unmarked[field]


@pytest.mark.parametrize(
    "title",
    [
        "VW Golf sold as seen",
        "Sold with warranty: VW Golf",
        "VW Golf - sold as is",
        "VW Golf must be sold",
        "VW Golf not yet sold",
        "VW Golf wird wegen Umzug verkauft",
        "VW Golf - réservé aux professionnels",
        "VW Golf Auto Hold",
        "VW Golf DPF removed",
    ],
)
def test_status_word_in_a_sentence_is_not_a_marker(clean, title):
    (car,) = clean(f"title,year,price\n{title},2018,9500\n", "DE").cars
    assert (car["status"], car["title"]) == (None, title)


def test_spider_status_and_price_cell_are_read():
    cards = [{"status": "Verkauft"}, {"status": "Top deal"}, {"price": "SOLD"}]
    records = Records.from_fields([{"title": "VW Golf", **card} for card in cards])
    cars = Cleaner(ImportOptions(market="DE")).clean(records).cars
    assert cars["status"].to_pylist() == ["sold", None, "sold"]


def test_rejects_have_codes(clean):
    text = "make,model,year,price,scraped\nFord,Ka,2018,3500,2024-01-02\nKia,Rio,2018,4500,2099-01-01\nTotal,,,8000,\n"
    assert [reject.code for reject in clean(text, "GB").rejects] == [RejectCode.INVALID, RejectCode.NOT_A_CAR]
