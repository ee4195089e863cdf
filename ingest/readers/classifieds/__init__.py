"""Parses free text in English and French: classified ads, and one-line descriptions of a car."""

from carprice.ingest.readers.classifieds.reader import extract_car_fields, read_classified_ads

__all__ = ["extract_car_fields", "read_classified_ads"]
