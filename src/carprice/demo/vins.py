"""Generates synthetic VINs with valid North American check digits."""

import numpy as np
import pyarrow as pa

from carprice.ingest.parsing.vin import normalize_vins

_LETTERS = np.frombuffer(b"ABCDEFGHJKLMNPRSTUVW", np.uint8)
_YEAR_CODES = np.frombuffer(b"ABCDEFGHJKLMNPRSTVWXY123456789", np.uint8)  # from 1980, and again from 2010
_SERIAL_NUMBER_COUNT = 900_000
_CHECK_DIGIT_INDEX = 8


def generate_vins(trim_indices: np.ndarray, years: np.ndarray, car_ids: np.ndarray) -> np.ndarray:
    """Return a VIN per car, unique among 18 million `car_ids`. The arguments and the result have shape (n_cars,).

    As in a real VIN, the first eight characters identify the trim.
    """
    characters = np.empty((len(car_ids), 17), np.uint8)
    characters[:, 0] = ord("1")
    characters[:, 1:8] = _LETTERS[(trim_indices[:, None] * 7_654_321 // 20 ** np.arange(7)) % 20]
    characters[:, 9] = _YEAR_CODES[(years - 1980) % 30]
    characters[:, 10] = _LETTERS[car_ids // _SERIAL_NUMBER_COUNT % 20]
    # Permute the serial numbers, so that consecutive cars do not get consecutive ones.
    serial_numbers = 100_000 + car_ids * 611_953 % _SERIAL_NUMBER_COUNT
    characters[:, 11:] = ord("0") + serial_numbers[:, None] // 10 ** np.arange(5, -1, -1) % 10
    # Try each check digit against the validator, so that the checksum is implemented only once.
    pending_indices = np.arange(len(car_ids))
    for digit in b"0123456789X":
        characters[pending_indices, _CHECK_DIGIT_INDEX] = digit
        is_valid = normalize_vins(_decode_vins(characters[pending_indices])).is_valid()
        pending_indices = pending_indices[~is_valid.to_numpy(zero_copy_only=False)]
    return _decode_vins(characters).to_numpy(zero_copy_only=False)


def _decode_vins(characters: np.ndarray) -> pa.Array:
    """Convert ASCII codes of shape (n_cars, 17) to strings."""
    return pa.array(characters.view("S17").ravel(), pa.binary()).cast(pa.string())
