from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from carprice.config.schedule import build_trigger, get_longest_interval, get_next_run_time
from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError

BERLIN = ZoneInfo("Europe/Berlin")


def make_trigger(schedule, timezone="Europe/Berlin"):
    return build_trigger(Settings(Path(), schedule=schedule, timezone=timezone))


def list_run_times(schedule, after, count):
    times = [datetime.fromisoformat(after).replace(tzinfo=BERLIN)]
    for _ in range(count):
        times.append(get_next_run_time(make_trigger(schedule), times[-1]))
    return [f"{time.astimezone(BERLIN):%a %H:%M}" for time in times[1:]]


@pytest.mark.parametrize(
    ("schedule", "after", "expected"),
    [
        ("02:30", "2024-06-01", ["Sat 02:30", "Sun 02:30"]),
        ("02:30", "2024-10-26", ["Sat 02:30", "Sun 02:30", "Mon 02:30"]),  # the clocks go back
        ("02:30", "2024-03-30", ["Sat 02:30", "Sun 03:30", "Mon 02:30"]),  # and forward
        ("0 4 * * 0", "2024-06-01", ["Sun 04:00", "Sun 04:00"]),
        ("0 4 * * 1-5", "2024-06-06", ["Thu 04:00", "Fri 04:00", "Mon 04:00"]),
        ("0 4 * * SAT-SUN", "2024-06-06", ["Sat 04:00", "Sun 04:00", "Sat 04:00"]),
        ("every 6h", "2024-06-01", ["Sat 02:00", "Sat 08:00"]),
    ],
)
def test_run_times_follow_cron_semantics(schedule, after, expected):
    assert list_run_times(schedule, after, len(expected)) == expected


def test_longest_interval_spans_the_weekend():
    tuesday = datetime(2024, 6, 4, tzinfo=UTC)
    assert get_longest_interval(make_trigger("0 4 * * 1-5"), tuesday) == timedelta(days=3)
    assert get_longest_interval(make_trigger("every 90 minutes"), tuesday) == timedelta(minutes=90)


@pytest.mark.parametrize("schedule", ["nightly", "25:00", "every 0h", "0 4 1 * 1", "0 4 * * 9", "0 4 30 2 *"])
def test_invalid_schedule_is_rejected(schedule):
    with pytest.raises(CarpriceError, match="Invalid schedule"):
        make_trigger(schedule)


def test_unknown_time_zone_is_rejected():
    with pytest.raises(CarpriceError, match="Invalid timezone"):
        make_trigger("02:30", "Mars/Olympus")
