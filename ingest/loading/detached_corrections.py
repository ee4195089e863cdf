"""Keeps the corrections of the ads that an undo or a reclean deletes, and finds those ads when they are loaded again.

An `ad_id` cannot be the link: a new import assigns another, and a reclean may exchange those of ads that share a key.
"""

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, text

from carprice.db.bulk_copy import format_id_array, read_table, stage_rows
from carprice.db.schema.corrections import build_source_columns_sql
from carprice.ingest.arrays import cast_to_int64
from carprice.ingest.loading.corrected_values import AD_FILTER_SQL, apply_corrections, find_corrected_ad_ids
from carprice.ingest.matching.ad_resolution import RESOLUTION_COLUMNS, read_ads_by_key, resolve_ads

STATE_COLUMNS = ["source", *RESOLUTION_COLUMNS]
SOURCE_STATES_SQL = f"""
    SELECT {build_source_columns_sql(STATE_COLUMNS)} FROM ad_states AS ad_records WHERE {AD_FILTER_SQL}"""
DETACH_SQL = f"""
    UPDATE correction_targets AS target SET ad_id = NULL, detached_ad = to_jsonb(ad)
    FROM ({SOURCE_STATES_SQL}) AS ad WHERE target.ad_id = ad.ad_id"""
DETACHED_ADS_SQL = f"""
    SELECT target_ids, {", ".join(name for name in STATE_COLUMNS if name != "ad_id")}
    FROM (
        SELECT detached_ad, string_agg(CAST(target_id AS text), ' ') AS target_ids
        FROM correction_targets WHERE ad_id IS NULL GROUP BY detached_ad
    ) AS targets, jsonb_populate_record(CAST(NULL AS ad_records), detached_ad)"""
# Other cleaning rules may change an ad's key or its names, though hardly both.
UNIQUE_MATCHES_BY_FACTS_SQL = f"""
    SELECT target_ids, min(ad.ad_id) AS ad_id
    FROM ({DETACHED_ADS_SQL}) AS detached JOIN ({SOURCE_STATES_SQL}) AS ad USING (source, market)
    WHERE ARRAY[ad.year, ad.odometer_km, ad.price] = ARRAY[detached.year, detached.odometer_km, detached.price]
        AND (ad.ad_key = detached.ad_key OR coalesce(ad.title, ad.model) = coalesce(detached.title, detached.model))
        AND (ad.source_id <> detached.source_id OR ad.url <> detached.url OR ad.vin <> detached.vin) IS NOT TRUE
    GROUP BY target_ids HAVING count(*) = 1"""


def detach_corrections(connection: Connection, ad_ids: np.ndarray) -> None:
    """Replace the ID of `ad_ids` in their corrections with their last state. Call this before deleting them."""
    if len(corrected_ad_ids := find_corrected_ad_ids(connection, ad_ids)):
        connection.execute(text(DETACH_SQL), {"ad_ids": format_id_array(corrected_ad_ids)})


def read_detached_sources(connection: Connection) -> set[str]:
    """Return the sources of the deleted ads that have corrections."""
    query = "SELECT DISTINCT detached_ad ->> 'source' FROM correction_targets WHERE ad_id IS NULL"
    return set(connection.scalars(text(query)))


def attach_corrections(connection: Connection, loaded_ad_ids: np.ndarray) -> np.ndarray:
    """Apply the detached corrections whose ads are among `loaded_ad_ids`, and return the IDs of those ads."""
    by_key = _attach_targets(connection, _find_ads_by_key(connection, loaded_ad_ids))
    matches = read_table(connection, UNIQUE_MATCHES_BY_FACTS_SQL, {"ad_ids": format_id_array(loaded_ad_ids)})
    by_facts = _attach_targets(connection, matches.filter(~np.isin(cast_to_int64(matches["ad_id"]), by_key)))
    ad_ids = np.union1d(by_key, by_facts)
    apply_corrections(connection, ad_ids)
    return ad_ids


def _find_ads_by_key(connection: Connection, loaded_ad_ids: np.ndarray) -> pa.Table:
    """Return `target_ids` and `ad_id` for each detached ad whose last state would update one of `loaded_ad_ids`."""
    detached = read_table(connection, DETACHED_ADS_SQL)
    stored = read_ads_by_key(connection, cast_to_int64(detached["ad_key"]), [])
    ad_ids = resolve_ads(connection, detached, stored) if len(stored) else np.zeros(len(detached), np.int64)
    return pa.table({"target_ids": detached["target_ids"], "ad_id": ad_ids}).filter(np.isin(ad_ids, loaded_ad_ids))


def _attach_targets(connection: Connection, matches: pa.Table) -> np.ndarray:
    """Give the rows `target_ids` of each of `matches` its `ad_id`, and return those IDs."""
    rows = [
        {"target_id": int(target_id), "ad_id": match["ad_id"]}
        for match in matches.to_pylist()
        for target_id in match["target_ids"].split()
    ]
    if rows:
        with stage_rows(connection, pa.Table.from_pylist(rows), like="correction_targets") as staging_table:
            connection.execute(
                text(f"""UPDATE correction_targets AS target SET ad_id = found.ad_id, detached_ad = NULL
                FROM {staging_table} AS found WHERE target.target_id = found.target_id""")
            )
    return cast_to_int64(matches["ad_id"])
