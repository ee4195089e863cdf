"""The `carprice source` commands."""

import sys
from typing import Annotated

import typer

from carprice.cli.console import print_diagnostic, print_result, show_progress
from carprice.cli.options import OutputFormat
from carprice.core.errors import CarpriceError, OptionHint
from carprice.reports.table_writers import Format, write_rows

commands = typer.Typer()
source_commands = typer.Typer(help="List, rename and remove sources.", epilog="Example: carprice source list")
commands.add_typer(source_commands, name="source")

SourceName = Annotated[str, typer.Argument(help="The source, as `carprice source list` gives it.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


@source_commands.command("list", epilog="Example: carprice source list")
def list_sources(output_format: OutputFormat = Format.table) -> None:
    """List the sources, with their ad counts by market."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.db.read_only_query import execute_read_only_query
    from carprice.services.sources import SOURCES_SQL

    with execute_read_only_query(open_database(load_settings()), SOURCES_SQL) as (column_names, rows):
        write_rows(column_names, rows, output_format)


@source_commands.command("rename", epilog="Example: carprice source rename export north-branch")
def rename_source(
    name: SourceName, new_name: Annotated[str, typer.Argument(help="A name that no source has.")], yes: Yes = False
) -> None:
    """Rename a source. Later imports and crawls under either name find the same ads."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.jobs import manage_sources
    from carprice.jobs.correct_ads import format_ad_count

    engine = open_database(load_settings())
    with engine.connect() as connection:
        ad_count = manage_sources.validate_rename(connection, name, new_name)
    _require_confirmation(f'This renames the source "{name}", with {format_ad_count(ad_count)}.', is_confirmed=yes)
    with show_progress(f"Renaming {name}"):
        message = manage_sources.rename_source(engine, name, new_name)
    print_result(message)


@source_commands.command("remove", epilog="Example: carprice source remove old-feed")
def remove_source(name: SourceName, yes: Yes = False) -> None:
    """Delete a source's ads, with their history and corrections. This cannot be undone."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.jobs import manage_sources
    from carprice.jobs.correct_ads import format_ad_count
    from carprice.services.sources import count_source_ads

    engine = open_database(load_settings())
    with engine.connect() as connection:
        ad_count = count_source_ads(connection, name)
    _require_confirmation(f'This permanently deletes {format_ad_count(ad_count)} of "{name}".', is_confirmed=yes)
    with show_progress(f"Removing {name}"):
        message = manage_sources.remove_source(engine, name)
    print_result(message)


def _require_confirmation(description: str, *, is_confirmed: bool) -> None:
    """Print `description`, and ask on a terminal unless `is_confirmed`. Without a terminal, raise `CarpriceError`."""
    if not (is_confirmed or sys.stdin.isatty()):
        raise CarpriceError(f"{description} It needs confirmation.", hint=OptionHint("yes"))
    print_diagnostic(description)
    if not (is_confirmed or typer.confirm("Continue?", err=True)):
        raise CarpriceError("Not confirmed, so nothing was changed.")
