"""Allocates the IDs of new ads."""

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, text

from carprice.ingest.arrays import cast_to_int64, is_first_occurrence

SEQUENCE_SQL = "pg_get_serial_sequence('ad_records', 'ad_id')"


class ReusableAdIds:
    """The IDs of ads that a reclean has deleted. Each is reused once, for an ad with the same key."""

    def __init__(self, ads: pa.Table) -> None:
        order = np.lexsort((cast_to_int64(ads["ad_id"]), cast_to_int64(ads["ad_key"])))
        self._keys = cast_to_int64(ads["ad_key"])[order]
        self._ids = cast_to_int64(ads["ad_id"])[order]
        self._used_counts = np.zeros(len(ads), np.int32)  # per key, at the index of its first row

    def __len__(self) -> int:
        return len(self._ids)

    def take_ids(self, keys: np.ndarray) -> np.ndarray:
        """Return an unused ID for each of `keys`, or 0 where none is left. Both arrays have shape (n_rows,)."""
        ids = np.zeros(len(keys), np.int64)
        starts = np.searchsorted(self._keys, keys)
        ends = np.searchsorted(self._keys, keys, side="right")
        pending = np.flatnonzero(starts < ends)
        # Each pass serves the first pending row of every key.
        while True:
            has_unused_id = starts[pending] + self._used_counts[starts[pending]] < ends[pending]
            pending = pending[has_unused_id]
            if not len(pending):
                return ids
            is_served = is_first_occurrence(keys[pending])
            served = pending[is_served]
            pending = pending[~is_served]
            ids[served] = self._ids[starts[served] + self._used_counts[starts[served]]]
            self._used_counts[starts[served]] += 1


class AdIdAllocator:
    """Allocates IDs in memory, because the connection is busy with COPY. The caller must hold `lock_ads`."""

    def __init__(self, connection: Connection, reusable_ids: ReusableAdIds | None) -> None:
        self._connection = connection
        self._reusable_ids = reusable_ids
        self.first_id: int = connection.execute(text(f"SELECT nextval({SEQUENCE_SQL})")).scalar_one()
        self._next_id = self.first_id

    def allocate_ids(self, keys: np.ndarray) -> np.ndarray:
        """Return a reused or new ID for each of `keys`. Both arrays have shape (n_rows,)."""
        ids = self._reusable_ids.take_ids(keys) if self._reusable_ids else np.zeros(len(keys), np.int64)
        new_id_count = int(np.count_nonzero(ids == 0))
        ids[ids == 0] = np.arange(self._next_id, self._next_id + new_id_count)
        self._next_id += new_id_count
        return ids

    def save_sequence(self) -> None:
        """Advance the database sequence past the allocated IDs."""
        self._connection.execute(text(f"SELECT setval({SEQUENCE_SQL}, :next_id, false)"), {"next_id": self._next_id})
