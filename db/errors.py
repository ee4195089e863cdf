"""Formats exceptions, including those of the database driver, as one line."""

import psycopg2
from psycopg2.errors import DiskFull, LockNotAvailable
from sqlalchemy.exc import DBAPIError

from carprice.core.errors import CarpriceError, HintFormatter, format_command_line_hint

# Errors caused by the user's input, machine or database. Any other exception is a bug in carprice.
EXPECTED_ERRORS = (CarpriceError, OSError, DBAPIError, psycopg2.Error)


def format_error(error: BaseException, format_hint: HintFormatter = format_command_line_hint) -> str:
    """Return a one-line message for `error`. `format_hint` words the hint of a `CarpriceError`."""
    if isinstance(error, DBAPIError) and error.orig:
        error = error.orig  # SQLAlchemy's wrapper appends the SQL statement
    if isinstance(error, DiskFull):
        message = "The database's disk is full. Free some space, then run this again."
    elif isinstance(error, LockNotAvailable):
        message = " ".join(["Timed out waiting for a table or row lock.", *getattr(error, "__notes__", [])])
    elif isinstance(error, psycopg2.Error):
        first_line = str(error).strip().partition("\n")[0]
        message = f"PostgreSQL: {error.diag.message_primary or first_line}"
    elif isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}."
    elif isinstance(error, CarpriceError):
        message = error.format_with_hint(format_hint)
    elif isinstance(error, EXPECTED_ERRORS):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error}".removesuffix(": ")
    return " ".join(message.split())
