"""Finds the stored listings of typed cars, and scores only the cars that can be identified.

A name and a year describe thousands of cars. Without an identifier or further details, a typed car is a stored one only
if it repeats that ad's odometer or price. The price model holds out near-duplicates by itself.
"""

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection

from carprice.db.bulk_copy import format_array
from carprice.db.prepared_statements import execute_prepared
from carprice.ingest.arrays import get_presence_mask
from carprice.ingest.matching.blocking import MAX_ODOMETER_GAP_KM
from carprice.ingest.matching.linker import find_listings

DETAIL_COLUMNS = ("vin", "url", "source_id", "city", "region", "extras")
KEY_COLUMNS = ("market", "model", "year", "odometer_km", "price")
# Converting miles can lose a kilometer. An ad without a model matches only as a cross-post.
# The subqueries hide the arrays' length from the planner, which then reuses one generic plan.
HAS_CANDIDATE_SQL = f"""
    SELECT number - 1 FROM unnest(
        (SELECT $1::text[]), (SELECT $2::text[]), (SELECT $3::smallint[]), (SELECT $4::integer[]),
        (SELECT $5::numeric[])
    ) WITH ORDINALITY AS car (market, model, year, odometer_km, price, number),
    LATERAL (SELECT CASE WHEN price IS NULL THEN 1 ELSE {MAX_ODOMETER_GAP_KM} END AS gap_km) AS gap
    WHERE model IS NULL AND year IS NOT NULL AND odometer_km IS NOT NULL OR EXISTS (
        SELECT FROM ad_records
        WHERE model = car.model AND year = car.year AND market = car.market
          AND odometer_km BETWEEN car.odometer_km - gap_km AND car.odometer_km + gap_km
          AND (abs(odometer_km - car.odometer_km) <= 1 OR price = car.price)
        UNION ALL
        SELECT FROM ad_records
        WHERE model IS NULL AND year = car.year AND odometer_km = car.odometer_km AND price = car.price
        OFFSET 0
    )"""


def find_typed_listings(connection: Connection, cars: pa.Table, *, separately: bool = False) -> pa.Array:
    """Return the result of `find_listings` for the typed `cars`.

    Scores are estimated from the neighbors of all cars together. With `separately`, no car affects another's result.
    """
    is_identifiable = np.zeros(len(cars), bool)
    for name in DETAIL_COLUMNS:
        if cars[name].null_count < len(cars):
            is_identifiable |= get_presence_mask(cars[name])
    if not is_identifiable.all():
        arrays = (format_array(cars[name]) for name in KEY_COLUMNS)
        result = execute_prepared(connection, "has_candidate", HAS_CANDIDATE_SQL, *arrays)
        is_identifiable[list(result.scalars())] = True
    rows = np.flatnonzero(is_identifiable)
    if not len(rows):
        return pa.nulls(len(cars), pa.int64())
    groups = rows[:, None] if separately else [rows]
    listing_ids = pa.concat_arrays([find_listings(connection, cars.take(group)) for group in groups])
    return listing_ids.take(pa.array(is_identifiable.cumsum() - 1, mask=~is_identifiable))
