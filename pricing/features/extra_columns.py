"""Infers the type of each column in the `extras` JSON, and extracts its features."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from carprice.core.cost_headers import parse_cost_header
from carprice.pricing.features.bag_of_words import BagOfWords, tokenize_category, tokenize_words
from carprice.pricing.input_frame import factorize_strings

FIELD_PREFIX = "extras."
MAX_COLUMNS = 30
MIN_VALUE_COUNT = 10
MAX_ORDINAL_LEVELS = 60
DESCRIPTION_TERMS_COLUMN = "description_terms"
# In a "dotted" column, a dot before three digits separates thousands. Rows of schema 0001 have such numbers.
NUMERIC_TYPES = ("number", "grade", "dotted number", "dotted grade")
SAMPLE_SIZE = 20_000

_NUMBER = re.compile(r"[^\w-]{0,2}(?:[A-Za-z]{2,3}\.? )?(-?\d[\d,.'’ ]*)[^\d]{0,12}")
_THOUSANDS = re.compile(r",(?=\d{3}(?!\d))|\.(?=\d{3}[.,]\d)|(?<=\.\d{3})\.|['’ ]")
_DOTTED_THOUSANDS = re.compile(r"[,.](?=\d{3}(?!\d))|['’ ]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./-]\d\d?[./-]\d{4}|\d\d:\d\d")
_POSTCODE = re.compile(r"post.?code|postal|zip|plz|pin.?code", re.IGNORECASE)


def parse_columns(extras: np.ndarray, names: Collection[str]) -> dict[str, np.ndarray]:
    """Return the keys `names` of each JSON object in `extras` as string columns, with "" for missing values."""
    codes, distinct = factorize_strings(extras)
    columns = {name: np.full(len(distinct), "", dtype=object) for name in names}
    interned: dict[str, str] = {}  # interns the strings, which repeat across rows
    for row, text in enumerate(distinct if names else ()):
        for name, value in _parse_json_object(text).items():
            if name in columns and value is not None:
                value = str(value).strip()
                columns[name][row] = interned.setdefault(value, value)
    return {name: column[codes] for name, column in columns.items()}


def list_column_names(extras: np.ndarray) -> list[str]:
    """Return the most frequent keys of the JSON objects in `extras`, most frequent first, except a dealer's costs."""
    value_counts = Counter(name for text in _sample_rows(extras) for name in _parse_json_object(text))
    names = (name for name in value_counts if parse_cost_header(name) is None)
    return sorted(names, key=lambda name: (-value_counts[name], name))[: 4 * MAX_COLUMNS]


def infer_column_types(extras: np.ndarray, names: list[str]) -> dict[str, str]:
    """Return the types of the first MAX_COLUMNS informative columns of `names`."""
    sample = _sample_rows(extras)
    column_types = {
        name: _infer_column_type(name, values[values != ""]) for name, values in parse_columns(sample, names).items()
    }
    return dict([(name, column_type) for name, column_type in column_types.items() if column_type][:MAX_COLUMNS])


def _sample_rows(extras: np.ndarray) -> np.ndarray:
    return extras[:: math.ceil(len(extras) / SAMPLE_SIZE)]


def _parse_json_object(text: str) -> dict[str, object]:
    return json.loads(text or "{}") or {}


def _infer_column_type(name: str, values: np.ndarray) -> str | None:
    if name == DESCRIPTION_TERMS_COLUMN:
        return "terms"
    if len(values) < MIN_VALUE_COUNT or np.mean([bool(_DATE.search(value[:30])) for value in values]) > 0.8:
        return None
    if _POSTCODE.search(name):
        return "postcode"
    distinct_count = len(set(values))
    if distinct_count > 2 and np.isfinite(parse_numbers(values, "dotted number")).mean() > 0.9:
        scale = "grade" if distinct_count <= min(MAX_ORDINAL_LEVELS, len(values) / MIN_VALUE_COUNT) else "number"
        return min((scale, f"dotted {scale}"), key=lambda column_type: _compute_log_spread(values, column_type))
    if distinct_count > 8 and np.mean([" " in value or "," in value for value in values]) > 0.3:
        return "text"
    return "category" if distinct_count < 0.8 * len(values) else None  # mostly unique values are identifiers


def _compute_log_spread(values: np.ndarray, column_type: str) -> float:
    """Return the spread of the numbers' magnitudes. The wrong meaning of a dot puts some 1,000 times off the others."""
    magnitudes = np.abs(parse_numbers(values, column_type))
    magnitudes = magnitudes[magnitudes > 0]
    return round(float(np.log(magnitudes).std()), 6) if len(magnitudes) else np.inf


def parse_numbers(values: np.ndarray, column_type: str = "number") -> np.ndarray:
    """Return `values` as floats, with NaN for any that is no number."""
    separators = _DOTTED_THOUSANDS if column_type.startswith("dotted") else _THOUSANDS
    codes, distinct = factorize_strings(values)
    return np.array([_parse_number(value, separators) for value in distinct], float)[codes]


def _parse_number(value: str, separators: re.Pattern[str]) -> float:
    match = _NUMBER.fullmatch(value)
    try:
        return float(separators.sub("", match[1]).replace(",", ".")) if match else np.nan
    except ValueError:
        return np.nan


def extract_column_features(
    name: str, column_type: str, values: np.ndarray
) -> tuple[dict[str, BagOfWords], dict[str, np.ndarray]]:
    """Return the categorical and the numeric features of one column, by field name."""
    field = FIELD_PREFIX + name
    if column_type in NUMERIC_TYPES:
        # An ordinal scale may be uneven or unordered, so it is also encoded as a category.
        bags = {field: BagOfWords.from_strings(values, tokenize_category)} if column_type.endswith("grade") else {}
        return bags, {field: parse_numbers(values, column_type)}
    if column_type == "terms":
        return {f"{field}|words": BagOfWords.from_strings(values, str.split)}, {}
    if column_type == "postcode":
        return {
            f"{field}|area": BagOfWords.from_strings(values, lambda code: [code[:end] for end in (1, 2, 3) if code])
        }, {}
    bags = {field: BagOfWords.from_strings(values, tokenize_category)}
    if column_type == "text":
        bags[f"{field}|words"] = BagOfWords.from_strings(values, tokenize_words)
    return bags, {}
