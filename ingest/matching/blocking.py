"""Sorted-neighborhood blocking: generates the candidate pairs to score."""

from collections.abc import Iterator

import numpy as np

from carprice.ingest.matching.block_index import WINDOW_RADIUS, BlockIndex, Entries

MAX_ODOMETER_GAP_KM = 5000
MIN_PAIR_BATCH_SIZE = 5000  # scoring has a high fixed cost per call
MAX_PAIR_BATCH_SIZE = 16_384  # keeps the intermediate arrays in the CPU cache
# New cars come in identical batches, so low odometers need a VIN, or an equal and unrounded value.
MIN_ODOMETER_KM = 1500
MIN_EXACT_ODOMETER_KM = 150


def generate_candidate_pairs(index: BlockIndex, is_new: np.ndarray) -> Iterator[tuple[Entries, Entries]]:
    """Yield batches of (left, right) pairs, where left's odometer is at most right's.

    `is_new` has shape (n_entries,). Each pair has at least one new ad, and at most one VIN.
    """
    sort_key = index.sort_key
    is_used_car = index.odometer >= MIN_ODOMETER_KM
    is_exact = (index.odometer >= MIN_EXACT_ODOMETER_KM) & ~index.is_rounded
    has_vin = index.get_presence_mask("vin")
    listing_id = index.get_integers("listing_id")
    pending: list[np.ndarray] = []
    for offset in range(1, min(WINDOW_RADIUS + 1, len(sort_key))):
        left = slice(None, -offset)
        right = slice(offset, None)
        is_undecided = (is_new[left] | is_new[right]) & ~(has_vin[left] & has_vin[right])
        is_undecided &= listing_id[left] != listing_id[right]
        gap_km = sort_key[right] - sort_key[left]
        is_close = (is_used_car[left] & (gap_km <= MAX_ODOMETER_GAP_KM)) | (is_exact[left] & (gap_km == 0))
        entries = np.flatnonzero(is_undecided & is_close)
        if len(entries):
            pending.append(np.array([entries, entries + offset]))
        if sum(pairs.shape[1] for pairs in pending) > MIN_PAIR_BATCH_SIZE:
            yield from _drain_pairs(pending)
    if pending:
        yield from _drain_pairs(pending)


def _drain_pairs(pending: list[np.ndarray]) -> Iterator[tuple[Entries, Entries]]:
    left, right = np.hstack(pending)
    pending.clear()
    for start in range(0, len(left), MAX_PAIR_BATCH_SIZE):
        yield left[start : start + MAX_PAIR_BATCH_SIZE], right[start : start + MAX_PAIR_BATCH_SIZE]
