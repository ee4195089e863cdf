"""`carprice appraise`."""

from typing import TYPE_CHECKING, Annotated

import typer

from carprice.cli.console import print_diagnostic, print_result, show_progress
from carprice.cli.options import AsOf, Market, OutputFormat
from carprice.config.import_options import parse_import_options
from carprice.core.import_optimizations import import_lightgbm_without_scikit_learn, speed_up_imports
from carprice.reports.table_writers import Format, write_rows

if TYPE_CHECKING:
    from carprice.services.appraisal import Appraisal

commands = typer.Typer()


@commands.command(
    epilog='Example: carprice appraise "2016 Toyota Camry LE, 40,000 miles" --reconditioning 800 --margin 12%'
)
def appraise(
    arguments: Annotated[list[str], typer.Argument(metavar="CAR", help="A car in words, or a VIN and an odometer.")],
    reconditioning: Annotated[
        str | None, typer.Option(metavar="AMOUNT", help="The cost of making it ready for sale. Default: 0.")
    ] = None,
    margin: Annotated[
        str | None,
        typer.Option(metavar="AMOUNT|PERCENT%", help="The margin to keep; a percentage is of the value. Default: 10%."),
    ] = None,
    market: Market = None,
    as_of: AsOf = None,
    output_format: OutputFormat = Format.table,
) -> None:
    """Appraise a trade-in: its retail and wholesale values, days to sell, and the highest offer."""
    with speed_up_imports():
        from carprice.config.settings import load_settings
        from carprice.db.engine import open_database
        from carprice.reports.appraisal_rows import build_flat_row
        from carprice.services.appraisal import appraise_car
        from carprice.services.valuation import ValuationService
        from carprice.services.valuation_input import parse_single_car

    options = parse_import_options(market, as_of)
    service = ValuationService(lazy_models=True)
    car_fields = parse_single_car(arguments)
    with show_progress("Appraising"), open_database(load_settings()).connect() as connection:
        import_lightgbm_without_scikit_learn()
        appraisal = appraise_car(connection, service, car_fields, options, reconditioning, margin)
    if output_format is Format.table:
        _print_appraisal(appraisal)
    else:
        row = build_flat_row(appraisal, nested=output_format is Format.json)
        write_rows(list(row), [list(row.values())], output_format)
    for note in appraisal.notes:
        print_diagnostic(note)


def _print_appraisal(appraisal: "Appraisal") -> None:
    from carprice.reports.appraisal_rows import build_figures, format_car_details, group_comparables
    from carprice.reports.comparable_rows import COMPARABLE_COLUMNS, format_car_name, format_comparable

    print_result(
        f"{format_car_name(appraisal.car)} in {appraisal.car.market}, as of {appraisal.as_of}",
        *filter(None, [format_car_details(appraisal)]),
        "",
    )
    figures = build_figures(appraisal)
    label_width = max(len(figure.label) for figure in figures)
    text_width = max(len(figure.text or "none") for figure in figures)
    for figure in figures:
        print_result(f"{figure.label:{label_width}}  {figure.text or 'none':>{text_width}}  {figure.detail}")
    for heading, listings in group_comparables(appraisal).items():
        print_result("", heading)
        write_rows(COMPARABLE_COLUMNS, map(format_comparable, listings))
