"""`carprice run`."""

import json
import re
import shlex
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from carprice.cli.commands.imports import import_files
from carprice.cli.console import print_diagnostic, print_result, show_progress
from carprice.cli.options import AsJson, DryRun, with_import_options
from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.reports.table_writers import write_rows

if TYPE_CHECKING:
    from carprice.jobs.nightly.pipeline import ResultCallback
    from carprice.jobs.nightly.step_runner import StepResult

commands = typer.Typer()


@commands.command(epilog="Example: carprice run cars.csv --market GB")
@with_import_options()
def run(
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE_OR_URL]...", help="Default: what carprice.toml lists.")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Use a synthetic market, in a separate database.")] = False,
    *,
    options: ImportOptions,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Do the whole job once: crawl or import, deduplicate, retrain and write valuations."""
    urls = [name for name in inputs or [] if re.match(r"https?://", name, re.IGNORECASE)]
    files = [Path(name) for name in inputs or [] if name not in urls]
    if demo and (inputs or as_json):
        raise CarpriceError("--demo takes no file, URL or other option.")
    if not inputs and options != ImportOptions():
        raise CarpriceError("These options describe a file or URL, and none is given.")
    if dry_run and (urls or not files):
        raise CarpriceError("--dry-run shows how files are read. Give it files, and no URL.")
    if dry_run:
        import_files(files, options, dry_run=True, as_json=as_json)
    elif demo:
        _run_demo()
    elif as_json:
        results: list[StepResult] = []
        _run_job(urls, files, options, results.append)
        print(json.dumps(_sum_counts(results)))
    else:
        _run_job(urls, files, options, _print_step_result)
        print_diagnostic(
            'Next: carprice sql "SELECT year, make, model, price, value FROM deals ORDER BY discount DESC LIMIT 10"'
        )


def _run_job(urls: list[str], files: list[Path], options: ImportOptions, on_result: "ResultCallback") -> None:
    from carprice.config.searches import parse_search
    from carprice.config.settings import load_settings
    from carprice.jobs.nightly import steps
    from carprice.jobs.nightly.pipeline import run_nightly, run_with_inputs

    search_options = {
        "market": options.market,
        "source": options.source,
        "currency": options.currency,
        "own": options.own,
    }
    crawls = steps.build_crawl_steps([parse_search({"url": url, **search_options}) for url in urls])
    imports = [steps.build_import_step(path, options) for path in files]
    with show_progress("Collecting and valuing"):
        if crawls or imports:
            run_with_inputs(load_settings(), crawls, imports, on_result)
        else:
            run_nightly(load_settings(), on_result)


def _sum_counts(results: list["StepResult"]) -> dict[str, object]:
    counts = Counter(dict.fromkeys(["rows", "new", "updated", "duplicates", "rejected"], 0))
    for result in results:
        counts.update(result.counts)
    return {**counts, "steps": [line for result in results for line in result.lines]}


def _run_demo() -> None:
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.db.read_only_query import execute_read_only_query
    from carprice.jobs.run_demo import BEST_DEALS_SQL, create_demo_database

    home = load_settings().home / "demo"
    print("Demo: every car and price below is synthetic, and kept apart from your own data.\n", flush=True)
    with ExitStack() as stack:
        with show_progress("Crawling, importing and training"):
            settings = stack.enter_context(create_demo_database(home, _print_step_result))
        print(f"\nThe best deals, found by:\n\n{BEST_DEALS_SQL}\n")
        with execute_read_only_query(open_database(settings), BEST_DEALS_SQL) as (names, rows):
            write_rows(names, rows)
    print(f"\nTo explore it: CARPRICE_HOME={shlex.quote(str(home))} carprice serve")


def _print_step_result(result: "StepResult") -> None:
    if not result.failed:  # failures come at the end, in one line
        summary, *notes = result.lines
        print_result(summary, *(f"  {note}" for note in notes))
