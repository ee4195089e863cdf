"""Parses dates and times in common formats into Unix timestamps."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from carprice.ingest.parsing.lexicon import fold_text, get_lexicon
from carprice.ingest.parsing.text_column import DigitMasks, TextColumn

SECONDS_PER_DAY = 86_400
_SPREADSHEET_EPOCH_SERIAL = 25_569
_MIN_TIMESTAMP = 315_532_800  # 1980: an earlier date is a placeholder, such as 1970-01-01
_MAX_DATE_CHARACTERS = 80

# These patterns match digit masks, in which each digit is a 9.
_TIME = re.compile(
    r"(?<!9)(?P<hour>99?):(?P<minute>99)(?::(?P<second>99)(?:[.,]9+)?)? ?(?P<meridiem>[ap]\.?m\b)?"
    r" ?(?:z|gmt|utc)? ?(?:(?P<sign>[+-])(?P<zone_hour>99):?(?P<zone_minute>99)?)?"
)
_NUMERIC_DATES = [
    re.compile(pattern)
    for pattern in (
        r"(?<!9)(?P<year>9999) ?[-/.年년] ?(?P<month>99?)(?: ?[-/.月월] ?(?P<day>99?))?(?!9)",
        r"(?<!9)(?P<first_number>99?)[-/.] ?(?P<second_number>99?)[-/.] ?(?P<year>9999|99)(?!9)",
        r"^(?P<month>99?)[-/.](?P<year>9999)$",
        r"^(?P<year>9999)(?P<month>99)(?P<day>99)(?:[t_ ]?(?P<hour>99)(?P<minute>99)(?P<second>99)z?)?(?:\.9)?$",
        r"^(?P<epoch>9{10})(?:999|9{6}|9{9}|\.9+)?$",
        r"^(?P<serial>9{5})(?:\.9+)?$",
    )
]


@dataclass
class _DateFormat:
    """The components of one digit mask: `spans` of digits as (start, length), and `constants` from its words."""

    spans: dict[str, tuple[int, int]] = field(default_factory=dict)
    constants: dict[str, float] = field(default_factory=dict)


@lru_cache(maxsize=20_000)
def _infer_format(mask: str) -> _DateFormat:
    mask = fold_text(mask[:_MAX_DATE_CHARACTERS])
    date_text = mask
    date_format = _DateFormat()

    def add_span(name: str, start: int, end: int) -> None:
        date_format.spans[name] = mask.count("9", 0, start), end - start

    def add_group_spans(match: re.Match[str]) -> None:
        for name, digits in match.groupdict().items():
            if digits and digits[0] == "9":
                add_span(name, *match.span(name))

    if time := _TIME.search(mask):
        add_group_spans(time)
        date_format.constants["zone_sign"] = -1 if time["sign"] == "-" else 1
        date_format.constants["meridiem"] = {"a": 1, "p": 2}.get((time["meridiem"] or " ")[0], 0)
        date_text = mask[: time.start()] + " " * len(time[0]) + mask[time.end() :]
    runs = list(re.finditer("9+", date_text))
    words = date_text.replace("9", " ")
    if date := next(filter(None, (pattern.search(date_text) for pattern in _NUMERIC_DATES)), None):
        add_group_spans(date)
    elif (months := get_lexicon("month").find_all(words)) and runs:
        # Spanish and French Tuesdays are also "mar".
        date_format.constants["month"] = int(months[-1] if months[0] == "3" else months[0])
        for run in runs[:2]:
            component = "year" if len(run[0]) == 4 or "day" in date_format.spans else "day"
            add_span(component, run.start(), min(run.end(), run.start() + 4))
    elif days := get_lexicon("days_ago").find_first(words):
        date_format.constants["ago"] = int(days) * SECONDS_PER_DAY
    elif (span := get_lexicon("span").find_first(words)) and len(runs) == 1 and len(runs[0][0]) < 5:
        add_span("count", *runs[0].span())
        date_format.constants |= {"ago": 0, "span": int(span)}
    else:
        return _DateFormat()
    return date_format


class DateColumn:
    """The date components of each cell in a column."""

    def __init__(self, column: TextColumn) -> None:
        self._index = column.index
        self._digit_masks = DigitMasks(column.values)
        self._formats = [_infer_format(mask) for mask in self._digit_masks.masks]

    def _get_component(self, name: str, default: float = 0) -> np.ndarray:
        """Return the component `name` of each distinct cell, of shape (n_values,), or `default` if it has none."""
        constant = np.array([date_format.constants.get(name, default) for date_format in self._formats], float)[
            self._digit_masks.index
        ]
        spans = [date_format.spans.get(name, (0, 0)) for date_format in self._formats]
        if not any(length for _, length in spans):
            return constant
        is_present = np.array([length > 0 for _, length in spans])[self._digit_masks.index]
        return np.where(is_present, self._digit_masks.extract_numbers(spans), constant)

    def infer_order(self) -> str | None:
        """Return "dmy" or "mdy" if the cells determine it, "unclear" if it matters and they do not, or else None."""
        first_number = self._get_component("first_number")
        second_number = self._get_component("second_number")
        day_first_count = np.sum(first_number > 12)
        month_first_count = np.sum(second_number > 12)
        if day_first_count or month_first_count:
            return "dmy" if day_first_count >= month_first_count else "mdy"
        return "unclear" if np.any(first_number != second_number) else None

    def find_evidence_rows(self, latest: float) -> list[int]:
        """Return the indices of rows that show the day and month order, and of the newest date until `latest`."""
        order_masks = [(self._get_component(name) > 12)[self._index] for name in ("first_number", "second_number")]
        rows = [int(order_mask.argmax()) for order_mask in order_masks if order_mask.any()]
        for order in ("dmy", "mdy") if self.infer_order() else ("dmy",):
            seconds = self.to_timestamps(order, np.nan)
            rows.append(int(np.where(seconds <= latest, seconds, 0).argmax()))
        return rows

    def to_timestamps(self, order: str, today: float | np.ndarray) -> np.ndarray:
        """Return each row's timestamp or NaN, of shape (n_rows,). `order` is "dmy" or "mdy".

        Relative dates and dates without a year count back from `today`, a timestamp or an array of shape (n_rows,).
        """
        first_number = self._get_component("first_number")
        second_number = self._get_component("second_number")
        day_first = np.where(order == "dmy", second_number <= 12, first_number > 12)
        month = np.where(
            first_number > 0, np.where(day_first, second_number, first_number), self._get_component("month")
        )
        day = np.where(
            first_number > 0, np.where(day_first, first_number, second_number), self._get_component("day", default=1)
        )
        year = self._get_component("year", default=np.nan)
        year = np.where(year < 100, year + np.where(year < 70, 2000, 1900), year)
        time = self._get_time_of_day()
        timestamp = compute_midnight(year, month, day) + time
        for name, unit_seconds, start in (("epoch", 1, 0), ("serial", SECONDS_PER_DAY, _SPREADSHEET_EPOCH_SERIAL)):
            timestamp = np.fmax(timestamp, (self._get_component(name, default=np.nan) - start) * unit_seconds)
        ago = self._get_component("ago", default=np.nan) + self._get_component("count") * self._get_component("span")
        timestamp = np.fmax(timestamp[self._index], (today - ago[self._index]) // SECONDS_PER_DAY * SECONDS_PER_DAY)
        yearless = np.isnan(year) & (month > 0)
        if yearless.any():
            month = np.where(yearless, month, 0)[self._index]
            day = day[self._index]
            time = time[self._index]
            this_year = compute_year(today)
            recent = compute_midnight(this_year, month, day)
            timestamp = np.fmax(
                timestamp,
                np.where(recent <= today + SECONDS_PER_DAY, recent, compute_midnight(this_year - 1, month, day)) + time,
            )
        return np.where(timestamp >= _MIN_TIMESTAMP, timestamp, np.nan)

    def _get_time_of_day(self) -> np.ndarray:
        hour = self._get_component("hour")
        meridiem = self._get_component("meridiem")  # 1 for am, 2 for pm, 0 for a 24-hour clock
        hour = np.where(meridiem > 0, hour % 12 + 12 * (meridiem - 1), hour)
        zone = self._get_component("zone_sign") * (
            self._get_component("zone_hour") * 3600 + self._get_component("zone_minute") * 60
        )
        return hour * 3600 + self._get_component("minute") * 60 + self._get_component("second") - zone


def compute_midnight(year: np.ndarray | float, month: np.ndarray | float, day: np.ndarray | float) -> np.ndarray:
    """Return the timestamp of each date's start in UTC, or NaN for an invalid date. The arguments are broadcast."""
    year, month, day = np.broadcast_arrays(year, month, day)
    is_valid = np.isfinite(year) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(is_valid, (year - 1970) * 12 + month - 1, 0).astype("int64")
    first, next_first = (
        np.asarray(month_index).astype("datetime64[M]").astype("datetime64[D]").astype(float)
        for month_index in (months, months + 1)
    )
    return np.where(is_valid & (first + day <= next_first), (first + day - 1) * SECONDS_PER_DAY, np.nan)


def compute_year(seconds: np.ndarray | float) -> np.ndarray:
    """Return the year of each timestamp in `seconds`."""
    # Exact from 1901 to 2099, where every fourth year is a leap year.
    return np.floor((np.asarray(seconds) // SECONDS_PER_DAY + 0.5) / 365.25) + 1970
