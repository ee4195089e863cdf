"""Times `carprice evaluate` against `carprice retrain` on one file, each as a whole process.

python -m benchmarks.evaluating de_autoscout24.csv --market DE
"""

from pathlib import Path

from benchmarks.harness import build_environment, create_parser, create_temporary_database, measure_module, run_carprice


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--market", required=True)
    arguments = parser.parse_args()
    with create_temporary_database() as (settings, _):
        environment = build_environment(settings.home)
        run_carprice("import", arguments.file, "--market", arguments.market, environment=environment)
        retrain_usage = measure_module("carprice", "retrain", environment=environment)
        evaluate_usage = measure_module("carprice", "evaluate", "--output", settings.home, environment=environment)
    for command, usage in ("retrain", retrain_usage), ("evaluate", evaluate_usage):
        print(f"{command:9}{usage.seconds:6.1f} s {usage.peak_memory_mb:6,.0f} MB")
    print(f"evaluate takes {evaluate_usage.seconds / retrain_usage.seconds:.1f} times as long as retrain")


if __name__ == "__main__":
    main()
