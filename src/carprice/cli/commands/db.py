"""The `carprice db` commands."""

from pathlib import Path
from typing import Annotated

import typer

from carprice.cli.console import print_diagnostic, show_progress

commands = typer.Typer()
db_commands = typer.Typer(help="Manage the database.", epilog='Example: psql "$(carprice db url)"')
commands.add_typer(db_commands, name="db")


@db_commands.command("url", epilog='Example: psql "$(carprice db url)"')
def print_url() -> None:
    """Print the URL that psql and other clients connect with."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database, resolve_database_url

    settings = load_settings()
    open_database(settings)
    print(resolve_database_url(settings))


@db_commands.command("stop", epilog="Example: carprice db stop")
def stop_server() -> None:
    """Stop the embedded server. The next command starts it again."""
    from carprice.config.settings import load_settings
    from carprice.db.embedded.server import EmbeddedServer

    was_running = EmbeddedServer(load_settings().home).stop()
    print_diagnostic("Stopped the embedded PostgreSQL." if was_running else "The embedded PostgreSQL is not running.")


@db_commands.command("upgrade", epilog="Example: carprice db upgrade")
def upgrade_database() -> None:
    """Upgrade the database's schema to this release's version."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database

    open_database(load_settings(), upgrade=True)
    print_diagnostic("The database schema is up to date.")


@db_commands.command("backup", epilog="Example: carprice db backup carprice.backup")
def back_up_database(
    file: Annotated[Path, typer.Argument(help="The file to write. An earlier backup there is replaced.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE even if it is not a backup.")] = False,
) -> None:
    """Write the whole database, models included, to one file."""
    from carprice.config.settings import load_settings
    from carprice.db.backup import create_backup
    from carprice.db.engine import open_database

    with show_progress(f"Backing up to {file}"):
        row_count = create_backup(open_database(load_settings(), allow_older=True), file, overwrite=overwrite)
    print(f"Backed up {row_count:,} rows to {file}.")


@db_commands.command("restore", epilog="Example: carprice db restore carprice.backup")
def restore_database(
    file: Annotated[Path, typer.Argument(help="A file that `db backup` wrote.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the database's current data.")] = False,
) -> None:
    """Load a backup into an empty database."""
    from carprice.config.settings import load_settings
    from carprice.db.backup import restore_backup
    from carprice.db.engine import open_database

    with show_progress(f"Restoring {file}"):
        row_count = restore_backup(open_database(load_settings()), file, overwrite=overwrite)
    print(f"Restored {row_count:,} rows from {file}.")
