import json

import numpy as np
import pytest

from carprice.pricing.features.extra_columns import infer_column_types, parse_numbers


def infer_types(name, values):
    return infer_column_types(np.array([json.dumps({name: str(text)}) for text in values], object), [name])


@pytest.mark.parametrize(
    ("name", "values", "expected_type"),
    [
        ("doors", [2, 4, 5] * 10, "grade"),
        ("weight", range(1_000, 1_030), "number"),
        ("length", ["4.255", "4.3", "3.995", "4"] * 3, "number"),
        ("load", ["20.500", "950", "1.200", "800"] * 3, "dotted number"),
        ("description_terms", ["sunroof new_tires"] * 30, "terms"),
        ("postalcode", range(10_000, 10_030), "postcode"),
        ("colour", ["red", "blue"] * 15, "category"),
        ("options", [f"sunroof, pack {n}" for n in range(30)], "text"),
        ("stock", [f"A{n}X{n}" for n in range(30)], None),
        ("updated", [f"2025-01-{n + 1:02}" for n in range(30)], None),
    ],
)
def test_column_type_is_inferred_from_the_values(name, values, expected_type):
    assert infer_types(name, values).get(name) == expected_type


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4.5", 4.5),
        ("4,5", 4.5),
        ("4.255", 4.255),
        ("1.250.000", 1_250_000),
        ("$1,299", 1299),
        ("1.299,50 €", 1299.5),
        ("CHF 12’500", 12_500),
        ("-300", -300),
        ("n/a", np.nan),
    ],
)
def test_numbers_are_parsed_in_local_formats(text, expected):
    assert parse_numbers(np.array([text], object))[0] == pytest.approx(expected, nan_ok=True)
