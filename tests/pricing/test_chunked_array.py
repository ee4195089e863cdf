import numpy as np
import pytest

from carprice.pricing.chunked_array import ChunkedArray

CHUNK_ROW_COUNT = 7
TABLE = np.random.default_rng(0).random((30, 3, 2))
ASCENDING = np.sort(np.random.default_rng(0).integers(0, 6, 30)) * 2


def split_array(values):
    """Return `values` as a ChunkedArray, and the list of the chunks that it has read."""
    read_chunks = []

    def read_chunk(index):
        read_chunks.append(index)
        return values[index * CHUNK_ROW_COUNT :][:CHUNK_ROW_COUNT]

    first_values = values.reshape(len(values), -1)[::CHUNK_ROW_COUNT, 0]
    return ChunkedArray(values.shape, CHUNK_ROW_COUNT, first_values, read_chunk), read_chunks


@pytest.mark.parametrize(
    ("index", "expected_chunks"),
    [
        (8, [1]),
        (-1, [4]),
        (slice(6, 9), [0, 1]),
        (slice(5, 5), []),
        (np.array([29, 0, 29, -30]), [0, 4]),
        (np.zeros(0, int), []),
        ((np.array([1, 15]), slice(None), np.array([1, 0])), [0, 2]),
        ((np.array([[1, 2], [22, -1]]), np.array([[2], [0]])), [0, 3, 4]),
        (np.arange(30) == 3, [0, 1, 2, 3, 4]),
        ((..., 1), [0, 1, 2, 3, 4]),
    ],
)
def test_indexing_matches_numpy_and_reads_only_its_chunks(index, expected_chunks):
    array, read_chunks = split_array(TABLE)
    for _ in range(2):
        np.testing.assert_array_equal(array[index], TABLE[index], strict=True)
    assert read_chunks == expected_chunks


@pytest.mark.parametrize("row", [30, -31])
def test_row_out_of_bounds_raises(row):
    with pytest.raises(IndexError):
        split_array(TABLE)[0][row]


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_matches_numpy_where_equal_values_span_chunks(side):
    for value in range(-1, 13):
        array, read_chunks = split_array(ASCENDING)
        assert np.searchsorted(array, [value], side) == np.searchsorted(ASCENDING, [value], side)
        assert len(read_chunks) == 1


def test_other_operations_use_the_whole_array():
    array, _ = split_array(TABLE)
    np.testing.assert_array_equal(2 * array + array.T.T, 3 * TABLE)
