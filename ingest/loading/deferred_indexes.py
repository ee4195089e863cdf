"""Defers index creation during the first large import: a bulk build takes a fifth of the time of incremental updates.

Building an index does not block readers. Dropping one does, so that runs in its own short transaction. If the import
is then killed, the next load finds the indexes missing and builds them.
"""

from contextlib import suppress

import numpy as np
from sqlalchemy import Connection, Engine, Index, select, text
from sqlalchemy.exc import DBAPIError

from carprice.db.bulk_copy import read_table
from carprice.db.schema.ads import ad_records
from carprice.ingest.arrays import cast_to_int64, is_first_occurrence

MAX_UNINDEXED_AD_COUNT = 50_000  # up to this size, queries are fast without indexes
# The partial indexes on these columns have few entries, so keeping them costs less than a scan of the table.
SPARSE_INDEX_COLUMNS = ("source", "market")
DEFERRED_INDEXES = [index for index in ad_records.indexes if index.columns[0].name not in SPARSE_INDEX_COLUMNS]


def drop_indexes_of_small_table(engine: Engine) -> None:
    """Drop the indexes of `ad_records` if it has at most MAX_UNINDEXED_AD_COUNT rows.

    This does nothing if the table is in use or belongs to another role, because the indexes only slow the load.
    """
    ads_beyond_limit = select(ad_records.c.ad_id).offset(MAX_UNINDEXED_AD_COUNT)
    with suppress(DBAPIError), engine.begin() as connection:
        if not connection.scalar(select(ads_beyond_limit.exists())):
            connection.execute(text("LOCK ad_records NOWAIT"))
            for index in DEFERRED_INDEXES:
                connection.execute(text(f"DROP INDEX IF EXISTS {index.name}"))


def find_missing_indexes(connection: Connection) -> list[Index]:
    query = "SELECT name FROM unnest(:names) AS name WHERE to_regclass(name) IS NULL"
    indexes_by_name = {str(index.name): index for index in ad_records.indexes}
    missing_names = connection.scalars(text(query), {"names": sorted(indexes_by_name)})
    return [indexes_by_name[name] for name in missing_names]


def build_indexes(connection: Connection) -> None:
    """Create the missing indexes of `ad_records`, and update its statistics."""
    for index in find_missing_indexes(connection):
        index.create(connection)
    # Without statistics the planner scans the whole table for a few ads. A small sample is enough.
    connection.execute(text("SET LOCAL default_statistics_target = 10; ANALYZE ad_records"))


class InMemoryKeyIndex:
    """Replaces the index on `ad_key` until that is built."""

    def __init__(self, connection: Connection) -> None:
        stored_keys = cast_to_int64(read_table(connection, "SELECT ad_key FROM ad_records")["ad_key"])
        self._sorted_keys = np.sort(np.append(stored_keys, np.iinfo(np.int64).max))

    def add_keys(self, keys: np.ndarray) -> np.ndarray:
        """Add `keys`, of shape (n_rows,), and return a mask of the first occurrence of each new key."""
        order = np.argsort(keys)
        indices = np.searchsorted(self._sorted_keys, keys[order])
        is_new = is_first_occurrence(keys)
        is_new[order] &= self._sorted_keys[indices] != keys[order]
        self._sorted_keys = np.insert(self._sorted_keys, indices, keys[order])
        return is_new
