"""Finds the stated fields of typed cars that cleaning could not read."""

import json
from collections.abc import Sequence
from typing import Any

from carprice.services.valuation_input import CarFields, ValuationInput

SAME_NAME_FIELDS = ("year", "price", "fuel", "transmission", "body", "drivetrain", "owners", "seller_type", "vin")
COLUMNS_BY_FIELD = {name: name for name in SAME_NAME_FIELDS} | {
    "odometer": "odometer_km",
    "engine": "engine_cc",
    "power": "power_kw",
}


def find_ignored_fields(cars: Sequence[CarFields], valuation_input: ValuationInput) -> list[dict[str, str]]:
    """Return, for each of `cars`, the text of every stated field that has no cleaned value."""
    rows = valuation_input.table.select(["line", *COLUMNS_BY_FIELD.values(), "dropped_values"]).to_pylist()
    rows_by_line = {row["line"]: row for row in rows}
    return [
        _find_car_ignored_fields(car, rows_by_line[line]) if line in rows_by_line else {}
        for car, line in zip(cars, valuation_input.lines, strict=True)
    ]


def format_ignored_notes(
    ignored_fields: Sequence[dict[str, str]], valuation_input: ValuationInput
) -> dict[int, list[str]]:
    """Return, by line, a sentence for each ignored field, except those that the input's own notes explain."""
    table = valuation_input.table
    dropped_by_line = dict(zip(table["line"].to_pylist(), table["dropped_values"].to_pylist(), strict=True))
    return {
        line: [
            f'Ignored {name} "{text}": it was not understood.'
            for name, text in ignored.items()
            if COLUMNS_BY_FIELD[name] not in json.loads(dropped_by_line[line] or "{}")
        ]
        for line, ignored in zip(valuation_input.lines, ignored_fields, strict=True)
    }


def _find_car_ignored_fields(car: CarFields, row: dict[str, Any]) -> dict[str, str]:
    return {name: text for name, column in COLUMNS_BY_FIELD.items() if (text := car.get(name)) and row[column] is None}
