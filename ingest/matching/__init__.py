"""Record linkage of ads: sorted-neighborhood blocking, Fellegi-Sunter scoring and clustering. See docs/matching.md."""

from carprice.ingest.matching.linker import MATCH_KEY_COLUMNS, find_listings, match_new_ads, match_stored_ads
from carprice.ingest.matching.spill_buffer import NewAdBuffer

__all__ = ["MATCH_KEY_COLUMNS", "NewAdBuffer", "find_listings", "match_new_ads", "match_stored_ads"]
