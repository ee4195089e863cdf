"""Solves the normal equations of the ridge regression by preconditioned conjugate gradients."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy import sparse

from carprice.pricing.models.ridge_basis import (
    SLOPE_COUNT,
    TOKEN_PRIOR_STD,
    build_expansion_matrices,
    build_slope_factors,
    build_spline_basis,
    predict_centered,
)
from carprice.pricing.parallel import map_in_threads, split_rows

PRECONDITIONER_DAMPING = 5  # in rows
TOKEN_OVERLAP = 5  # several tokens of a row explain the same effect, so each takes a shorter step than the basis
BATCH_SIZE = 50_000  # rows per thread task
MIN_THREADED_ROW_COUNT = 20_000
# In a large market, the most frequent tokens are also preconditioned jointly with the basis, from a sample of rows.
MIN_JOINT_ROW_COUNT = 150_000
JOINT_TOKEN_COUNT = 400
JOINT_SAMPLE_SIZE = 50_000
JOINT_DAMPING = 1e-3  # this and the next are relative to the diagonal
BASIS_DAMPING = 1e-4


class _RowBatch:
    """Some rows of the design matrix, with every token expanded to an intercept and two slopes."""

    def __init__(self, rows: slice, tokens: sparse.csr_array, numeric: np.ndarray, has_basis: bool) -> None:
        self.rows = rows
        self.tokens = tokens[rows]
        self.transposed_tokens = self.tokens.T
        self.slope_factors = build_slope_factors(numeric[rows]) * TOKEN_PRIOR_STD
        self.basis = build_spline_basis(numeric[rows]) if has_basis else numeric[rows, :0]

    def predict(self, token_coefficients: np.ndarray, basis_coefficients: np.ndarray) -> np.ndarray:
        return predict_centered(self.tokens, self.slope_factors, self.basis, token_coefficients, basis_coefficients)

    def compute_token_grams(self) -> np.ndarray:
        """Return the Gram matrix of each token's columns, of shape (n_tokens, SLOPE_COUNT, SLOPE_COUNT)."""
        products = (self.slope_factors[:, :, None] * self.slope_factors[:, None]).reshape(-1, SLOPE_COUNT**2)
        return (self.tokens.power(2).T @ products.astype(float)).reshape(-1, SLOPE_COUNT, SLOPE_COUNT)

    def compute_gram(self, columns: np.ndarray) -> np.ndarray:
        """Return the Gram matrix of the token `columns` times each slope factor in turn, and then of the basis."""
        tokens = self.tokens[:, columns].astype(float)
        expanded = sparse.hstack([tokens.multiply(factor[:, None]) for factor in self.slope_factors.T], format="csr")
        basis = self.basis.astype(float)
        cross = expanded.T @ basis
        return np.block([[(expanded.T @ expanded).toarray(), cross], [cross.T, basis.T @ basis]])

    def apply_transpose(self, row_values: np.ndarray) -> np.ndarray:
        repeat_slopes, repeat_fits = build_expansion_matrices(row_values.shape[1])
        expanded = row_values @ repeat_fits
        expanded *= self.slope_factors @ repeat_slopes
        token_part = (self.transposed_tokens @ expanded).reshape(-1, row_values.shape[1])
        return np.vstack([token_part, self.basis.T @ row_values])


class NormalEquations:
    """The ridge normal equations as a matrix-free operator, which avoids building the token-by-slope matrix."""

    def __init__(self, tokens: sparse.csr_array, numeric: np.ndarray, *, has_basis: bool) -> None:
        # An even number of equal batches keeps two threads busy to the end.
        batch_count = 2 * math.ceil(len(numeric) / BATCH_SIZE / 2) if len(numeric) > MIN_THREADED_ROW_COUNT else 1
        batches = split_rows(len(numeric), math.ceil(len(numeric) / batch_count))
        self.batches = map_in_threads(lambda rows: _RowBatch(rows, tokens, numeric, has_basis), batches)
        self.token_count = tokens.shape[1]
        self.coefficient_count = self.token_count * SLOPE_COUNT + self.batches[0].basis.shape[1]
        # A token's cars are of similar age, so its intercept and slopes are collinear and are preconditioned jointly.
        token_grams = self._sum_batches(_RowBatch.compute_token_grams) + PRECONDITIONER_DAMPING * np.eye(SLOPE_COUNT)
        self.token_preconditioner = np.linalg.inv(token_grams * TOKEN_OVERLAP).astype(np.float32)
        if len(numeric) < MIN_JOINT_ROW_COUNT:
            joint_columns = np.zeros(0, int)
            gram = self._sum_batches(lambda batch: (batch.basis.T @ batch.basis).astype(float))
            damping = BASIS_DAMPING
        else:
            joint_columns = np.argsort(-token_grams[:, 0, 0], kind="stable")[:JOINT_TOKEN_COUNT]
            stride = math.ceil(len(numeric) / JOINT_SAMPLE_SIZE)
            gram = stride * _RowBatch(slice(None, None, stride), tokens, numeric, has_basis).compute_gram(joint_columns)
            damping = JOINT_DAMPING
        token_indices = (joint_columns * SLOPE_COUNT + np.arange(SLOPE_COUNT)[:, None]).ravel()
        self.joint_indices = np.r_[token_indices, self.token_count * SLOPE_COUNT : self.coefficient_count]
        self.joint_preconditioner = np.linalg.inv(gram + np.diag(1 + damping * gram.diagonal())).astype(np.float32)

    def split_coefficients(self, solution: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        boundary = self.token_count * SLOPE_COUNT
        return solution[:boundary].reshape(self.token_count, SLOPE_COUNT, -1), solution[boundary:]

    def predict(self, solution: np.ndarray) -> np.ndarray:
        return np.vstack(map_in_threads(lambda batch: batch.predict(*self.split_coefficients(solution)), self.batches))

    def precondition(self, residual: np.ndarray) -> np.ndarray:
        token_part, basis_part = self.split_coefficients(residual)
        token_part = (self.token_preconditioner @ token_part).reshape(-1, residual.shape[1])
        result = np.vstack([token_part, np.zeros_like(basis_part)])
        result[self.joint_indices] += self.joint_preconditioner @ residual[self.joint_indices]
        return result

    def solve(self, target: np.ndarray, weight: np.ndarray, start: np.ndarray, tolerance: float) -> np.ndarray:
        def apply(solution: np.ndarray) -> np.ndarray:
            coefficients = self.split_coefficients(solution)
            return solution + self._sum_batches(
                lambda batch: batch.apply_transpose(weight[batch.rows] * batch.predict(*coefficients))
            )

        right_hand_side = self._sum_batches(
            lambda batch: batch.apply_transpose(weight[batch.rows] * target[batch.rows])
        )
        return _solve_conjugate_gradient(apply, self.precondition, right_hand_side, start, tolerance)

    def _sum_batches(self, function: Callable[[_RowBatch], np.ndarray]) -> np.ndarray:
        return reduce(np.add, map_in_threads(function, self.batches))


def _solve_conjugate_gradient(
    apply: Callable[[np.ndarray], np.ndarray],
    precondition: Callable[[np.ndarray], np.ndarray],
    right_hand_side: np.ndarray,
    solution: np.ndarray,
    tolerance: float,
    max_iterations: int = 150,
) -> np.ndarray:
    """Solve for all columns at once by preconditioned conjugate gradients.

    One sparse matrix product per iteration serves every column. SciPy's solver accepts only one right-hand side.
    """

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("pf,pf->f", a, b) + np.float32(1e-20)

    stop_threshold = tolerance**2 * dot(right_hand_side, precondition(right_hand_side))
    residual = right_hand_side - apply(solution)
    direction = precondition(residual)
    squared_norm = dot(residual, direction)
    for _ in range(max_iterations):
        if (squared_norm <= stop_threshold + 1e-12).all():
            break
        product = apply(direction)
        step = squared_norm / dot(direction, product)
        solution = solution + step * direction
        residual -= step * product
        preconditioned = precondition(residual)
        squared_norm, previous_squared_norm = dot(residual, preconditioned), squared_norm
        direction = preconditioned + squared_norm / previous_squared_norm * direction
    return solution
