"""Configures the `carprice` logger, which writes diagnostics to standard error."""

import logging
import os
import sys

from carprice.core.escaping import replace_control_characters

# An environment variable, so that child processes inherit it.
VERBOSE_VARIABLE = "CARPRICE_VERBOSE"
TIMESTAMP_FORMAT = "%Y-%m-%d %H:%M:%S"


class _StandardErrorHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up for each record, because a progress display replaces sys.stderr while it runs.
        print(replace_control_characters(self.format(record)), file=sys.stderr, flush=True)


def configure_logging(*, timestamps: bool = False) -> None:
    """Log at INFO level, or at DEBUG level with timestamps and logger names if CARPRICE_VERBOSE is set."""
    is_verbose = bool(os.environ.get(VERBOSE_VARIABLE))
    if is_verbose:
        record_format = "%(asctime)s %(levelname)s %(name)s: %(message)s"
    else:
        record_format = "%(asctime)s %(message)s" if timestamps else "%(message)s"
    handler = _StandardErrorHandler()
    handler.setFormatter(logging.Formatter(record_format, TIMESTAMP_FORMAT))
    logger = logging.getLogger("carprice")
    logger.handlers = [handler]
    logger.setLevel(logging.DEBUG if is_verbose else logging.INFO)
    logger.propagate = False  # Scrapy installs a root handler, which would repeat each record
