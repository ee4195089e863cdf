"""Stores cleaned rows: new ads by COPY, unchanged ads as sightings, changed ads by merging versions."""

import json
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, exists, select

from carprice.db.bulk_copy import BinaryCopyWriter, copy_rows
from carprice.db.schema.ads import ad_records
from carprice.db.schema.imports import import_sightings
from carprice.ingest.arrays import cast_to_int64, find_first_indices, is_first_occurrence
from carprice.ingest.loading.background import BackgroundWriter, prefetch_batches
from carprice.ingest.loading.change_set import ChangeSet, lock_ads
from carprice.ingest.loading.changed_ads import STATE_COLUMNS, update_changed_ads
from carprice.ingest.loading.deferred_indexes import InMemoryKeyIndex, build_indexes, find_missing_indexes
from carprice.ingest.loading.detached_corrections import attach_corrections, read_detached_sources
from carprice.ingest.loading.id_allocation import AdIdAllocator, ReusableAdIds
from carprice.ingest.loading.model_repair import find_repair_candidates
from carprice.ingest.loading.observation_log import encode_observations
from carprice.ingest.loading.reimported_rows import find_reimported_rows, observe_exported_ads
from carprice.ingest.loading.sighting_buffer import MAX_STORED_ADS_PER_ROW, SightingBuffer
from carprice.ingest.loading.stale_keys import LegacyKeys, recompute_stale_keys
from carprice.ingest.loading.unchanged_ads import update_timestamps
from carprice.ingest.loading.version_merge import VERSION_COLUMNS, build_versions
from carprice.ingest.matching import NewAdBuffer, match_new_ads
from carprice.ingest.matching.ad_keys import compute_ad_keys
from carprice.ingest.matching.ad_resolution import read_ads_by_key, resolve_ads
from carprice.ingest.matching.source_aliases import read_source_aliases, replace_source_names
from carprice.ingest.records import CleanedBatch, Reject

RECORD_COLUMNS = [*VERSION_COLUMNS, "ad_key", "listing_id", "source", "seen_at"]
LOOKUP_BATCH_SIZE = 50_000


@dataclass
class LoadCounts:
    """The result of a load. Each row counts in exactly one of `new`, `updated`, `duplicates` and `rejected`."""

    new: int = 0
    updated: int = 0
    duplicates: int = 0
    rejected: int = 0
    merged: int = 0  # ads that were matched to another ad of the same car
    sources: set[str] = field(default_factory=set)
    renamed_sources: dict[str, str] = field(default_factory=dict)  # by the former name that the rows gave
    ad_ids: dict[int, int] = field(default_factory=dict)  # by line number; filled only if `with_ad_ids` is set

    @property
    def row_count(self) -> int:
        return self.new + self.updated + self.duplicates + self.rejected


def load_batches(
    connection: Connection,
    run_id: int,
    batches: Iterable[CleanedBatch],
    *,
    crawled: bool = False,
    with_ad_ids: bool = False,
    is_snapshot: bool = False,
    reusable_ids: ReusableAdIds | None = None,
) -> LoadCounts:
    """Store the ads, prices and rejects of `batches` and match the ads, in the caller's transaction.

    `crawled` and `is_snapshot` describe the run. `with_ad_ids` requests `LoadCounts.ad_ids`. A reclean passes
    `reusable_ids`, so that its ads keep their IDs.
    """
    lock_ads(connection)
    recompute_stale_keys(connection)
    with closing(_Loader(connection, run_id, crawled, with_ad_ids, is_snapshot, reusable_ids)) as loader:
        for batch in prefetch_batches(map(loader.hash_batch, batches)):
            loader.add_batch(batch)
        return loader.finalize()


class _HashedBatch(NamedTuple):
    cleaned: CleanedBatch  # with the current names of its sources
    rows: pa.Table  # its cars as versions, with `ad_key`
    renamed_sources: dict[str, str]


class _Loader:
    """The state of one call to `load_batches`."""

    def __init__(
        self,
        connection: Connection,
        run_id: int,
        crawled: bool,
        with_ad_ids: bool,
        is_snapshot: bool,
        reusable_ids: ReusableAdIds | None,
    ) -> None:
        self._connection = connection
        self._run_id = run_id
        self._crawled = crawled
        self._with_ad_ids = with_ad_ids
        self._is_snapshot = is_snapshot
        self._was_empty = not connection.scalar(select(exists().select_from(ad_records)))
        self._id_allocator = AdIdAllocator(connection, reusable_ids)
        self._copier = BinaryCopyWriter(connection, "ad_records")
        self._writer = BackgroundWriter()
        self._new_ads = NewAdBuffer()
        self._counts = LoadCounts()
        self._changes = ChangeSet()
        self._key_index = InMemoryKeyIndex(connection) if find_missing_indexes(connection) else None
        self._legacy_keys = LegacyKeys(connection)
        self._source_aliases = read_source_aliases(connection)
        self._detached_sources = read_detached_sources(connection)
        self._new_ad_ids: list[np.ndarray] = []
        self._pending_rows: list[pa.Table] = []
        self._lookup_row_count = LOOKUP_BATCH_SIZE
        self._looked_up_count = 0
        self._sightings: SightingBuffer | None = None

    def hash_batch(self, batch: CleanedBatch) -> _HashedBatch:
        """Compute the keys and content hashes of `batch`. It changes no state, so it can run on another thread."""
        names = batch.cars["source"].unique().to_pylist() if self._source_aliases else []
        renamed_sources = {name: self._source_aliases[name] for name in names if name in self._source_aliases}
        rows = cars = replace_source_names(batch.cars, renamed_sources)
        if len(cars):
            keys = pa.array(compute_ad_keys(cars))
            rows = build_versions(cars, self._run_id, self._crawled).append_column("ad_key", keys)
        return _HashedBatch(replace(batch, cars=cars), rows, renamed_sources)

    def add_batch(self, hashed_batch: _HashedBatch) -> None:
        """Insert the rows whose keys are known to be new, and queue the others for a lookup."""
        batch, rows, renamed_sources = hashed_batch
        self._counts.renamed_sources |= renamed_sources
        sources = batch.cars["source"].unique().to_pylist()
        self._counts.sources.update(sources)
        self._write_rejects(batch.rejects, sources[0] if len(sources) == 1 else None)
        if batch.exported_ids is not None and not self._was_empty:
            rows = rows.filter(~self._skip_reimported_rows(batch.cars, batch.exported_ids))
        if not len(rows):
            return
        for source in self._legacy_keys.sources.intersection(sources):
            self._writer.wait()
            updated_keys = self._legacy_keys.update_keys(rows, source)
            if self._key_index:
                self._key_index.add_keys(updated_keys)
        if self._key_index:
            is_new_key = self._key_index.add_keys(cast_to_int64(rows["ad_key"]))
            self._log_observations(self._insert_ads(rows if is_new_key.all() else rows.filter(is_new_key)))
            rows = rows.filter(~is_new_key)
        self._pending_rows.append(rows)
        if sum(map(len, self._pending_rows)) >= self._lookup_row_count:
            self._build_indexes()
            self._flush_pending_rows()

    def finalize(self) -> LoadCounts:
        """Write the queued rows, match the new and changed ads, and return the counts."""
        # An index that is built after a HOT update is unusable until the transaction ends (pg_index.indcheckxmin).
        self._build_indexes()
        self._flush_pending_rows()
        self._write_sightings()
        if self._detached_sources & self._counts.sources:
            self._attach_corrections()
        first_new_id = self._id_allocator.first_id
        changes = self._changes
        if self._was_empty:  # matching needs no connection, so it overlaps with the pending writes
            matches = match_new_ads(None, self._new_ads, changes.get_rematch_ad_ids(), first_new_id)
            self._writer.wait()
        else:
            self._writer.wait()
            changes.split_false_merges(self._connection)
            matches = match_new_ads(self._connection, self._new_ads, changes.get_rematch_ad_ids(), first_new_id)
        self._id_allocator.save_sequence()
        self._counts.merged = changes.finalize(self._connection, matches, self._run_id, first_new_id)
        return self._counts

    def close(self) -> None:
        self._writer.close()
        self._new_ads.close()

    def _skip_reimported_rows(self, cars: pa.Table, exported_ids: pa.Table) -> np.ndarray:
        """Return a mask of the `cars` that this database exported, which count as duplicates."""
        self._writer.wait()
        is_reimported = find_reimported_rows(self._connection, cars, exported_ids)
        self._counts.duplicates += int(is_reimported.sum())
        if self._is_snapshot and is_reimported.any():  # it would retire the ads that it does not observe
            observations = observe_exported_ads(
                self._connection, cars.filter(is_reimported), exported_ids.filter(is_reimported), self._run_id
            )
            self._changes.touched_ad_ids.append(cast_to_int64(observations["ad_id"]))
            self._log_observations(observations)
        return is_reimported

    def _attach_corrections(self) -> None:
        self._writer.wait()
        loaded_ad_ids = np.concatenate([*self._new_ad_ids, *self._changes.touched_ad_ids])
        ad_ids = attach_corrections(self._connection, loaded_ad_ids)
        self._changes.touched_ad_ids.append(ad_ids)
        self._changes.rematch_ad_ids.append(ad_ids)  # the buffer of new ads has their uncorrected values

    def _build_indexes(self) -> None:
        if self._key_index:
            self._writer.submit(partial(build_indexes, self._connection))
            self._key_index = None

    def _flush_pending_rows(self) -> None:
        batches, self._pending_rows = self._pending_rows, []
        if not sum(map(len, batches)):
            return
        rows = pa.concat_tables(batches)
        ad_ids = self._buffer_sightings(rows)
        if (is_unresolved := ad_ids == 0).any():
            ad_ids[is_unresolved] = self._update_timestamps(rows.filter(is_unresolved))
        if (is_unresolved := ad_ids == 0).any():
            ad_ids[is_unresolved] = self._store_new_and_changed(rows.filter(is_unresolved))
        self._log_observations(rows.append_column("ad_id", pa.array(ad_ids)))

    def _buffer_sightings(self, rows: pa.Table) -> np.ndarray:
        """Return the ad ID of each row that `SightingBuffer` takes, or 0. It is created once that costs less."""
        self._writer.wait()
        self._looked_up_count += len(rows)
        end_id = self._id_allocator.first_id
        is_large = self._looked_up_count * MAX_STORED_ADS_PER_ROW >= end_id
        source = next(iter(self._counts.sources)) if len(self._counts.sources) == 1 else None
        if self._sightings and self._sightings.source != source:
            self._write_sightings()
        if is_large and not (self._sightings or self._crawled or self._was_empty):
            self._sightings = SightingBuffer(self._connection, end_id, source, is_snapshot=self._is_snapshot)
        ad_ids = self._sightings.add_rows(self._connection, rows) if self._sightings else np.zeros(len(rows), np.int64)
        self._counts.duplicates += int(np.count_nonzero(ad_ids))
        return ad_ids

    def _write_sightings(self) -> None:
        if self._sightings:
            self._writer.wait()
            self._changes.touched_ad_ids.append(self._sightings.write_pending(self._connection))
            self._sightings = None

    def _update_timestamps(self, rows: pa.Table) -> np.ndarray:
        """Update the unchanged ads of `rows`. Return each row's ad ID, or 0 if the row is new or changed."""
        self._writer.wait()
        update = update_timestamps(self._connection, rows, is_snapshot=self._is_snapshot)
        self._counts.duplicates += int(np.count_nonzero(update.ad_ids))
        self._changes.touched_ad_ids.append(update.touched_ad_ids)
        self._changes.markets |= update.reactivated_markets
        return update.ad_ids

    def _store_new_and_changed(self, rows: pa.Table) -> np.ndarray:
        """Store `rows` of new and changed ads, and return each row's ad ID."""
        states = read_ads_by_key(self._connection, cast_to_int64(rows["ad_key"]), STATE_COLUMNS)
        # Every lookup reads all ads of a shared key. Growing the batch with their number keeps the total time linear.
        self._lookup_row_count = max(LOOKUP_BATCH_SIZE, 2 * len(states))
        ad_ids = resolve_ads(self._connection, rows, states)
        is_new = ad_ids < 0
        is_stored = is_new & is_first_occurrence(ad_ids)
        inserted = self._insert_ads(rows.filter(is_stored))
        ad_ids[is_new] = cast_to_int64(inserted["ad_id"])[find_first_indices(ad_ids[is_new], ad_ids[is_stored])]
        if (is_repeat := is_new & ~is_stored).any():
            is_stored[is_repeat] = self._update_timestamps(rows.filter(is_repeat)) != 0
        if not is_stored.all():
            changed = rows.append_column("ad_id", pa.array(ad_ids)).filter(~is_stored)
            self._update_changed_ads(
                changed, pa.concat_tables([states.select(STATE_COLUMNS), inserted.select(STATE_COLUMNS)])
            )
        return ad_ids

    def _insert_ads(self, rows: pa.Table) -> pa.Table:
        """Queue the insertion of `rows` as new ads, and return them with `ad_id` and `listing_id`."""
        ad_ids = pa.array(self._id_allocator.allocate_ids(cast_to_int64(rows["ad_key"])))
        rows = rows.append_column("ad_id", ad_ids).append_column("listing_id", ad_ids)
        if len(rows):
            filled_columns = [name for name in RECORD_COLUMNS if rows[name].null_count < len(rows)]
            self._writer.submit(self._copier.encode(rows.select(filled_columns)))
            self._new_ads.add(rows)
            if self._detached_sources:
                self._new_ad_ids.append(ad_ids.to_numpy())
            self._changes.repair_ad_ids.append(find_repair_candidates(rows))
            self._changes.markets.update(rows["market"].unique().to_pylist())
            self._counts.new += len(rows)
        return rows

    def _update_changed_ads(self, rows: pa.Table, states: pa.Table) -> None:
        self._writer.wait()
        update = update_changed_ads(self._connection, rows, states)
        self._counts.updated += update.updated_count
        self._counts.duplicates += len(rows) - update.updated_count
        self._changes.touched_ad_ids.append(cast_to_int64(rows["ad_id"]))
        self._changes.rematch_ad_ids.append(update.rematch_ad_ids)
        self._changes.repair_ad_ids.append(find_repair_candidates(rows))
        self._changes.markets |= update.markets

    def _log_observations(self, rows: pa.Table) -> None:
        """Record the ad of each row. An import's observations are stored so that it can be undone."""
        if self._with_ad_ids:
            self._counts.ad_ids.update(zip(rows["line"].to_pylist(), rows["ad_id"].to_pylist(), strict=True))
        if len(rows) and not self._crawled:
            statement = import_sightings.insert().values(run_id=self._run_id, **encode_observations(rows))
            self._writer.submit(partial(self._connection.execute, statement))

    def _write_rejects(self, rejects: list[Reject], source: str | None) -> None:
        if not rejects:
            return
        self._counts.rejected += len(rejects)
        rows = [
            {
                "source": source or reject.record.get("source"),
                "line": int(reject.line),
                "reason": reject.reason,
                "code": reject.code.value,
                "record": json.dumps({_strip_nul(key): _strip_nul(cell) for key, cell in reject.record.items()}),
                "run_id": self._run_id,
            }
            for reject in rejects
        ]
        self._writer.submit(partial(copy_rows, self._connection, "rejected_records", pa.Table.from_pylist(rows)))


def _strip_nul(value: str | None) -> str | None:
    """Remove NUL characters from `value`, because jsonb rejects them."""
    return value and value.replace("\0", "")
