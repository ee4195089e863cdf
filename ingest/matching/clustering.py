"""Clusters matched pairs with union-find, highest odds first, without joining two VINs or undoing a split."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from carprice.ingest.arrays import cast_to_int64

# A listing that matches two VINs joins one only if its odds are this many times higher.
MIN_ODDS_RATIO = 20

GroupsByCorrection = dict[int, set[int]]


@dataclass(frozen=True)
class Clusters:
    applied_matches: pa.Table  # the matches that joined two clusters
    representatives: dict[int, int]  # maps each merged listing ID to the lowest ID of its cluster


@dataclass(frozen=True)
class ManualConstraints:
    """The user's merges and splits. Each outranks the automatic matches and the corrections with lower IDs."""

    matches: pa.Table  # the pairs that must be one listing, with their `correction_id`
    groups: dict[int, GroupsByCorrection]  # by listing ID; listings in different groups of a correction stay apart


def cluster_matches(matches: pa.Table, listing_vins: dict[int, int], constraints: ManualConstraints) -> Clusters:
    """Cluster the listings of `matches` and `constraints`.

    `listing_vins` maps listing IDs to VIN hashes, for listings whose VIN may come from an ad outside `matches`.
    """
    correction_ids = np.append(np.zeros(len(matches), np.int64), cast_to_int64(constraints.matches["correction_id"]))
    matches = pa.concat_tables([matches, constraints.matches.drop_columns("correction_id")])
    odds = matches["odds"].fill_null(np.inf).to_numpy()
    ad_ids = cast_to_int64(matches["ad_id"])
    order = np.lexsort((cast_to_int64(matches["matched_ad_id"]), ad_ids, -odds, -correction_ids))
    matches = matches.take(order)
    vins = dict(listing_vins)
    sides = []
    for prefix in ("", "matched_"):
        listing_ids = cast_to_int64(matches[f"{prefix}listing_id"])
        vin_hashes = cast_to_int64(matches[f"{prefix}vin_hash"])
        has_vin = vin_hashes != 0
        vins.update(zip(listing_ids[has_vin].tolist(), vin_hashes[has_vin].tolist(), strict=True))
        sides.append(listing_ids.tolist())
    pairs = list(zip(*sides, odds[order].tolist(), strict=True))
    ambiguous = _find_ambiguous_listings(pairs, vins)

    parents: dict[int, int] = {}
    applied_rows = []
    groups = dict(constraints.groups)
    for row, ((left, right, _), correction_id) in enumerate(zip(pairs, correction_ids[order].tolist(), strict=True)):
        older, newer = sorted((_find_root(parents, left), _find_root(parents, right)))
        is_ambiguous = (left in ambiguous and right in vins) or (right in ambiguous and left in vins)
        has_two_vins = older in vins and newer in vins and vins[older] != vins[newer]
        if older == newer or (not correction_id and (is_ambiguous or has_two_vins)):
            continue
        if newer in groups:
            if _is_split_later(groups.get(older, {}), groups[newer], correction_id):
                continue
            groups[older] = _merge_groups(groups.get(older, {}), groups[newer])
        parents[newer] = older
        if newer in vins:
            vins[older] = vins[newer]
        applied_rows.append(row)
    representatives = {listing_id: _find_root(parents, listing_id) for listing_id in parents}
    return Clusters(matches.take(np.array(applied_rows, np.intp)), representatives)


def _is_split_later(left: GroupsByCorrection, right: GroupsByCorrection, correction_id: int) -> bool:
    """Whether a correction after `correction_id`, which is 0 for an automatic match, separates two clusters."""
    return any(key > correction_id and left[key].isdisjoint(right[key]) for key in left.keys() & right)


def _merge_groups(left: GroupsByCorrection, right: GroupsByCorrection) -> GroupsByCorrection:
    return {key: left.get(key, set()) | right.get(key, set()) for key in left.keys() | right}


def _find_ambiguous_listings(pairs: list[tuple[int, int, float]], vins: dict[int, int]) -> set[int]:
    """Return the listings without a VIN that match two VINs about equally. `pairs` is sorted by descending odds."""
    best_odds_by_vin: dict[int, dict[int, float]] = defaultdict(dict)
    for left, right, odds in pairs:
        if (left in vins) != (right in vins):
            with_vin, without_vin = (left, right) if left in vins else (right, left)
            best_odds_by_vin[without_vin].setdefault(vins[with_vin], odds)
    ranked = {listing_id: list(odds.values()) for listing_id, odds in best_odds_by_vin.items() if len(odds) > 1}
    return {listing_id for listing_id, odds in ranked.items() if odds[0] < MIN_ODDS_RATIO * odds[1]}


def _find_root(parents: dict[int, int], listing_id: int) -> int:
    while listing_id in parents:
        parents[listing_id] = parents.get(parents[listing_id], parents[listing_id])  # path halving
        listing_id = parents[listing_id]
    return listing_id
