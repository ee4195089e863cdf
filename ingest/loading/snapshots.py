"""Retires the imported ads that a later snapshot of their scope lacks.

The result is computed from the stored dates and rejects alone, so the order of the imports does not matter.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, Row, select, text

from carprice.db.bulk_copy import format_id_array, read_table
from carprice.db.schema.ads import ENDED_STATUSES
from carprice.db.schema.corrections import build_source_value_sql
from carprice.db.schema.imports import snapshots
from carprice.ingest.arrays import cast_to_int64
from carprice.ingest.loading.change_set import increment_market_revisions, lock_ads
from carprice.ingest.loading.listing_merges import refresh_listings
from carprice.ingest.loading.rejected_ads import RejectedAdFinder
from carprice.ingest.matching.source_aliases import read_source_aliases
from carprice.ingest.records import TIMESTAMP_TYPE, CleanedBatch, RejectCode

EPOCH = date(1970, 1, 1)
RUN_ID_BITS = 32
# A day and a run ID as one integer, so that of two files of one day the later import sorts last.
SEQUENCE_KEY_SQL = f"((({{day}})::date - date '{EPOCH}')::bigint << {RUN_ID_BITS}) + {{run_id}}"
FIRST_KEY_SQL = SEQUENCE_KEY_SQL.format(day="first_sighted", run_id="first_run_id")
LAST_KEY_SQL = SEQUENCE_KEY_SQL.format(day="last_seen", run_id="run_id")
SCOPE_ADS_SQL = f"""
    SELECT ad_id, least({FIRST_KEY_SQL}, {LAST_KEY_SQL}) AS first_key, {LAST_KEY_SQL} AS last_key,
        status IN {ENDED_STATUSES} AS is_ended
    FROM ad_states AS ad_records
    WHERE source = :source AND market IS NOT DISTINCT FROM :market AND coalesce(own, false) = :own
        AND NOT crawled AND {build_source_value_sql("price_kind")} = 'asking'"""


class Scope(NamedTuple):
    """The ads that one snapshot can retire."""

    source: str
    market: str | None
    own: bool


@dataclass
class SnapshotRecorder:
    """Collects the day and the scopes of a snapshot while its batches are loaded."""

    day: date | None  # None: the day of the newest row in the first batch
    scopes: set[Scope] = field(default_factory=set)
    is_truncated: bool = False

    def track_batches(self, batches: Iterable[CleanedBatch]) -> Iterator[CleanedBatch]:
        """Yield `batches` with `last_seen` extended to the snapshot's day, and collect their scopes."""
        for batch in batches:
            self.is_truncated |= any(reject.code == RejectCode.TRUNCATED for reject in batch.rejects)
            if not len(batch.cars):
                yield batch
                continue
            self.day = self.day or pc.max(batch.cars["last_seen"]).as_py().date()
            for row in batch.cars.group_by(Scope._fields, use_threads=False).aggregate([]).to_pylist():
                self.scopes.add(Scope(row["source"], row["market"], bool(row["own"])))
            yield replace(batch, cars=_extend_last_seen(batch.cars, self.day))

    def save_scopes(self, connection: Connection, run_id: int) -> None:
        if self.scopes:
            statement = snapshots.insert().values(run_id=run_id, day=self.day, cut_off=self.is_truncated)
            aliases = read_source_aliases(connection)
            scopes = {scope._replace(source=aliases.get(scope.source, scope.source)) for scope in self.scopes}
            connection.execute(statement, [scope._asdict() for scope in scopes])


@dataclass
class RetirementSummary:
    """How many missing ads the snapshots retired, and why the others stay active."""

    retired_count: int = 0
    pending_count: int = 0  # retirements of the newest snapshot of each scope that await `carprice accept`
    pending_run_id: int | None = None  # that snapshot's run
    pending_reason: str | None = None
    unproven_count: int = 0  # missing ads that a rejected row of the newest snapshot may describe

    def format_warning(self) -> str | None:
        """Return the sentences about missing ads that stay active, or None."""
        sentences = []
        if self.unproven_count:
            sentences.append(f"{self.unproven_count:,} missing ads stay active, as a rejected row may describe them.")
        if self.pending_count:
            sentences.append(
                f"The newest snapshot {self.pending_reason}, "
                f"so the {self.pending_count:,} ads missing from it stay active. "
                f"To retire them: carprice accept {self.pending_run_id}"
            )
        return " ".join(sentences) or None


def reconcile_snapshots(
    connection: Connection, sources: Collection[str], *, snapshots_deleted: bool = False
) -> RetirementSummary:
    """Recompute which ads of `sources` are missing from their snapshots.

    Set `snapshots_deleted` after an undo, which may have deleted a source's only snapshot.
    """
    lock_ads(connection)
    query = select(snapshots).where(snapshots.c.source.in_(sources)).order_by(snapshots.c.day, snapshots.c.run_id)
    snapshots_by_scope: dict[Scope, list[Row]] = {}
    for snapshot in connection.execute(query):
        snapshots_by_scope.setdefault(Scope(snapshot.source, snapshot.market, snapshot.own), []).append(snapshot)
    retirements = RetirementSummary()
    missing_ad_ids = [np.zeros(0, np.int64)]
    for scope, scope_snapshots in snapshots_by_scope.items():
        missing_ad_ids.append(_replay_snapshots(connection, scope, scope_snapshots, retirements))
    affected_sources = set(sources) if snapshots_deleted else {scope.source for scope in snapshots_by_scope}
    if affected_sources:
        retirements.retired_count = _write_missed_flags(connection, affected_sources, np.concatenate(missing_ad_ids))
    return retirements


def _extend_last_seen(cars: pa.Table, day: date) -> pa.Table:
    """Raise `last_seen` to `day`: every car in a snapshot was active then, unless it is marked as ended."""
    day_start = pa.scalar(datetime.combine(day, time(), UTC), TIMESTAMP_TYPE)
    is_ended = pc.is_in(cars["status"], pa.array(ENDED_STATUSES))
    is_outdated = pc.and_not(pc.less(cars["last_seen"], day_start), is_ended)
    last_seen = pc.if_else(is_outdated, day_start, cars["last_seen"])
    return cars.set_column(cars.column_names.index("last_seen"), "last_seen", last_seen)


def _replay_snapshots(
    connection: Connection, scope: Scope, scope_snapshots: list[Row], retirements: RetirementSummary
) -> np.ndarray:
    """Apply a scope's snapshots, oldest first, and return the IDs of the ads that they retire.

    What the newest snapshot leaves unretired is added to `retirements`.
    """
    ads = read_table(connection, SCOPE_ADS_SQL, scope._asdict()).sort_by("last_key")
    ad_ids, first_keys, last_keys, is_ended = map(cast_to_int64, ads.columns)
    first_keys = np.sort(first_keys)
    retired_ad_ids = [ad_ids[:0]]
    missing_ad_ids = ad_ids[:0]  # last seen before the current snapshot, and not retired yet
    pending_counts: dict[int, int] = {}
    finder = RejectedAdFinder(connection)
    previous_run_id = None
    start = 0
    for snapshot in scope_snapshots:
        key = ((snapshot.day - EPOCH).days << RUN_ID_BITS) + snapshot.run_id
        end = int(np.searchsorted(last_keys, key))
        missing_ad_ids = np.append(missing_ad_ids, ad_ids[start:end][is_ended[start:end] == 0])
        present_count = int(np.searchsorted(first_keys, key)) - end
        start = end
        is_unproven, pending_reason = _check_snapshot(finder, snapshot, previous_run_id, missing_ad_ids, present_count)
        if pending_reason:
            pending_counts[snapshot.run_id] = int(np.count_nonzero(~is_unproven))
        else:
            retired_ad_ids.append(missing_ad_ids[~is_unproven])
            missing_ad_ids = missing_ad_ids[is_unproven]
            previous_run_id = snapshot.run_id
            pending_counts = {}  # it supersedes the earlier snapshots that were pending

    _write_pending_counts(connection, scope, scope_snapshots, pending_counts)
    retirements.unproven_count += int(np.count_nonzero(is_unproven))
    if pending_reason:
        retirements.pending_count += pending_counts[snapshot.run_id]
        retirements.pending_run_id = snapshot.run_id
        retirements.pending_reason = pending_reason
    return np.concatenate(retired_ad_ids)


def _check_snapshot(
    finder: RejectedAdFinder, snapshot: Row, previous_run_id: int | None, missing_ad_ids: np.ndarray, present_count: int
) -> tuple[np.ndarray, str | None]:
    """Return which of `missing_ad_ids` a rejected row may describe, and why the others await `carprice accept`."""
    if not len(missing_ad_ids):
        return np.zeros(0, bool), None
    rejected = finder.find_ads(snapshot.run_id, previous_run_id, missing_ad_ids)
    is_unproven = np.isin(missing_ad_ids, rejected.ad_ids)
    proven_count = np.count_nonzero(~is_unproven)
    if snapshot.accepted or not proven_count:
        return is_unproven, None
    if snapshot.cut_off:
        return is_unproven, "ends in the middle of a row"
    if rejected.has_unreadable_row:
        return is_unproven, "has an unreadable row that may describe any car"
    if 2 * proven_count > present_count + len(missing_ad_ids):
        return is_unproven, "lacks over half of the stock"
    return is_unproven, None


def _write_pending_counts(
    connection: Connection, scope: Scope, scope_snapshots: list[Row], pending_counts: dict[int, int]
) -> None:
    for snapshot in scope_snapshots:
        if snapshot.held != (pending_count := pending_counts.get(snapshot.run_id, 0)):
            statement = snapshots.update().filter_by(run_id=snapshot.run_id, **scope._asdict())
            connection.execute(statement.values(held=pending_count))


def _write_missed_flags(connection: Connection, sources: set[str], missing_ad_ids: np.ndarray) -> int:
    """Set `missed` on `missing_ad_ids` and clear it on the other ads of `sources`. Return how many gain it."""
    query = "SELECT ad_id FROM ad_records WHERE source = ANY(:sources) AND missed"
    flagged_ad_ids = cast_to_int64(read_table(connection, query, {"sources": sorted(sources)})["ad_id"])
    if len(changed_ad_ids := np.setxor1d(flagged_ad_ids, missing_ad_ids)):
        markets = connection.execute(
            text(
                """UPDATE ad_records SET missed = NOT missed WHERE ad_id = ANY(CAST(:ad_ids AS bigint[]))
                RETURNING market"""
            ),
            {"ad_ids": format_id_array(changed_ad_ids)},
        )
        increment_market_revisions(connection, markets.scalars().all())
        refresh_listings(connection, changed_ad_ids)
    return len(np.setdiff1d(missing_ad_ids, flagged_ad_ids))
