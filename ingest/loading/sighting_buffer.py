"""Recognizes the unchanged rows of a large import in memory, and collects their sightings for one write.

It takes only the plain case: the key has one row and one stored ad, which is active, and no date moves backward.
`unchanged_ads` gives the same result for those rows, at the cost of an UPDATE each, and handles all others.
"""

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection

from carprice.db.bulk_copy import read_arrays, sort_distinct
from carprice.db.schema.ads import ENDED_STATUSES, SIGHTING_COLUMNS
from carprice.ingest.arrays import cast_to_int64, find_first_indices, get_presence_mask, is_run_start
from carprice.ingest.loading.listing_dates import move_listing_dates
from carprice.ingest.loading.sighting_blocks import write_sightings

# Scanning this many stored ads takes about as long as updating one.
MAX_STORED_ADS_PER_ROW = 12
ADS_PER_READ = 250_000
STORED_COLUMNS = [
    *("ad_key", "ad_id", "listing_id", "content_hash", "first_seen", "first_run_id", "seen_at", *SIGHTING_COLUMNS),
    *("has_price", "has_ended", "is_plain"),
]
STORED_ADS_SQL = f"""
    SELECT *, price IS NOT NULL AS has_price, coalesce(status IN {ENDED_STATUSES}, false) AS has_ended,
        NOT (crawled OR missed OR has_legacy_key) AND retired_at IS NULL AS is_plain
    FROM ad_states WHERE ad_id >= :first_id AND ad_id < :end_id
        AND content_hash IS NOT NULL
        AND (:source IS NULL OR source = :source OR listing_id IN (SELECT listing_id FROM merged_listings))"""


class SightingBuffer:
    """The keys, hashes and dates of the stored ads below `end_id`, as arrays of shape (n_ads,) in key order.

    With a `source`, it has only that source's ads and those of merged listings.
    """

    def __init__(self, connection: Connection, end_id: int, source: str | None, *, is_snapshot: bool) -> None:
        self.source = source
        self._is_snapshot = is_snapshot
        ranges = (
            {"first_id": start, "end_id": start + ADS_PER_READ, "source": source}
            for start in range(0, end_id, ADS_PER_READ)
        )
        parts = [read_arrays(connection, STORED_ADS_SQL, STORED_COLUMNS, id_range) for id_range in ranges]
        parts = [part for part in parts if part] or [{name: np.zeros(0, bool) for name in STORED_COLUMNS}]
        order = np.argsort(np.concatenate([part["ad_key"] for part in parts]))
        self._ads = {name: np.concatenate([part.pop(name) for part in parts])[order] for name in STORED_COLUMNS}
        self._is_eligible = self._ads.pop("is_plain") & ~self._ads["has_ended"] & _is_unique(self._ads["ad_key"])
        self._is_updated = np.zeros(len(order), bool)

    def add_rows(self, connection: Connection, rows: pa.Table) -> np.ndarray:
        """Buffer the sightings in `rows`. Return each row's ad ID, or 0 if the caller must store the row.

        The caller may change any ad with the key of such a row, so the buffer writes and drops that ad.
        """
        ad_ids = np.zeros(len(rows), np.int64)
        keys = cast_to_int64(rows["ad_key"])
        order = np.argsort(keys)
        indices = np.searchsorted(self._ads["ad_key"], keys[order])
        is_found = indices < len(self._is_eligible)
        is_found[is_found] = self._ads["ad_key"][indices[is_found]] == keys[order[is_found]]
        row_indices = order[is_found]
        indices = indices[is_found]

        names = ("content_hash", "first_seen", "first_run_id", *SIGHTING_COLUMNS)
        new = {name: cast_to_int64(rows[name])[row_indices] for name in names}
        old = {name: self._ads[name][indices] for name in names}
        is_sighting = self._is_eligible[indices] & _is_unique(indices)
        is_sighting &= new["content_hash"] == old["content_hash"]
        is_sighting &= get_presence_mask(rows["price"])[row_indices] | ~self._ads["has_price"][indices]
        for name in ("first_seen", "first_run_id", *SIGHTING_COLUMNS):
            is_sighting &= new[name] >= old[name]
        # A snapshot also records its run on the ads whose timestamps stay the same.
        is_later = (new["last_sighted"] > old["last_sighted"]) | (new["last_seen"] > old["last_seen"])
        needs_write = is_sighting & (is_later | self._is_snapshot)
        for name in SIGHTING_COLUMNS:
            self._ads[name][indices[needs_write]] = new[name][needs_write]
        self._is_updated[indices[needs_write]] = True

        dropped = sort_distinct(indices[~is_sighting])
        self._write_ads(connection, dropped[self._is_updated[dropped] & self._is_eligible[dropped]])
        self._is_eligible[dropped] = False
        ad_ids[row_indices[is_sighting]] = self._ads["ad_id"][indices[is_sighting]]
        return ad_ids

    def write_pending(self, connection: Connection) -> np.ndarray:
        """Write the buffered sightings, and return the IDs of the ads whose listings must be refreshed."""
        self._write_ads(connection, np.flatnonzero(self._is_updated & self._is_eligible))
        # Without the arrays' width, the planner may carry them through the joins and sorts of a query on `listings`.
        connection.exec_driver_sql("ANALYZE (SKIP_LOCKED) sighting_blocks")
        return move_listing_dates(connection, self._build_merged_ads())

    def _build_merged_ads(self) -> pa.Table:
        """Return the ads of the merged listings that have an updated ad, for `move_listing_dates`."""
        ads = self._ads
        listing_ids = ads["listing_id"]
        indices = np.flatnonzero(find_first_indices(listing_ids, listing_ids[listing_ids != ads["ad_id"]]) >= 0)
        updated_listing_ids = listing_ids[indices[self._is_updated[indices]]]
        indices = indices[find_first_indices(listing_ids[indices], updated_listing_ids) >= 0]
        previous_times = ads["seen_at"][indices]
        times = np.where(
            self._is_updated[indices], np.maximum(previous_times, ads["last_sighted"][indices]), previous_times
        )
        columns = {name: ads[name][indices] for name in ("ad_id", "listing_id", "has_ended", "last_seen")}
        return pa.table(columns | {"previous_seen_at": previous_times, "seen_at": times})

    def _write_ads(self, connection: Connection, indices: np.ndarray) -> None:
        indices = indices[np.argsort(self._ads["ad_id"][indices])]
        values = {name: self._ads[name][indices] for name in SIGHTING_COLUMNS}
        write_sightings(connection, self._ads["ad_id"][indices], values)


def _is_unique(sorted_values: np.ndarray) -> np.ndarray:
    """Return a mask of the elements that equal neither neighbor."""
    is_start = is_run_start(sorted_values)
    return is_start & np.roll(is_start, -1)
