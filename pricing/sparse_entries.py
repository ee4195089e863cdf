"""Operations on the entries of a CSR array. SciPy's equivalents have a fixed cost that dominates for a few rows."""

from copy import copy
from functools import lru_cache

import numpy as np
from scipy import sparse

MAX_GATHERED_ROW_COUNT = 150  # above this, SciPy selects rows faster
EMPTY_MATRIX_CACHE_SIZE = 1_000


def get_entry_rows(matrix: sparse.csr_array) -> np.ndarray:
    """Return the row of each stored entry."""
    return np.arange(matrix.shape[0]).repeat(matrix.indptr[1:] - matrix.indptr[:-1])


def find_entry_rows(matrix: sparse.csr_array, entry_mask: np.ndarray) -> np.ndarray:
    """Return the row of each stored entry in `entry_mask`, which selects few of them."""
    return matrix.indptr.searchsorted(entry_mask.nonzero()[0].astype(matrix.indptr.dtype), "right") - 1


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return `counts[i]` consecutive integers from each `starts[i]`, in one array."""
    offsets = (starts - counts.cumsum() + counts).repeat(counts)
    return offsets + np.arange(len(offsets))


def build_csr(values: np.ndarray, columns: np.ndarray, row_sizes: np.ndarray, column_count: int) -> sparse.csr_array:
    """Return the matrix whose row `i` has the next `row_sizes[i]` entries of `values` and `columns`."""
    indptr = np.zeros(len(row_sizes) + 1, columns.dtype)
    indptr[1:] = row_sizes.cumsum()
    if len(row_sizes) > MAX_GATHERED_ROW_COUNT:
        return sparse.csr_array((values, columns, indptr), (len(row_sizes), column_count))
    # For a few rows, the constructor's validation takes longer than any operation on the matrix.
    matrix = copy(_get_empty_matrix(len(row_sizes), column_count))
    matrix.data, matrix.indices, matrix.indptr = values, columns, indptr
    return matrix


@lru_cache(EMPTY_MATRIX_CACHE_SIZE)
def _get_empty_matrix(row_count: int, column_count: int) -> sparse.csr_array:
    return sparse.csr_array((row_count, column_count))


def select_entries(matrix: sparse.csr_array, entry_mask: np.ndarray) -> sparse.csr_array:
    """Return `matrix` with only the stored entries in `entry_mask`."""
    row_sizes = np.bincount(get_entry_rows(matrix)[entry_mask], minlength=matrix.shape[0])
    return build_csr(matrix.data[entry_mask], matrix.indices[entry_mask], row_sizes, matrix.shape[1])


def gather_rows(matrix: sparse.csr_array, rows: np.ndarray | slice) -> sparse.csr_array:
    """Return the `rows` of `matrix`, given as indices or a slice. Only those rows' entries are read."""
    row_count, column_count = matrix.shape
    rows = np.arange(*rows.indices(row_count)) if isinstance(rows, slice) else rows % row_count
    starts = matrix.indptr[rows]
    counts = matrix.indptr[rows + 1] - starts
    entries = concatenate_ranges(starts, counts)
    return build_csr(matrix.data[entries], matrix.indices[entries], counts, column_count)


def take_rows(matrix: sparse.csr_array, rows: np.ndarray | slice) -> sparse.csr_array:
    """Return `matrix[rows]`."""
    if isinstance(rows, slice):
        is_small = len(range(*rows.indices(matrix.shape[0]))) <= MAX_GATHERED_ROW_COUNT
    else:
        is_small = isinstance(rows, np.ndarray) and rows.dtype.kind == "i" and len(rows) <= MAX_GATHERED_ROW_COUNT
    return gather_rows(matrix, rows) if is_small else matrix[rows]


def take_dense_columns(matrix: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    """Return the distinct `columns` of `matrix`, which has no duplicate entries, as a dense array."""
    targets = np.zeros(matrix.shape[1], np.int16)  # 0 for a column that is not selected
    targets[columns] = np.arange(1, len(columns) + 1)
    entry_targets = targets[matrix.indices]
    entries = entry_targets.nonzero()[0]
    dense = np.zeros((matrix.shape[0], len(columns)), matrix.dtype)
    dense[get_entry_rows(matrix)[entries], entry_targets[entries] - 1] = matrix.data[entries]
    return dense


def compact_indices(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `indices` in ascending order, and the position of each in those, without sorting."""
    is_used = np.zeros(indices.max(initial=0) + 1, bool)
    is_used[indices] = True
    distinct = is_used.nonzero()[0].astype(indices.dtype)
    positions = np.empty(len(is_used), np.int32)
    positions[distinct] = np.arange(len(distinct))
    return distinct, positions[indices]


def find_sorted(sorted_values: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `values` that occur in `sorted_values`, and their indices in `sorted_values`."""
    indices = sorted_values.searchsorted(values)
    in_range = (indices < len(sorted_values)).nonzero()[0]
    found = in_range[sorted_values[indices[in_range]] == values[in_range]]
    return found, indices[found]
