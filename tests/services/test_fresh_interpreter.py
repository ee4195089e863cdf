"""A command imports only what it needs. Other tests fork it with every module loaded, which hides a missing import."""

import pytest

from tests.conftest import CommandLine
from tests.support.dealer_imports import generate_ads, write_stock
from tests.support.forking_popen import FRESH_INTERPRETER_VARIABLE

CAMRY = "2020 Toyota Camry LE, 40,000 miles"


@pytest.mark.parametrize(
    "arguments",
    [
        ["value", CAMRY, "--comparables", 3, "--months", 12],
        ["appraise", CAMRY],
        ["depreciation", "Toyota Camry"],
        ["export", "deals", "deals.parquet", "--overwrite"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_output_equals_that_of_a_forked_command(read_only_cli, arguments):
    expected = read_only_cli(*arguments)
    read_only_cli.env[FRESH_INTERPRETER_VARIABLE] = "1"

    completed = read_only_cli(*arguments)

    assert completed.stdout
    assert (completed.stdout, completed.stderr) == (expected.stdout, expected.stderr)


def test_output_is_utf8_in_an_ascii_locale(settings, tmp_path):
    command_line = CommandLine(tmp_path, settings, fresh_interpreter=True)
    command_line.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    assert command_line("sql", "SELECT chr(352) || 'koda' AS make", "--format", "csv").stdout == "make\nŠkoda\n"


def test_file_is_imported(settings, query, tmp_path):
    path = write_stock(tmp_path / "stock.csv", generate_ads(10))

    CommandLine(tmp_path, settings, fresh_interpreter=True)("import", path, "--market", "US")

    assert query("SELECT count(*) FROM ads") == [{"count": 10}]
