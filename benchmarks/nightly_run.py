"""Times `carprice run` on consecutive days: the first night, then nights with 3% of the ads changed.

    python -m benchmarks.nightly_run --rows 100000 1000000 --baseline /path/to/older/carprice
    python -m benchmarks.nightly_run --file cars.parquet --market FR --price-column prix

Each day is a snapshot in a watched directory. Of the changed ads, half are repriced, and half end and are replaced by
new ones. Peak memory is the largest sum of the resident memory of carprice's processes, excluding PostgreSQL. CPU time
includes PostgreSQL. The SQL cookbook's queries and some commands are then timed on the resulting database.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import pandas as pd
import psutil
import psycopg2

from benchmarks.harness import CARPRICE_COMMAND, REPOSITORY, ResourceUsage, create_parser
from benchmarks.installation import Installation
from benchmarks.markets import DAY, write_market

COOKBOOK_PATH = REPOSITORY / "docs/sql.md"
CONFIG_TEMPLATE = '[[folder]]\npath = "exports"\nmarket = "{market}"\nsource = "site"\nsnapshot = true\n'
CHANGED_SHARE = 0.03
PRICE_CUT_RANGE = (0.93, 0.99)
POLL_INTERVAL_SECONDS = 0.25
# The nightly run skips a file that was modified moments ago, since it may still be growing.
FILE_AGE_SECONDS = 60
QUERY_ROUND_COUNT = 2
NIGHT_LABELS = ("first night", f"{CHANGED_SHARE:.0%} changed")
COMMANDS = (["sql", "SELECT 1"], ["status"], ["db", "backup", "database.backup"])
# The cookbook's version of this query has a column that release 0.1.0 lacks.
BEST_DEALS_SQL = "SELECT year, make, model, price, value FROM deals ORDER BY discount DESC LIMIT 10"
STEP_TIMES_SQL = """
    SELECT string_agg(concat(kind, ' ', round(seconds, 1), ' s'), ', ' ORDER BY run_id)
    FROM runs, extract(epoch FROM finished_at - started_at) AS seconds
    WHERE kind IN ('import', 'retrain') AND run_id > (SELECT max(run_id) FROM runs WHERE kind = 'night')"""
DATABASE_SIZE_SQL = "SELECT (SELECT count(*) FROM valuations), pg_database_size(current_database()) >> 20"
RETRAIN_MESSAGE_SQL = "SELECT message FROM runs WHERE kind = 'retrain' ORDER BY run_id DESC LIMIT 1"


def open_connection(installation: Installation) -> psycopg2.extensions.connection:
    connection = psycopg2.connect(installation.run_command("db", "url").strip())
    connection.autocommit = True
    return connection


def measure_server_cpu_seconds(installation: Installation) -> float:
    server = installation.find_postgres_process()
    return sum(sum(process.cpu_times()[:4]) for process in [server, *server.children()])


def measure_command(installation: Installation, *arguments: str) -> ResourceUsage:
    """Run a command, and return its wall time, the peak memory of its process tree, and its CPU time."""
    peak_bytes = 0
    start_cpu_seconds = measure_server_cpu_seconds(installation) + sum(os.times()[2:4])
    start = time.perf_counter()
    with TemporaryFile("w+") as output:
        command = [*installation.command, *arguments]
        process = psutil.Popen(
            command, cwd=installation.home, env=installation.environment, stdout=output, stderr=output
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired, psutil.TimeoutExpired):
                members = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
                process.wait(POLL_INTERVAL_SECONDS)
        seconds = time.perf_counter() - start
        if process.returncode:
            output.seek(0)
            sys.exit(output.read())
    cpu_seconds = measure_server_cpu_seconds(installation) + sum(os.times()[2:4]) - start_cpu_seconds
    return ResourceUsage(seconds, peak_bytes / 1e6, cpu_seconds)


def write_synthetic_days(directory: Path, row_count: int) -> list[Path]:
    paths = [directory / "first.csv", directory / "second.csv"]
    write_market(paths[0], row_count)
    write_market(paths[1], row_count, changed=CHANGED_SHARE)
    return paths


def write_real_days(directory: Path, path: Path, price_column: str, row_count: int | None) -> list[Path]:
    """Write two snapshots of the Parquet or CSV file `path`, whose `price_column` holds plain numbers."""
    ads = pd.read_parquet(path, dtype_backend="pyarrow") if path.suffix == ".parquet" else pd.read_csv(path, dtype=str)
    random = np.random.default_rng(0)
    ads = ads.iloc[np.sort(random.permutation(len(ads))[:row_count])]
    group = random.random(len(ads)) // (CHANGED_SHARE / 2)
    is_new, is_ended, is_repriced = (group == index for index in range(3))
    price_factors = np.where(is_repriced, random.uniform(*PRICE_CUT_RANGE, len(ads)), 1)
    prices = (ads[price_column].astype(float) * price_factors).round().astype("Int64")
    paths = [directory / "first.csv", directory / "second.csv"]
    ads[~is_new].assign(scraped_at=DAY).to_csv(paths[0], index=False)
    ads.assign(**{price_column: prices}, scraped_at=DAY + timedelta(days=1))[~is_ended].to_csv(paths[1], index=False)
    return paths


def time_night(installation: Installation, export_path: Path, label: str) -> ResourceUsage:
    (installation.home / "exports" / export_path.name).symlink_to(export_path)
    with closing(open_connection(installation)) as connection, connection.cursor() as cursor:
        usage = measure_command(installation, "run")
        cursor.execute(f"SELECT ({STEP_TIMES_SQL}), ({RETRAIN_MESSAGE_SQL}), * FROM ({DATABASE_SIZE_SQL}) AS sizes")
        step_times, message, valuation_count, size_mb = cursor.fetchone()
    print(
        f"{label}, {installation.name}: {usage.seconds:.1f} s ({step_times}), CPU {usage.cpu_seconds:.1f} s, "
        f"peak {usage.peak_memory_mb:,.0f} MB; {valuation_count:,} valuations, {size_mb:,} MB\n  {message}",
        flush=True,
    )
    return usage


def format_ratios(usage: ResourceUsage, reference: ResourceUsage) -> str:
    time_ratio, memory_ratio, cpu_ratio = np.divide(usage, reference)
    return f"time {time_ratio:.2f}, CPU {cpu_ratio:.2f}, memory {memory_ratio:.2f}"


def list_queries() -> Iterator[tuple[str, str]]:
    yield "Ten best deals", BEST_DEALS_SQL
    for section in COOKBOOK_PATH.read_text().split("\n## ")[1:]:
        for query in re.findall(r"```sql\n(.*?)```", section, re.DOTALL):
            yield section.splitlines()[0], query


def time_query(connection: psycopg2.extensions.connection, query: str) -> str:
    """Return the time of the fastest round, or a dash if the schema lacks what `query` needs."""
    durations = []
    for _ in range(QUERY_ROUND_COUNT):
        start = time.perf_counter()
        try:
            connection.cursor().execute(query)
        except psycopg2.ProgrammingError:
            return "-"
        durations.append(time.perf_counter() - start)
    return f"{min(durations) * 1000:,.0f} ms"


def time_queries_and_commands(installations: list[Installation]) -> None:
    print(f"Queries and commands ({', '.join(installation.name for installation in installations)}):")
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(open_connection(installation))) for installation in installations]
        for title, query in list_queries():
            print(f"  {title}: {', '.join(time_query(connection, query) for connection in connections)}", flush=True)
    for arguments in COMMANDS:
        durations = (f"{measure_command(installation, *arguments).seconds:.2f} s" for installation in installations)
        print(f"  carprice {' '.join(arguments)}: {', '.join(durations)}", flush=True)


def run_benchmark(directory: Path, row_count: int | None, arguments: argparse.Namespace) -> list[ResourceUsage]:
    """Run the nights of one size in `directory`, and return this version's usage in each."""
    if arguments.file:
        export_paths = write_real_days(directory, arguments.file, arguments.price_column, row_count)
    else:
        export_paths = write_synthetic_days(directory, row_count)
    installations = [Installation("current", CARPRICE_COMMAND, directory / "current")]
    if arguments.baseline:
        installations.append(Installation("baseline", shlex.split(arguments.baseline), directory / "baseline"))
    size = f"{row_count:,} rows" if row_count else arguments.file.name
    current_usages = []
    with ExitStack() as stack:
        for installation in installations:
            (installation.home / "exports").mkdir(parents=True)
            (installation.home / "carprice.toml").write_text(CONFIG_TEMPLATE.format(market=arguments.market))
            stack.callback(installation.run_command, "db", "stop")
        for label, export_path in zip(NIGHT_LABELS, export_paths, strict=True):
            modified_at = time.time() - FILE_AGE_SECONDS
            os.utime(export_path, (modified_at, modified_at))
            usages = [time_night(installation, export_path, f"{size}, {label}") for installation in installations]
            current_usages.append(usages[0])
            if arguments.baseline:
                print(f"{size}, {label}, current / baseline: {format_ratios(*usages)}", flush=True)
        print(f"{size}, no change: {measure_command(installations[0], 'run').seconds:.1f} s")
        if not arguments.skip_queries:
            time_queries_and_commands(installations)
    return current_usages


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", help="default: 100000 1000000, or all the rows of --file")
    parser.add_argument("--baseline", metavar="COMMAND", help="the `carprice` of another installation, to compare with")
    parser.add_argument("--file", type=Path, help="a Parquet or CSV file of real ads, in place of the synthetic market")
    parser.add_argument("--market", default="US", help="the market of --file")
    parser.add_argument("--price-column", default="price", help="the column of --file to reprice")
    parser.add_argument("--skip-queries", action="store_true", help="time only the nights")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="keep the databases in this directory")
    arguments = parser.parse_args()
    row_counts = arguments.rows or ([None] if arguments.file else [100_000, 1_000_000])
    usages_by_size = []
    for row_count in row_counts:
        with TemporaryDirectory() as temporary_directory:
            directory = (arguments.keep or Path(temporary_directory)).absolute() / str(row_count or "all")
            directory.mkdir(parents=True)
            Path(temporary_directory).chmod(0o755)  # under root, the server runs as another user
            usages_by_size.append(run_benchmark(directory, row_count, arguments))
    if len(row_counts) > 1:
        for label, smallest, largest in zip(NIGHT_LABELS, usages_by_size[0], usages_by_size[-1], strict=True):
            print(f"{label}, {row_counts[-1]:,} / {row_counts[0]:,} rows: {format_ratios(largest, smallest)}")


if __name__ == "__main__":
    main()
