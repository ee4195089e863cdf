"""Validates carprice.toml with pydantic, and reports the first error in one line."""

import json
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from carprice.config.file_schema import NESTED_TABLES, SettingsFile, TomlTable
from carprice.core.errors import CarpriceError

# A URL or a libpq connection string can contain a password or a token, even under the wrong key.
POSSIBLE_SECRET = re.compile(r"://|[@=]")


def validate_settings_file(table: dict[str, Any]) -> None:
    """Raise `CarpriceError` if `table`, the parsed file, has an unknown key, a missing key or an invalid value."""
    try:
        SettingsFile.model_validate(table)
    except ValidationError as validation_error:
        # A misspelled required key is both unknown and missing. Only the first of the two suggests the spelling.
        error = min(validation_error.errors(), key=lambda error: error["type"] == "missing")
        raise CarpriceError(_format_error(error)) from None  # pydantic's message repeats the input


def _format_error(error: Mapping[str, Any]) -> str:
    model, table_label, key = _resolve_location(error["loc"])
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    if error["type"] == "missing":
        return f'{table_label} needs "{key}".'
    if error["type"] == "extra_forbidden":
        suggestions = get_close_matches(key, fields, n=1) or fields
        return f'{table_label} has no setting "{key}". Use {", ".join(suggestions)}.'
    constraint = fields[key].description
    return f'"{key}" in {table_label} must be {constraint}, got {_format_value(error["input"])}.'


def _resolve_location(location: Sequence[str | int]) -> tuple[type[TomlTable], str, str]:
    """Return the model and the label of the innermost table in pydantic's error `location`, and the key in it."""
    model: type[TomlTable] = SettingsFile
    table_label = "the top level"
    key = dotted_name = str(location[0])
    array_index = None
    for segment in location[1:]:
        if dotted_name not in NESTED_TABLES:
            break  # the remaining segments are inside the key's value
        if isinstance(segment, int):
            array_index = segment
            continue
        model = NESTED_TABLES[dotted_name]
        table_label = f"[{dotted_name}]" if array_index is None else f"[[{dotted_name}]] number {array_index + 1}"
        key = segment
        dotted_name += f".{key}"
    return model, table_label, key


def _format_value(value: object) -> str:
    """Return `value` in TOML notation, or only its type if it could contain a password."""
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list):
        return f"an array of length {len(value)}"
    if isinstance(value, str) and POSSIBLE_SECRET.search(value):
        return "a string"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False)
    return str(value)
