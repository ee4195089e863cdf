"""A used-car price store: deduplicated listings in PostgreSQL, valued nightly.

`connect` returns a client of the database, and `PriceRegressor` is the price model alone, for scikit-learn.
docs/python.md describes both.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from carprice.api.client import Client, ImportSummary, connect
    from carprice.api.errors import (
        CarpriceError,
        CrawlError,
        DatabaseError,
        InputError,
        InsufficientDataError,
        NoModelError,
        OutputExistsError,
        QueryError,
        TrainingError,
    )
    from carprice.api.regressor import NoValueWarning, PriceRegressor

__all__ = [
    "CarpriceError",
    "Client",
    "CrawlError",
    "DatabaseError",
    "ImportSummary",
    "InputError",
    "InsufficientDataError",
    "NoModelError",
    "NoValueWarning",
    "OutputExistsError",
    "PriceRegressor",
    "QueryError",
    "TrainingError",
    "connect",
]

# Every other public name is an exception in carprice.api.errors.
_MODULES_BY_NAME = {
    "Client": "client",
    "ImportSummary": "client",
    "connect": "client",
    "NoValueWarning": "regressor",
    "PriceRegressor": "regressor",
}

# Hidden from type checkers, which would otherwise accept any attribute.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a public name on first use, because every command imports this package."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"carprice.api.{_MODULES_BY_NAME.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, *(name for name in globals() if name.startswith("__"))])
