"""The Arrow type of each PostgreSQL type that COPY transfers."""

from enum import IntEnum

import pyarrow as pa

YEAR_2000_MICROSECONDS = 946_684_800_000_000  # the epoch of a binary timestamp


class TypeOid(IntEnum):
    """The OIDs of built-in types, which are the same on every server."""

    BOOLEAN = 16
    BYTEA = 17
    BIGINT = 20
    SMALLINT = 21
    INTEGER = 23
    TEXT = 25
    REAL = 700
    DOUBLE = 701
    INTEGER_ARRAY = 1007
    TEXT_ARRAY = 1009
    BIGINT_ARRAY = 1016
    DOUBLE_ARRAY = 1022
    DATE = 1082
    TIMESTAMPTZ = 1184
    TIMESTAMPTZ_ARRAY = 1185
    NUMERIC = 1700
    JSONB = 3802


# The types that Arrow's CSV reader can parse from PostgreSQL's text output.
CSV_ARROW_TYPES: dict[int, pa.DataType] = {
    TypeOid.BOOLEAN: pa.bool_(),
    TypeOid.SMALLINT: pa.int16(),
    TypeOid.INTEGER: pa.int32(),
    TypeOid.BIGINT: pa.int64(),
    TypeOid.REAL: pa.float32(),
    TypeOid.DOUBLE: pa.float64(),
    TypeOid.NUMERIC: pa.float64(),
    TypeOid.DATE: pa.date32(),
    TypeOid.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
    TypeOid.TEXT: pa.string(),
    TypeOid.JSONB: pa.string(),
}
ARROW_TYPES: dict[int, pa.DataType] = CSV_ARROW_TYPES | {
    TypeOid.BYTEA: pa.binary(),
    TypeOid.TEXT_ARRAY: pa.list_(pa.string()),
    TypeOid.INTEGER_ARRAY: pa.list_(pa.int32()),
    TypeOid.BIGINT_ARRAY: pa.list_(pa.int64()),
    TypeOid.DOUBLE_ARRAY: pa.list_(pa.float64()),
}
