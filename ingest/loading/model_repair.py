"""Replaces the missing or unrecognized model of a loaded ad with the model of its VIN pattern.

The repair follows the load and leaves `content_hash` as it is, so the same row is unchanged when it is imported again.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, text

from carprice.db.bulk_copy import format_id_array
from carprice.ingest.arrays import cast_to_int64
from carprice.ingest.loading.corrected_values import suspend_corrections
from carprice.ingest.names.catalog import is_catalog_model
from carprice.ingest.vin_decoding.patterns import VinQuery, decode_vins

CANDIDATES_SQL = """
    SELECT ad_id, vin, market, make, model FROM ad_records
    WHERE ad_id = ANY(CAST(:ad_ids AS bigint[])) AND vin IS NOT NULL"""
REPAIR_SQL = """
    UPDATE ad_records AS ad SET make = repair.make, model = repair.model, year = coalesce(ad.year, repair.year),
        dropped_values = CASE WHEN ad.model IS NULL THEN ad.dropped_values ELSE coalesce(ad.dropped_values, '{}')
            || jsonb_build_object('model', ad.model || ': not the model of its VIN') END
    FROM json_to_recordset(:repairs) AS repair (ad_id bigint, make text, model text, year smallint)
    WHERE ad.ad_id = repair.ad_id"""


def find_repair_candidates(rows: pa.Table) -> np.ndarray:
    """Return the `ad_id` of the `rows` that have a VIN and no model of the catalog."""
    if rows["vin"].null_count == len(rows):
        return np.zeros(0, np.int64)
    names = pc.binary_join_element_wise(rows["make"], rows["model"], "\t")
    catalog_names = [name for name in names.unique().drop_null().to_pylist() if is_catalog_model(*name.split("\t", 1))]
    is_candidate = pc.and_not(rows["vin"].is_valid(), pc.is_in(names, pa.array(catalog_names, pa.string())))
    return cast_to_int64(rows["ad_id"].filter(is_candidate))


def repair_models(connection: Connection, candidate_ids: np.ndarray) -> np.ndarray:
    """Repair the stored ads `candidate_ids` whose full VIN pattern determines a model, and return their IDs."""
    if not len(candidate_ids):
        return candidate_ids
    with suspend_corrections(connection, candidate_ids):
        return _repair_source_models(connection, candidate_ids)


def _repair_source_models(connection: Connection, candidate_ids: np.ndarray) -> np.ndarray:
    ads = connection.execute(text(CANDIDATES_SQL), {"ad_ids": format_id_array(candidate_ids)}).all()
    cars = decode_vins(connection, {VinQuery(ad.vin, ad.market) for ad in ads}, allow_prefixes=False)
    repairs = []
    for ad in ads:
        car = cars[VinQuery(ad.vin, ad.market)]
        if not car.get("model") or ad.make not in (None, car["make"]):
            continue
        if not ad.model or (is_catalog_model(car["make"], car["model"]) and not is_catalog_model(ad.make, ad.model)):
            repairs.append({"ad_id": ad.ad_id, "make": car["make"], "model": car["model"], "year": car["year"]})
    connection.execute(text(REPAIR_SQL), {"repairs": json.dumps(repairs)})
    return np.array([repair["ad_id"] for repair in repairs], np.int64)
