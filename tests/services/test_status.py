from dataclasses import replace
from datetime import timedelta

import pytest

from carprice.config.import_options import ImportOptions
from carprice.config.searches import Search
from carprice.core.errors import CarpriceError
from carprice.core.urls import get_host
from carprice.jobs.accept_run import accept_run
from carprice.jobs.import_file import import_file
from carprice.services.status import read_sources, read_status
from tests.support.dealer_imports import DAY, generate_ads, import_ads, write_stock

SEARCH = Search("https://cars.example/vans", name="Vans")
INSERT_RUN_SQL = """
    INSERT INTO runs (kind, subject, status, message, started_at, finished_at)
    SELECT %s, %s, %s, 'The message.', at, at FROM (SELECT now() - %s * interval '1 hour' AS at) AS time"""


@pytest.fixture
def get_status(engine, settings):
    def read(*searches):
        with engine.connect() as connection:
            return read_status(connection, replace(settings, searches=searches), read_sources(connection))

    return read


@pytest.mark.parametrize(
    ("runs", "expected_state"),
    [
        ([], "waiting"),
        ([("Vans", "failed", 1)], "failed"),
        ([("Vans", "ok", 25), ("Vans", "failed", 1)], "failed"),
        ([("Vans", "failed", 25), ("Vans", "ok", 1)], "healthy"),
        ([("Vans", "ok", 25), (get_host(SEARCH.url), "failed", 1)], "failed"),  # a timeout
        ([(get_host(SEARCH.url), "failed", 25), ("Vans", "ok", 1)], "healthy"),
        ([("Vans", "ok", 25), ("Vans", "running", 1)], "interrupted"),  # no process holds its lock
        ([("Vans", "incomplete", 25), ("Vans", "incomplete", 1)], "incomplete"),
        ([("Vans", "ok", 60)], "overdue"),
    ],
)
def test_step_state_follows_its_last_run(get_status, query, runs, expected_state):
    for run in runs:
        query(INSERT_RUN_SQL, "crawl", *run)

    status = get_status(SEARCH)

    [step] = status.steps
    assert step["state"] == expected_state
    assert bool(step["next_step"]) == (expected_state != "healthy")
    is_problem = expected_state not in ("healthy", "waiting")
    assert [problem["state"] for problem in status.problems] == [expected_state] * is_problem
    assert ("never completed" in (step["last_message"] or "")) == (expected_state == "incomplete")


def test_failure_that_only_the_nightly_run_recorded_is_a_problem(get_status, query):
    query(INSERT_RUN_SQL, "night", None, "failed", 1)

    assert [(problem["kind"], problem["message"]) for problem in get_status().problems] == [("night", "The message.")]


def test_snapshot_is_a_problem_until_it_is_accepted(get_status, engine, tmp_path):
    ads = generate_ads(60)
    import_ads(engine, tmp_path, ads, snapshot=True)
    run_id = import_ads(engine, tmp_path, ads[:5], as_of=DAY + timedelta(days=1), snapshot=True).run_id

    [problem] = get_status().problems
    assert problem["message"].startswith("55 ads are missing")
    assert problem["next_step"].endswith(f"carprice accept {run_id}")
    accept_run(engine, run_id)
    assert get_status().problems == []


def test_failed_import_is_a_problem_until_the_file_is_imported(get_status, engine, tmp_path):
    path = tmp_path / "stock.csv"
    path.write_text("colour,size\nred,3\n")
    with pytest.raises(CarpriceError):
        import_file(engine, path, ImportOptions(market="US"))
    import_ads(engine, tmp_path, generate_ads(5))

    assert [(problem["subject"], problem["state"]) for problem in get_status().problems] == [(str(path), "failed")]
    import_file(engine, write_stock(path, generate_ads(5, first=10)), ImportOptions(market="US"))
    assert get_status().problems == []
