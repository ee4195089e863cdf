"""Updates only the timestamps of the ads whose newest content a row repeats."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, text

from carprice.db.bulk_copy import stage_rows
from carprice.db.schema.ads import ENDED_STATUSES
from carprice.ingest.arrays import cast_to_int64, find_first_indices
from carprice.ingest.loading.sighting_blocks import flush_sightings
from carprice.ingest.loading.version_merge import EARLIEST_COLUMNS, LATEST_COLUMNS

STAGED_COLUMNS = ["ad_key", "content_hash", "price", *EARLIEST_COLUMNS, *LATEST_COLUMNS]
AGGREGATES = dict.fromkeys(EARLIEST_COLUMNS, "min") | dict.fromkeys(LATEST_COLUMNS, "max")
UPDATED_VALUES_SQL = {
    **{name: f"least(stored.{name}, unchanged.{name})" for name in EARLIEST_COLUMNS},
    "last_sighted": "greatest(stored.last_sighted, unchanged.last_sighted)",
    # An ended ad keeps the day of the first report.
    "last_seen": """CASE WHEN unchanged.has_ended THEN stored.last_seen
        ELSE greatest(stored.last_seen, unchanged.last_seen) END""",
    # The last run on the day of `last_seen`, so that a backfill of an earlier day reactivates no ad.
    "run_id": """CASE
        WHEN unchanged.has_ended OR unchanged.last_seen::date = stored.last_seen::date
            THEN greatest(stored.run_id, unchanged.run_id)
        WHEN unchanged.last_seen > stored.last_seen THEN unchanged.run_id ELSE stored.run_id END""",
}
ASSIGNMENTS_SQL = ", ".join(f"{name} = {value}" for name, value in UPDATED_VALUES_SQL.items())
UPDATE_TIMESTAMPS_SQL = f"""
    WITH incoming AS (
        SELECT ad_key, min(content_hash) AS content_hash, min(price) AS price,
            {", ".join(f"{aggregate}({name}) AS {name}" for name, aggregate in AGGREGATES.items())}
        FROM {{staging_table}} GROUP BY ad_key HAVING min(content_hash) = max(content_hash)
    ), unchanged AS (
        SELECT incoming.*, ad.ctid AS row_location, ad.ad_id, ad.listing_id, ad.market, ad.versioned,
            is_reactivated, has_ended,
            :is_snapshot OR is_reactivated
                OR incoming.first_sighted < ad.first_sighted OR incoming.first_seen < ad.first_seen
                OR incoming.last_sighted > ad.last_sighted OR incoming.last_seen > ad.last_seen AS needs_update
        FROM incoming JOIN ad_records AS ad USING (ad_key, content_hash),
            LATERAL (SELECT ad.missed OR ad.crawled AND ad.retired_at IS NOT NULL AS is_reactivated,
                coalesce(ad.status IN {ENDED_STATUSES}, false) AS has_ended) AS flags
        WHERE (incoming.price IS NOT NULL OR ad.price IS NULL)
            AND (incoming.first_sighted >= ad.last_sighted OR NOT (ad.versioned OR has_ended))
            AND NOT (has_ended AND incoming.run_id = ad.run_id AND incoming.last_sighted > ad.last_sighted)
    ), records AS (
        UPDATE ad_records AS stored SET {ASSIGNMENTS_SQL},
            seen_at = CASE WHEN unchanged.has_ended THEN stored.seen_at
                ELSE greatest(stored.seen_at, unchanged.last_sighted) END,
            retired_at = CASE WHEN NOT stored.crawled THEN stored.retired_at END
        FROM unchanged WHERE stored.ctid = unchanged.row_location AND unchanged.needs_update
    ), versions AS (
        UPDATE ad_versions AS stored SET {ASSIGNMENTS_SQL}
        FROM unchanged WHERE stored.ad_id = unchanged.ad_id AND unchanged.needs_update AND unchanged.versioned
            AND stored.position = (SELECT max(position) FROM ad_versions WHERE ad_id = unchanged.ad_id)
    )
    SELECT array_agg(ad_key), array_agg(ad_id),
        array_agg(ad_id) FILTER (WHERE needs_update AND listing_id IN (SELECT listing_id FROM merged_listings)),
        array_agg(market) FILTER (WHERE is_reactivated)
    FROM unchanged"""


@dataclass(frozen=True)
class TimestampUpdate:
    ad_ids: np.ndarray  # shape (n_rows,); 0 for a row that is new or changed
    touched_ad_ids: np.ndarray  # the updated ads that belong to merged listings
    reactivated_markets: set[str]  # the markets in which a retired ad became active


def update_timestamps(connection: Connection, rows: pa.Table, *, is_snapshot: bool) -> TimestampUpdate:
    """Extend the observation period of each ad whose newest content `rows` repeat.

    A snapshot also records its run on the ads whose timestamps stay the same.
    """
    flush_sightings(connection, cast_to_int64(rows["ad_key"]), column="ad_key")
    with stage_rows(connection, rows.select(STAGED_COLUMNS), like="ad_records") as staging_table:
        statement = text(UPDATE_TIMESTAMPS_SQL.format(staging_table=staging_table))
        *id_arrays, markets = connection.execute(statement, {"is_snapshot": is_snapshot}).one()
    keys, ad_ids, touched_ad_ids = (np.array(values or [], np.int64) for values in id_arrays)
    # A key that was not found has index -1, which selects the appended 0.
    row_ad_ids = np.append(ad_ids, 0)[find_first_indices(cast_to_int64(rows["ad_key"]), keys)]
    return TimestampUpdate(row_ad_ids, touched_ad_ids, set(markets or []))
