"""Vectorized 64-bit hashes of Arrow columns. The database stores them, so their values must never change."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Column: TypeAlias = pa.Array | pa.ChunkedArray

HASH_BATCH_SIZE = 16_384  # keeps the intermediate arrays in the CPU cache
REPETITION_SAMPLE_SIZE = 1_024
GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # the SplitMix64 increment: 2**64 divided by the golden ratio
LOW_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def hash_rows(columns: Iterable[Column]) -> np.ndarray:
    """Return an int64 hash of each row, with shape (n_rows,). It depends on the order of `columns`."""
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        hashes = hashes * GOLDEN_GAMMA + hash_column(column).view(np.uint64)
    return _mix_bits(hashes).view(np.int64)


def hash_column(column: Column) -> np.ndarray:
    """Return an int64 hash of each string or number in `column`, and 0 for null."""
    if column.null_count == len(column):
        return np.zeros(len(column), np.int64)
    if _is_repetitive_text(column):
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
        return hash_column(encoded.dictionary)[encoded.indices.to_numpy()]
    if len(column) > HASH_BATCH_SIZE:
        starts = range(0, len(column), HASH_BATCH_SIZE)
        return np.concatenate([hash_column(column.slice(start, HASH_BATCH_SIZE)) for start in starts])
    cells = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_string(cells.type):
        hashes = _hash_text(cells)
    else:
        hashes = _mix_bits(
            pc.cast(cells, pa.float64(), safe=False).fill_null(0).to_numpy().view(np.uint64) + GOLDEN_GAMMA
        )
    if cells.null_count:
        hashes *= cells.is_valid().to_numpy(zero_copy_only=False)
    return hashes.view(np.int64)


def _is_repetitive_text(column: Column) -> bool:
    """Return whether hashing each distinct value once is likely to be faster."""
    if len(column) < 2 * REPETITION_SAMPLE_SIZE or not pa.types.is_string(column.type):
        return False
    return len(column.slice(0, REPETITION_SAMPLE_SIZE).unique()) < REPETITION_SAMPLE_SIZE // 2


def _hash_text(texts: pa.Array) -> np.ndarray:
    """Return, for each string, the sum of the position-dependent hashes of its 8-byte words."""
    offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, texts.offset * 4).astype(np.intp)
    padded = bytes(texts.buffers()[2][offsets[0] : offsets[-1]]) + bytes(8)
    words_by_offset = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    lengths = np.diff(offsets)
    word_counts = lengths // 8 + 1
    ends = np.cumsum(word_counts)
    word_indices = np.arange(ends[-1]) - np.repeat(ends - word_counts, word_counts)
    words = words_by_offset[np.repeat(offsets[:-1] - offsets[0], word_counts) + 8 * word_indices]
    words[ends - 1] &= LOW_BYTE_MASKS[lengths % 8]
    words += (word_indices.view(np.uint64) + np.uint64(1)) * GOLDEN_GAMMA
    return np.add.reduceat(_mix_bits(words), ends - word_counts)


def _mix_bits(words: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 finalizer to `words` in place, and return them."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words
