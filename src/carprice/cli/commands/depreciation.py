"""`carprice depreciation`."""

import json
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from carprice.cli.console import print_diagnostic, print_result, show_progress
from carprice.cli.options import Drift, Market, Months, OutputFormat, YearlyDistance
from carprice.config.import_options import parse_market_code
from carprice.core.errors import CarpriceError
from carprice.core.escaping import escape_json_control_characters
from carprice.core.import_optimizations import speed_up_imports
from carprice.reports.table_writers import Format, write_rows

if TYPE_CHECKING:
    from carprice.services.depreciation import DepreciationReport

commands = typer.Typer()

BAR_WIDTH = 24


@commands.command(epilog='Example: carprice depreciation "Toyota Camry" "Honda Accord" --months 36 --chart curves.svg')
def depreciation(
    names: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Each in quotes. It may have a trim, a year and a distance.")
    ],
    market: Market = None,
    months: Months = None,
    yearly_distance: YearlyDistance = None,
    drift: Drift = 0.0,
    level: Annotated[float, typer.Option(metavar="PERCENT", help="The confidence level of the intervals.")] = 90,
    chart: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Also draw the curves into this file.")] = None,
    output_format: OutputFormat = Format.table,
) -> None:
    """Show how models lose value with age and distance, and a car's residual value after a lease.

    As CSV it gives the curves alone.
    """
    with speed_up_imports():
        from carprice.config.settings import load_settings
        from carprice.db.engine import open_database
        from carprice.ingest.cleaning.lease_columns import LeaseTerms
        from carprice.services.depreciation import build_depreciation_report
        from carprice.services.valuation import ValuationService

    if chart and chart.suffix.lower() != ".svg":
        raise CarpriceError(f'Invalid --chart "{chart}": expected an SVG file, such as curves.svg.')
    terms = LeaseTerms(months, yearly_distance, drift)
    with show_progress("Fitting curves"), open_database(load_settings()).connect() as connection:
        report = build_depreciation_report(
            connection, ValuationService(lazy_models=True), names, parse_market_code(market), terms, level / 100
        )
    if chart:
        from carprice.reports.charts.valuation import render_depreciation_file

        chart.write_text(render_depreciation_file(report), encoding="utf-8")
    printers = {Format.table: _print_tables, Format.csv: _print_csv, Format.json: _print_json}
    printers[output_format](report)
    for note in report.notes:
        print_diagnostic(note)


def _print_tables(report: "DepreciationReport") -> None:
    from carprice.reports.depreciation_tables import build_tables, format_heading

    print_result(format_heading(report))
    max_value = max((point.value for model in report.models for point in model.by_age + model.by_distance), default=1)
    for table in build_tables(report):
        print_result("", table.title)
        if table.kind == "curve":
            write_rows([*table.names, ""], [[*row, "#" * round(BAR_WIDTH * row[2] / max_value)] for row in table.rows])
        else:
            write_rows(table.names, table.rows)


def _print_csv(report: "DepreciationReport") -> None:
    from carprice.services.depreciation import CurvePoint

    rows = [
        [model.name, along, *astuple(point), report.currency]
        for model in report.models
        for along, points in (("age", model.by_age), ("distance", model.by_distance))
        for point in points
    ]
    write_rows(["model", "along", *(field.name for field in fields(CurvePoint)), "currency"], rows, Format.csv)


def _print_json(report: "DepreciationReport") -> None:
    encoded = json.dumps(asdict(report), default=str, ensure_ascii=False, indent=2)
    print(*map(escape_json_control_characters, encoded.split("\n")), sep="\n")
