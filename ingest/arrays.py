"""NumPy and Arrow helpers shared by matching and loading. All arrays are one-dimensional."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.hashing import Column


def cast_to_int64(column: Column) -> np.ndarray:
    """Convert integers, booleans or timestamps (in microseconds) to int64, with 0 for null."""
    return pc.cast(column, pa.int64()).fill_null(0).to_numpy()


def get_presence_mask(column: Column) -> np.ndarray:
    """Return a mask of the non-null values."""
    return column.is_valid().to_numpy(zero_copy_only=False)


def factorize_column(column: Column) -> np.ndarray:
    """Encode the distinct values as 1, 2, ... in order of first occurrence, and null as 0."""
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return pc.dictionary_encode(values).indices.fill_null(-1).to_numpy() + 1


def is_first_occurrence(values: np.ndarray) -> np.ndarray:
    """Return a mask of the first occurrence of each distinct value."""
    highest_code = np.maximum.accumulate(factorize_column(pa.array(values)))
    return np.diff(highest_code, prepend=0) > 0


def is_run_start(*columns: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that differ from the previous row in any column. It includes the first row."""
    is_changed = np.arange(len(columns[0])) == 0
    for column in columns:
        is_changed[1:] |= column[1:] != column[:-1]
    return is_changed


def find_first_indices(values: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the index of each value's first occurrence in `candidates`, or -1."""
    return pc.index_in(pa.array(values), pa.array(candidates)).fill_null(-1).to_numpy()
