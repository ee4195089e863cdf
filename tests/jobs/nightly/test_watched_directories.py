import tomllib

import pytest

from carprice.core.errors import OptionHint
from carprice.jobs.nightly.watched_directories import format_settings_hint


@pytest.mark.parametrize(
    ("hint", "expected_settings"),
    [
        (OptionHint("market", "GB"), {"market": "GB"}),
        (OptionHint("map", 'Ask="net"=price:thousand EUR'), {"map": {'Ask="net"': "price:thousand EUR"}}),
    ],
)
def test_hint_example_is_valid_toml(hint, expected_settings):
    example = format_settings_hint(hint).partition("for example ")[2].removesuffix(".")
    assert tomllib.loads(example) == expected_settings


def test_failure_names_the_settings_key_and_no_flag(carprice, configure, export_directory):
    (export_directory / "stock.csv").write_text("make,year,price\nFord,2018,9500\n")
    configure('[[folder]]\npath = "exports"\n')
    process = carprice.start("run")
    output = "".join(process.communicate())
    assert process.returncode != 0
    assert 'in the [[folder]] table of carprice.toml, for example market = "GB".' in output
    assert "Set --market" not in output
