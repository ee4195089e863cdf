"""Property tests: formatted values parse back to themselves, and no text makes a parser raise."""

import json
import math
import re
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carprice.config.import_options import ImportOptions
from carprice.core.markets import get_market, get_markets
from carprice.core.units import KM_PER_UNIT
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.parsing import quantities
from carprice.ingest.parsing.dates import DateColumn
from carprice.ingest.parsing.numbers import parse_amounts
from carprice.ingest.parsing.prices import parse_price
from carprice.ingest.parsing.text_column import TextColumn, normalize_cell
from carprice.ingest.records import Records
from carprice.ingest.schema_inference.column_mapping import get_field_names

property_settings = settings(max_examples=200)
any_market = st.sampled_from(["US", "DE", "IN", "CH", "SE", "BR", "JP"]).map(get_market)
CELL_FRAGMENTS = [
    *"0123456789" * 3,
    *".,.,'-/ :+e()@",
    "km",
    "k",
    " lakh",
    "€",
    "$",
    "万",
    "hp",
    "cc",
    "²",
    "٣",
    "\0",
    "mai",
    "ß",
]
generated_cells = st.lists(st.sampled_from(CELL_FRAGMENTS), max_size=14).map("".join)


def format_indian(number):
    return re.sub(r"(\d)(?=(\d\d)+\d$)", r"\1,", str(number))


def make_group_formatter(separator):
    return lambda number: f"{number:,}".replace(",", separator)


number_formatters = st.sampled_from(
    [str, format_indian, *map(make_group_formatter, [",", ".", " ", "\xa0", "\u202f", "'", "’"])]
)


@property_settings
@given(
    st.integers(1, 10**10),
    number_formatters,
    st.sampled_from(["{}", "€{}", "{} EUR", "CHF {}.–", "{},- €"]),
    any_market,
)
def test_integer_price_round_trips_in_any_market(number, format_number, template, conventions):
    assert parse_price(normalize_cell(template.format(format_number(number))), conventions).value == number


@property_settings
@given(st.integers(100, 10**9), st.sampled_from([",.", ".,", " ,", "'."]), any_market)
def test_price_with_cents_round_trips(cents, separators, conventions):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", separators))
    assert parse_price(text, conventions).value == pytest.approx(cents / 100)


@property_settings
@given(st.integers(1, 9999), st.sampled_from([("k", 1e3), (" lakh", 1e5), (" Crore", 1e7), ("万", 1e4)]), any_market)
def test_scale_words_multiply(hundredths, scale, conventions):
    assert parse_price(f"{hundredths / 100:g}{scale[0]}", conventions).value == pytest.approx(
        hundredths / 100 * scale[1]
    )


@property_settings
@given(
    st.integers(0, 999_999),
    number_formatters,
    st.sampled_from([("km", 1), ("kms", 1), ("miles", 1.609344)]),
    any_market,
)
def test_distance_round_trips(number, format_number, unit, conventions):
    amount = quantities.parse_distance(normalize_cell(f"{format_number(number)} {unit[0]}"), conventions)
    assert amount.value * KM_PER_UNIT[amount.unit] == pytest.approx(number * unit[1])


@property_settings
@given(st.floats(30, 700), st.sampled_from([("kW", 1), ("PS", 1.35962), ("CV", 1.35962), ("bhp", 1.34102)]), any_market)
def test_power_is_the_same_in_any_unit(kw, unit, conventions):
    assert quantities.parse_power(f"{kw * unit[1]:.1f} {unit[0]}", conventions) == pytest.approx(kw, abs=0.11)


@property_settings
@given(st.floats(3, 25), any_market)
def test_consumption_is_the_same_in_any_unit(liters, conventions):
    texts = [f"{liters:.2f} l/100 km", f"{100 / liters:.2f} kmpl", f"{235.215 / liters:.2f} US mpg"]
    assert [quantities.parse_consumption(text, conventions) for text in texts] == pytest.approx([liters] * 3, rel=0.003)


@property_settings
@given(st.integers(6, 80), st.floats(50, 800), any_market)
def test_engine_size_and_torque_are_the_same_in_any_unit(tenths, nm, conventions):
    sizes = [f"{tenths / 10} L", f"{tenths * 100} cc", f"{tenths * 100:,} cm3", str(tenths / 10).replace(".", ",")]
    assert {quantities.parse_engine(text, conventions) for text in sizes} == {tenths * 100}
    torques = [f"{nm:.1f}Nm", f"{nm / 9.80665:.2f} kgm", f"{nm / 1.35582:.1f} lb-ft"]
    assert [quantities.parse_torque(text, conventions) for text in torques] == pytest.approx([nm] * 3, abs=0.15)


@property_settings
@given(st.lists(generated_cells, min_size=1, max_size=8), any_market, st.sampled_from([None, ".", ","]))
def test_parsing_by_digit_mask_equals_parsing_each_cell(cells, conventions, decimal):
    column = TextColumn.from_cells(pa.array(cells))
    for parser in (parse_price, quantities.parse_distance):

        def parse(text, parser=parser):
            return parser(text, conventions, decimal=decimal)

        expected_values = [parse(text).value if text else math.nan for text in column.to_arrow().to_pylist()]
        assert parse_amounts(column, parse).values.tolist() == pytest.approx(
            expected_values, abs=1e-6, rel=1e-9, nan_ok=True
        )


@property_settings
@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)),
    st.sampled_from(["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p", "%a, %d %B %Y %H:%M:%S GMT"]),
)
def test_timestamp_round_trips(timestamp, date_format):
    [seconds] = DateColumn(TextColumn.from_cells(pa.array([timestamp.strftime(date_format)]))).to_timestamps(
        "dmy", today=math.nan
    )
    assert seconds == timestamp.replace(microsecond=0, tzinfo=UTC).timestamp()


@settings(property_settings, max_examples=120)
@given(
    st.lists(
        st.dictionaries(st.sampled_from([*get_field_names(), "colour"]), generated_cells | st.text(max_size=12)),
        max_size=4,
    ),
    st.sampled_from(sorted(get_markets())),
)
def test_every_record_becomes_a_car_or_a_reject(rows, code):
    cleaned = Cleaner(ImportOptions(market=code)).clean(Records.from_fields(rows))
    lines = [*cleaned.cars["line"].to_pylist(), *(reject.line for reject in cleaned.rejects)]
    assert sorted(lines) == list(range(1, len(rows) + 1))
    for text in cleaned.cars["extras"].drop_null().to_pylist() + cleaned.cars["dropped_values"].drop_null().to_pylist():
        assert "\0" not in "".join(json.loads(text).values())
