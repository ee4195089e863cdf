"""Encodes Arrow tables in PostgreSQL's binary COPY format with pgpq, after casting them to the columns' types."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pgpq import ArrowToPostgresBinaryEncoder
from pgpq.encoders import StringEncoderBuilder
from pgpq.schema import Jsonb

from carprice.db.arrow_types import ARROW_TYPES, YEAR_2000_MICROSECONDS, TypeOid

ENCODE_BATCH_SIZE = 16_384

# A binary `numeric` is a header of four 16-bit words, followed by its digits in base 10,000.
NUMERIC_BASE = 10_000
NUMERIC_HEADER_WORDS = 4
NUMERIC_INTEGER_DIGITS = 4
NUMERIC_NEGATIVE_SIGN = 0x4000


def encode_table(rows: pa.Table, type_oids: Mapping[str, int]) -> list[bytes]:
    """Return the non-empty chunks of a COPY stream of `rows`. `type_oids` has the target type of each column."""
    columns = {name: _cast_column(rows[name], type_oids[name]) for name in rows.column_names}
    table = pa.table(columns)
    field_encoders = {
        field.name: (
            StringEncoderBuilder.new_with_output(field, Jsonb())
            if type_oids[field.name] == TypeOid.JSONB
            else ArrowToPostgresBinaryEncoder.infer_encoder(field)
        )
        for field in table.schema
    }
    encoder = ArrowToPostgresBinaryEncoder.new_with_encoders(table.schema, field_encoders)
    chunks = [encoder.write_header()]
    chunks += map(encoder.write_batch, table.to_batches(ENCODE_BATCH_SIZE))
    chunks.append(encoder.finish())
    # pgpq returns b"" while it buffers a small batch, and the driver would read that as the end of the stream.
    return [chunk for chunk in chunks if chunk]


def _cast_column(column: pa.ChunkedArray, type_oid: int) -> pa.Array | pa.ChunkedArray:
    """Cast `column` to the Arrow type that pgpq encodes as `type_oid`, without the values that cannot be stored."""
    if type_oid == TypeOid.TIMESTAMPTZ_ARRAY:
        return _encode_timestamp_arrays(column.combine_chunks())
    arrow_type = ARROW_TYPES[type_oid]
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    if column.null_count == len(column):
        return pa.nulls(len(column), arrow_type)
    if type_oid == TypeOid.TEXT_ARRAY and pa.types.is_string(column.type):
        # An array literal as `read_table` returns it. Its elements must need no quotes.
        column = pc.split_pattern(pc.ascii_trim(column, "{}"), ",")
    column = column.cast(arrow_type)
    if type_oid == TypeOid.NUMERIC:
        return _encode_numeric(column.combine_chunks())
    if pa.types.is_string(arrow_type) and _contains_nul(column):
        return pc.replace_substring(column, "\0", "")
    return column


def _contains_nul(column: pa.ChunkedArray) -> bool:
    data_buffers = (chunk.buffers()[2] for chunk in column.chunks)
    return any(b"\0" in buffer.to_pybytes() for buffer in data_buffers if buffer)


def _encode_timestamp_arrays(column: pa.FixedSizeListArray) -> pa.FixedSizeBinaryArray:
    """Return the binary `timestamptz[]` of each list, which must have no null. pgpq would write a `timestamp[]`."""
    size = column.type.list_size
    arrays = np.empty(len(column), [("header", ">i4", 5), ("elements", [("length", ">i4"), ("value", ">i8")], size)])
    # The dimension count, whether an element is NULL, the element type, the length and the first subscript.
    arrays["header"] = (1, 0, TypeOid.TIMESTAMPTZ, size, 1)
    arrays["elements"]["length"] = arrays["elements"]["value"].itemsize
    microseconds = column.flatten().cast(pa.int64()).to_numpy()
    arrays["elements"]["value"] = microseconds.reshape(-1, size) - YEAR_2000_MICROSECONDS
    return pa.Array.from_buffers(pa.binary(arrays.itemsize), len(column), [None, pa.py_buffer(arrays.view(np.uint8))])


def _encode_numeric(column: pa.DoubleArray) -> pa.FixedSizeBinaryArray:
    """Return the binary `numeric` of each amount, rounded to four decimals, for pgpq to write as opaque bytes.

    Each value gets a display scale of 0, 2 or 4, as it needs. pgpq's decimal encoder has one scale for a whole
    column, which would show the price 12995 as 12995.0000.
    """
    amounts = column.fill_null(0).to_numpy()
    fractional_parts, integer_parts = np.modf(np.abs(amounts).round(4))
    fraction_digits = np.rint(fractional_parts * NUMERIC_BASE).astype(np.int64)
    digit_count = NUMERIC_INTEGER_DIGITS + 1

    words = np.empty((len(amounts), NUMERIC_HEADER_WORDS + digit_count), ">i2")
    words[:, 0] = digit_count
    words[:, 1] = NUMERIC_INTEGER_DIGITS - 1  # the exponent of the first digit
    words[:, 2] = np.where(amounts < 0, NUMERIC_NEGATIVE_SIGN, 0)
    words[:, 3] = np.select([fraction_digits == 0, fraction_digits % 100 == 0], [0, 2], default=4)
    quotients = integer_parts.astype(np.int64)
    for index in reversed(range(NUMERIC_INTEGER_DIGITS)):
        quotients, words[:, NUMERIC_HEADER_WORDS + index] = np.divmod(quotients, NUMERIC_BASE)
    words[:, -1] = fraction_digits

    validity = column.is_valid().buffers()[1]
    return pa.Array.from_buffers(pa.binary(words[0].nbytes), len(amounts), [validity, pa.py_buffer(words)])
