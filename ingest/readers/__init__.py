"""Reads a listings file of any supported format into batches of text cells."""

from carprice.ingest.readers.format_detection import read_file

__all__ = ["read_file"]
