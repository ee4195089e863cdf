from datetime import date

import pytest

from carprice.config.import_options import ImportOptions
from carprice.jobs import import_maintenance
from carprice.jobs.accept_run import accept_run
from carprice.jobs.import_file import import_file

HEADER = "id,make,model,year,km,price"
ROWS = [
    "A1,VW,Golf,2018,81234,14900",
    "A2,BMW,320d,2019,65432,21900",
    "A3,Audi,A6,2021,12345,38900",
    "A4,Opel,Astra,2020,45678,13900",
    "A5,Ford,Focus,2017,95678,9900",
    "A6,Skoda,Fabia,2016,75678,7900",
]


@pytest.fixture
def import_rows(engine, tmp_path):
    def import_rows(day, rows, header=HEADER, market="DE", snapshot=True, **options):
        path = tmp_path / "stock.csv"
        path.write_text("\n".join([header, *rows, ""]))
        return import_file(engine, path, ImportOptions(market, date(2024, 3, day), snapshot=snapshot, **options))

    return import_rows


@pytest.fixture
def get_inactive_makes(query):
    return lambda: {row["make"] for row in query("SELECT make FROM ads WHERE NOT active")}


@pytest.mark.parametrize("other_scope", [{"market": "AT"}, {"own": True}], ids=str)
def test_a_snapshot_retires_only_within_its_scope(engine, import_rows, get_inactive_makes, other_scope):
    import_rows(1, ROWS[:2], **other_scope)
    import_rows(2, ROWS[2:])
    assert get_inactive_makes() == set()

    result = import_rows(3, ROWS[:1], **other_scope)
    assert get_inactive_makes() == {"BMW"}
    import_maintenance.undo_import(engine, result.run_id)
    assert get_inactive_makes() == set()


@pytest.mark.parametrize(
    "rejected_row",
    ["A2,BMW,320d, Navi,2019,65432,21900", "A2,?,?,?,?,?,?,?", ",BMW,320d, Navi,2019,65432,21900"],
)
def test_a_snapshot_keeps_the_ad_of_a_rejected_row_and_retires_the_others(
    engine, import_rows, get_inactive_makes, rejected_row
):
    import_rows(1, ROWS)

    result = import_rows(2, [ROWS[0], rejected_row, *ROWS[2:5]])

    assert (result.counts.rejected, result.retirements.unproven_count) == (1, 1)
    assert get_inactive_makes() == {"Skoda"}
    import_maintenance.reclean_imports(engine)
    assert get_inactive_makes() == {"Skoda"}
    import_rows(3, [ROWS[0], *ROWS[2:5]])
    assert get_inactive_makes() == {"Skoda", "BMW"}


def test_a_rejected_row_without_an_id_column_is_matched_by_its_facts(import_rows, get_inactive_makes):
    header, *rows = (line.partition(",")[2] for line in (HEADER, *ROWS))
    import_rows(1, rows, header)

    import_rows(2, [rows[0], "BMW,320d, Navi,2019,65432,21900", *rows[2:5]], header)

    assert get_inactive_makes() == {"Skoda"}


@pytest.mark.parametrize("rejected_row", ["A9,BMW,320d, Navi,2019,1000,29900", HEADER, "Total,,,,,99000"])
def test_a_rejected_row_of_another_car_or_of_none_keeps_no_ad(import_rows, get_inactive_makes, rejected_row):
    import_rows(1, ROWS)

    assert import_rows(2, [ROWS[0], rejected_row, *ROWS[2:]]).counts.rejected == 1

    assert get_inactive_makes() == {"BMW"}


def test_a_rejected_row_reactivates_no_ad(import_rows, get_inactive_makes):
    import_rows(1, ROWS)
    import_rows(2, ROWS[1:])

    import_rows(3, ["A1,VW,Golf, Navi,2018,81234,14900", *ROWS[1:]])

    assert get_inactive_makes() == {"Volkswagen"}


@pytest.mark.parametrize("unreadable_row", ["x,x,x,x,x,x,x,x", ",".join(["#REF!"] * 6)])
def test_an_unreadable_row_leaves_a_snapshot_pending_unless_the_previous_one_had_it(
    engine, import_rows, get_inactive_makes, unreadable_row
):
    import_rows(1, ROWS)

    result = import_rows(2, [unreadable_row, *ROWS[1:]])
    assert "unreadable row" in result.format_summary()
    assert get_inactive_makes() == set()

    assert accept_run(engine, result.run_id) == 1
    import_rows(3, [unreadable_row, *ROWS[2:]])
    assert get_inactive_makes() == {"Volkswagen", "BMW"}
    import_rows(4, [unreadable_row, unreadable_row, *ROWS[3:]])
    assert get_inactive_makes() == {"Volkswagen", "BMW"}


def test_accept_keeps_the_ad_of_a_rejected_row(engine, import_rows, get_inactive_makes):
    import_rows(1, ROWS)
    result = import_rows(2, [ROWS[0], "A2,BMW,320d, Navi,2019,65432,21900"])

    assert accept_run(engine, result.run_id) == result.retirements.pending_count == 4
    assert get_inactive_makes() == {"Audi", "Opel", "Ford", "Skoda"}


@pytest.mark.parametrize("older_price", ["14900", "15900"])
def test_an_older_file_reactivates_no_ad_that_a_snapshot_retired(import_rows, get_inactive_makes, older_price):
    import_rows(5, ROWS)
    import_rows(5, ROWS[1:])

    import_rows(1, [ROWS[0].replace("14900", older_price)], snapshot=False)

    assert get_inactive_makes() == {"Volkswagen"}
