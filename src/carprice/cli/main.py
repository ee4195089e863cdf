"""The `carprice` command."""

import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from carprice.cli.commands import (
    appraise,
    correct,
    crawl,
    db,
    depreciation,
    evaluate,
    export,
    imports,
    init,
    retrain,
    run,
    schedule,
    serve,
    source,
    sql,
    status,
    stock,
    value,
)
from carprice.core.logs import VERBOSE_VARIABLE, configure_logging
from carprice.core.runtime import tune_runtime

INTERRUPTED_EXIT_STATUS = 130
VERBOSE_FLAG = "--verbose"

logger = logging.getLogger(__name__)

cli = typer.Typer(
    help="A used-car price store: deduplicated listings in PostgreSQL, valued nightly.",
    epilog="Example: carprice run --demo",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
COMMAND_MODULES = (
    run, schedule, init, imports, crawl, retrain, value, appraise, stock, depreciation, evaluate, serve, sql,
    export, status, db, correct, source,
)  # fmt: skip
for module in COMMAND_MODULES:
    cli.add_typer(module.commands)


@cli.callback()
def apply_global_options(
    verbose: Annotated[bool, typer.Option(VERBOSE_FLAG, help="Log each step, with timestamps.")] = False,
) -> None:
    if verbose:
        os.environ[VERBOSE_VARIABLE] = "1"
        configure_logging()


def main() -> None:
    """Run the command line, and report any failure in one line."""
    tune_runtime()
    # The locale's encoding may lack the characters of an ad.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(encoding="utf-8")
    configure_logging()
    # Typer reads global options only before the command's name; users also type this one last.
    arguments = sorted(sys.argv[1:], key=lambda argument: argument != VERBOSE_FLAG)
    try:
        sys.exit(cli(arguments or ["--help"], prog_name="carprice", standalone_mode=False))
    except typer.TyperException as error:
        logger.error("carprice: %s", " ".join(error.format_message().split()))
        sys.exit(error.exit_code)
    except typer.Abort:
        sys.exit(INTERRUPTED_EXIT_STATUS)
    except Exception as error:
        from carprice.db.errors import EXPECTED_ERRORS, format_error

        if os.environ.get("CARPRICE_DEBUG"):
            raise
        suffix = (
            "" if isinstance(error, EXPECTED_ERRORS) else " (a bug in carprice; CARPRICE_DEBUG=1 prints the traceback)"
        )
        logger.error("carprice: %s%s", format_error(error), suffix)
        sys.exit(1)
    finally:
        gc.freeze()  # skips the garbage collection of every module at exit
