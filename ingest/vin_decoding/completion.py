"""Fills the missing fields of the cars to be valued from their VINs."""

import json
from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa
from sqlalchemy import Connection, text

from carprice.ingest.vin_decoding.patterns import DETAIL_FIELDS, CarFields, VinQuery, decode_vins

SPECIFICATION_FIELDS = (
    *("make", "model", "year", "registration_month", *DETAIL_FIELDS),
    *("torque_nm", "torque_rpm", "consumption_l_per_100km", "seats"),
)
# These describe a stored car as it was offered, so they are copied only within its market.
OFFER_FIELDS = ("title", "odometer_km", "owners", "seller_type", "region", "city", "condition", "equipment", "extras")
FILLED_FIELDS = (*SPECIFICATION_FIELDS, *OFFER_FIELDS)
# A car that was offered as new may have been driven since.
_FIELD_EXPRESSIONS = {"condition": "nullif(condition, 'new') AS condition", "equipment": "equipment::text"}
STORED_CARS_SQL = f"""
    SELECT vin, market, {", ".join(_FIELD_EXPRESSIONS.get(name, name) for name in FILLED_FIELDS)} FROM listings
    WHERE vin = ANY(CAST(:vins AS text[])) AND model IS NOT NULL ORDER BY last_seen DESC, listing_id"""
REASON_UNKNOWN_MODEL = "the stored cars do not determine the model of its VIN; state the make and model"
REASON_UNKNOWN_YEAR = "its VIN does not encode the year; state the year"


def complete_from_vins(
    connection: Connection, cars: pa.Table, field_names: Collection[str] = FILLED_FIELDS
) -> tuple[pa.Table, dict[int, str]]:
    """Fill the nulls in `field_names` of the cleaned rows `cars` from their VINs.

    Return the rows that can be valued, and by line the reason for each row that only an undecodable VIN describes.
    """
    if cars["vin"].null_count == len(cars):
        return cars, {}
    rows = cars.select(["line", "vin", "market", *FILLED_FIELDS]).to_pylist()
    vin_rows = [(VinQuery(row["vin"], row["market"]), row) for row in rows if row["vin"]]
    stored_cars = _read_stored_cars(connection, {query.vin for query, _ in vin_rows})
    decoded_cars = decode_vins(connection, {query for query, _ in vin_rows})
    reasons = {}
    for query, row in vin_rows:
        has_stated_make = row["make"] is not None
        if stored_car := stored_cars.get(query.vin):
            names = FILLED_FIELDS if stored_car["market"] == query.market else SPECIFICATION_FIELDS
            _fill_missing_fields(row, {name: stored_car[name] for name in names})
        else:
            _fill_missing_fields(row, decoded_cars[query])
        if not has_stated_make and not (row["model"] and row["year"]):
            reasons[row["line"]] = REASON_UNKNOWN_YEAR if row["model"] else REASON_UNKNOWN_MODEL
    for name in field_names:
        column = pa.array([row[name] for row in rows], cars[name].type)
        cars = cars.set_column(cars.column_names.index(name), name, column)
    return cars.filter([row["line"] not in reasons for row in rows]), reasons


def _read_stored_cars(connection: Connection, vins: Collection[str]) -> dict[str, CarFields]:
    """Return the newest listing of each of `vins`, except for a VIN that listings of different models share."""
    listings = defaultdict(list)
    for listing in connection.execute(text(STORED_CARS_SQL), {"vins": sorted(vins)}).mappings():
        listings[listing["vin"]].append(dict(listing))
    return {vin: cars[0] for vin, cars in listings.items() if len({car["model"] for car in cars}) == 1}


def _fill_missing_fields(row: CarFields, car: CarFields) -> None:
    """Copy the fields of `car` that `row` lacks, unless `row` states another make or model."""
    if row["make"] and car["make"] and row["make"] != car["make"]:
        return
    if row["model"] and row["model"] != car.get("model"):
        car = {"make": car["make"], "year": car["year"]}
    if stored_extras := car.get("extras"):
        row["extras"] = json.dumps(stored_extras | json.loads(row["extras"] or "{}"), ensure_ascii=False)
    row.update({name: value for name, value in car.items() if row[name] is None})
