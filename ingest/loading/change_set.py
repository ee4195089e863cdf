"""Collects the ads that a transaction changes, and then updates their listings and market revisions."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, text

from carprice.db.bulk_copy import sort_distinct
from carprice.db.locks import Lock, acquire_transaction_lock
from carprice.ingest.loading.listing_merges import (
    find_vin_conflicts,
    get_matched_ad_ids,
    merge_listings,
    refresh_listings,
    restore_matches,
    split_listings,
)
from carprice.ingest.loading.model_repair import repair_models
from carprice.ingest.matching import match_stored_ads


def lock_ads(connection: Connection) -> None:
    """Take the lock that serializes writers of ads until the transaction ends. It does not block readers."""
    acquire_transaction_lock(connection, Lock.ADS)
    # The default memory spills a large batch's sort to disk, and compiling these wide queries costs more than it saves.
    connection.execute(text("SET LOCAL work_mem = '128MB'; SET LOCAL jit = off"))


def increment_market_revisions(connection: Connection, markets: Collection[str | None]) -> None:
    """Record that the ads of `markets` have changed. None entries are ignored."""
    if market_codes := sorted(filter(None, set(markets))):
        connection.execute(
            text("""INSERT INTO market_revisions SELECT unnest(:markets), 1, clock_timestamp()
            ON CONFLICT (market) DO UPDATE
            SET revision = market_revisions.revision + 1, changed_at = excluded.changed_at"""),
            {"markets": market_codes},
        )


@dataclass
class ChangeSet:
    """The ads, matches and markets that a load or an undo has affected."""

    touched_ad_ids: list[np.ndarray] = field(default_factory=list)  # ads whose listings must be recomputed
    rematch_ad_ids: list[np.ndarray] = field(default_factory=list)
    repair_ad_ids: list[np.ndarray] = field(default_factory=list)  # ads whose VINs may supply their models
    split_matches: list[pa.Table] = field(default_factory=list)  # `ad_matches` rows that may still be valid
    markets: set[str] = field(default_factory=set)

    def get_rematch_ad_ids(self) -> np.ndarray:
        return _concatenate_unique(self.rematch_ad_ids)

    def split_false_merges(self, connection: Connection) -> None:
        """Split the listings that have two VINs now that one of their ads has changed."""
        changed_ad_ids = self.get_rematch_ad_ids()
        if len(changed_ad_ids) and len(conflicting_ad_ids := find_vin_conflicts(connection, changed_ad_ids)):
            self.split_matches.append(split_listings(connection, conflicting_ad_ids))
            self.rematch_ad_ids.append(get_matched_ad_ids(self.split_matches[-1]))

    def finalize(
        self, connection: Connection, matches: Iterable[pa.Table], run_id: int | None, first_new_id: int
    ) -> int:
        """Rematch the changed ads, apply their matches and `matches`, and return the number of merges.

        `matches` is read last, so that another thread can still be scoring them while the listings are refreshed.
        """
        repaired_ad_ids = repair_models(connection, _concatenate_unique(self.repair_ad_ids))
        self.touched_ad_ids.append(repaired_ad_ids)
        self.rematch_ad_ids.append(repaired_ad_ids)
        restored = [restore_matches(connection, match_rows) for match_rows in self.split_matches]
        rematches = match_stored_ads(connection, self.get_rematch_ad_ids())
        refresh_listings(connection, _concatenate_unique(self.touched_ad_ids))
        all_matches = pa.concat_tables([*restored, *matches, *rematches])
        merge_count, markets = merge_listings(connection, all_matches, run_id, first_new_id)
        increment_market_revisions(connection, self.markets | markets)
        return merge_count


def _concatenate_unique(arrays: list[np.ndarray]) -> np.ndarray:
    return sort_distinct(np.concatenate([np.zeros(0, np.int64), *arrays]))
