"""`carprice value`."""

from pathlib import Path
from typing import Annotated

import typer

from carprice.cli.console import print_diagnostic, print_result, show_progress
from carprice.cli.options import Drift, Months, OutputFormat, YearlyDistance, with_import_options
from carprice.config.import_options import ImportOptions
from carprice.core.import_optimizations import speed_up_imports
from carprice.reports.table_writers import Format, write_rows

commands = typer.Typer()


@commands.command(epilog='Example: carprice value "2016 Toyota Camry LE, 40,000 miles" --market US')
@with_import_options(ignored=("own", "snapshot"))
def value(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="FILE_OR_CAR", help="A file that `import` reads, an ad's URL, VINs, or cars in words."),
    ],
    options: ImportOptions,
    months: Months = None,
    yearly_distance: YearlyDistance = None,
    drift: Drift = 0.0,
    comparable_count: Annotated[
        int | None, typer.Option("--comparables", metavar="N", help="List each car's N nearest comparable listings.")
    ] = None,
    all_markets: Annotated[bool, typer.Option("--all-markets", help="Value typed cars in every market.")] = False,
    in_currency: Annotated[
        str | None, typer.Option("--in-currency", metavar="CODE", help="State the values in this currency.")
    ] = None,
    output_format: OutputFormat = Format.table,
) -> None:
    """Value cars without storing them: each row's own columns, then its value and 90% interval.

    A row with the end of a lease and a yearly distance also gets its residual value.
    """
    with speed_up_imports():
        from carprice.config.exchange_rates import parse_known_currency
        from carprice.config.settings import load_settings
        from carprice.core.errors import CarpriceError
        from carprice.db.engine import open_database
        from carprice.ingest.cleaning.lease_columns import LeaseTerms
        from carprice.ingest.readers.classifieds.queries import split_car_descriptions
        from carprice.reports.comparable_rows import write_with_comparables
        from carprice.reports.lease_totals import format_lease_totals
        from carprice.reports.valuation_rows import build_file_rows, build_text_rows
        from carprice.services.comparables import find_batch_comparables
        from carprice.services.input_files import URL_PREFIXES, is_file_name, read_records
        from carprice.services.lease_book import compute_lease_totals
        from carprice.services.market_comparison import restate_in_currency, value_in_all_markets
        from carprice.services.valuation import ValuationService
        from carprice.services.valuation_input import parse_car_text

    settings = load_settings()
    terms = LeaseTerms(months, yearly_distance, drift)
    text = " ".join(arguments)
    if len(arguments) > 1 and all(map(is_file_name, arguments)):
        raise CarpriceError("value takes one file at a time, since its rows keep their own columns.")
    currency = None if in_currency is None else parse_known_currency(in_currency, "--in-currency")
    if all_markets and (text.lower().startswith(URL_PREFIXES) or is_file_name(text)):
        raise CarpriceError(
            '--all-markets takes cars in words, such as "2019 VW Golf, 60,000 km", not a file or a URL.'
        )
    service = ValuationService(lazy_models=True)
    texts: list[str] | None = None  # None for a file, whose rows keep their own columns
    with show_progress("Valuing"):
        if text.lower().startswith(URL_PREFIXES):
            from carprice.jobs.fetch_page import fetch_ad

            ad = fetch_ad(text, settings, options.market)
            with open_database(settings).connect() as connection:
                batch = service.value_file(connection, [ad], text, options, terms)
            texts = [text]
        elif is_file_name(text):
            batches = read_records(Path(text), searches=settings.searches, market=options.market, is_table=True)
            with open_database(settings).connect() as connection:
                batch = service.value_file(connection, batches, Path(text).name, options, terms)
        else:
            texts = split_car_descriptions(arguments)
            cars = [parse_car_text(car_text) for car_text in texts]
            with open_database(settings).connect() as connection:
                if all_markets:
                    batch = value_in_all_markets(connection, service, cars, options, terms)
                    texts = [car_text for car_text in texts for _ in batch.markets.with_model]
                else:
                    batch = service.value_records(connection, cars, options, terms)
        comparables = None
        if comparable_count is not None:
            with open_database(settings).connect() as connection:
                comparables = find_batch_comparables(connection, batch, comparable_count)
        if currency:
            with open_database(settings).connect() as connection:
                batch = restate_in_currency(connection, batch, currency)
        if texts is None:
            names, rows = build_file_rows(batch)
        else:
            names, rows = build_text_rows(batch, texts, compact=output_format is Format.table)
    for note in batch.notes:
        print_diagnostic(note)
    if (yearly_distance or drift) and not batch.input.has_leases:
        print_diagnostic(
            "There is no residual value, as no lease end is known. Set --months, or --map COLUMN=lease_end."
        )
    if comparables is None:
        write_rows(names, rows, output_format)
    else:
        write_with_comparables(names, rows, comparables, output_format)
    if batch.input.has_leases and len(batch.results) > 1:
        total_lines = format_lease_totals(compute_lease_totals(batch))
        # CSV and JSON keep one row for each input row.
        if output_format is Format.table:
            print_result("", *total_lines)
        else:
            for line in total_lines:
                print_diagnostic(line)
