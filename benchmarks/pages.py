"""Times every page and `carprice stock` on a large store.

    python -m benchmarks.pages                      # 1,000,000 listings and 2,000 own cars
    python -m benchmarks.pages --listings 100000

The demo's ads and valuations are copied in SQL, so no model is trained on the large store. Requests are sequential,
and start once the server has loaded its caches. CPU time is that of the server and PostgreSQL.
"""

import statistics
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import psutil
from sqlalchemy import Connection, Engine, Table, text

from benchmarks.harness import CARPRICE_COMMAND, build_environment, check_row_count, create_parser, measure_module
from benchmarks.http_client import (
    Request,
    describe_car,
    get_cpu_seconds,
    measure_latency_ms,
    start_server,
    wait_until_idle,
)
from carprice.db.embedded.server import EmbeddedServer
from carprice.db.engine import open_database
from carprice.db.schema.ads import ad_records
from carprice.db.schema.stock import stock_advice
from carprice.db.schema.valuations import listing_values
from carprice.jobs.publish_deals import refresh_deal_cache
from carprice.jobs.run_demo import create_demo_database

SAMPLE_SIZE = 9
COPY_PLAN_SQL = """
    CREATE TEMPORARY TABLE copies AS
    WITH originals AS (
        SELECT own, array_agg(listing_id) AS ids, count(*) AS id_count FROM listings
        WHERE ad_count = 1 AND (active OR NOT own) GROUP BY own
    )
    SELECT ids[1 + number % id_count] AS original_id, (SELECT max(ad_id) FROM ads) + row_number() OVER () AS copy_id
    FROM originals, generate_series(1, CASE WHEN own THEN :own_count ELSE :listing_count END - id_count) AS number"""
AD_OVERRIDES = {
    "ad_id": "copy_id",
    "listing_id": "copy_id",
    "ad_key": "hashint8extended(copy_id, 0)",
    "source_id": "copy_id::text",
    "vin": "left(vin, 10) || lpad(copy_id::text, 7, '0')",
    "odometer_km": "odometer_km + copy_id % 997",
    "first_seen": "first_seen - copy_id % 1009 * interval '1 minute'",
    "versioned": "false",
}
CARS_SQL = f"""
    SELECT DISTINCT ON (model) listing_id, make, model, "trim", year, odometer_km, vin, latitude, longitude
    FROM (SELECT * FROM listings WHERE (vin, latitude, year, odometer_km, model) IS NOT NULL LIMIT 200) AS cars
    LIMIT {SAMPLE_SIZE}"""


def fill_store(engine: Engine, listing_count: int, own_count: int) -> None:
    """Copy the single-ad listings with their valuations, until there are as many as the counts give."""
    with engine.begin() as connection:
        connection.execute(text(COPY_PLAN_SQL), {"listing_count": listing_count, "own_count": own_count})
        _copy_rows(connection, ad_records, "ad_id", AD_OVERRIDES)
        _copy_rows(connection, listing_values, "listing_id", {"listing_id": "copy_id"})
        _copy_rows(connection, stock_advice, "ad_id", {"ad_id": "copy_id"})
        connection.execute(text("UPDATE valued_markets SET listings = (SELECT count(*) FROM listing_values)"))
        connection.execute(text("UPDATE valued_markets SET deals_revision = NULL"))
        markets = connection.scalars(text("SELECT market FROM valued_markets")).all()
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text("VACUUM ANALYZE ad_records, merged_listings, listing_values, stock_advice"))
    for market in markets:
        refresh_deal_cache(engine, market)
    check_row_count(engine, "listings", listing_count, float("inf"))
    check_row_count(engine, "stock_valuations", own_count, float("inf"))


def _copy_rows(connection: Connection, table: Table, key: str, overrides: dict[str, str]) -> None:
    names = ", ".join(f'"{name}"' for name in table.columns.keys())  # noqa: SIM118 (iteration yields the columns)
    values = ", ".join(overrides.get(column.name, f'"{column.name}"') for column in table.columns)
    source = f"copies JOIN {table.name} ON {key} = original_id"
    connection.execute(text(f"INSERT INTO {table.name} ({names}) SELECT {values} FROM {source}"))


def build_scenarios(index: int, car: dict) -> dict[str, str]:
    """Return the path of each scenario for one car, so that no request repeats an earlier one."""
    area = {"near": f"{car['latitude']}, {car['longitude']}", "radius": 100}
    name = f"{car['make']} {car['model']}"
    queries: dict[str, tuple[str, dict]] = {
        "home": ("/", {}),
        "value": ("/", {"car": describe_car(car)}),
        "appraisal": ("/appraise", {"car": describe_car(car)}),
        "stock": ("/stock", {"offset": 50 * index, "target_days": 30 + index}),
        "stock, competitors in a radius": ("/stock", {"offset": 50 * index} | area),
        "deals": ("/deals", {"offset": 25 * index}),
        "deals of a model in a radius": ("/deals", {"make": car["make"], "model": car["model"]} | area),
        "listings": ("/listings", {"offset": 5000 * index}),
        "listings, searched and sorted": ("/listings", {"search": f"{car['year']} {name}", "sort": "price"}),
        "listings in a radius": ("/listings", {"availability": "active"} | area),
        "listings by VIN": ("/listings", {"search": car["vin"]}),
        "one listing": (f"/listings/{car['listing_id']}", {}),
        "market": ("/market", {}),
        "depreciation": ("/depreciation", {"model": name}),
        "depreciation, not cached": ("/depreciation", {"model": name, "yearly_distance": 10_000 + index}),
        "status": ("/status", {}),
        "API reference": ("/docs", {}),
    }
    return {label: f"{path}?{urlencode(query)}" for label, (path, query) in queries.items()}


def time_pages(engine: Engine, environment: dict[str, str]) -> None:
    with engine.connect() as connection:
        cars = [dict(row) for row in connection.execute(text(CARS_SQL)).mappings()]
        postgres = psutil.Process(connection.scalar(text("SELECT pg_backend_pid()"))).parent()
    scenarios = [build_scenarios(index, car) for index, car in enumerate(cars)]
    with start_server(CARPRICE_COMMAND, environment) as server:
        client = HTTPConnection(server.address)
        processes = [server.process, postgres]
        start_seconds = get_cpu_seconds(processes)
        wait_until_idle(processes)
        print(f"The caches load in {get_cpu_seconds(processes) - start_seconds:.0f} s of CPU time.")
        print(f"The server then uses {server.process.memory_info().rss >> 20} MB.")
        print(f"\n{'page, in ms':34}{'median':>8}{'max':>8}{'mean CPU':>10}")
        for label in scenarios[0]:
            start_seconds = get_cpu_seconds(processes)
            latencies = [measure_latency_ms(client, Request(paths[label])) for paths in scenarios]
            cpu_ms = 1000 * (get_cpu_seconds(processes) - start_seconds) / len(latencies)
            print(f"{label:34}{statistics.median(latencies):8.0f}{max(latencies):8.0f}{cpu_ms:10.0f}", flush=True)
    usage = measure_module("carprice", "stock", environment=environment)
    print(f"\ncarprice stock: {usage.seconds:.1f} s, with {usage.cpu_seconds:.1f} s of CPU time outside PostgreSQL")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--listings", type=int, default=1_000_000)
    parser.add_argument("--own", type=int, default=2_000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory, create_demo_database(Path(directory) / "demo", lambda _: None) as settings:
        engine = open_database(settings)
        try:
            fill_store(engine, arguments.listings, arguments.own)
            time_pages(engine, build_environment(settings.home))
        finally:
            engine.dispose()
            EmbeddedServer(settings.home).stop()


if __name__ == "__main__":
    main()
