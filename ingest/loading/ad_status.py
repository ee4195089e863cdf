"""Marks ads as seen or retired on behalf of a crawl, without loading their content."""

from collections.abc import Collection
from datetime import datetime

import numpy as np
from sqlalchemy import Connection, text

from carprice.db.bulk_copy import format_id_array
from carprice.ingest.loading.change_set import increment_market_revisions, lock_ads
from carprice.ingest.loading.changed_ads import read_versions, write_merged_versions
from carprice.ingest.loading.listing_merges import refresh_listings
from carprice.ingest.loading.sighting_blocks import flush_sightings
from carprice.ingest.loading.version_merge import merge_versions

EXTEND_LAST_SEEN_SQL = "last_sighted = greatest(last_sighted, :seen_at), last_seen = greatest(last_seen, :seen_at)"
# Versions of one day are ordered by run, and this observation follows any import that the ad has had.
LATEST_RUN_ID_SQL = "greatest(run_id, (SELECT run_id FROM ad_records WHERE ad_id = version.ad_id))"


def mark_ads_seen(connection: Connection, ad_ids: Collection[int], seen_at: datetime) -> None:
    """Record that a crawl found `ad_ids` unchanged at `seen_at`, and reactivate the retired ones."""
    if not len(id_array := np.fromiter(ad_ids, np.int64)):
        return
    lock_ads(connection)
    flush_sightings(connection, id_array)
    parameters = {"ad_ids": format_id_array(id_array), "seen_at": seen_at}
    retired_or_imported = connection.execute(
        text("""SELECT ad_id, market, crawled FROM ad_records
        WHERE ad_id = ANY(CAST(:ad_ids AS bigint[])) AND (retired_at IS NOT NULL OR NOT crawled)"""),
        parameters,
    ).all()
    connection.execute(
        text(f"""UPDATE ad_records SET {EXTEND_LAST_SEEN_SQL},
            seen_at = greatest(seen_at, :seen_at), retired_at = NULL, missed = false
        WHERE ad_id = ANY(CAST(:ad_ids AS bigint[]));
        UPDATE ad_versions AS version SET {EXTEND_LAST_SEEN_SQL}, run_id = {LATEST_RUN_ID_SQL}
        WHERE (ad_id, position) IN (
            SELECT ad_id, max(position) FROM ad_versions
            WHERE ad_id = ANY(CAST(:ad_ids AS bigint[])) AND crawled GROUP BY ad_id)"""),
        parameters,
    )
    # Where the newest version was imported, the crawled version becomes the newest again.
    if imported_ad_ids := [ad.ad_id for ad in retired_or_imported if not ad.crawled]:
        write_merged_versions(connection, merge_versions(read_versions(connection, np.array(imported_ad_ids))))
    refresh_listings(connection, id_array)
    increment_market_revisions(connection, [ad.market for ad in retired_or_imported])


def retire_ads(connection: Connection, ad_ids: Collection[int], reason: str) -> None:
    """Mark the active ads among `ad_ids` as inactive, with `reason`."""
    if not len(id_array := np.fromiter(ad_ids, np.int64)):
        return
    lock_ads(connection)
    flush_sightings(connection, id_array)
    markets = connection.execute(
        text("""UPDATE ad_records SET retired_at = greatest(now(), last_seen), retired_reason = :reason
        WHERE ad_id = ANY(CAST(:ad_ids AS bigint[])) AND (retired_at IS NULL OR retired_at < last_seen)
        RETURNING market"""),
        {"ad_ids": format_id_array(id_array), "reason": reason},
    )
    increment_market_revisions(connection, markets.scalars().all())
    refresh_listings(connection, id_array)
