"""`carprice init`."""

from pathlib import Path
from typing import Annotated

import typer

from carprice.cli.console import print_result

commands = typer.Typer()


@commands.command(epilog="Example: carprice init my-cars")
def init(directory: Annotated[Path, typer.Argument(help="Default: the current directory.")] = Path()) -> None:
    """Write a commented carprice.toml, and write or update the scrapy.cfg that `scrapy crawl listings` needs."""
    from carprice.config.scaffolding import FileAction, create_project

    messages = {
        FileAction.CREATED: "Wrote {}.",
        FileAction.UPDATED: "Updated {}.",
        FileAction.UNCHANGED: "Kept {}, which exists.",
        FileAction.OTHER_PROJECT: "Kept {}, which belongs to another Scrapy project. Use `carprice crawl` here.",
    }
    for path, action in create_project(directory).items():
        print_result(messages[action].format(path))
