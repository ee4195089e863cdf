"""Builds and loads cleaned rows, and reads back the public relations."""

import itertools
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from carprice.ingest.loading import load_batches
from carprice.ingest.records import CARS_SCHEMA, CleanedBatch

RUN_IDS = itertools.count(1)
GOLF = {
    "source": "dealer",
    "market": "DE",
    "make": "Volkswagen",
    "model": "Golf",
    "year": 2018,
    "odometer_km": 61_234,
    "price": 15_000.0,
    "currency": "EUR",
    "price_kind": "asking",
    "own": False,
}


def get_day(number):
    """Return midnight UTC of day `number`, where day 1 is 2024-01-01."""
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(number - 1)


def make_ad(source_id, on=1, **fields):
    """Return a cleaned row of a Golf that was observed on day `on`. `fields` override its values."""
    timestamps = dict.fromkeys(("seen_at", "first_seen", "last_seen"), get_day(on))
    return {**GOLF, "source_id": None if source_id is None else str(source_id), **timestamps, **fields}


def make_cars_table(ads):
    return pa.Table.from_pylist([{"line": line, **row} for line, row in enumerate(ads, 1)], CARS_SCHEMA)


def load_ads(engine, *ads, batch_rows=1000, run_id=None, **options):
    """Load `ads` as one run, and return the counts."""
    batches = [CleanedBatch(pa.table(rows), []) for rows in make_cars_table(ads).to_batches(batch_rows)]
    with engine.begin() as connection:
        return load_batches(connection, run_id or next(RUN_IDS), batches, **options)


def read_database_contents(query):
    """Return the rows of `ads`, `listings` and `price_history` without their generated IDs."""
    relations = {
        "ads": "SELECT to_jsonb(ads) - '{ad_id,listing_id,run_id}'::text[] AS row FROM ads",
        "listings": "SELECT to_jsonb(listings) - 'listing_id' AS row FROM listings",
        "prices": """SELECT to_jsonb(history) - '{ad_id,listing_id,run_id}'::text[]
                || jsonb_build_object('ad', ARRAY[source, source_id, url]) AS row
            FROM price_history AS history JOIN ads USING (ad_id)""",
    }
    return {name: [row["row"] for row in query(f"{sql} ORDER BY row")] for name, sql in relations.items()}


def write_stock_file(directory, numbers, *, name="stock.csv", discount=0):
    """Write a dealer's CSV export with one car for each stock number in `numbers`, and return its path."""
    rows = (
        f"S{number},Ford,Focus,{2012 + number % 9},"
        f"{20_011 + number * 3331 % 90_001},{9000 + 50 * (number % 99) - discount}\n"
        for number in numbers
    )
    (directory / name).write_text("stock number,make,model,year,mileage,price\n" + "".join(rows))
    return directory / name
