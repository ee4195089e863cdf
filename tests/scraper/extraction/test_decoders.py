"""Properties of the state decoders: they invert their encoders, and raise only ExtractionError on any input."""

import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from carprice.scraper.extraction import ExtractionError
from carprice.scraper.extraction.state.flat_arrays import decode_flat_array
from carprice.scraper.extraction.state.graphs import FlightGraph
from carprice.scraper.extraction.state.javascript import LiteralParser
from tests.scraper.extraction.test_state import ENCODINGS, encode_devalue
from tests.support.generic_pages import extract

SCALARS = st.none() | st.booleans() | st.integers(-(10**12), 10**12) | st.text(max_size=8)
KEYS = st.text("abé \"'\\", max_size=4)
VALUES = st.recursive(
    SCALARS, lambda values: st.lists(values, max_size=4) | st.dictionaries(KEYS, values, max_size=4), max_leaves=12
)
FRAGMENTS = st.sampled_from(
    [*"[]{}\"',:$\\\n<>0", "null", '"$a0"', '"$4:0:props"', '{"__ref":"ROOT_QUERY"}', "1e999", "function("]
)


def encode_javascript(value):
    if isinstance(value, list):
        return f"[{''.join(f'{encode_javascript(item)},' for item in value)}]"
    if isinstance(value, dict):
        return (
            "{ "
            + "/* , */,".join(f"{encode_javascript(key)} : {encode_javascript(item)}" for key, item in value.items())
            + "}"
        )
    if isinstance(value, str):
        return "'" + json.dumps(value)[1:-1].replace("'", "\\'") + "'"
    return {True: "!0", False: "!1"}[value] if isinstance(value, bool) else "void 0" if value is None else str(value)


@given(VALUES)
def test_literal_parser_inverts_javascript(value):
    assert LiteralParser(encode_javascript(value)).parse_at(0) == value


@given(VALUES)
def test_function_arguments_are_substituted(value):
    code = f"(function(a,b){{b.key=a;return {{first:a,second:b}}}}({encode_javascript(value)},{{}}))"
    assert LiteralParser(code).parse_at(0) == {"first": value, "second": {"key": value}}


@given(VALUES, st.booleans())
def test_flat_array_decoder_inverts_devalue_and_turbo_stream(value, indexed_keys):
    slots = []
    encode_devalue(value, slots, indexed_keys=indexed_keys)
    assert decode_flat_array(slots) == value


@given(st.text("aé😀\n:0", max_size=20), st.lists(st.integers()))
def test_flight_text_row_is_delimited_by_its_byte_length(text, numbers):
    graph = FlightGraph(f"1:T{len(text.encode()):x},{text}2:{json.dumps(numbers)}\n")
    assert (graph.resolve("$1"), graph.resolve("$2")) == (text, numbers)


@settings(max_examples=150)
@given(
    st.sampled_from(sorted(ENCODINGS)), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), FRAGMENTS), max_size=3)
)
def test_corrupted_page_raises_no_other_error(encoding, edits):
    text = ENCODINGS[encoding]
    layout = extract(text).layout
    for position, length, fragment in edits:
        start = int(position * len(text))
        text = text[:start] + fragment + text[start + length :]
    with suppress(ExtractionError):
        extraction = extract(text, layout)
        assert extraction is None or all(isinstance(value, str) for ad in extraction.page.ads for value in ad.values())
