"""Moves the dates of the merged listings whose ads were observed again, without recomputing their other columns."""

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, text

from carprice.db.bulk_copy import stage_rows
from carprice.ingest.arrays import cast_to_int64, is_run_start
from carprice.ingest.loading.version_merge import MICROSECONDS_PER_DAY
from carprice.ingest.records import TIMESTAMP_TYPE

# A listing has the `seen_at` of its primary ad, so the former value selects that ad's row.
UPDATE_DATES_SQL = """
    UPDATE merged_listings AS stored SET seen_at = moved.seen_at, last_seen = moved.last_seen
    FROM {staging_table} AS moved WHERE stored.listing_id = moved.listing_id AND stored.seen_at = moved.previous"""


def move_listing_dates(connection: Connection, ads: pa.Table) -> np.ndarray:
    """Update the listings whose ads keep their order, and return the IDs of the ads of the others, to be refreshed.

    `ads` has all ads of some merged listings, as integers: `ad_id`, `listing_id`, `has_ended`, `previous_seen_at`,
    and the new `seen_at` and `last_seen`.
    """
    if not len(ads):
        return np.zeros(0, np.int64)
    ads = ads.sort_by([("listing_id", "ascending"), ("previous_seen_at", "ascending")])
    listing_ids, previous_times, times = (
        cast_to_int64(ads[name]) for name in ("listing_id", "previous_seen_at", "seen_at")
    )
    is_start = is_run_start(listing_ids)
    starts = np.flatnonzero(is_start)
    listing_indices = np.cumsum(is_start) - 1

    # PRIMARY_AD_ORDER compares days and times, and IS_CURRENT_SQL compares the dates of an ended ad with the others'.
    is_reordered = cast_to_int64(ads["has_ended"]) > 0
    for unit in (MICROSECONDS_PER_DAY, 1):
        is_reordered[1:] |= ~is_start[1:] & (
            np.sign(np.diff(previous_times // unit)) != np.sign(np.diff(times // unit))
        )
    needs_refresh = np.logical_or.reduceat(is_reordered, starts)[listing_indices]

    last_seen = np.maximum.reduceat(cast_to_int64(ads["last_seen"]), starts)[listing_indices]
    dates = {"previous": previous_times, "seen_at": times, "last_seen": last_seen}
    moved = pa.table({"listing_id": listing_ids} | {name: pa.array(dates[name], TIMESTAMP_TYPE) for name in dates})
    moved = moved.filter(~needs_refresh & is_run_start(listing_ids, previous_times))
    with stage_rows(
        connection, moved, like="(SELECT *, seen_at AS previous FROM merged_listings) AS listings"
    ) as staging_table:
        connection.execute(text(UPDATE_DATES_SQL.format(staging_table=staging_table)))
    return cast_to_int64(ads["ad_id"])[needs_refresh]
