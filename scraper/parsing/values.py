"""Extracts text values from a page's embedded data, whose structure and types cannot be trusted."""

import json
import re
from contextlib import suppress
from typing import Any

import chompjs

from carprice.scraper.items import Ad

# The cleaner reads a bare 12.500 as twelve and a half, which no page means as a price or a distance.
DOTTED_THOUSANDS_PATTERN = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")
BARE_NUMBER_PATTERN = re.compile(r"\d[\d\s.,'’]*")
# JSON can hold half of a surrogate pair, which UTF-8 cannot encode.
UNPAIRED_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
MAX_VALUE_LENGTH = 2000
MAX_COUNT_DIGITS = 9


def parse_json(text: Any) -> Any:
    """Return the value of the JSON `text`, or None if it is invalid."""
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(text, strict=False)
    return None


def parse_script_object(text: str) -> Any:
    """Return the first JSON or JavaScript object literal in `text`, or None."""
    with suppress(ValueError, RecursionError):
        return chompjs.parse_js_object(text, loader_kwargs={"strict": False})
    return None


def get_nested(data: Any, *path: str) -> Any:
    """Return the value at the keys `path` in nested dictionaries, or None."""
    for key in path:
        if not isinstance(data, dict):
            return None
        data = data.get(key)
    return data


def get_dict(data: Any, *path: str) -> dict[str, Any]:
    """Return the dictionary at the keys `path`, or an empty one."""
    value = get_nested(data, *path)
    return value if isinstance(value, dict) else {}


def get_dicts(data: Any) -> list[dict[str, Any]]:
    """Return the dictionaries in `data`, which is a list or a single value."""
    elements = data if isinstance(data, list) else [data]
    return [element for element in elements if isinstance(element, dict)]


def parse_count(value: Any) -> int | None:
    """Return the integer that the digits of `value` form, ignoring all other characters."""
    digits = re.sub(r"\D", "", normalize_text(value) or "")
    return int(digits) if 0 < len(digits) <= MAX_COUNT_DIGITS else None


def normalize_text(value: Any) -> str | None:
    """Return a scalar `value` as text with collapsed whitespace, or None if it is empty or not a scalar."""
    if isinstance(value, str):
        if value.isalnum():
            return value[:MAX_VALUE_LENGTH]
        text = value[:MAX_VALUE_LENGTH].replace("\0", "")
        if not text.isascii():
            text = UNPAIRED_SURROGATE_PATTERN.sub("\N{REPLACEMENT CHARACTER}", text)
        return " ".join(text.split()) or None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, (int, float)):
        return str(value).removesuffix(".0")
    return None


def append_unit(amount: Any, unit: str | None) -> str | None:
    """Return `amount` as text, followed by `unit` if it is a bare number."""
    text = normalize_text(amount)
    return f"{text} {unit}" if text and unit and BARE_NUMBER_PATTERN.fullmatch(text) else text


def join_text(*values: Any) -> str | None:
    """Return the non-empty `values`, separated by spaces."""
    return " ".join(filter(None, map(normalize_text, values))) or None


def build_ad(**fields: Any) -> Ad:
    """Return the non-empty `fields` as normalized text."""
    ad = {name: text for name, value in fields.items() if value is not None and (text := normalize_text(value))}
    for name in ("price", "odometer"):
        if name in ad and DOTTED_THOUSANDS_PATTERN.fullmatch(ad[name]):
            ad[name] = ad[name].replace(".", "")
    return ad
