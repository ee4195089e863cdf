"""Validates vehicle identification numbers (ISO 3779) a column at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.parsing.text_column import get_string_buffers, to_bool_mask

_VIN_LENGTH = 17
_VIN_PATTERN = rf"^[A-HJ-NPR-Z0-9]{{{_VIN_LENGTH}}}$"
# Sites and dealers write these where they have no VIN, or to mask its serial number.
_PLACEHOLDER_PATTERN = r"^\d+$|^[A-Z]+$|0{6}$|X{5}|1{8}|9{8}|12345678"
_CHECK_DIGIT_INDEX = 8
_CHECK_DIGITS = np.frombuffer(b"0123456789X", np.uint8)
_POSITION_WEIGHTS = np.array([8, 7, 6, 5, 4, 3, 2, 10, 0, 9, 8, 7, 6, 5, 4, 3, 2], np.int16)
_CHARACTER_VALUES = bytes.maketrans(
    b"0123456789ABCDEFGHJKLMNPRSTUVWXYZ", bytes(map(int, "012345678912345678123457923456789"))
)


def normalize_vins(cells: pa.Array) -> pa.Array:
    """Return each cell's VIN in uppercase, or null if it is invalid. Only North American VINs need a check digit."""
    vins = pc.ascii_upper(cells)
    data, _ = get_string_buffers(vins)
    if b" " in data or b"-" in data:
        vins = pc.replace_substring_regex(vins, "[ -]", "")
    is_placeholder = to_bool_mask(pc.match_substring_regex(vins, _PLACEHOLDER_PATTERN))
    is_valid = to_bool_mask(pc.match_substring_regex(vins, _VIN_PATTERN)) & ~is_placeholder
    data, _ = get_string_buffers(vins.filter(is_valid))
    characters = np.frombuffer(data, np.uint8).reshape(-1, _VIN_LENGTH)
    values = np.frombuffer(data.translate(_CHARACTER_VALUES), np.uint8).reshape(-1, _VIN_LENGTH)
    expected_digits = _CHECK_DIGITS[values @ _POSITION_WEIGHTS % len(_CHECK_DIGITS)]
    check_digits = characters[:, _CHECK_DIGIT_INDEX]
    is_north_american = (characters[:, 0] >= ord("1")) & (characters[:, 0] <= ord("5"))
    needs_check_digit = is_north_american & (check_digits != ord("Z"))
    is_valid[is_valid] = (check_digits == expected_digits) | ~needs_check_digit
    return pc.if_else(is_valid, vins, pa.scalar(None, pa.string()))
