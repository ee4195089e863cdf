"""Decodes a row of PostgreSQL arrays in the binary COPY format into NumPy arrays."""

import struct
from collections.abc import Iterator

import numpy as np

from carprice.db.arrow_types import YEAR_2000_MICROSECONDS, TypeOid

FILE_HEADER_BYTES = 19
FIELD_COUNT = struct.Struct(">h")
FIELD_LENGTH = struct.Struct(">i")  # -1 for NULL
ARRAY_HEADER = struct.Struct(">iii")  # the dimension count, whether an element is NULL, and the elements' type OID
DIMENSION_BYTES = 8
ELEMENT_DTYPES = {TypeOid.BOOLEAN: "?", TypeOid.INTEGER: ">i4", TypeOid.BIGINT: ">i8", TypeOid.TIMESTAMPTZ: ">i8"}


def decode_array_row(content: memoryview) -> Iterator[np.ndarray | None]:
    """Yield each array of the single row in `content` in one dimension, or None for NULL."""
    [field_count] = FIELD_COUNT.unpack_from(content, FILE_HEADER_BYTES)
    end = FILE_HEADER_BYTES + FIELD_COUNT.size
    for _ in range(field_count):
        [length] = FIELD_LENGTH.unpack_from(content, end)
        start = end + FIELD_LENGTH.size
        end = start + max(length, 0)
        yield _decode_array(content[start:end]) if length > 0 else None


def _decode_array(content: memoryview) -> np.ndarray:
    dimension_count, has_null, type_oid = ARRAY_HEADER.unpack_from(content)
    if has_null:
        raise ValueError("An array must have no NULL element.")
    dtype = np.dtype([("length", ">i4"), ("value", ELEMENT_DTYPES[type_oid])])
    elements = np.frombuffer(content, dtype, offset=ARRAY_HEADER.size + dimension_count * DIMENSION_BYTES)
    values = elements["value"].astype(dtype["value"].newbyteorder("="))
    return values + YEAR_2000_MICROSECONDS if type_oid == TypeOid.TIMESTAMPTZ else values
