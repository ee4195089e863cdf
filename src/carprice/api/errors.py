"""The exceptions of the Python API, and the conversion of the lower layers' errors to them."""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
import psycopg2
from sqlalchemy.exc import DBAPIError

from carprice.core.errors import CarpriceError, OptionHint
from carprice.db.errors import format_error
from carprice.db.query_parameters import QueryError
from carprice.pricing.errors import InsufficientDataError
from carprice.services.export import OutputExistsError

__all__ = [
    "CarpriceError",
    "CrawlError",
    "DatabaseError",
    "InputError",
    "InsufficientDataError",
    "NoModelError",
    "OutputExistsError",
    "QueryError",
    "TrainingError",
    "translate_errors",
]

PUBLIC_LOWER_LAYER_ERRORS = (InsufficientDataError, OutputExistsError, QueryError)
BOOLEAN_OPTIONS = ("overwrite", "own", "snapshot")


class _ApiError(CarpriceError):
    """An error whose message already includes its hint."""


class InputError(_ApiError, ValueError):
    """An argument, a file or a frame is invalid. Nothing was changed."""


class DatabaseError(_ApiError):
    """The database is unreachable, has another schema version, or refused an operation."""


class NoModelError(_ApiError):
    """The market has no trained model."""


class TrainingError(_ApiError):
    """A market could not be retrained. It keeps its valuations, and the other markets were retrained."""


class CrawlError(_ApiError):
    """A search failed. `results` is the frame that `crawl` would have returned, if the crawl finished."""

    def __init__(self, message: str, *, hint: OptionHint | None = None, results: pd.DataFrame | None = None) -> None:
        super().__init__(message, hint=hint)
        self.results = results


def format_python_hint(hint: OptionHint) -> str:
    """Return `hint` as a sentence that names a Python argument."""
    if hint.option in BOOLEAN_OPTIONS:
        return f"Pass {hint.option}=True."
    name = "column_map" if hint.option == "map" else hint.option
    if hint.example is None:
        return f"Pass the argument {name}."
    column, _, field = hint.example.rpartition("=")
    example = {column: field} if hint.option == "map" else hint.example
    return f"Pass {name}, for example {name}={example!r}."


@contextmanager
def translate_errors(default_class: type[CarpriceError] = InputError) -> Iterator[None]:
    """Raise the block's expected errors as public exceptions, with hints that name Python arguments.

    An error without a public type of its own becomes a `default_class`.
    """
    try:
        yield
    except _ApiError:
        raise
    except PUBLIC_LOWER_LAYER_ERRORS as error:
        if error.hint:
            error.message = f"{error.message} {format_python_hint(error.hint)}"
        raise
    except CarpriceError as error:
        raise default_class(format_error(error, format_python_hint), hint=error.hint) from None
    except OSError as error:
        raise default_class(format_error(error)) from error
    except (DBAPIError, psycopg2.Error) as error:
        raise DatabaseError(format_error(error)) from error
