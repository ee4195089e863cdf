"""Merges rows with new content into their stored ads."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, text

from carprice.db.bulk_copy import copy_rows, format_id_array, read_table, stage_rows
from carprice.db.schema.corrections import build_source_columns_sql
from carprice.ingest.arrays import cast_to_int64, find_first_indices, is_first_occurrence
from carprice.ingest.hashing import hash_rows
from carprice.ingest.loading.corrected_values import suspend_corrections
from carprice.ingest.loading.sighting_blocks import flush_sightings
from carprice.ingest.loading.version_merge import VERSION_COLUMNS, MergedVersions, merge_versions
from carprice.ingest.matching import MATCH_KEY_COLUMNS

# The columns of a stored ad that show what a row changes.
STATE_COLUMNS = ["ad_id", "content_hash", *MATCH_KEY_COLUMNS]


@dataclass(frozen=True)
class AdUpdate:
    updated_count: int  # rows with new content
    rematch_ad_ids: np.ndarray  # ads whose match keys changed
    markets: set[str]  # the markets of the changed ads


def update_changed_ads(connection: Connection, rows: pa.Table, states: pa.Table) -> AdUpdate:
    """Merge `rows`, which have an `ad_id`, into their ads. `states` has those ads' STATE_COLUMNS before the update."""
    ad_ids = cast_to_int64(rows["ad_id"])
    stored = read_versions(connection, ad_ids)
    versions = pa.concat_tables([stored, rows.select(VERSION_COLUMNS)])
    merged = merge_versions(versions)
    write_merged_versions(connection, merged)

    before = states.take(find_first_indices(ad_ids, cast_to_int64(states["ad_id"])))
    after = merged.records.take(find_first_indices(ad_ids, cast_to_int64(merged.records["ad_id"])))
    version_keys = hash_rows([versions["ad_id"], versions["content_hash"]])
    newest_hashes = cast_to_int64(after["content_hash"])
    becomes_newest = (cast_to_int64(rows["content_hash"]) == newest_hashes) & (
        newest_hashes != cast_to_int64(before["content_hash"])
    )
    is_new_content = is_first_occurrence(version_keys)[len(stored) :]
    is_updated = is_new_content | (becomes_newest & is_first_occurrence(version_keys[len(stored) :]))
    markets = {market for ads in (before, after) for market in ads["market"].filter(is_updated).unique().to_pylist()}
    return AdUpdate(int(is_updated.sum()), find_ads_to_rematch(states, merged.records), markets)


def read_versions(connection: Connection, ad_ids: np.ndarray) -> pa.Table:
    """Return the versions of `ad_ids`, each ad's oldest first. An ad with one version has it in `ad_records`.

    Their sightings are flushed, so the caller may replace the versions.
    """
    flush_sightings(connection, ad_ids)
    columns = ", ".join(VERSION_COLUMNS)
    query = f"""
        SELECT {build_source_columns_sql(VERSION_COLUMNS)}, 0 AS position FROM ad_records
        WHERE ad_id = ANY(CAST(:ad_ids AS bigint[])) AND NOT versioned
        UNION ALL SELECT {columns}, position FROM ad_versions WHERE ad_id = ANY(CAST(:ad_ids AS bigint[]))"""
    return (
        read_table(connection, query, {"ad_ids": format_id_array(ad_ids)}).sort_by("position").select(VERSION_COLUMNS)
    )


def write_merged_versions(connection: Connection, merged: MergedVersions) -> None:
    """Replace the state, versions and price history of the ads in `merged`. Their corrections stay applied."""
    with suspend_corrections(connection, cast_to_int64(merged.records["ad_id"])):
        _replace_versions(connection, merged)


def _replace_versions(connection: Connection, merged: MergedVersions) -> None:
    delete_history(connection, cast_to_int64(merged.records["ad_id"]))
    copy_rows(connection, "ad_versions", merged.versions)
    copy_rows(connection, "price_changes", merged.prices)
    assignments = ", ".join(f"{name} = merged.{name}" for name in merged.records.column_names if name != "ad_id")
    with stage_rows(connection, merged.records, like="ad_records") as staging_table:
        connection.execute(
            text(f"""
            UPDATE ad_records AS stored SET {assignments}, missed = missed AND NOT merged.crawled, retired_at = CASE
                WHEN NOT merged.crawled OR merged.last_sighted <= stored.last_sighted THEN retired_at END
            FROM {staging_table} AS merged WHERE stored.ad_id = merged.ad_id""")
        )


def delete_history(connection: Connection, ad_ids: np.ndarray) -> None:
    connection.execute(
        text("""DELETE FROM ad_versions WHERE ad_id = ANY(CAST(:ad_ids AS bigint[]));
        DELETE FROM price_changes WHERE ad_id = ANY(CAST(:ad_ids AS bigint[]))"""),
        {"ad_ids": format_id_array(ad_ids)},
    )


def find_ads_to_rematch(before: pa.Table, after: pa.Table) -> np.ndarray:
    """Return the IDs of the ads in `after` whose match keys differ from those in `before`."""
    ad_ids = cast_to_int64(after["ad_id"])
    previous_hashes = hash_rows(before.select(MATCH_KEY_COLUMNS).columns)[
        find_first_indices(ad_ids, cast_to_int64(before["ad_id"]))
    ]
    return ad_ids[previous_hashes != hash_rows(after.select(MATCH_KEY_COLUMNS).columns)]
