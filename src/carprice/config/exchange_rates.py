"""The user's exchange rates, from `[[exchange_rate]]` tables and the file that `exchange_rates_file` names."""

import csv
import math
from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from carprice.config.import_options import parse_date
from carprice.core.errors import CarpriceError, locate_errors

REQUIRED_COLUMNS = ("from", "to", "rate")
OPTIONAL_COLUMNS = ("date", "until")
# A rate this far outside the range of the last ten years is inverted or has a misplaced decimal separator.
MAX_RANGE_FACTOR = 30


class UserRate(NamedTuple):
    """One unit of `currency` is `rate` units of `to_currency`. Without either day, the rate applies on every day."""

    currency: str
    to_currency: str
    rate: float
    first_day: date | None = None
    last_day: date | None = None


def load_user_rates(table: Mapping[str, Any], base_directory: Path) -> tuple[UserRate, ...]:
    """Return the rates of the validated settings `table`. Raise `CarpriceError` for the first invalid one."""
    entries = [
        (f"[[exchange_rate]] number {number}", entry) for number, entry in enumerate(table.get("exchange_rate", []), 1)
    ]
    if file_name := table.get("exchange_rates_file"):
        with locate_errors(file_name):
            rows = _read_rate_file(base_directory / Path(file_name).expanduser())
            entries += [(f"{file_name}, line {line}", row) for line, row in rows]
    rates: dict[UserRate, UserRate] = {}
    for location, entry in entries:
        with locate_errors(location):
            rate = _parse_rate(entry)
            earlier = rates.setdefault(rate._replace(rate=0), rate)
            if earlier != rate:
                raise CarpriceError(
                    f"Conflicting rates from {rate.currency} to {rate.to_currency} for the same days: "
                    f"{earlier.rate} and {rate.rate}."
                )
    return tuple(rates.values())


def parse_known_currency(text: str, parameter: str) -> str:
    """Return `text` as an ISO 4217 code. Raise `CarpriceError`, which names `parameter`, if it is not one."""
    from carprice.core.markets import get_currencies

    code = text.strip().upper()
    if code not in get_currencies():
        raise CarpriceError(f'Unknown currency "{text}" in {parameter}: expected an ISO 4217 code, such as EUR.')
    return code


def _read_rate_file(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells of each row that is not blank."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines() or [""]
    except (OSError, UnicodeDecodeError) as error:
        raise CarpriceError(f"Cannot read exchange_rates_file as UTF-8 text: {error}") from None
    delimiter = max(",;\t", key=lines[0].count)
    reader = csv.reader(lines, delimiter=delimiter)
    names = [name.strip().lower() for name in next(reader)]
    if sorted(names) != sorted({*REQUIRED_COLUMNS, *set(names).intersection(OPTIONAL_COLUMNS)}):
        raise CarpriceError(f'Invalid header "{lines[0]}": expected from, to and rate, and optionally date and until.')
    for cells in reader:
        if not "".join(cells).strip():
            continue
        if len(cells) != len(names):
            raise CarpriceError(f"Line {reader.line_num} has {len(cells)} cells, expected {len(names)}.")
        row = dict(zip(names, map(str.strip, cells), strict=True))
        if delimiter == ";":  # spreadsheets use it where the decimal separator is a comma
            row["rate"] = row["rate"].replace(",", ".")
        yield reader.line_num, row


def _parse_rate(entry: Mapping[str, Any]) -> UserRate:
    currency, to_currency = (parse_known_currency(entry[key], f'"{key}"') for key in ("from", "to"))
    if currency == to_currency:
        raise CarpriceError(f'"from" and "to" must differ, got {currency} for both.')
    try:
        rate = float(entry["rate"])
    except ValueError:
        rate = math.nan
    if not 0 < rate < math.inf:
        raise CarpriceError(f'Invalid rate "{entry["rate"]}": expected a number above 0, such as 1.08.')
    _check_plausibility(currency, to_currency, rate)
    first_day, last_day = (parse_date(entry[key], key) if entry.get(key) else None for key in OPTIONAL_COLUMNS)
    if "date" in entry and not (first_day or last_day):
        raise CarpriceError('"date" is empty: expected a date in YYYY-MM-DD format.')
    if first_day and last_day and last_day < first_day:
        raise CarpriceError(f'"until" ({last_day}) must not be before "date" ({first_day}).')
    return UserRate(currency, to_currency, rate, first_day, last_day)


def _check_plausibility(currency: str, to_currency: str, rate: float) -> None:
    from carprice.core.markets import get_currencies

    from_min, from_max = get_currencies()[currency].units_per_usd
    to_min, to_max = get_currencies()[to_currency].units_per_usd
    low = to_min / from_max
    high = to_max / from_min
    if not low / MAX_RANGE_FACTOR <= rate <= high * MAX_RANGE_FACTOR:
        raise CarpriceError(
            f"Implausible rate {rate:g}: 1 {currency} has been about {low:.4g} to {high:.4g} {to_currency}. "
            'Check the order of "from" and "to".'
        )
