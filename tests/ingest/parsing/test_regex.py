import random
import re

import pyarrow as pa
import pytest

from carprice.ingest.parsing import regex
from carprice.ingest.parsing.addresses import compile_address_pattern
from carprice.ingest.readers.classifieds.field_extraction import get_price_pattern
from carprice.ingest.readers.classifieds.patterns import get_pattern

WORDS = [
    "golf",
    "2016",
    "1.4",
    "12,500",
    "9900",
    "€",
    "$",
    "eur",
    "km",
    "obo",
    "vb",
    "12",
    "Main",
    "Street",
    "st",
    "Hauptstr.",
    "rue",
    "de",
    "auto",
    "manual",
    ",",
    "-",
    "/-",
    "ü",
]


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (regex.match_regex, [r"(?i)\bпробег|\d$"]),
        (regex.extract_regex, [r"(?P<value>\d+) ?(?:km|км)"]),
        (regex.replace_regex, [r"(\d+) (?:km|км)", r";\1"]),
    ],
)
def test_short_array_has_the_result_of_a_long_one(function, arguments):
    cells = ["ПРОБЕГ 120 км", None, "", "90 km, 80 km", "٣", "golf 7\n"]

    long_result = function(pa.array(cells * regex.MAX_SHORT_ARRAY_LENGTH), *arguments)

    assert function(pa.array(cells), *arguments).equals(long_result[: len(cells)])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"(?<![a-z(])km(?!(?:s|h)\))", "(?:)km(?:)"),
        (r"\d+(?= ?(?<!x)obo)|(?=\d{4})\d+", r"\d+(?: ?(?:)obo)|(?:)\d+"),
        (r"(?:a(?=b)|c)b", "(?:a(?:)|c)b"),
        (r"[\u0370-\u052f\s]", r"[\x{0370}-\x{052f}\t-\r\x1c-\x20]"),
    ],
)
def test_lookarounds_are_removed(pattern, expected):
    assert regex.remove_lookarounds(pattern) == f"(?m){expected}"


@pytest.mark.parametrize(
    "pattern",
    [get_price_pattern().pattern, compile_address_pattern().pattern, get_pattern("phrases", "transmission")],
    ids=["price", "address", "transmission"],
)
def test_prefilter_changes_no_match(pattern):
    generator = random.Random(0)
    texts = [" ".join(generator.choices(WORDS, k=6)) for _ in range(2_000)]
    prefiltered = regex.PrefilteredPattern(pattern)

    expected = [[match.span() for match in re.finditer(pattern, text)] for text in texts]

    assert [[match.span() for match in prefiltered.finditer(text)] for text in texts] == expected
    assert any(expected)
