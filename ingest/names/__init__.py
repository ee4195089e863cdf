"""Normalizes the make, model and trim of a car from its name columns, title and URL."""

from carprice.ingest.names.api import classify_name, split_name, split_names

__all__ = ["classify_name", "split_name", "split_names"]
