"""Turns the `schedule` setting into an APScheduler trigger."""

import re
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger

from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError

WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun")  # by cron's numbers; APScheduler's 0 is Monday
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
# Intervals count from a fixed timestamp, so that every scheduler agrees on when a run is due.
EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


class WallClockTrigger(CronTrigger):
    """A cron trigger that fires once when daylight saving time ends and its local time occurs twice."""

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        run_time: datetime | None = super().get_next_fire_time(previous_fire_time, now)
        while run_time and run_time.fold:
            run_time = super().get_next_fire_time(None, run_time.astimezone(UTC) + timedelta(seconds=1))
        return run_time


def build_trigger(settings: Settings) -> BaseTrigger:
    """Return the trigger for `settings.schedule`: a time of day, an interval or a cron expression."""
    try:
        trigger = _parse_schedule(settings.schedule.strip().lower(), settings.timezone)
    except KeyError:
        raise CarpriceError(
            f'Invalid timezone "{settings.timezone}": expected a time zone such as "Europe/Berlin".'
        ) from None
    except ValueError:
        trigger = None
    if trigger is None or trigger.get_next_fire_time(None, datetime.now(UTC)) is None:
        raise CarpriceError(
            f'Invalid schedule "{settings.schedule}": expected a time ("02:30"), an interval ("every 6h") '
            'or a cron line with days of the month or of the week, not both ("30 2 * * 1-5").'
        )
    return trigger


def get_next_run_time(trigger: BaseTrigger, after: datetime) -> datetime:
    run_time: datetime = trigger.get_next_fire_time(None, after.astimezone(UTC) + timedelta(milliseconds=1))
    return run_time.astimezone(UTC)


def get_longest_interval(trigger: BaseTrigger, now: datetime) -> timedelta:
    """Return the longest interval between two runs, so that a weekday schedule is not overdue on Sunday."""
    times = [get_next_run_time(trigger, now)]
    while len(times) < 3 or (times[-1] - times[0] < timedelta(days=8) and len(times) < 1000):
        times.append(get_next_run_time(trigger, times[-1]))
    return max(later - earlier for earlier, later in pairwise(times))


def _parse_schedule(schedule: str, timezone: str | None) -> BaseTrigger:
    if interval := re.fullmatch(r"every +([1-9]\d*) *(s|m|h|d|(?:second|minute|hour|day)s?)", schedule):
        return IntervalTrigger(
            seconds=int(interval[1]) * UNIT_SECONDS[interval[2][0]], start_date=EPOCH, timezone=timezone
        )
    line = re.sub(r"^(\d\d?):(\d\d)$", r"\2 \1 * * *", schedule)
    minute, hour, day, month, weekday = line.split()
    if day != "*" and weekday != "*":  # cron matches either field, APScheduler requires both
        raise ValueError(schedule)
    return WallClockTrigger(
        minute=minute, hour=hour, day=day, month=month, day_of_week=_convert_weekdays(weekday), timezone=timezone
    )


def _convert_weekdays(field: str) -> str:
    """Convert cron's day-of-week field to the names that APScheduler reads."""
    names: list[str] = []
    for part in field.split(","):
        span, _, step = part.replace("*", "0-6").partition("/")
        ends = [int(end) if end.isdigit() else WEEKDAYS.index(end) for end in span.split("-")]
        last = 7 if ends[-1] == 0 < ends[0] else ends[-1]
        names += WEEKDAYS[ends[0] : last + 1 : int(step or 1)]
    return ",".join(names)
