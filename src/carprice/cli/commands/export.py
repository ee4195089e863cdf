"""`carprice export`."""

from pathlib import Path
from typing import Annotated

import typer

from carprice.cli.console import print_result, show_progress
from carprice.core.import_optimizations import import_arrow_without_pandas

commands = typer.Typer()


@commands.command(epilog="Example: carprice export listings cars.parquet --where \"market = 'DE' AND active\"")
def export(
    relation: Annotated[str, typer.Argument(help="A table or view of the data dictionary, such as listings or deals.")],
    path: Annotated[Path, typer.Argument(metavar="FILE", help="It ends in .parquet, .csv or .xlsx.")],
    where: Annotated[str | None, typer.Option(metavar="CONDITION", help="A SQL condition on the rows.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a relation to a Parquet, CSV or xlsx file."""
    import_arrow_without_pandas()
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.services.export import export_relation

    with show_progress(f"Exporting {relation}"):
        row_count = export_relation(open_database(load_settings()), relation, path, where, overwrite=overwrite)
    print_result(f"Wrote {row_count:,} rows to {path}.")
