"""Finds the pairs of ads that are one car, by VIN or by score, and gives each match a reason."""

from collections.abc import Callable
from functools import cache, partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from carprice.ingest.arrays import cast_to_int64, find_first_indices, is_first_occurrence
from carprice.ingest.hashing import hash_column
from carprice.ingest.matching.ad_keys import CAR_IDENTITY_FIELDS
from carprice.ingest.matching.block_index import BlockIndex, Entries
from carprice.ingest.matching.blocking import generate_candidate_pairs
from carprice.ingest.matching.comparisons.attributes import AttributeComparison
from carprice.ingest.matching.cross_posts import CrossPostMatcher, find_key_groups
from carprice.ingest.matching.scoring import PairScorer


class MatchThresholds(NamedTuple):
    """The minimum odds of a match."""

    exact: float
    rounded: float  # applies if an odometer is rounded to COARSE_ROUNDING_KM or more
    cross_post: float
    is_exclusive: bool  # whether ads compete for a cross-post


# A false merge hides a car and mixes two histories, while a missed one only leaves a duplicate. Most pairs with exact
# odometers score far above the threshold. Those with rounded ones score just above it, so theirs is higher.
MERGE_THRESHOLDS = MatchThresholds(exact=4, rounded=50, cross_post=4, is_exclusive=True)
# For a car to be valued, a false match costs one comparable, while a missed one leaks the car's own price.
VALUATION_THRESHOLDS = MatchThresholds(exact=1, rounded=1, cross_post=1, is_exclusive=False)
COARSE_ROUNDING_KM = 500
MIN_TRAINING_ODDS = 50  # pairs from these odds on train the m probabilities
PRUNING_MARGIN = 10  # the factor by which that training may raise a pair's odds

IDENTITY_COLUMNS = ["ad_id", "listing_id", *CAR_IDENTITY_FIELDS]
SIDE_COLUMNS = ["ad_id", "listing_id", "vin_hash"]
METADATA_TYPES = {"odds": pa.float32(), "reason": pa.string(), "run_id": pa.int32()}
SIDE_TYPES = {prefix + name: pa.int64() for prefix in ("", "matched_") for name in SIDE_COLUMNS}
MATCH_SCHEMA = pa.schema(SIDE_TYPES | METADATA_TYPES)


def hash_identity_columns(ads: pa.Table) -> pa.Table:
    """Return `ad_id`, `listing_id`, and a `<name>_hash` column for the VIN, make, model and year."""
    hashes = {f"{name}_hash": hash_column(ads[name]) for name in CAR_IDENTITY_FIELDS}
    return pa.table({"ad_id": ads["ad_id"], "listing_id": ads["listing_id"], **hashes})


def build_matches(newer: pa.Table, older: pa.Table, **metadata: object) -> pa.Table:
    """Build a MATCH_SCHEMA table from two aligned results of `hash_identity_columns`. Omitted metadata is null."""
    columns = dict.fromkeys(METADATA_TYPES, pa.nulls(len(newer)))
    columns |= {name: newer[name] for name in SIDE_COLUMNS}
    columns |= {f"matched_{name}": older[name] for name in SIDE_COLUMNS}
    return pa.table(columns | metadata, MATCH_SCHEMA)


def match_by_vin(hashed_ads: pa.Table) -> pa.Table:
    """Match each ad with the oldest ad of its VIN. With another make, or another model and year, the VIN is a typo."""
    vins = cast_to_int64(hashed_ads["vin_hash"])
    repeated_vins = vins[~is_first_occurrence(vins)]
    ads = hashed_ads.filter(np.isin(vins, repeated_vins)).sort_by("ad_id")
    vins, makes, models, years = (cast_to_int64(ads[f"{name}_hash"]) for name in CAR_IDENTITY_FIELDS)
    has_make = makes != 0
    first_make_of_vin = np.append(makes[has_make], 0)[find_first_indices(vins, vins[has_make])]
    keys = vins + np.where(has_make, makes, first_make_of_vin)
    oldest = find_first_indices(keys, keys)

    def differs_from_oldest(hashes: np.ndarray) -> np.ndarray:
        return (hashes != hashes[oldest]) & (hashes != 0) & (hashes[oldest] != 0)

    is_typo = differs_from_oldest(models) & differs_from_oldest(years)
    listing_ids = cast_to_int64(ads["listing_id"])
    newer = np.flatnonzero((listing_ids != listing_ids[oldest]) & ~is_typo)
    return build_matches(ads.take(newer), ads.take(oldest[newer]), reason=pa.repeat("same VIN", len(newer)))


def match_by_score(ads: pa.Table, is_new: np.ndarray, thresholds: MatchThresholds = MERGE_THRESHOLDS) -> pa.Table:
    """Return the pairs of `ads` that reach `thresholds` and have a new ad. `is_new` has shape (len(ads),)."""
    index = BlockIndex(ads)
    get_scorer = cache(partial(PairScorer, index))  # expensive, and unused when there is no candidate pair
    left, right, odds = _match_neighbors(index, get_scorer, is_new, thresholds)
    if groups := find_key_groups(index):
        linked = (left, right) if thresholds.is_exclusive else None
        matcher = CrossPostMatcher(index, get_scorer(), groups)
        cross_posts = matcher.find_matches(is_new[index.rows], thresholds.cross_post, linked)
        left, right, odds = map(np.append, (left, right, odds), cross_posts)
    if not len(odds):
        return MATCH_SCHEMA.empty_table()
    newer, older = _split_by_age(index, left, right)
    reasons = _format_reasons(get_scorer().attributes, index, left, right)
    return build_matches(newer, older, odds=odds.astype(np.float32), reason=reasons)


def _match_neighbors(
    index: BlockIndex, get_scorer: Callable[[], PairScorer], is_new: np.ndarray, thresholds: MatchThresholds
) -> tuple[Entries, Entries, np.ndarray]:
    """Score the candidate pairs, train the m probabilities on the confident ones, and score again."""
    pruning_odds = thresholds.exact / PRUNING_MARGIN
    batches = [(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))]
    for left, right in generate_candidate_pairs(index, is_new[index.rows]):
        batches.append(get_scorer().filter_pairs(left, right, pruning_odds))
    left, right, odds = map(np.concatenate, zip(*batches, strict=True))
    if not len(odds):
        return left, right, odds

    scorer = get_scorer()
    is_confident = (odds >= MIN_TRAINING_ODDS) & ~index.is_rounded[left]
    scorer.attributes.fit_m_probabilities(left[is_confident], right[is_confident])
    left, right, odds = scorer.filter_pairs(left, right, pruning_odds)
    odds = scorer.average_over_odometer_runs(left, right, odds)
    odds = scorer.discount_concurrent_pairs(left, right, odds, int(is_new.sum()))

    is_coarse = np.maximum(index.rounding_km[left], index.rounding_km[right]) >= COARSE_ROUNDING_KM
    is_match = odds >= np.where(is_coarse, thresholds.rounded, thresholds.exact)
    return left[is_match], right[is_match], odds[is_match]


def _split_by_age(index: BlockIndex, left: Entries, right: Entries) -> list[pa.Table]:
    """Return the hashed identity columns of each pair's newer ad, and those of its older ad."""
    ad_ids = index.get_integers("ad_id")
    ads = index.ads.select(IDENTITY_COLUMNS)
    sides = np.where(ad_ids[left] > ad_ids[right], [left, right], [right, left])
    return [hash_identity_columns(ads.take(index.rows[entries])) for entries in sides]


def _format_reasons(attributes: AttributeComparison, index: BlockIndex, left: Entries, right: Entries) -> list[str]:
    """Return a reason per pair, such as "both at 38,492 km; same make, model, year, trim, color; other price"."""
    agree, differ = attributes.compare_fields(left, right)
    names = [field.name for field in attributes.fields]

    @cache
    def format_fields(has_same_model: bool, agree_mask: bytes, differ_mask: bytes) -> str:
        blocking_names = ["make", "model", "year"] if has_same_model else ["make", "year"]
        text = "same " + ", ".join([*blocking_names, *compress(names, agree_mask)])
        if any(differ_mask):
            text += "; other " + ", ".join(compress(names, differ_mask))
        return text

    same_block = (index.block[left] == index.block[right]).tolist()
    field_texts = map(format_fields, same_block, map(np.ndarray.tobytes, agree), map(np.ndarray.tobytes, differ))
    odometer_texts = map(_format_odometers, index.odometer[left].tolist(), index.odometer[right].tolist())
    return [f"{odometers}; {fields}" for odometers, fields in zip(odometer_texts, field_texts, strict=True)]


def _format_odometers(left_km: int, right_km: int) -> str:
    return f"both at {left_km:,} km" if left_km == right_km else f"{left_km:,} and {right_km:,} km"
