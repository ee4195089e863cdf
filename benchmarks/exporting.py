"""Compares `carprice export listings` with a plain `COPY ... TO` of the same rows into a CSV file.

A small synthetic market is imported, and SQL multiplies its ads. Both are timed as whole processes.
"""

from datetime import date
from pathlib import Path

from sqlalchemy import Engine, text

from benchmarks.harness import (
    build_environment,
    check_row_count,
    create_parser,
    create_temporary_database,
    measure_module,
    run_carprice,
)
from carprice.db.engine import resolve_database_url
from carprice.db.schema.ads import ad_records
from carprice.demo.sample_files import build_dealer_export
from carprice.demo.synthetic_market import SyntheticMarket

SEED_ROW_COUNT = 5_000
DAY = date(2025, 3, 1)
# These columns differ in every copy of an ad, as they do in real listings.
VARYING_COLUMNS = {
    "ad_id": "ad_id + copy * :step",
    "listing_id": "ad_id + copy * :step",
    "price": "price + copy",
    "odometer_km": "odometer_km + copy * 7",
    "vin": "upper(left(md5(vin || copy), 17))",
    "url": "'https://cars.example/ads/' || md5(vin || copy)",
    "equipment": "(ARRAY['navigation', 'sunroof', 'heated_seats', 'tow_bar'])[1:1 + (ad_id + copy) % 4]",
    "last_seen": "last_seen + (ad_id + copy) * interval '1 second'",
}


def create_listings(engine: Engine, directory: Path, row_count: int) -> None:
    path = directory / "seed.csv"
    build_dealer_export(SyntheticMarket(DAY, repost_share=0).generate_ads(SEED_ROW_COUNT)).to_csv(path, index=False)
    # In a child process, because the peak memory of this one is the floor of every measurement.
    run_carprice("import", path, "--market", "US", "--as-of", DAY, environment=build_environment(directory))
    names = [column.name for column in ad_records.columns]
    expressions = ", ".join(VARYING_COLUMNS.get(name, f'"{name}"') for name in names)
    statement = f"""INSERT INTO ad_records ({", ".join(names)})
        SELECT {expressions} FROM generate_series(1, :copy_count) AS copy, ad_records"""
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text(statement), {"step": 2 * SEED_ROW_COUNT, "copy_count": row_count // SEED_ROW_COUNT - 1})
        connection.execute(text("VACUUM ANALYZE ad_records"))
    check_row_count(engine, "listings", int(0.99 * row_count), row_count)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--formats", nargs="+", default=["parquet"], choices=["parquet", "csv", "xlsx"])
    parser.add_argument("--repeats", type=int, default=3, help="the fastest run is reported")
    arguments = parser.parse_args()
    with create_temporary_database() as (settings, engine):
        create_listings(engine, settings.home, arguments.rows)
        commands = {"COPY": ["benchmarks.baselines.plain_copy", resolve_database_url(settings), settings.home / "copy"]}
        for name in arguments.formats:
            commands[name] = ["carprice", "export", "listings", settings.home / f"listings.{name}", "--overwrite"]
        environment = build_environment(settings.home)
        usages = {name: [] for name in commands}
        for _ in range(arguments.repeats):
            for name, command in commands.items():
                usages[name].append(measure_module(*command, environment=environment))
    for name, runs in usages.items():
        usage = min(runs)
        print(
            f"{name}: {usage.seconds:.1f} s, {usage.seconds / min(usages['COPY']).seconds:.2f} times COPY, "
            f"{usage.cpu_seconds:.1f} s of client CPU, {usage.peak_memory_mb:.0f} MB"
        )


if __name__ == "__main__":
    main()
