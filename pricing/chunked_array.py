"""Read-only arrays whose rows are read in chunks on first use, so that one valuation reads little of a model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse

from carprice.pricing.sparse_entries import gather_rows


class ChunkedArray(NDArrayOperatorsMixin):
    """A stand-in for an array. Row indexing and `searchsorted` read only the chunks that they need.

    Any other use reads the whole array. It is thread-safe if `read_chunk` is.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        chunk_row_count: int,
        first_values: np.ndarray,
        read_chunk: Callable[[int], np.ndarray],
    ) -> None:
        """`first_values` (n_chunks,) holds the first element of each chunk, and has the array's dtype."""
        self.shape = shape
        self.dtype = first_values.dtype
        self._chunk_row_count = chunk_row_count
        self._first_values = first_values
        self._read_chunk = read_chunk
        self._buffer = np.empty(shape, self.dtype)  # the pages of unread chunks take no memory
        self._is_read = np.zeros(len(first_values), bool)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._read_all(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = [np.asarray(value) if isinstance(value, ChunkedArray) else value for value in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._read_all(), name)

    def __getitem__(self, index: Any) -> Any:
        if not self._is_read.all():
            rows = index[0] if isinstance(index, tuple) else index
            rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
            if rows.dtype.kind != "i":
                return self._read_all()[index]
            self._read_chunks(np.where(rows < 0, rows + len(self), rows).ravel() // self._chunk_row_count)
        return self._buffer[index]

    def searchsorted(self, values: Any, side: Any = "left", sorter: None = None) -> np.ndarray:
        """Return the insertion indices of `values` in this ascending array. `np.searchsorted` calls this method."""
        values = np.asarray(values)
        chunk_indices = np.maximum(self._first_values.searchsorted(values, side) - 1, 0)
        self._read_chunks(chunk_indices.ravel())
        indices = np.array(chunk_indices * self._chunk_row_count)
        for chunk_index in set(chunk_indices.ravel().tolist()):
            in_chunk = chunk_indices == chunk_index
            indices[in_chunk] += self._get_chunk(chunk_index).searchsorted(values[in_chunk], side)
        return indices

    def _read_all(self) -> np.ndarray:
        self._read_chunks(np.arange(len(self._is_read)))
        return self._buffer

    def _read_chunks(self, chunk_indices: np.ndarray) -> None:
        """Fill the buffer with those of `chunk_indices` that it lacks. They may repeat."""
        is_needed = np.zeros(len(self._is_read), bool)
        is_needed[chunk_indices] = True
        for chunk_index in (is_needed & ~self._is_read).nonzero()[0].tolist():
            self._get_chunk(chunk_index)[:] = self._read_chunk(chunk_index)
            self._is_read[chunk_index] = True

    def _get_chunk(self, chunk_index: int) -> np.ndarray:
        return self._buffer[chunk_index * self._chunk_row_count :][: self._chunk_row_count]


class ChunkedSparseArray:
    """A stand-in for a CSR array whose parts may be chunked. It supports only the selection of rows."""

    def __init__(self, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: tuple[int, int]) -> None:
        self.data = data
        self.indices = indices
        self.indptr = indptr
        self.shape = shape

    def __getitem__(self, rows: np.ndarray | slice) -> sparse.csr_array:
        return gather_rows(self, rows)
