"""Gaussian process regression, which predicts a weighted sum of the prices of comparable cars.

Inference is exact within overlapping blocks of the sorted training rows, so its cost is linear in the row count.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Self

import numpy as np

from carprice.pricing.cross_fitting import NO_GROUP, Holdout
from carprice.pricing.features.encoder import DesignMatrix
from carprice.pricing.models.kernel import Kernel, KernelPoints
from carprice.pricing.models.training_index import TrainingIndex
from carprice.pricing.parallel import map_in_threads

NEIGHBOR_COUNT = 16
QUERY_BATCH_SIZE = 250  # so that a batch's matrices stay in the processor's cache
MAX_UNFACTORIZED_ROW_COUNT = 30  # per block; for so few, only a factorization that stays cached is worth its cost
MIN_THREADED_ROW_COUNT = 100
MIN_THREADED_BATCH_SIZE = 30  # smaller batches hold the GIL most of the time, so threads would only contend for it
BLOCK_CACHE_SIZE = 64
# In single precision, BLAS rounds a row differently in batches of different sizes. A car could then have one value
# alone, and a value one currency unit away in an outlook or among the cars of concurrent requests.
MAX_BATCH_INVARIANT_ROW_COUNT = 250


@dataclass(frozen=True)
class GaussianProcessPrediction:
    """The posterior mean over the age-odometer grid, and the nearest training rows."""

    surfaces: np.ndarray  # (n_rows, n_grid_nodes), to add to the mean function
    holdout_offsets: np.ndarray  # (n_rows, n_age_nodes), those of the nearest training row in the held-out group
    neighbor_rows: np.ndarray  # (n_rows, n_neighbors) training rows, nearest first, padded with -1
    neighbor_distances: np.ndarray  # (n_rows, n_neighbors), the prior variance of the difference between the two values


@dataclass(frozen=True)
class AgeCurves:
    """Each row's held-out value over the age nodes at its own odometer, and its nearest training rows."""

    log_values: np.ndarray  # (n_rows, n_age_nodes), including the mean function; NaN in a row that is not computed
    neighbor_rows: np.ndarray  # this and the next are as in `GaussianProcessPrediction`
    neighbor_distances: np.ndarray

    @classmethod
    def create_empty(cls, row_count: int, age_node_count: int) -> Self:
        return cls(
            np.full((row_count, age_node_count), np.nan, np.float32),
            np.zeros((row_count, NEIGHBOR_COUNT), np.int32),
            np.zeros((row_count, NEIGHBOR_COUNT), np.float32),
        )

    def take(self, rows: np.ndarray) -> "AgeCurves":
        return AgeCurves(self.log_values[rows], self.neighbor_rows[rows], self.neighbor_distances[rows])

    def set_rows(self, rows: np.ndarray | slice, curves: "AgeCurves") -> None:
        for field, values in vars(curves).items():
            getattr(self, field)[rows] = values


@dataclass(frozen=True)
class GaussianProcess:
    kernel: Kernel
    training_index: TrainingIndex
    block_start_keys: np.ndarray  # (n_blocks,), the first sort key of each block
    block_spans: np.ndarray  # (n_blocks, 2), the start and stop row of each block, with its overlap
    dual_coefficients: np.ndarray  # (total rows of all blocks, n_splits); only the mean function differs by split
    # (n_rows, n_age_nodes): the change in a training row's value at its own odometer when its group is left out.
    holdout_offsets: np.ndarray

    def find_blocks(self, keys: np.ndarray) -> np.ndarray:
        return find_blocks(self.block_start_keys, keys)

    def predict(
        self,
        design: DesignMatrix,
        block_indices: np.ndarray,
        holdout: Holdout,
        grid_nodes: np.ndarray,
        needs_neighbors: np.ndarray,
    ) -> GaussianProcessPrediction:
        """Predict each row in its block. `grid_nodes` has shape (n_grid_nodes, 2)."""
        surfaces = np.zeros((len(design), len(grid_nodes)), np.float32)
        holdout_offsets = np.zeros((len(design), self.holdout_offsets.shape[1]), np.float32)
        neighbors = np.full((len(design), NEIGHBOR_COUNT), -1, np.int32)
        distances = np.full((len(design), NEIGHBOR_COUNT), np.inf, np.float32)
        is_batch_invariant = len(design) <= MAX_BATCH_INVARIANT_ROW_COUNT
        needs_distances = needs_neighbors | (holdout.groups != NO_GROUP)
        order = np.lexsort([~needs_distances, block_indices])
        is_sorted = (order[1:] > order[:-1]).all()
        queries = self.kernel.prepare_points(design if is_sorted else design.take(order))
        sorted_blocks = block_indices[order]
        boundaries = [0, *((sorted_blocks[1:] != sorted_blocks[:-1]).nonzero()[0] + 1).tolist(), len(order)]
        batches = [
            slice(start, min(start + QUERY_BATCH_SIZE, stop))
            for first, stop in pairwise(boundaries)
            for start in range(first, stop, QUERY_BATCH_SIZE)
        ]

        def predict_batch(batch: slice) -> None:
            rows = order[batch]
            block = int(block_indices[rows[0]])
            start, stop = self.block_spans[block]
            points = self._get_block_points(block)
            terms = self.kernel.compute_terms(queries.take(batch), points, is_batch_invariant=is_batch_invariant)
            offset = self._block_offsets[block]
            dual_coefficients = self.dual_coefficients[offset : offset + stop - start].T.copy()
            factorize = len(rows) > MAX_UNFACTORIZED_ROW_COUNT or len(self.block_spans) <= BLOCK_CACHE_SIZE
            surfaces[rows] = self.kernel.predict_surfaces(
                terms, dual_coefficients[holdout.splits[rows]], grid_nodes, factorize=factorize
            )

            rows = rows[needs_distances[rows]]
            if not len(rows):
                return
            block_distances = self.kernel.compute_distances(terms.take(slice(len(rows))))
            if (holdout.groups[rows] != NO_GROUP).any():
                is_held_out = holdout.groups[rows, None] == self.training_index.groups[start:stop]
                nearest_held_out_rows = start + np.where(is_held_out, block_distances, np.inf).argmin(axis=1)
                holdout_offsets[rows] = self.holdout_offsets[nearest_held_out_rows] * is_held_out.any(axis=1)[:, None]
                block_distances[is_held_out] = np.inf
            neighbors[rows], distances[rows] = find_neighbors(block_distances, start)

        if len(design) < MIN_THREADED_ROW_COUNT or len(design) < MIN_THREADED_BATCH_SIZE * len(batches):
            for batch in batches:
                predict_batch(batch)
        else:
            map_in_threads(predict_batch, batches)
        return GaussianProcessPrediction(surfaces, holdout_offsets, neighbors, distances)

    @cached_property
    def _get_block_points(self) -> Callable[[int], KernelPoints]:
        kernel = self.kernel
        design = self.training_index.design
        spans = self.block_spans
        return lru_cache(BLOCK_CACHE_SIZE)(lambda block: kernel.prepare_points(design.take(slice(*spans[block]))))

    @cached_property
    def _block_offsets(self) -> np.ndarray:
        return np.r_[0, np.cumsum(self.block_spans[:, 1] - self.block_spans[:, 0])]


def find_neighbors(distances: np.ndarray, first_row: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest training rows and their distances, as in `GaussianProcessPrediction`.

    The columns of `distances` (n_rows, n_block_rows) are the training rows from `first_row` on.
    """
    if (missing_count := NEIGHBOR_COUNT - distances.shape[1]) > 0:
        distances = np.pad(distances, ((0, 0), (0, missing_count)), constant_values=np.inf)
    # Five times as fast as `argpartition`: positive floats sort as their bits do, and the lowest bits hold the column.
    column_mask = np.uint32(2 ** distances.shape[1].bit_length() - 1)
    packed = np.maximum(distances, np.finfo(np.float32).tiny, dtype=np.float32).view(np.uint32)
    packed &= ~column_mask
    packed |= np.arange(distances.shape[1], dtype=np.uint32)
    packed.partition(NEIGHBOR_COUNT - 1, axis=1)
    columns = (packed[:, :NEIGHBOR_COUNT] & column_mask).astype(int)
    rows = np.arange(len(distances))[:, None]
    columns = columns[rows, np.lexsort([columns, distances[rows, columns]])]
    nearest_distances = np.maximum(distances[rows, columns], 0)
    return np.where(np.isfinite(nearest_distances), columns + first_row, -1), nearest_distances


def find_blocks(block_start_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return (np.searchsorted(block_start_keys, keys, side="right") - 1).clip(0)
