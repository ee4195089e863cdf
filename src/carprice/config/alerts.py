"""The `[alerts]` table of carprice.toml."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from carprice.core.errors import CarpriceError

AREA_KEYS = ("near", "radius_km")


@dataclass(frozen=True)
class CarFilter:
    """One `[[alerts.cars]]` table.

    A key of `conditions` is one of AREA_KEYS, a column of `listings`, or a column with `min_` or `max_`.
    """

    name: str
    conditions: dict[str, str | float]


@dataclass(frozen=True)
class AlertSettings:
    urls: tuple[str, ...] = field(default=(), repr=False)  # Apprise URLs, which contain passwords
    notify_on_failure: bool = True
    filters: tuple[CarFilter, ...] = ()


def parse_alerts(table: Mapping[str, Any]) -> AlertSettings:
    """Convert an `[alerts]` table that has passed `validate_settings_file`."""
    urls = [table["to"]] if isinstance(table["to"], str) else table["to"]
    return AlertSettings(
        urls=tuple(urls),
        notify_on_failure=table.get("failed_night", True),
        filters=tuple(map(_parse_car_filter, table.get("cars", []))),
    )


def _parse_car_filter(table: Mapping[str, Any]) -> CarFilter:
    conditions = dict(table)
    name = conditions.pop("name")
    if conditions.keys() & AREA_KEYS and not conditions.keys() >= {*AREA_KEYS, "market"}:
        raise CarpriceError(f'The alert filter "{name}" must have all of near, radius_km and market for a radius.')
    return CarFilter(name, conditions)
