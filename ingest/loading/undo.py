"""Undoes imports. Each ad that they contained is rebuilt from the observations of the other runs."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
from sqlalchemy import ARRAY, BigInteger, Connection, any_, cast, literal, select

from carprice.db.bulk_copy import format_id_array, read_table
from carprice.db.schema.ads import ad_records
from carprice.db.schema.corrections import build_source_columns_sql
from carprice.db.schema.imports import import_sightings, rejected_records
from carprice.ingest.arrays import cast_to_int64, find_first_indices
from carprice.ingest.hashing import hash_rows
from carprice.ingest.loading.change_set import ChangeSet, lock_ads
from carprice.ingest.loading.changed_ads import (
    delete_history,
    find_ads_to_rematch,
    read_versions,
    write_merged_versions,
)
from carprice.ingest.loading.detached_corrections import detach_corrections
from carprice.ingest.loading.id_allocation import ReusableAdIds
from carprice.ingest.loading.listing_merges import get_matched_ad_ids, split_listings
from carprice.ingest.loading.observation_log import read_observations
from carprice.ingest.loading.sighting_blocks import delete_sightings
from carprice.ingest.loading.stale_keys import recompute_stale_keys
from carprice.ingest.loading.version_merge import CONTENT_COLUMNS, VERSION_COLUMNS, merge_versions
from carprice.ingest.matching import MATCH_KEY_COLUMNS

REBUILD_BATCH_SIZE = 200_000


def read_import_sources(connection: Connection, run_ids: Collection[int]) -> set[str]:
    """Return the sources of the ads that the imports `run_ids` contained."""
    source_lists = connection.scalars(select(import_sightings.c.sources).where(import_sightings.c.run_id.in_(run_ids)))
    return {source for sources in source_lists for source in sources}


def undo_imports(connection: Connection, run_ids: Collection[int]) -> ReusableAdIds:
    """Delete the observations of `run_ids`, and the ads that no other run observed. Return those ads' IDs."""
    lock_ads(connection)
    recompute_stale_keys(connection)
    ad_ids = np.zeros(0, np.int64)
    for run_id in run_ids:
        observed_ad_ids = [cast_to_int64(batch["ad_id"]) for batch in read_observations(connection, [run_id])]
        ad_ids = np.unique(np.concatenate([ad_ids, *observed_ad_ids]))
    sources = read_import_sources(connection, run_ids)
    for table in (import_sightings, rejected_records):
        connection.execute(table.delete().where(table.c.run_id.in_(run_ids)))
    overlapping = select(import_sightings.c.run_id).where(import_sightings.c.sources.overlap(list(sources)))
    other_run_ids = set(connection.scalars(overlapping))

    changes = ChangeSet(touched_ad_ids=[ad_ids])
    id_batches = np.array_split(ad_ids, len(ad_ids) // REBUILD_BATCH_SIZE + 1)
    deleted = [_rebuild_ads(connection, id_batch, other_run_ids, changes) for id_batch in id_batches]

    # Matches from before these imports remain valid. Later ones may depend on their rows, so they are recomputed.
    match_rows = pa.concat_tables(changes.split_matches)
    match_run_ids = cast_to_int64(match_rows["run_id"].fill_null(max(run_ids) + 1))
    changes.split_matches = [match_rows.filter(match_run_ids < min(run_ids))]
    changes.rematch_ad_ids.append(get_matched_ad_ids(match_rows.filter(match_run_ids > min(run_ids))))
    changes.rematch_ad_ids.append(np.intersect1d(get_matched_ad_ids(match_rows), ad_ids))
    # The listing IDs that the splits created were never published, so they need no aliases.
    changes.finalize(connection, [], run_id=None, first_new_id=0)
    return ReusableAdIds(pa.concat_tables(deleted))


def _rebuild_ads(connection: Connection, ad_ids: np.ndarray, other_run_ids: set[int], changes: ChangeSet) -> pa.Table:
    """Rebuild `ad_ids` from their remaining versions. Delete the ads that have none, and return their keys and IDs."""
    before = read_table(
        connection,
        f"""SELECT ad_id, ad_key, crawled OR versioned AS may_be_crawled, {build_source_columns_sql(MATCH_KEY_COLUMNS)}
        FROM ad_records WHERE ad_id = ANY(CAST(:ad_ids AS bigint[]))""",
        {"ad_ids": format_id_array(ad_ids)},
    )
    changes.markets.update(before["market"].unique().to_pylist())
    remaining = _read_remaining_versions(connection, before, other_run_ids)
    deleted = before.filter(~np.isin(cast_to_int64(before["ad_id"]), cast_to_int64(remaining["ad_id"])))
    deleted_ad_ids = cast_to_int64(deleted["ad_id"])
    reverted_ad_ids = ad_ids[:0]
    if len(remaining):
        merged = merge_versions(remaining)
        write_merged_versions(connection, merged)
        reverted_ad_ids = find_ads_to_rematch(before, merged.records)
        changes.markets.update(merged.records["market"].unique().to_pylist())
    changes.rematch_ad_ids.append(reverted_ad_ids)
    changes.split_matches.append(split_listings(connection, np.append(deleted_ad_ids, reverted_ad_ids)))
    detach_corrections(connection, deleted_ad_ids)
    delete_ads(connection, deleted_ad_ids)
    return deleted.select(["ad_key", "ad_id"])


def delete_ads(connection: Connection, ad_ids: np.ndarray) -> None:
    """Delete `ad_ids` and their history. Their listings must have been split."""
    delete_history(connection, ad_ids)
    delete_sightings(connection, ad_ids)
    is_deleted = ad_records.c.ad_id == any_(cast(literal(format_id_array(ad_ids)), ARRAY(BigInteger)))
    connection.execute(ad_records.delete().where(is_deleted))


def _read_remaining_versions(connection: Connection, ads: pa.Table, other_run_ids: set[int]) -> pa.Table:
    """Return the crawled versions of `ads`, and one version for each observation by the imports `other_run_ids`."""
    ad_ids = cast_to_int64(ads["ad_id"])
    batches = [
        batch.filter(np.isin(cast_to_int64(batch["ad_id"]), ad_ids))
        for batch in read_observations(connection, other_run_ids)
    ]
    required_ad_ids = [
        ad_ids[cast_to_int64(ads["may_be_crawled"]) > 0],
        *(cast_to_int64(batch["ad_id"]) for batch in batches),
    ]
    stored = read_versions(connection, np.concatenate(required_ad_ids))
    crawled = stored.filter(stored["crawled"])
    if not batches:
        return crawled
    observations = pa.concat_tables(batches).sort_by([("run_id", "ascending"), ("line", "ascending")])
    observed_keys = hash_rows([observations["ad_id"], observations["content_hash"]])
    stored_keys = hash_rows([stored["ad_id"], stored["content_hash"]])
    content = stored.select(["crawled", *CONTENT_COLUMNS]).take(find_first_indices(observed_keys, stored_keys))
    imported = pa.table(observations.columns + content.columns, observations.column_names + content.column_names)
    return pa.concat_tables([crawled, imported.select(VERSION_COLUMNS)])
