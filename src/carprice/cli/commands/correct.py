"""The `carprice correct` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from carprice.cli.console import print_result, show_progress
from carprice.cli.options import OutputFormat
from carprice.core.errors import CarpriceError
from carprice.reports.table_writers import Format, write_rows

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from carprice.services.corrections import AdSelection

commands = typer.Typer()
correct_commands = typer.Typer(
    help="Correct fields and matches, so that later imports keep the change.",
    epilog="Example: carprice correct set 4711 year=2016",
)
commands.add_typer(correct_commands, name="correct")

Where = Annotated[
    str | None, typer.Option("--where", metavar="CONDITION", help="In place of IDs: a SQL condition on the view ads.")
]
IsListing = Annotated[bool, typer.Option("--listing", help="The IDs are those of listings: correct all their ads.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print how many ads are selected, and change nothing.")]


@correct_commands.command("set", epilog='Example: carprice correct set 4711 year=2016 odometer="61,000 miles"')
def set_fields(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="[AD_ID]... FIELD=VALUE...", help="The ads and their values. FIELD= clears a field."),
    ],
    where: Where = None,
    is_listing: IsListing = False,
    dry_run: DryRun = False,
) -> None:
    """Set fields of some ads, or of every ad that a condition selects."""
    from carprice.jobs import correct_ads

    ids = []
    assignments = {}
    for argument in arguments:
        field, equals, value = argument.partition("=")
        if field in assignments:
            raise CarpriceError(f'The field "{field}" is given twice.')
        if equals:
            assignments[field] = value
        elif argument.isdecimal() and not assignments:  # a later number is the rest of a value such as 12 500
            ids.append(int(argument))
        else:
            raise CarpriceError(
                f'Invalid argument "{argument}": expected IDs and then FIELD=VALUE, such as 4711 make="Land Rover".'
            )
    engine = _open_engine()
    selection = _build_selection(ids, where, is_listing)
    if dry_run:
        _print_ad_count(engine, selection)
        return
    with show_progress("Correcting"):
        result = correct_ads.set_fields(engine, selection, assignments)
    print_result(result.message)


@correct_commands.command("exclude", epilog="Example: carprice correct exclude --where \"title ILIKE '%replica%'\"")
def exclude_ads(
    ids: Annotated[list[int] | None, typer.Argument(metavar="[AD_ID]...", help="The ads to exclude.")] = None,
    where: Where = None,
    is_listing: IsListing = False,
    dry_run: DryRun = False,
) -> None:
    """Keep ads out of training, comparables, depreciation curves and deals."""
    from carprice.jobs import correct_ads

    engine = _open_engine()
    selection = _build_selection(ids or [], where, is_listing)
    if dry_run:
        _print_ad_count(engine, selection)
        return
    with show_progress("Excluding"):
        result = correct_ads.exclude_ads(engine, selection)
    print_result(result.message)


@correct_commands.command("merge", epilog="Example: carprice correct merge 4711 5230")
def merge_listings(
    listing_ids: Annotated[list[int], typer.Argument(metavar="LISTING_ID...", help="Two or more listings of one car.")],
) -> None:
    """Merge listings that are the same car. The lowest ID survives."""
    from carprice.jobs import correct_ads

    with show_progress("Merging"):
        result = correct_ads.merge_listings(_open_engine(), listing_ids)
    print_result(result.message)


@correct_commands.command("split", epilog="Example: carprice correct split 4711 5230")
def split_listing(
    listing_id: Annotated[int, typer.Argument(help="The listing that has the ads of several cars.")],
    ad_ids: Annotated[
        list[int] | None, typer.Argument(metavar="[AD_ID]...", help="The other car's ads. Default: separate all ads.")
    ] = None,
) -> None:
    """Split a listing whose ads are different cars."""
    from carprice.jobs import correct_ads

    with show_progress("Splitting"):
        result = correct_ads.split_listing(_open_engine(), listing_id, ad_ids or [])
    print_result(result.message)


@correct_commands.command("list", epilog="Example: carprice correct list --format csv")
def list_corrections(output_format: OutputFormat = Format.table) -> None:
    """List the corrections, one row per ad and field."""
    from carprice.db.read_only_query import execute_read_only_query
    from carprice.services.corrections import CORRECTIONS_SQL

    with execute_read_only_query(_open_engine(), CORRECTIONS_SQL) as (column_names, rows):
        write_rows(column_names, rows, output_format)


@correct_commands.command("revert", epilog="Example: carprice correct revert 3")
def revert_correction(
    correction_id: Annotated[int, typer.Argument(help="The correction's ID, as `carprice correct list` gives it.")],
) -> None:
    """Delete a correction: its ads return to what their sources say now."""
    from carprice.jobs import correct_ads

    with show_progress("Reverting"):
        result = correct_ads.revert_correction(_open_engine(), correction_id)
    print_result(result.message)


def _open_engine() -> "Engine":
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database

    return open_database(load_settings())


def _build_selection(ids: list[int], where: str | None, is_listing: bool) -> "AdSelection":
    from carprice.services.corrections import AdSelection

    if is_listing and where:
        raise CarpriceError("--listing takes IDs, so it cannot be combined with --where.")
    return AdSelection(listing_ids=ids) if is_listing else AdSelection(ad_ids=ids, where=where)


def _print_ad_count(engine: "Engine", selection: "AdSelection") -> None:
    from carprice.jobs.correct_ads import format_ad_count
    from carprice.services.corrections import select_ad_ids

    print_result(f"Selected {format_ad_count(len(select_ad_ids(engine, selection)))}. Nothing was changed.")
