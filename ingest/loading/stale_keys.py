"""Updates the keys of ads that were stored under schema 0001."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, text

from carprice.db.bulk_copy import format_id_array, read_table, stage_rows
from carprice.db.schema.corrections import build_source_columns_sql
from carprice.ingest.arrays import cast_to_int64, find_first_indices, is_first_occurrence
from carprice.ingest.hashing import hash_rows
from carprice.ingest.matching.ad_keys import hash_identifiers
from carprice.ingest.url_columns import normalize_urls

COMPARED_COLUMNS = ["source", "market", "own", "url", "vin", "year", "odometer_km", "city"]


def recompute_stale_keys(connection: Connection) -> None:
    """Recompute the keys that the migration has set to 0, because SQL cannot compute the hash."""
    ads = read_table(connection, "SELECT ad_id, source, source_id, url, vin FROM ad_records WHERE ad_key = 0")
    if not len(ads):
        return
    urls = normalize_urls(ads["url"].combine_chunks())
    keys = hash_identifiers(ads.drop_columns("url").append_column("url", urls))
    updates = pa.table({"ad_id": ads["ad_id"], "ad_key": keys, "url": urls})
    with stage_rows(connection, updates, like="ad_records") as staging_table:
        connection.execute(
            text(f"""UPDATE ad_records AS stored SET ad_key = recomputed.ad_key, url = recomputed.url
            FROM {staging_table} AS recomputed WHERE stored.ad_id = recomputed.ad_id""")
        )


class LegacyKeys:
    """Moves the ads without an id that schema 0001 stored to the keys that their rows have now.

    Such a key depends on which columns were recognized, and the cells that it hashed are not stored. So an ad takes
    the key of a new row with identical facts, once, and one ad per row.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.sources = set(connection.scalars(text("SELECT DISTINCT source FROM ad_records WHERE has_legacy_key")))
        self._ads_by_source: dict[str, pa.Table] = {}

    def update_keys(self, rows: pa.Table, source: str) -> np.ndarray:
        """Assign the keys of the matching `rows` to the legacy ads of `source`, and return the assigned keys."""
        ads = self._get_ads(source)
        ad_keys = cast_to_int64(ads["ad_key"]).copy()
        rows = rows.filter(is_first_occurrence(cast_to_int64(rows["ad_key"])))
        is_confirmed = np.isin(ad_keys, cast_to_int64(rows["ad_key"]))
        rows = rows.filter(np.isin(_hash_facts(rows), cast_to_int64(ads["fingerprint"])[~is_confirmed]))
        query = "SELECT ad_key FROM ad_records WHERE ad_key = ANY(CAST(:keys AS bigint[]))"
        stored = read_table(self._connection, query, {"keys": format_id_array(cast_to_int64(rows["ad_key"]))})
        rows = rows.filter(~np.isin(cast_to_int64(rows["ad_key"]), cast_to_int64(stored["ad_key"])))

        candidates = np.flatnonzero(~is_confirmed & np.isin(cast_to_int64(ads["fingerprint"]), _hash_facts(rows)))
        fingerprints = cast_to_int64(ads["fingerprint"])[candidates]
        row_indices = find_first_indices(_add_occurrence_index(fingerprints), _add_occurrence_index(_hash_facts(rows)))
        moved = candidates[row_indices >= 0]
        ad_keys[moved] = cast_to_int64(rows["ad_key"])[row_indices[row_indices >= 0]]
        is_confirmed[moved] = True

        updates = pa.table({"ad_id": ads["ad_id"], "ad_key": ad_keys}).filter(is_confirmed)
        if len(updates):
            with stage_rows(self._connection, updates, like="ad_records") as staging_table:
                self._connection.execute(
                    text(f"""UPDATE ad_records AS stored SET ad_key = confirmed.ad_key, has_legacy_key = false
                    FROM {staging_table} AS confirmed WHERE stored.ad_id = confirmed.ad_id""")
                )
        self._ads_by_source[source] = ads.filter(~is_confirmed)
        return ad_keys[moved]

    def _get_ads(self, source: str) -> pa.Table:
        if source in self._ads_by_source:
            return self._ads_by_source[source]
        columns = build_source_columns_sql(["ad_id", "ad_key", "title", "model", "price", *COMPARED_COLUMNS])
        query = f"SELECT {columns} FROM ad_records WHERE has_legacy_key AND source = :source ORDER BY ad_id"
        ads = read_table(self._connection, query, {"source": source})
        return ads.select(["ad_id", "ad_key"]).append_column("fingerprint", pa.array(_hash_facts(ads)))


def _hash_facts(ads: pa.Table) -> np.ndarray:
    """Return a fingerprint of each ad, which includes the price only if the ad has no URL or VIN.

    The title is preferred to the model, because it does not depend on the name parser's version.
    """
    name = pc.coalesce(ads["title"], ads["model"])
    price = pc.if_else(pc.coalesce(ads["url"], ads["vin"]).is_null(), ads["price"], None)
    return hash_rows([*ads.select(COMPARED_COLUMNS).columns, name, price])


def _add_occurrence_index(hashes: np.ndarray) -> np.ndarray:
    """Add to each hash the count of its earlier occurrences, which pairs equal hashes one to one."""
    order = np.argsort(hashes, kind="stable")
    counts = np.empty(len(hashes), np.int64)
    counts[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return hashes + counts
