"""Matches cross-posts: ads in different sources with the same make, year, odometer and price.

PairScorer misses these when the odometer is rounded, because it counts each site's own wording against
the pair, and it never compares an ad that lacks a model with one that has it. This pass blocks on the exact key
instead, and weighs the overlap of the two sources against the expected number of chance collisions on that key.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from carprice.ingest.arrays import factorize_column, is_run_start
from carprice.ingest.hashing import hash_rows
from carprice.ingest.matching.block_index import BlockIndex, Entries
from carprice.ingest.matching.blocking import MIN_ODOMETER_KM
from carprice.ingest.matching.comparisons.fields import EXTRAS_GROUP, VERSION_GROUP, Field
from carprice.ingest.matching.scoring import PairScorer

# Ads that agree on these are compared even if one has no model.
ODOMETER_KEY = ("market", "make", "year", "odometer_km")
PRICE_KEY = ("price", "currency", "price_kind")
MAX_GROUP_SIZE = 32  # a key that more ads share is not rare; the limit keeps the pair count linear

# Overlap is the share of the smaller source's ads that the other source also has.
PRIOR_OVERLAP = 0.15
PRIOR_AD_COUNT = 20
MAX_OVERLAP = 0.98
PRIOR_PAIR_COUNT = 50
EM_ITERATIONS = 20
MAX_M_PROBABILITY = 0.995
SITE_SPECIFIC_M_PROBABILITY = 0.7  # sites word versions and most extras differently
MIN_STABLE_EXTRA_M = 0.9  # an extra that survives a resale this often, such as a color, is not site-specific

# A few ads are no proof that a car is rare, so they are assumed to have up to three times as many collisions.
PRIOR_MARKET_AD_COUNT = 50
UNSEEN_AD_COUNT = 3 * PRIOR_MARKET_AD_COUNT

CONFLICT_M_PROBABILITY = 0.96  # ads that differ on a field this stable never share a cluster
# Two ads of one source with the same key are two fleet cars, unless the key is this rare and the car is older.
MAX_REPOST_COLLISIONS = 0.005
MAX_REPOSTS_PER_SOURCE = 2
COLLISIONS_PER_NEAR_DUPLICATE = 0.25


class KeyGroups(NamedTuple):
    """All pairs of entries that share a key. `left` is the side without a model, if only one has none."""

    left: Entries
    right: Entries
    group: np.ndarray  # (n_entries,) group number, or -1
    odometer_group: np.ndarray  # (n_entries,) code of the entry's ODOMETER_KEY


def find_key_groups(index: BlockIndex) -> KeyGroups | None:
    """Return the pairs in each group of ads that has one key and several sources, or None if there is no group."""
    source = index.get_codes("source")
    if not len(source) or (source == source[0]).all():
        return None
    odometer_key = hash_rows(index.ads[name] for name in ODOMETER_KEY)
    key = hash_rows([pa.array(odometer_key), *(index.ads[name] for name in PRICE_KEY)])[index.rows]
    has_key = index.get_presence_mask("price") & index.get_presence_mask("make")
    entries = np.flatnonzero(has_key & (index.odometer >= MIN_ODOMETER_KM))
    entries = entries[np.lexsort((source[entries], index.get_presence_mask("model")[entries], key[entries]))]
    is_start = is_run_start(key[entries])
    labels = np.cumsum(is_start) - 1
    has_several_sources = np.bincount(labels, is_run_start(source[entries]) & ~is_start) > 0
    is_kept = (has_several_sources & (np.bincount(labels) <= MAX_GROUP_SIZE))[labels]
    entries = entries[is_kept]
    labels = labels[is_kept]
    if not len(entries):
        return None
    starts = [np.flatnonzero(labels[offset:] == labels[:-offset]) for offset in range(1, np.bincount(labels).max())]
    ends = [start + offset for offset, start in enumerate(starts, 1)]
    group = np.full(len(source), -1)
    group[entries] = labels
    odometer_group = factorize_column(pa.array(odometer_key[index.rows]))
    return KeyGroups(entries[np.concatenate(starts)], entries[np.concatenate(ends)], group, odometer_group)


class CrossPostMatcher:
    """Scores the pairs of `groups`. Per-pair arrays have the shape of `groups.left`."""

    def __init__(self, index: BlockIndex, scorer: PairScorer, groups: KeyGroups) -> None:
        self._index = index
        self._scorer = scorer
        self._groups = groups
        self._source = index.get_codes("source")
        priced_sources = self._source[index.get_presence_mask("price")]
        self._source_sizes = np.bincount(priced_sources, minlength=self._source.max() + 1)
        self._model = index.get_codes("model")

    def find_matches(
        self, is_new: np.ndarray, min_odds: float, linked: tuple[Entries, Entries] | None
    ) -> tuple[Entries, Entries, np.ndarray]:
        """Return the accepted pairs and their odds. `is_new` has shape (n_entries,).

        `linked` holds the pairs that PairScorer accepted. With None, every pair that reaches `min_odds` is
        returned, and an ad may match several cars.
        """
        left = self._groups.left
        right = self._groups.right
        has_vin = self._index.get_presence_mask("vin")
        models_differ = (self._model[left] != 0) & (self._model[left] != self._model[right])
        is_candidate = (self._source[left] != self._source[right]) & ~models_differ & ~(has_vin[left] & has_vin[right])

        collisions = self._estimate_collisions()
        near_duplicates = self._count_near_duplicates()
        near_duplicates = np.maximum(near_duplicates[left], near_duplicates[right])
        allows_reposts = (collisions <= MAX_REPOST_COLLISIONS) & (near_duplicates < MAX_REPOSTS_PER_SOURCE)
        allows_reposts &= ~self._scorer.attributes.is_fleet_age[left]
        collisions += COLLISIONS_PER_NEAR_DUPLICATE * near_duplicates * ~allows_reposts

        time_factor = self._scorer.compute_time_factors(left, right)[:, 0]
        odds, has_conflict = self._fit_odds(is_candidate * time_factor / collisions)
        listing = self._index.get_integers("listing_id")
        is_undecided = (is_new[left] | is_new[right]) & (listing[left] != listing[right])
        is_conflict = models_differ | has_conflict
        accepted = np.flatnonzero(is_undecided & ~is_conflict & (odds >= min_odds))
        if linked is not None:
            ranked = accepted[np.argsort(-odds[accepted], kind="stable")]
            accepted = self._assign_greedily(ranked, is_conflict, allows_reposts, linked)
        return left[accepted], right[accepted], odds[accepted]

    def _estimate_collisions(self) -> np.ndarray:
        """Return, per pair, the expected number of other cars that would agree as closely by chance."""
        left, right, group, odometer_group = self._groups
        index = self._index
        scorer = self._scorer
        # An ad without a model can collide with any model of its make.
        _, run_length = index.odometer_runs
        same_odometer = np.where(self._model != 0, run_length, np.bincount(odometer_group)[odometer_group])
        key_size = np.bincount(group + 1)[group[left] + 1]
        observed = np.maximum(same_odometer[left] - key_size, 0)
        cars_per_km = np.maximum(scorer.odometers.cars_per_km[left], scorer.odometers.cars_per_km[right])
        smoothed = cars_per_km * index.rounding_km[left]
        price_u = np.maximum(scorer.prices.estimate_equal_u(left), scorer.prices.estimate_equal_u(right))
        field_mask = np.array([_is_comparable(field) for field in scorer.attributes.fields])
        attribute_u = scorer.attributes.estimate_agreement_u(left, right, field_mask)

        # A block holds the ads of all sources, and only those of the pair's larger source can collide.
        larger_size = np.maximum(self._source_sizes[self._source[left]], self._source_sizes[self._source[right]])
        source_share = (larger_size + UNSEEN_AD_COUNT) / (self._source_sizes.sum() + PRIOR_MARKET_AD_COUNT)
        source_share = np.where(self._model[left] == self._model[right], source_share, np.maximum(source_share, 1))
        return source_share * (observed + smoothed) / 2 * price_u * attribute_u

    def _count_near_duplicates(self) -> np.ndarray:
        """Return, per entry, how many other listings of its source have its key and its model."""
        left, right, group, _ = self._groups
        listing = self._index.get_integers("listing_id")
        is_similar = (self._source[left] == self._source[right]) & (self._model[left] == self._model[right])
        # PairScorer joins repeats of an unrounded odometer, so those are no sign of a fleet.
        is_similar &= (listing[left] != listing[right]) & self._index.is_rounded[left]
        return np.bincount(np.append(left[is_similar], right[is_similar]), minlength=len(group))

    def _fit_odds(self, key_factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit the sources' overlaps and the fields' m probabilities by expectation-maximization.

        `key_factor` is each pair's Bayes factor for what it agrees on, and 0 for a pair that is no candidate.
        Returns each pair's odds, and whether it differs on a field that cross-posts nearly always agree on.
        """
        left = self._groups.left
        right = self._groups.right
        attributes = self._scorer.attributes
        agree, differ = attributes.compare_fields(left, right)
        differ &= np.array([_is_comparable(field) for field in attributes.fields])
        for position, field in enumerate(attributes.fields):
            if field.step:  # one site rounds 1,997 cc up, and another truncates it
                values = self._index.ads[field.name].to_numpy()[self._index.rows]
                differ[:, position] &= np.abs(values[left] - values[right]) > field.step
        is_present = agree | differ
        prior_m = np.array([_get_prior_m(field) for field in attributes.fields])

        source_sizes = self._source_sizes
        size_rank = np.argsort(np.argsort(source_sizes, kind="stable"))[self._source]
        left_is_smaller = size_rank[left] < size_rank[right]
        smaller = np.where(left_is_smaller, left, right)
        larger = np.where(left_is_smaller, right, left)
        source_pair = factorize_column(
            pa.array(self._source[smaller].astype(np.int64) * len(source_sizes) + self._source[larger])
        )
        ad_in_pair = factorize_column(pa.array(smaller * len(source_sizes) + self._source[larger]))
        ad_count = source_sizes[self._source[smaller]]

        overlap = np.full(len(left), PRIOR_OVERLAP)
        m_probability = prior_m
        for _ in range(EM_ITERATIONS):
            log_factors = np.minimum(np.log((1 - m_probability) / (1 - attributes.field_u)), 0)
            disagreement_factor = np.exp(differ @ log_factors)
            odds = overlap / (1 - overlap) * key_factor * disagreement_factor
            # An ad has at most one counterpart in the other source, so its candidates share one probability.
            posterior = odds / (1 + np.bincount(ad_in_pair, odds)[ad_in_pair])
            match_count = np.bincount(source_pair, posterior)[source_pair]
            overlap = (match_count + PRIOR_AD_COUNT * PRIOR_OVERLAP) / (ad_count + PRIOR_AD_COUNT)
            overlap = np.minimum(overlap, MAX_OVERLAP)
            agree_count = posterior @ agree + PRIOR_PAIR_COUNT * prior_m
            m_probability = agree_count / (posterior @ is_present + PRIOR_PAIR_COUNT)
            m_probability = np.minimum(m_probability, MAX_M_PROBABILITY)
        return odds, (differ & (m_probability > CONFLICT_M_PROBABILITY)).any(axis=1)

    def _assign_greedily(
        self, ranked: np.ndarray, is_conflict: np.ndarray, allows_reposts: np.ndarray, linked: tuple[Entries, Entries]
    ) -> np.ndarray:
        """Return those of the `ranked` pairs that join two clusters without a conflict or a repeated source."""
        left, right, group, _ = self._groups
        listing = self._index.get_integers("listing_id")
        entries = np.flatnonzero(group >= 0)
        members_by_listing: dict[int, set[int]] = defaultdict(set)
        clusters: dict[int, set[int]] = {}
        for entry, listing_id in zip(entries.tolist(), listing[entries].tolist(), strict=True):
            clusters[entry] = members_by_listing[listing_id]
            clusters[entry].add(entry)

        def join_clusters(first: int, second: int) -> None:
            members = clusters[first] | clusters[second]
            clusters.update(dict.fromkeys(members, members))

        in_one_group = (group[linked[0]] >= 0) & (group[linked[0]] == group[linked[1]])
        for first, second in zip(linked[0][in_one_group].tolist(), linked[1][in_one_group].tolist(), strict=True):
            join_clusters(first, second)

        conflicts: dict[int, set[int]] = defaultdict(set)
        for first, second in zip(left[is_conflict].tolist(), right[is_conflict].tolist(), strict=True):
            conflicts[first].add(second)
            conflicts[second].add(first)

        source = self._source.tolist()
        accepted = []
        for pair, first, second in zip(ranked.tolist(), left[ranked].tolist(), right[ranked].tolist(), strict=True):
            if second in clusters[first]:
                continue
            if any(conflicts[entry] & clusters[second] for entry in clusters[first]):
                continue
            first_sources = {source[entry] for entry in clusters[first]}
            if allows_reposts[pair] or first_sources.isdisjoint(source[entry] for entry in clusters[second]):
                join_clusters(first, second)
                accepted.append(pair)
        return np.array(accepted, np.intp)


def _is_comparable(field: Field) -> bool:
    """Return whether `field` is evidence across sources. The price is part of the key."""
    return field.name not in ("url", "title", "price")


def _get_prior_m(field: Field) -> float:
    m_same_seller, m_resold = field.m_probabilities
    is_site_specific = field.group == VERSION_GROUP or (field.group == EXTRAS_GROUP and m_resold < MIN_STABLE_EXTRA_M)
    return min(m_same_seller, SITE_SPECIFIC_M_PROBABILITY) if is_site_specific else m_same_seller
