"""Computes the key under which a row's ad is looked up. The database stores keys, so the formula must not change."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.arrays import cast_to_int64, get_presence_mask
from carprice.ingest.hashing import hash_column, hash_rows
from carprice.ingest.url_columns import strip_ambiguous_parameters

CAR_IDENTITY_FIELDS = ("vin", "make", "model", "year")


def compute_ad_keys(cars: pa.Table) -> np.ndarray:
    """Return a hash of each row's source and identifier, or an odd hash of its cells where it has no identifier."""
    keys = hash_identifiers(cars)
    is_anonymous = ~has_identifier(keys)
    if not is_anonymous.any():
        return keys
    cell_keys = (hash_rows([cars["source"]]) ^ cast_to_int64(cars["cells_hash"])) | 1
    keys[is_anonymous] = cell_keys[is_anonymous]
    # Rows that did not come through the cleaner have no cells_hash.
    if (is_unhashed := is_anonymous & ~get_presence_mask(cars["cells_hash"])).any():
        cleaned = cars.drop_columns(["line", "seen_at", "first_seen", "last_seen"]).filter(is_unhashed)
        keys[is_unhashed] = hash_rows(cleaned.columns) | 1
    return keys


def hash_identifiers(ads: pa.Table) -> np.ndarray:
    """Return an even hash of `source` and the first of `source_id`, `url` and `vin`, or 1 for a row with none."""
    identifiers = ads["source_id"]
    if identifiers.null_count:
        # Whether `ref=7013` is an ID or a tracking parameter is left to the comparison of URLs and facts.
        stable_urls = strip_ambiguous_parameters(ads["url"].combine_chunks())
        identifiers = pc.coalesce(identifiers, stable_urls, ads["vin"])
    keys = (hash_rows([ads["source"]]) ^ hash_column(identifiers)) & ~1
    return np.where(get_presence_mask(identifiers), keys, 1)


def has_identifier(keys: np.ndarray) -> np.ndarray:
    """Return a mask of the `keys` that were computed from an ID, a URL or a VIN."""
    return keys % 2 == 0


def compute_rename_mask(source: str, new_source: str) -> int:
    """Return the value whose XOR with a key of `source` gives the key of the same ad under `new_source`."""
    hashes = hash_rows([pa.array([source, new_source])])
    return int(hashes[0] ^ hashes[1]) & ~1
