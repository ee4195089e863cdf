import numpy as np
import pytest
from scipy import sparse

from carprice.pricing import sparse_entries

DENSE = np.random.default_rng(0).random((200, 6)) * (np.random.default_rng(1).random((200, 6)) < 0.2)
MATRIX = sparse.csr_array(DENSE)


@pytest.mark.parametrize(
    "rows", [slice(3, 9), slice(0), slice(None), np.array([199, -1, 4, 4]), np.arange(200)[::-1], DENSE[:, 0] > 0]
)
def test_take_rows_matches_dense_indexing(rows):
    np.testing.assert_array_equal(sparse_entries.take_rows(MATRIX, rows).toarray(), DENSE[rows])


def test_take_dense_columns_keeps_their_order():
    np.testing.assert_array_equal(sparse_entries.take_dense_columns(MATRIX, np.array([4, 0])), DENSE[:, [4, 0]])


def test_find_entry_rows_skips_empty_rows():
    assert sparse_entries.find_entry_rows(MATRIX, MATRIX.indices == 2).tolist() == np.flatnonzero(DENSE[:, 2]).tolist()


@pytest.mark.parametrize("row_count", [3, 200])
def test_select_entries_matches_dense_masking(row_count):
    matrix = MATRIX[:row_count]
    large, small = (sparse_entries.select_entries(matrix, mask) for mask in (matrix.data > 0.5, matrix.data <= 0.5))

    np.testing.assert_array_equal(large.toarray(), DENSE[:row_count] * (DENSE[:row_count] > 0.5))
    np.testing.assert_array_equal((large + small).toarray(), DENSE[:row_count])
