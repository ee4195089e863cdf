"""`carprice schedule`."""

import signal
import sys

import typer

from carprice.core.logs import configure_logging

commands = typer.Typer()


@commands.command(epilog="Example: carprice schedule")
def schedule() -> None:
    """Keep running, and start the whole job at the times of `schedule` in carprice.toml (02:30 by default).

    A missed run starts immediately.
    """
    from carprice.config.settings import load_settings
    from carprice.jobs.nightly.scheduler import run_scheduler

    configure_logging(timestamps=True)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: sys.exit())
    run_scheduler(load_settings)
