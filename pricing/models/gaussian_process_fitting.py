"""Fits the Gaussian process block by block, with each training row's held-out prediction."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from carprice.pricing.models.block_solver import solve_block
from carprice.pricing.models.gaussian_process import AgeCurves, GaussianProcess, find_blocks, find_neighbors
from carprice.pricing.models.kernel import Kernel
from carprice.pricing.models.monotonic_grid import MonotonicGrid
from carprice.pricing.models.ridge_basis import build_slope_factors
from carprice.pricing.models.training_index import MODEL_STRIDE, TrainingIndex
from carprice.pricing.parallel import map_in_threads

OFFSET_RESOLUTION = 2**-11  # in log price; rounded offsets compress well
# (maximum training rows, rows per block, overlap on each side)
BLOCK_SIZES = ((4_000, 4_000, 0), (15_000, 2_300, 350), (60_000, 1_300, 200), (np.inf, 580, 20))


@dataclass(frozen=True)
class BlockLayout:
    boundaries: np.ndarray  # (n_blocks + 1,): the training rows at which the blocks start, without their overlap
    spans: np.ndarray  # (n_blocks, 2): the start and stop row of each block, with its overlap

    @classmethod
    def divide_rows(cls, row_count: int) -> Self:
        block_size, overlap = get_block_size(row_count)
        boundaries = np.linspace(0, row_count, math.ceil(row_count / block_size) + 1).astype(int)
        return cls(
            boundaries, np.column_stack([boundaries[:-1] - overlap, boundaries[1:] + overlap]).clip(0, row_count)
        )


@dataclass(frozen=True)
class BlockFit:
    dual_coefficients: np.ndarray  # (n_rows of the block's span, n_splits)
    loo_residuals: np.ndarray  # (n_rows between the block's boundaries, n_splits)
    predicted_rows: slice  # the training rows whose keys select this block
    holdout_offsets: np.ndarray  # (n_predicted_rows, n_age_nodes)


def get_block_size(row_count: int) -> tuple[int, int]:
    """Return the rows per block and the overlap on each side, for a market of `row_count` training rows."""
    return next((size, overlap) for max_rows, size, overlap in BLOCK_SIZES if row_count <= max_rows)


def fit_gaussian_process(
    kernel: Kernel,
    training_index: TrainingIndex,
    target: np.ndarray,
    noise: np.ndarray,
    grid: MonotonicGrid,
    mean_planes: np.ndarray,
) -> tuple[GaussianProcess, np.ndarray, AgeCurves]:
    """Return the fitted process, the residuals that `BlockSolution.loo_residuals` describes, and each row's curve.

    `target` has shape (n_rows, n_splits), and `noise` holds variances of shape (n_rows,). `mean_planes` (n_rows, 3)
    is each row's out-of-fold mean function.
    """
    layout = BlockLayout.divide_rows(len(target))
    blocks = np.arange(len(layout.spans))
    fits, curves = solve_blocks(kernel, training_index, layout, blocks, target, noise, grid, mean_planes)
    holdout_offsets = np.zeros((len(target), len(grid.age_nodes)), np.float16)
    for fit in fits:
        holdout_offsets[fit.predicted_rows] = fit.holdout_offsets
    block_start_keys = training_index.keys[layout.boundaries[:-1]]
    dual_coefficients = np.vstack([fit.dual_coefficients for fit in fits])
    process = GaussianProcess(
        kernel, training_index, block_start_keys, layout.spans, dual_coefficients, holdout_offsets
    )
    return process, np.vstack([fit.loo_residuals for fit in fits]), curves


def solve_blocks(
    kernel: Kernel,
    training_index: TrainingIndex,
    layout: BlockLayout,
    blocks: np.ndarray,
    target: np.ndarray,
    noise: np.ndarray,
    grid: MonotonicGrid,
    mean_planes: np.ndarray,
) -> tuple[list[BlockFit], AgeCurves]:
    """Solve the `blocks` of `layout`. The arrays are as in `fit_gaussian_process`, but only these rows are read."""
    predicting_blocks = find_blocks(training_index.keys[layout.boundaries[:-1]], training_index.keys)
    solved = AgeCurves.create_empty(len(target), len(grid.age_nodes))

    def fit_block(block: int) -> BlockFit:
        rows = slice(*layout.spans[block])
        folds = training_index.folds[rows]
        points = kernel.prepare_points(training_index.design.take(rows))
        terms = kernel.compute_terms(points, points)
        covariance = kernel.compute_covariance(terms)
        variance = points.variance
        groups = training_index.groups[rows]
        solution = solve_block(covariance, variance, target[rows], noise[rows], folds, groups)

        # The offset is taken after the monotonic projection, which would otherwise depend on the row's own price.
        own = slice(*np.searchsorted(predicting_blocks[rows], [block, block + 1]))
        own_terms = terms.take(own)
        mean_surfaces = mean_planes[rows][own] @ build_slope_factors(grid.nodes).T
        split_coefficients = np.ascontiguousarray(solution.dual_coefficients.T)
        curves = []
        for coefficients in (split_coefficients[folds[own]], solution.holdout_coefficients[own]):
            surfaces = mean_surfaces + kernel.predict_surfaces(own_terms, coefficients, grid.nodes)
            monotonic = grid.enforce_monotonicity(surfaces, training_index.keys[rows][own] // MODEL_STRIDE)
            curves.append(grid.interpolate_odometer(monotonic, points.age_odometer[own], np.arange(len(surfaces))))
        offsets = np.round((curves[1] - curves[0]) / OFFSET_RESOLUTION) * OFFSET_RESOLUTION
        offsets = offsets.astype(np.float16)

        distances = covariance[own] * -2
        distances += variance[own, None]
        distances += variance
        distances[groups[own, None] == groups] = np.inf
        predicted_rows = slice(rows.start + own.start, rows.start + own.stop)
        solved.set_rows(predicted_rows, AgeCurves(curves[0] + offsets, *find_neighbors(distances, rows.start)))
        return BlockFit(
            solution.dual_coefficients,
            solution.loo_residuals[slice(*layout.boundaries[block : block + 2] - rows.start)],
            predicted_rows,
            offsets,
        )

    return map_in_threads(fit_block, blocks), solved
