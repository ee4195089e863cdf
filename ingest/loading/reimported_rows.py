"""Finds the rows of an export that this database wrote. They lack their ads' keys, and would become new ads."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, text

from carprice.db.bulk_copy import format_id_array, read_table, stage_rows
from carprice.db.schema.ads import CAR_COLUMNS, CONDITION_COLUMNS, ENDED_STATUSES
from carprice.ingest.arrays import cast_to_int64, find_first_indices
from carprice.ingest.loading.sighting_blocks import flush_sightings
from carprice.ingest.loading.unchanged_ads import ASSIGNMENTS_SQL
from carprice.ingest.loading.version_merge import EARLIEST_COLUMNS, LATEST_COLUMNS

RELATIONS_BY_ID_COLUMN = {"listing_id": "listings", "ad_id": "ads"}
# Another database has the same IDs for other cars.
IDENTITY_COLUMNS = ("market", "source", "make", "model", "year", "odometer_km", "vin", "url")
CONTENT_COLUMNS = [name for name in (*CAR_COLUMNS, *CONDITION_COLUMNS) if name not in (*IDENTITY_COLUMNS, "extras")]
TOLERANCE_MICROSECONDS = 1_000_000  # a spreadsheet rounds timestamps
# A row stands for its listing's active ads. If a snapshot has retired them all, it stands for the newest.
OFFERED_ADS_SQL = f"""
    SELECT * FROM (
        SELECT {{id_column}} AS exported_id, ad_id, source, content_hash, first_sighted, first_seen, first_run_id,
            last_sighted, missed, last_seen = max(last_seen) OVER (PARTITION BY {{id_column}}) AS is_newest
        FROM ad_states
        WHERE {{id_column}} = ANY(CAST(:ids AS bigint[])) AND NOT crawled
            AND NOT coalesce(status IN {ENDED_STATUSES}, false)
    ) AS ads WHERE is_newest OR NOT missed"""
OBSERVE_ADS_SQL = f"""
    WITH unchanged AS (SELECT *, false AS has_ended FROM {{staging_table}}), records AS (
        UPDATE ad_records AS stored SET {ASSIGNMENTS_SQL} FROM unchanged WHERE stored.ad_id = unchanged.ad_id
    )
    UPDATE ad_versions AS stored SET {ASSIGNMENTS_SQL} FROM unchanged WHERE stored.ad_id = unchanged.ad_id
        AND stored.position = (SELECT max(position) FROM ad_versions WHERE ad_id = unchanged.ad_id)"""


def find_reimported_rows(connection: Connection, cars: pa.Table, exported_ids: pa.Table) -> np.ndarray:
    """Return a mask of shape (n_rows,) of the `cars` that are stored under their exported IDs, the same or newer."""
    id_column = exported_ids.column_names[0]
    ids = cast_to_int64(exported_ids[id_column].fill_null(0))
    columns = ", ".join([id_column, *IDENTITY_COLUMNS, *CONTENT_COLUMNS, "last_seen", "active"])
    query = f"""SELECT {columns} FROM {RELATIONS_BY_ID_COLUMN[id_column]}
        WHERE {id_column} = ANY(CAST(:ids AS bigint[]))"""
    stored = read_table(connection, query, {"ids": format_id_array(ids)})
    indices = find_first_indices(ids, cast_to_int64(stored[id_column]))
    stored = stored.take(pa.array(indices, mask=indices < 0))

    def compare_columns(names: Iterable[str]) -> np.ndarray:
        return np.logical_and.reduce([_compare_cells(cars[name], stored[name]) for name in names])

    lead = cast_to_int64(stored["last_seen"]) - cast_to_int64(exported_ids["last_seen"])
    reports_end = pc.and_(pc.is_in(cars["status"], pa.array(ENDED_STATUSES)), stored["active"].fill_null(False))
    is_same = compare_columns(CONTENT_COLUMNS) & ~reports_end.to_numpy() & (lead >= -TOLERANCE_MICROSECONDS)
    return (indices >= 0) & compare_columns(IDENTITY_COLUMNS) & (is_same | (lead > TOLERANCE_MICROSECONDS))


def observe_exported_ads(connection: Connection, cars: pa.Table, exported_ids: pa.Table, run_id: int) -> pa.Table:
    """Record that the snapshot `run_id` lists the stored ads of the reimported `cars`, and return its observations."""
    is_offered = pc.invert(pc.is_in(cars["status"], pa.array(ENDED_STATUSES)))
    cars = cars.filter(is_offered)
    id_column = exported_ids.column_names[0]
    ids = cast_to_int64(exported_ids[id_column].filter(is_offered))
    ads = read_table(connection, OFFERED_ADS_SQL.format(id_column=id_column), {"ids": format_id_array(ids)})
    rows = cars.select(["line", "last_seen"]).take(find_first_indices(cast_to_int64(ads["exported_id"]), ids))
    ads = ads.append_column("last_seen", rows["last_seen"]).append_column("run_id", pa.repeat(run_id, len(ads)))
    flush_sightings(connection, cast_to_int64(ads["ad_id"]))
    staged = ads.select(["ad_id", *EARLIEST_COLUMNS, *LATEST_COLUMNS])
    with stage_rows(connection, staged, like="ad_records") as staging_table:
        connection.execute(text(OBSERVE_ADS_SQL.format(staging_table=staging_table)))
    return ads.append_column("line", rows["line"])


def _compare_cells(left: pa.ChunkedArray, right: pa.ChunkedArray) -> np.ndarray:
    return pc.coalesce(pc.equal(left, right), pc.and_(left.is_null(), right.is_null())).to_numpy()
