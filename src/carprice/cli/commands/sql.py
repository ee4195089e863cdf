"""`carprice sql`."""

from typing import Annotated

import typer

from carprice.cli.options import OutputFormat
from carprice.reports.table_writers import Format, write_rows

commands = typer.Typer()


@commands.command(epilog='Example: carprice sql "SELECT make, count(*) FROM listings GROUP BY make" --format csv')
def sql(query: Annotated[str, typer.Argument(help="One query.")], output_format: OutputFormat = Format.table) -> None:
    """Run a read-only query on the database."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.db.read_only_query import execute_read_only_query

    with execute_read_only_query(open_database(load_settings()), query) as (names, rows):
        write_rows(names, rows, output_format)
