import json
import math
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from carprice.db.bulk_copy import copy_rows, read_table
from carprice.db.engine import open_database


@pytest.fixture(scope="module")
def connection(settings_factory):
    engine = open_database(settings_factory())
    with engine.connect() as connection:
        yield connection
    engine.dispose()


def copy_and_read(connection, sql_type, column):
    connection.exec_driver_sql(f"CREATE TEMPORARY TABLE target (value {sql_type})")
    try:
        copy_rows(connection, "target", pa.table({"value": column}))
        values = connection.exec_driver_sql("SELECT value FROM target").scalars()
        return [bytes(value) if isinstance(value, memoryview) else value for value in values]
    finally:
        connection.rollback()


@pytest.mark.parametrize(
    ("sql_type", "values"),
    [
        ("boolean", [True, False]),
        ("smallint", [-32_768, 2018]),
        ("integer", [0, 2**31 - 1]),
        ("bigint", [-(2**63), 2**53 + 1]),
        ("real", [0.5, -110.25]),
        ("double precision", [0.1, 1e300]),
        ("date", [date(1969, 12, 31), date(2024, 2, 29)]),
        ("timestamptz", [datetime(1999, 1, 2, 3, 4, 5, 6, UTC), datetime(2024, 2, 29, tzinfo=UTC)]),
        ("text", ["", 'Škoda "RS"\\N,\n']),
        ("jsonb", ['{"colour": "grün"}', "[]"]),
        ("bytea", [b"", b"\0\xff"]),
        ("numeric", [12995.5, -0.25]),
        ("bigint[]", [[], [1, None, -(2**40)]]),
        ("double precision[]", [[0.5], [1.0, 2.0]]),
    ],
)
@pytest.mark.parametrize("null_count", [0, 1])
def test_values_round_trip(connection, sql_type, values, null_count):
    values = values + [None] * null_count
    column = pa.array(values[:1] + values).slice(1)  # with an offset into its buffers

    stored_values = copy_and_read(connection, sql_type, column)

    if sql_type == "jsonb":
        values = [value and json.loads(value) for value in values]
    assert stored_values == values
    assert copy_and_read(connection, sql_type, pa.nulls(2)) == [None, None]


@pytest.mark.parametrize(
    ("sql_type", "column", "expected_values"),
    [
        ("real", pa.array([math.nan, math.inf, 1.5]), [None, None, 1.5]),
        ("numeric", pa.array([math.nan, 7.0]), [None, 7]),
        ("numeric", pa.chunked_array([[1, None], [3]]), [1, None, 3]),
        ("smallint", pa.array([2018.0, math.nan]), [2018, None]),
        ("text", pa.array([math.nan]), [None]),
        ("text", pa.array(["a\0b"], pa.large_string()), ["ab"]),
        ("text", pa.array(["a", None, "a"]).dictionary_encode(), ["a", None, "a"]),
        ("bigint[]", pa.array([[1, 2]], pa.list_(pa.int32())), [[1, 2]]),
        ("integer", pa.array(range(40_000)), list(range(40_000))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_values_are_converted_to_the_column_type(connection, sql_type, column, expected_values):
    assert copy_and_read(connection, sql_type, column) == expected_values


def test_out_of_range_integer_is_an_error(connection):
    with pytest.raises(pa.ArrowInvalid):
        copy_and_read(connection, "smallint", pa.array([40_000]))


def test_numeric_has_only_the_decimals_that_it_needs(connection):
    prices = ["0", "1", "10000", "12995.50", "0.07", "-3.1416", "99999999999999", "19999.99"]

    stored_prices = copy_and_read(connection, "numeric", pa.array(map(float, prices)))

    assert list(map(str, stored_prices)) == prices


@pytest.mark.parametrize(
    ("sql", "parameters", "expected"),
    [
        ("SELECT :name || '%' AS value", {"name": "it's :x %s"}, "it's :x %s%"),
        ("SELECT (7 % 4)::int AS value", None, 3),
        ("SELECT cardinality(CAST(:ids AS bigint[])) + :n + :n AS value", {"ids": "{1,2}", "n": 1, "unused": 0}, 4),
    ],
)
def test_read_table_binds_named_parameters(connection, sql, parameters, expected):
    assert read_table(connection, sql, parameters).to_pylist() == [{"value": expected}]
