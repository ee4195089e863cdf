"""`carprice evaluate`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from carprice.cli.console import print_diagnostic, print_result, show_progress
from carprice.cli.options import Market
from carprice.config.import_options import parse_market_code
from carprice.core.errors import CarpriceError

commands = typer.Typer()

Compare = Annotated[bool, typer.Option("--compare", help="Also fit the usual methods on the same folds. Slower.")]
Output = Annotated[
    Path, typer.Option("--output", metavar="PATH", help="A directory, or for one market a file that ends in .html.")
]


@commands.command(epilog="Example: carprice evaluate --market DE --compare --output reports")
def evaluate(market: Market = None, compare: Compare = False, output: Output = Path()) -> None:
    """Score the model on unseen cars, and write an HTML report for each market."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.jobs.evaluate import evaluate_market, select_markets_to_evaluate
    from carprice.jobs.market_loop import run_for_each_market
    from carprice.jobs.training_plan import TrainingTask

    engine = open_database(load_settings())
    tasks = select_markets_to_evaluate(engine, parse_market_code(market))
    paths = _prepare_report_paths(output, [task.code for task in tasks])

    from carprice.reports.evaluation_html import render_evaluation_report
    from carprice.reports.evaluation_text import format_summary

    # A comparison takes minutes, so it reports its progress.
    report_progress = (lambda step: print_diagnostic(f"  {step}")) if compare and os.isatty(2) else (lambda step: None)

    def evaluate_and_print(task: TrainingTask) -> None:
        path = paths[tasks.index(task)]
        with show_progress(f"Evaluating {task.code}"):
            report = evaluate_market(engine, task, compare=compare, report_progress=report_progress)
            path.write_text(render_evaluation_report(report), encoding="utf-8")
        print_result(*format_summary(report), f"  Report: {path}")

    run_for_each_market(tasks, evaluate_and_print)


def _prepare_report_paths(output: Path, markets: list[str]) -> list[Path]:
    """Return each market's report path. It is validated first, so that a mistyped path wastes no evaluation."""
    is_file = output.suffix.lower() in (".html", ".htm") and not output.is_dir()
    if is_file and len(markets) > 1:
        raise CarpriceError(
            f"{output} can hold one market, and the database has {', '.join(markets)}. Give --market, or a directory."
        )
    output_directory = output.parent if is_file else output
    if output.suffix and not is_file and not output.is_dir():
        raise CarpriceError(f"{output}: a report is HTML. Give --output a directory, or a name that ends in .html.")
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CarpriceError(f"Cannot create the --output directory {output_directory}: {error.strerror}.") from None
    if not os.access(output_directory, os.W_OK):
        raise CarpriceError(f"The --output directory {output_directory} is not writable.")
    return [output] if is_file else [output_directory / f"carprice-report-{market}.html" for market in markets]
