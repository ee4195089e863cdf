"""The complete schema. Importing a schema module registers its tables and views.

This is not in `__init__`, so that a command that needs one table does not declare all of them at start-up.
"""

from carprice.db.schema import ads, alerts, corrections, crawls, deals, exchange_rates, imports, runs, stock, valuations  # noqa: F401
from carprice.db.schema.base import metadata, repeatable_statements, views

__all__ = ["metadata", "repeatable_statements", "views"]
