"""Writes cleaned rows to the database, and maintains each ad's state and price history."""

from carprice.ingest.loading.ad_status import mark_ads_seen, retire_ads
from carprice.ingest.loading.loader import LoadCounts, load_batches
from carprice.ingest.names.stored_names import read_known_models

__all__ = ["LoadCounts", "load_batches", "mark_ads_seen", "read_known_models", "retire_ads"]
