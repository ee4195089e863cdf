import csv
import io
import subprocess
import sys

import pytest


def test_rows_are_printed_as_json_csv_or_table(carprice):
    query = """SELECT 12500::numeric AS price, 1.5 AS share, NULL AS "trim", '100% Škoda' AS title, true AS own,
        '{"a": 1}'::jsonb AS extras, DATE '2024-02-29' AS day, 'NaN'::float8 AS odd, 7 AS price;"""

    assert carprice.sql(query) == [
        {"price": 12500, "share": 1.5, "trim": None, "title": "100% Škoda", "own": True, "extras": {"a": 1}}
        | {"day": "2024-02-29", "odd": None, "price_2": 7}
    ]
    header, row = csv.reader(io.StringIO(carprice("sql", query, "--format", "csv").stdout))
    assert header[:3] == ["price", "share", "trim"]
    assert row[:7] == ["12500", "1.5", "", "100% Škoda", "true", '{"a": 1}', "2024-02-29"]
    assert carprice("sql", "SELECT 'Golf' AS model, 7 AS cars").stdout == "model  cars\n-----  ----\nGolf      7\n"


def test_empty_result_prints_header_or_empty_list(carprice):
    assert carprice("sql", "SELECT make FROM listings", "--format", "csv").stdout == "make\n"
    assert carprice.sql("SELECT make FROM listings") == []


def test_formulas_and_control_characters_are_escaped(carprice):
    query = r"SELECT '=1+1' AS a, '@x' AS b, '-2+cmd' AS c, '-1' AS d, -3 AS e, E'\x1b[2J' AS f"

    assert carprice("sql", query, "--format", "csv").stdout.splitlines()[1].startswith("'=1+1,'@x,'-2+cmd,-1,-3,")
    assert "\x1b" not in carprice("sql", query).stdout


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM runs",
        "COMMIT; DELETE FROM runs",
        "SET TRANSACTION READ WRITE; DELETE FROM runs RETURNING 1",
        "WITH gone AS (DELETE FROM runs RETURNING 1) SELECT * FROM gone",
        "EXPLAIN ANALYZE DELETE FROM runs",
        "DO $$ BEGIN DELETE FROM runs; END $$",
        "SELECT setval('runs_run_id_seq', 50)",
    ],
)
def test_write_statements_are_rejected(carprice, query, statement):
    query("INSERT INTO runs (kind) VALUES ('import')")

    assert "read-only" in carprice.run_expecting_error("sql", statement)

    assert query("SELECT count(*), max(last_value) FROM runs, runs_run_id_seq") == [{"count": 1, "max": 1}]


def test_invalid_query_or_option_is_reported_in_one_line(carprice):
    assert '"nowhere" does not exist' in carprice.run_expecting_error("sql", "SELECT * FROM nowhere")
    assert "--format" in carprice.run_expecting_error("sql", "SELECT 1", "--format", "xml")


@pytest.mark.parametrize("arguments", [["--help"], ["sql", "SELECT 1"], ["status"]])
def test_light_commands_import_no_heavy_library(carprice, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "carprice", *arguments]
    completed = subprocess.run(
        command, env=carprice.env, cwd=carprice.directory, capture_output=True, text=True, check=True
    )

    imported_modules = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert "typer" in imported_modules
    assert not imported_modules & {"lightgbm", "sklearn", "scipy", "pandas", "numpy", "scrapy", "alembic"}
