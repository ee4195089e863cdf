"""Times `carprice import` against pandas with dlt, each as a whole process on an embedded PostgreSQL.

python -m benchmarks.importing [--rows 500000] [--rounds 3] [--tenfold]
"""

import math
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import (
    ResourceUsage,
    build_environment,
    check_row_count,
    create_parser,
    create_temporary_database,
    measure_module,
)
from carprice.db.engine import resolve_database_url

CHANGED_SHARE = 0.03
SCENARIOS = ("into an empty database", f"again, {CHANGED_SHARE:.0%} changed")


def measure_carprice(paths: Sequence[Path], row_count: int) -> list[ResourceUsage]:
    """Import `paths` in order into a new database, and return the usage of each import."""
    with create_temporary_database() as (settings, engine):
        environment = build_environment(settings.home)
        usages = [
            measure_module("carprice", "import", path, "--market", "US", environment=environment) for path in paths
        ]
        check_row_count(engine, "ads", row_count, math.inf)
    return usages


def measure_baseline(paths: Sequence[Path], row_count: int) -> list[ResourceUsage]:
    """Load `paths` in order into a new database with pandas and dlt, and return the usage of each load."""
    with create_temporary_database() as (settings, engine):
        environment = build_environment(settings.home) | {"RUNTIME__DLTHUB_TELEMETRY": "false"}
        url = resolve_database_url(settings)
        usages = [
            measure_module("benchmarks.baselines.pandas_dlt", path, url, environment=environment) for path in paths
        ]
        check_row_count(engine, "baseline.ads", row_count, math.inf)
    return usages


def generate_file(path: Path, row_count: int, *options: object) -> Path:
    """Write a synthetic market to `path`, and return `path`."""
    # In a subprocess, because the peak memory reported for a child is never less than its parent's.
    measure_module("benchmarks.markets", path, "--rows", row_count, *options)
    return path


def compute_medians(rounds: Sequence[Sequence[ResourceUsage]]) -> list[ResourceUsage]:
    """Return the median usage of each scenario. `rounds` has shape (n_rounds, n_scenarios)."""
    return [
        ResourceUsage(
            statistics.median(usage.seconds for usage in usages),
            statistics.median(usage.peak_memory_mb for usage in usages),
        )
        for usages in zip(*rounds, strict=True)
    ]


def format_usage(usage: ResourceUsage) -> str:
    return f"{usage.seconds:5.1f} s {usage.peak_memory_mb:5.0f} MB"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tenfold", action="store_true", help="also import ten times the rows, once")
    arguments = parser.parse_args()
    row_count = arguments.rows
    with tempfile.TemporaryDirectory() as directory:
        paths = [
            generate_file(Path(directory, "a.csv"), row_count),
            generate_file(Path(directory, "b.csv"), row_count, "--changed", CHANGED_SHARE),
        ]
        carprice_rounds = []
        baseline_rounds = []
        for _ in range(arguments.rounds):
            carprice_rounds.append(measure_carprice(paths, row_count))
            baseline_rounds.append(measure_baseline(paths, row_count))
        carprice_medians = compute_medians(carprice_rounds)
        baseline_medians = compute_medians(baseline_rounds)
        print(f"{row_count:,} rows, median of {arguments.rounds} rounds")
        for scenario, usage, baseline_usage in zip(SCENARIOS, carprice_medians, baseline_medians, strict=True):
            print(
                f"{scenario:<23} carprice {format_usage(usage)}   pandas + dlt {format_usage(baseline_usage)}"
                f"   {baseline_usage.seconds / usage.seconds:.2f} times as fast"
            )
        if arguments.tenfold:
            large_path = generate_file(Path(directory, "c.csv"), 10 * row_count)
            [usage] = measure_carprice([large_path], 10 * row_count)
            growth = usage.seconds / carprice_medians[0].seconds
            print(f"{10 * row_count:,} rows: {format_usage(usage)}, {growth:.1f} times as long")


if __name__ == "__main__":
    main()
