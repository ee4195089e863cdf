import re

import pytest

from carprice.core.errors import CarpriceError
from carprice.db.run_log import record_run


def test_failed_run_stores_its_error_and_orphaned_run_is_marked_interrupted(engine, query):
    query("INSERT INTO runs (kind) VALUES ('killed')")

    with record_run(engine, "alive"):
        with pytest.raises(CarpriceError), record_run(engine, "failing"):
            raise CarpriceError("Invalid input.")
        assert [row["status"] for row in query("SELECT status FROM runs ORDER BY run_id")] == [
            "interrupted",
            "running",
            "failed",
        ]

    assert query("SELECT status, message FROM runs WHERE run_id > 1 ORDER BY run_id") == [
        {"status": "ok", "message": None},
        {"status": "failed", "message": "Invalid input."},
    ]


def test_start_and_end_of_a_run_are_logged(engine, debug_messages):
    with pytest.raises(CarpriceError), record_run(engine, "import", "cars.csv"):
        raise CarpriceError("Invalid input.")

    start_message, end_message = debug_messages
    assert start_message == "Run 1 started: import cars.csv"
    assert re.fullmatch(r"Run 1 ended after [\d.]+ s: failed", end_message)
