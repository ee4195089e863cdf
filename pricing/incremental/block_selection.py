"""Selects the Gaussian process blocks that an update solves again.

Changes that are spread over a large market touch every block, and most move no value noticeably. So they stay pending
until their block is solved: because of a required change, because they add up, or because it is next in rotation.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from carprice.pricing.models.training_index import TrainingIndex

MIN_ROTATION_ROWS = 20_000
ROTATION_UPDATE_COUNT = 14  # every block is solved within this many updates
MIN_URGENT_SHIFT = 0.005  # in the mean log price of one model and year
URGENT_BUDGET_SHARE = 0.5  # of the rotation's blocks


@dataclass(frozen=True)
class BlockSelection:
    is_solved: np.ndarray  # (n_blocks,)
    is_replaceable: np.ndarray  # (n_training_rows,): the rows that only solved blocks contain
    next_rotation_start: float

    @classmethod
    def select(cls, spans: np.ndarray, required_rows: np.ndarray, urgencies: np.ndarray, rotation_start: float) -> Self:
        """Select among the blocks `spans` (n_blocks, 2). `urgencies` (n_training_rows,) is from `compute_urgencies`."""
        row_count = len(urgencies)
        rotation_row_count = min(max(MIN_ROTATION_ROWS, math.ceil(row_count / ROTATION_UPDATE_COUNT)), row_count)
        first_row = int(rotation_start * row_count)
        is_required = np.zeros(row_count, bool)
        is_required[required_rows] = True
        is_required[(first_row + np.arange(rotation_row_count)) % row_count] = True
        is_solved = np.array([is_required[start:stop].any() for start, stop in spans])

        # Blocks that overlap at an urgent row have the same urgency, so they are selected together.
        block_urgencies = np.array([urgencies[start:stop].max() for start, stop in spans]) * ~is_solved
        budget = int(URGENT_BUDGET_SHARE * len(spans) * rotation_row_count / row_count)
        is_solved |= block_urgencies > max(MIN_URGENT_SHIFT, np.sort(block_urgencies)[::-1][budget])

        is_replaceable = np.ones(row_count, bool)
        for start, stop in spans[~is_solved]:
            is_replaceable[start:stop] = False
        return cls(is_solved, is_replaceable, (first_row + rotation_row_count) % row_count / row_count)


def compute_urgencies(
    index: TrainingIndex, sort_keys: np.ndarray, positions: np.ndarray, pending_shifts: np.ndarray
) -> np.ndarray:
    """Return, for each training row, how far the pending changes at that row move the mean of their model and year.

    The last three arguments have shape (n_listings,). `positions` holds training rows.
    """
    pending = np.flatnonzero(pending_shifts)
    cells, codes = np.unique(index.compute_cells(sort_keys[pending]), return_inverse=True)
    mean_shifts = np.abs(np.bincount(codes, pending_shifts[pending])) / (index.count_cell_range(cells, cells + 1) + 1)
    urgencies = np.zeros(len(index.keys))
    np.maximum.at(urgencies, positions[pending], mean_shifts[codes])
    return urgencies


def find_positions(training_keys: np.ndarray, sort_keys: np.ndarray, training_rows: np.ndarray) -> np.ndarray:
    """Return each listing's row in `training_rows` if its key is unchanged, else the row before which it sorts."""
    positions = training_rows.copy()
    moved = np.flatnonzero((training_rows < 0) | (training_keys[training_rows] != sort_keys))
    positions[moved] = np.searchsorted(training_keys, sort_keys[moved]).clip(max=len(training_keys) - 1)
    return positions
