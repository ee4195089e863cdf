import numpy as np
import pytest

from carprice.pricing.models.row_products import ColumnIndex, RowEntries, RowProducts

COLUMN_DENSITIES = np.r_[0.9, 0.3, np.full(40, 0.01), 0]


def generate_rows(row_count, densities, rng):
    tokens = (rng.random((row_count, len(densities))) < densities) * rng.random((row_count, len(densities)))
    rows, columns = np.nonzero(tokens)
    numeric = rng.normal(size=(row_count, 2)).astype(np.float32)
    return RowEntries(rows, columns, tokens[rows, columns].astype(np.float32), numeric), np.hstack([tokens, numeric])


def test_products_match_the_dense_ones_for_frequent_and_rare_columns():
    rng = np.random.default_rng(0)
    left, left_dense = generate_rows(9, COLUMN_DENSITIES + 0.3, rng)
    right, right_dense = generate_rows(300, COLUMN_DENSITIES, rng)
    weights = rng.random((left_dense.shape[1], 2), np.float32)
    left_terms, right_terms = rng.random(5), rng.random(300)
    expected = left_dense[2:7] * weights[:, 1] @ right_dense.T

    products = RowProducts(left.take(slice(2, 7)), ColumnIndex.build(right), weights[:-2], weights[-2:])

    assert products.compute_scaled(1, right_terms) == pytest.approx(expected * right_terms, abs=1e-5)
    shifted = products.compute_shifted(1, 2, left_terms, right_terms)
    assert shifted == pytest.approx(2 * expected + left_terms[:, None] + right_terms, abs=1e-5)


def test_double_precision_sums_do_not_depend_on_the_other_rows():
    rng = np.random.default_rng(0)
    densities = np.full(60, 0.5)
    left, _ = generate_rows(20, densities, rng)
    right = ColumnIndex.build(generate_rows(300, densities, rng)[0])
    weights = rng.random((len(densities) + 2, 1), np.float32)

    def compute_products(rows):
        return RowProducts(left.take(rows), right, weights[:-2], weights[-2:], np.float64).compute_scaled(0, None)

    together = compute_products(slice(None))
    for row in range(len(together)):
        np.testing.assert_array_equal(compute_products(slice(row, row + 1))[0], together[row])
