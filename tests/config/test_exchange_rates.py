from datetime import date

import pytest

from carprice.config.exchange_rates import UserRate
from carprice.config.settings import load_settings
from carprice.core.errors import CarpriceError

FILE_SETTING = 'exchange_rates_file = "rates.csv"'


@pytest.fixture
def load_rates(tmp_path, monkeypatch):
    def write_and_load(toml, csv=None):
        (tmp_path / "carprice.toml").write_text(toml)
        if csv is not None:
            (tmp_path / "rates.csv").write_text(csv, encoding="utf-8")
        monkeypatch.setenv("CARPRICE_CONFIG", str(tmp_path / "carprice.toml"))
        return load_settings().exchange_rates

    return write_and_load


@pytest.mark.parametrize(
    ("toml", "csv"),
    [
        ('[[exchange_rate]]\nfrom = "usd"\nto = "MUR"\nrate = 46.2\ndate = 2026-04-01', None),
        (FILE_SETTING, "date,from,to,rate\n2026-04-01,USD,MUR,46.2\n2026-04-01,USD,MUR,46.2\n"),
        (FILE_SETTING, "\ufeffFrom;To;Rate;Date;Until\r\nUSD; MUR ;46,2;2026-04-01;\r\n;;;;\r\n"),
    ],
)
def test_rates_are_read_from_tables_and_files(load_rates, toml, csv):
    assert load_rates(toml, csv) == (UserRate("USD", "MUR", 46.2, date(2026, 4, 1)),)


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("2026-04-01,USD,RUPEE,46", 'rates.csv, line 2: Unknown currency "RUPEE" in "to"'),
        ("2026-04-01,USD,USD,1", "must differ"),
        *((f"2026-04-01,USD,MUR,{rate}", f'Invalid rate "{rate}"') for rate in ("0", "-4", "nan", "inf", "", "x")),
        ("2026-04-01,MUR,USD,46", "Implausible rate 46"),
        ("01/04/2026,USD,MUR,46", 'Invalid date "01/04/2026"'),
        (",USD,MUR,46", '"date" is empty'),
        ("2026-04-01,USD,MUR,46,2", "Line 2 has 5 cells, expected 4"),
        ("2026-04-01,USD,MUR,46\n2026-04-01,USD,MUR,47", "line 3: Conflicting rates"),
    ],
)
def test_invalid_row_is_an_error(load_rates, row, expected_message):
    with pytest.raises(CarpriceError, match=expected_message):
        load_rates(FILE_SETTING, f"date,from,to,rate\n{row}\n")


@pytest.mark.parametrize(
    ("toml", "csv", "expected_message"),
    [
        ('[[exchange_rate]]\nfrom = "USD"\nto = "MUR"\nrate = 0', None, "must be a number above 0"),
        ('[[exchange_rate]]\nto = "MUR"\nrate = 46', None, 'number 1 needs "from"'),
        ('[[exchange_rate]]\nfrom = 1\nto = "MUR"\nrate = 46', None, '"from" in .* must be a string'),
        (FILE_SETTING, "from,to,rate,date,until\nUSD,MUR,46,2026-04-02,2026-04-01", "must not be before"),
        (FILE_SETTING, "day,from,to,rate\n", "Invalid header"),
        (FILE_SETTING, "", "Invalid header"),
        (FILE_SETTING, None, "Cannot read exchange_rates_file"),
    ],
)
def test_invalid_table_or_file_is_an_error(load_rates, toml, csv, expected_message):
    with pytest.raises(CarpriceError, match=expected_message):
        load_rates(toml, csv)
