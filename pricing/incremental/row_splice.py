"""Replaces ranges of the sorted training rows, and lays out the Gaussian process blocks over the result."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from carprice.pricing.features.encoder import DesignMatrix
from carprice.pricing.models.gaussian_process_fitting import BlockLayout, get_block_size


@dataclass(frozen=True)
class RowSplice:
    """The new training rows, as a permutation of the kept rows followed by the inserted ones."""

    kept_rows: np.ndarray  # old training rows, ascending
    order: np.ndarray
    new_rows: np.ndarray  # the inverse of `order`

    @classmethod
    def build(cls, old_keys: np.ndarray, is_replaced: np.ndarray, keys: np.ndarray, positions: np.ndarray) -> Self:
        """Insert rows with `keys` into the replaced ranges that contain their `positions` (n_inserted,)."""
        kept_rows = np.flatnonzero(~is_replaced)
        ranges = np.cumsum(np.diff(is_replaced, prepend=is_replaced[0]))
        order = np.lexsort([np.r_[old_keys[kept_rows], keys], ranges[np.r_[kept_rows, positions]]])
        new_rows = np.empty_like(order)
        new_rows[order] = np.arange(len(order))
        return cls(kept_rows, order, new_rows)

    @property
    def inserted_rows(self) -> np.ndarray:
        """The new training row of each inserted row."""
        return self.new_rows[len(self.kept_rows) :]

    def merge(self, old: np.ndarray, inserted: np.ndarray | float = 0) -> np.ndarray:
        """Return the new rows' values, from the `old` training rows' and the `inserted` rows'."""
        merged = np.empty((len(self.order), *old.shape[1:]), old.dtype)
        merged[self.new_rows[: len(self.kept_rows)]] = old[self.kept_rows]
        merged[self.inserted_rows] = inserted
        return merged

    def merge_designs(self, old: DesignMatrix, inserted: DesignMatrix) -> DesignMatrix:
        stacked_rows = np.r_[self.kept_rows, len(old) + np.arange(len(inserted))][self.order]
        tokens = sparse.vstack([old.categorical, inserted.categorical], format="csr")[stacked_rows]
        return DesignMatrix(tokens, self.merge(old.numeric, inserted.numeric))

    def update_layout(self, layout: BlockLayout, is_solved: np.ndarray) -> tuple[BlockLayout, np.ndarray]:
        """Return the new layout, and the old index of each of its blocks, or -1 for a block to solve.

        Unsolved blocks keep their rows. The rows between them are divided anew, so that blocks keep their size.
        """
        row_count = len(self.order)
        block_size, overlap = get_block_size(row_count)
        kept_blocks = np.flatnonzero(~is_solved)
        offsets = self.new_rows[np.searchsorted(self.kept_rows, layout.spans[kept_blocks, 0])]
        offsets -= layout.spans[kept_blocks, 0]
        blocks: list[tuple[int, ...]] = []  # (first row, start of the span, stop of the span, old index)

        def divide_rows(first: int, last: int) -> None:
            block_count = max(round((last - first) / block_size), first < last)
            for start, stop in pairwise(np.linspace(first, last, block_count + 1).astype(int)):
                blocks.append((start, max(start - overlap, 0), min(stop + overlap, row_count), -1))

        next_row = 0
        for block, offset in zip(kept_blocks.tolist(), offsets.tolist(), strict=True):
            divide_rows(next_row, layout.boundaries[block] + offset)
            blocks.append((layout.boundaries[block] + offset, *(layout.spans[block] + offset), block))
            next_row = layout.boundaries[block + 1] + offset
        divide_rows(next_row, row_count)
        table = np.array(blocks)
        return BlockLayout(np.r_[table[:, 0], row_count], table[:, 1:3]), table[:, 3]


def fits_replaced_range(
    old_keys: np.ndarray, is_replaced: np.ndarray, keys: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """Return a mask of the `keys` that sort between the kept rows on either side of their `positions`."""
    kept_rows = np.flatnonzero(~is_replaced)
    bounds = np.r_[-1, old_keys[kept_rows], np.iinfo(np.int64).max]
    previous = np.searchsorted(kept_rows, positions)
    return (bounds[previous] <= keys) & (keys <= bounds[previous + 1])
