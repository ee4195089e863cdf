"""Converts raw records to typed rows in the database's units."""

from carprice.ingest.cleaning.cleaner import Cleaner
from carprice.ingest.schema_inference.column_mapping import ColumnMapping

__all__ = ["Cleaner", "ColumnMapping"]
