"""Terminal output. Results go to standard output; diagnostics and progress go to standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from carprice.core.escaping import replace_control_characters

logger = logging.getLogger(__name__)


def print_result(*lines: str) -> None:
    """Print each line to standard output, without control characters."""
    print(*map(replace_control_characters, lines), sep="\n", flush=True)


def print_diagnostic(message: str) -> None:
    """Log `message` to standard error."""
    logger.info(message)


@contextmanager
def show_progress(label: str) -> Iterator[None]:
    """Show a spinner and the elapsed time while the block runs, if standard error is a terminal."""
    logger.debug(label)
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        progress.add_task(replace_control_characters(label))
        yield
