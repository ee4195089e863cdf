"""Reads and writes `sighting_blocks`, which has the dates of the imported ads that were observed again unchanged.

A sighting overrides the dates in its ad's rows of `ad_records` and `ad_versions`. Code that writes those dates, or
reads them from `ad_versions`, must call `flush_sightings` first.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, exists, select, text

from carprice.db.bulk_copy import copy_rows, format_id_array, read_arrays, sort_distinct
from carprice.db.schema.ads import SIGHTING_BLOCK_SIZE, SIGHTING_COLUMNS, sighting_blocks
from carprice.ingest.records import TIMESTAMP_TYPE

# An empty slot is not NULL, because PostgreSQL subscripts an array with NULLs by a linear scan.
YEAR_1_MICROSECONDS = -62_135_596_800_000_000
EMPTY_SLOT = {"last_sighted": YEAR_1_MICROSECONDS, "last_seen": YEAR_1_MICROSECONDS, "run_id": 0}
ELEMENT_TYPES = {"last_sighted": TIMESTAMP_TYPE, "last_seen": TIMESTAMP_TYPE, "run_id": pa.int32()}
BLOCKS_PER_STATEMENT = 8_192
BLOCK_FILTER_SQL = "block_id = ANY(CAST(:block_ids AS bigint[]))"
FLUSH_SQL = """
    WITH sighted AS MATERIALIZED (
        SELECT ad_id, versioned, seen_at, last_sighted, last_seen, run_id FROM ad_states
        WHERE {column} = ANY(CAST(:ids AS bigint[])) AND has_sighting
    ), records AS (
        UPDATE ad_records AS stored SET seen_at = sighted.seen_at, last_sighted = sighted.last_sighted,
            last_seen = sighted.last_seen, run_id = sighted.run_id
        FROM sighted WHERE stored.ad_id = sighted.ad_id
    ), versions AS (
        UPDATE ad_versions AS stored
        SET last_sighted = sighted.last_sighted, last_seen = sighted.last_seen, run_id = sighted.run_id
        FROM sighted WHERE stored.ad_id = sighted.ad_id AND sighted.versioned
            AND stored.position = (SELECT max(position) FROM ad_versions WHERE ad_id = sighted.ad_id)
    )
    SELECT array_agg(ad_id) FROM sighted"""


def write_sightings(connection: Connection, ad_ids: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
    """Replace the sightings of the sorted, distinct `ad_ids`.

    `values` has an array of shape (n_ads,) for each of SIGHTING_COLUMNS, with times in microseconds since 1970.
    """
    block_ids = ad_ids // SIGHTING_BLOCK_SIZE
    starts = np.searchsorted(block_ids, sort_distinct(block_ids)[::BLOCKS_PER_STATEMENT])
    for start, end in zip(starts, [*starts[1:], len(ad_ids)], strict=False):
        _write_blocks(connection, ad_ids[start:end], {name: values[name][start:end] for name in SIGHTING_COLUMNS})


def flush_sightings(connection: Connection, ids: np.ndarray, *, column: str = "ad_id") -> None:
    """Move the sightings of the ads whose `column`, ad_id or ad_key, is in `ids` into those ads' own rows."""
    if len(ids) and _has_sightings(connection):
        ad_ids = connection.scalar(text(FLUSH_SQL.format(column=column)), {"ids": format_id_array(ids)})
        _clear_slots(connection, np.array(ad_ids or [], np.int64))


def delete_sightings(connection: Connection, ad_ids: np.ndarray) -> None:
    """Delete the sightings of `ad_ids`, so that an ad that reuses an ID does not inherit one."""
    if _has_sightings(connection):
        _clear_slots(connection, ad_ids)


def _has_sightings(connection: Connection) -> bool:
    return bool(connection.scalar(select(exists().select_from(sighting_blocks))))


def _clear_slots(connection: Connection, ad_ids: np.ndarray) -> None:
    ad_ids = sort_distinct(ad_ids)
    write_sightings(connection, ad_ids, {name: np.full(len(ad_ids), value) for name, value in EMPTY_SLOT.items()})


def _write_blocks(connection: Connection, ad_ids: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
    block_ids, block_indices = np.unique(ad_ids // SIGHTING_BLOCK_SIZE, return_inverse=True)
    parameters = {"block_ids": format_id_array(block_ids)}
    query = f"SELECT * FROM sighting_blocks WHERE {BLOCK_FILTER_SQL}"
    stored = read_arrays(connection, query, ["block_id", *SIGHTING_COLUMNS], parameters)
    slots = {name: np.full((len(block_ids), SIGHTING_BLOCK_SIZE), EMPTY_SLOT[name]) for name in SIGHTING_COLUMNS}
    for name in SIGHTING_COLUMNS:
        if stored:
            slots[name][np.searchsorted(block_ids, stored["block_id"])] = stored[name].reshape(-1, SIGHTING_BLOCK_SIZE)
        slots[name][block_indices, ad_ids % SIGHTING_BLOCK_SIZE] = values[name]

    is_used = slots["run_id"].any(axis=1)
    elements = {name: pa.array(slots[name][is_used].ravel(), ELEMENT_TYPES[name]) for name in SIGHTING_COLUMNS}
    arrays = {name: pa.FixedSizeListArray.from_arrays(elements[name], SIGHTING_BLOCK_SIZE) for name in SIGHTING_COLUMNS}
    connection.execute(text(f"DELETE FROM sighting_blocks WHERE {BLOCK_FILTER_SQL}"), parameters)
    copy_rows(connection, "sighting_blocks", pa.table({"block_id": block_ids[is_used], **arrays}))
