"""Formats numbers and field names for reports. A number that is not finite is formatted as a dash."""

import math
from typing import Any

from carprice.core.amounts import format_distance

FIELD_LABELS = {
    "model": "Make and model",
    "trim": "Trim and title",
    "odometer_km": "Distance",
    "power_kw": "Power",
    "engine_cc": "Engine size",
    "torque_nm": "Torque",
    "torque_rpm": "Torque's rpm",
    "consumption_l_per_100km": "Consumption",
    "day": "Price date",
    "vin": "VIN",
}


def format_field_name(name: str) -> str:
    """Return the label of the column `name`. An extra column is quoted, to distinguish it from a standard field."""
    if name.startswith("extras."):
        return f"“{name.removeprefix('extras.')}”"
    return FIELD_LABELS.get(name, name.replace("_", " ").capitalize())


def format_integer(number: float) -> str:
    return _format_number(number, "z,.0f")


def format_percent(share: float, digits: int = 1) -> str:
    return _format_number(share, f",.{digits}%")


def format_signed_percent(share: float, digits: int = 1) -> str:
    sign_option = "+" if round(share, digits + 2) else "z"  # zero has no sign
    return _format_number(share, f"{sign_option}.{digits}%")


def format_year_and_odometer(car: Any, market_code: str) -> str:
    year = f"{car.year:.0f}" if math.isfinite(car.year) else None
    distance = format_distance(car.odometer_km, market_code) if math.isfinite(car.odometer_km) else None
    return ", ".join(filter(None, [year, distance]))


def format_decimal(number: float, digits: int = 3) -> str:
    return _format_number(number, f"z,.{digits}f")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_number(number: float, format_spec: str) -> str:
    return format(number, format_spec).replace("-", "−") if math.isfinite(number) else "–"
