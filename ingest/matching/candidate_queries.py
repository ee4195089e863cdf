"""Reads the stored ads that new ads could match."""

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection

from carprice.db.bulk_copy import format_array, format_id_array, read_table
from carprice.ingest.arrays import cast_to_int64, get_presence_mask, is_run_start
from carprice.ingest.matching.block_index import BLOCKING_KEY, MATCH_COLUMNS, WINDOW_RADIUS, is_indexable
from carprice.ingest.matching.cross_posts import ODOMETER_KEY

SELECT_ADS_SQL = f"SELECT {', '.join(MATCH_COLUMNS)} FROM ad_states"
KEY_TYPES = {
    "market": "text",
    "make": "text",
    "model": "text",
    "year": "smallint",
    "odometer_km": "integer",
    "count_all": "integer",  # the number of new ads with this key
}
# A loose index scan. The index starts with the model, so an ad without one is looked up under each model of its make.
# A model's makes are sampled from both ends of its index range.
MODELS_BY_MAKE_SQL = """
    WITH RECURSIVE models AS (
        SELECT min(model) AS model FROM ad_records
        UNION ALL
        SELECT (SELECT min(model) FROM ad_records WHERE model > models.model) FROM models WHERE model IS NOT NULL
    ), makes AS MATERIALIZED (
        SELECT make, array_agg(DISTINCT model) AS models FROM models, LATERAL (
            (SELECT make FROM ad_records WHERE model = models.model ORDER BY year LIMIT 20)
            UNION (SELECT make FROM ad_records WHERE model = models.model ORDER BY year DESC LIMIT 20)
        ) AS sample GROUP BY make
    )"""
ANY_MODEL_OF_MAKE_SQL = "model = ANY(ARRAY(SELECT unnest(models) FROM makes WHERE make = new.make))"


def read_ads(connection: Connection, ad_ids: np.ndarray) -> pa.Table:
    query = f"{SELECT_ADS_SQL} WHERE ad_id = ANY(CAST(:ad_ids AS bigint[]))"
    return read_table(connection, query, {"ad_ids": format_id_array(ad_ids)})


def read_ads_by_vin(connection: Connection, ads: pa.Table, first_new_id: int) -> pa.Table:
    """Read the ads below `first_new_id` that have a VIN of `ads`."""
    return read_table(
        connection,
        """SELECT ad_id, listing_id, vin, make, model, year FROM ad_records
        WHERE vin = ANY(CAST(:vins AS text[])) AND ad_id < :first_new_id""",
        {"vins": format_array(ads["vin"].drop_null()), "first_new_id": first_new_id},
    )


def append_candidates(connection: Connection, ads: pa.Table, first_new_id: int) -> pa.Table:
    """Return `ads`, followed by the stored ads that they could match without a VIN."""
    keys = ads.select([*BLOCKING_KEY, "odometer_km"]).filter(is_indexable(ads))
    # first_new_id approximates the number of stored ads. For a large load, whole blocks are less to read than windows.
    use_whole_blocks = len(keys) * WINDOW_RADIUS > first_new_id
    tables = [
        *_read_across_models(connection, keys, first_new_id, use_whole_blocks),
        *_read_neighbors(connection, keys, first_new_id, use_whole_blocks),
    ]
    if not tables:
        return ads
    stored = pa.concat_tables(tables)
    stored_ids = cast_to_int64(stored["ad_id"])
    order = np.argsort(stored_ids)
    is_additional = is_run_start(stored_ids[order]) & ~np.isin(stored_ids[order], cast_to_int64(ads["ad_id"]))
    return pa.concat_tables([ads, stored.take(order[is_additional])])


def _read_neighbors(
    connection: Connection, keys: pa.Table, first_new_id: int, use_whole_blocks: bool
) -> list[pa.Table]:
    """Read the stored ads in the window, or in the whole block, of each row of `keys`."""
    if use_whole_blocks:
        keys = keys.set_column(len(BLOCKING_KEY), "odometer_km", pa.repeat(0, len(keys)))
    keys = keys.group_by(keys.column_names).aggregate([([], "count_all")])
    has_model = get_presence_mask(keys["model"])
    tables = []
    for is_selected, model_filter in ((has_model, "model = new.model"), (~has_model, "model IS NULL")):
        if is_selected.any():
            lookup = _build_neighbors_sql(model_filter, use_whole_blocks)
            tables.append(_read_for_keys(connection, keys.filter(is_selected), lookup, first_new_id))
    return tables


def _build_neighbors_sql(model_filter: str, use_whole_blocks: bool) -> str:
    block = f"""{SELECT_ADS_SQL}
        WHERE {model_filter} AND year = new.year AND market = new.market AND make IS NOT DISTINCT FROM new.make"""
    if use_whole_blocks:
        return f"{block} AND ad_id < :first_new_id"
    return f"""
        ({block} AND odometer_km <= new.odometer_km
         ORDER BY model DESC, year DESC, odometer_km DESC LIMIT {WINDOW_RADIUS + 1} * new.count_all)
        UNION ALL
        ({block} AND odometer_km > new.odometer_km ORDER BY model, year, odometer_km LIMIT {WINDOW_RADIUS})"""


def _read_across_models(
    connection: Connection, keys: pa.Table, first_new_id: int, use_whole_blocks: bool
) -> list[pa.Table]:
    """Read the stored ads that could be cross-posts of `keys` although one side has no model."""
    has_model = get_presence_mask(keys["model"])
    # For a large load, one index probe per make and year is cheaper than one per ad.
    modelless_key = ODOMETER_KEY[:-1] if use_whole_blocks else ODOMETER_KEY
    lookups = [
        (has_model, modelless_key, "model IS NULL", ""),
        (~has_model, ODOMETER_KEY, ANY_MODEL_OF_MAKE_SQL, MODELS_BY_MAKE_SQL),
    ]
    tables = []
    for is_selected, key_names, model_filter, with_clause in lookups:
        distinct_keys = keys.select(key_names).filter(is_selected).drop_null().group_by(key_names).aggregate([])
        if len(distinct_keys):
            key_filter = " AND ".join(f"{name} = new.{name}" for name in key_names)
            # OFFSET 0 keeps the planner to one index probe per key, and off the primary key.
            probe = f"{SELECT_ADS_SQL} WHERE {model_filter} AND {key_filter} OFFSET 0"
            lookup = f"SELECT * FROM ({probe}) AS probed WHERE ad_id < :first_new_id"
            tables.append(_read_for_keys(connection, distinct_keys, lookup, first_new_id, with_clause))
    return tables


def _read_for_keys(
    connection: Connection, keys: pa.Table, lookup: str, first_new_id: int, with_clause: str = ""
) -> pa.Table:
    """Read the ads that the subquery `lookup` returns for each row of `keys`, which it refers to as `new`."""
    names = keys.column_names
    arrays = ", ".join(f"CAST(:{name} AS {KEY_TYPES[name]}[])" for name in names)
    query = f"""{with_clause}
        SELECT candidates.* FROM unnest({arrays}) AS new ({", ".join(names)}), LATERAL ({lookup}) AS candidates"""
    parameters = {name: format_array(keys[name]) for name in names}
    return read_table(connection, query, parameters | {"first_new_id": first_new_id})
