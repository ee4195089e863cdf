"""Compares the fields that either agree or differ: trim, color, city, price and the rest."""

import re
from functools import cached_property
from zlib import crc32

import numpy as np

from carprice.ingest.matching.block_index import (
    MAX_SAMPLE_SIZE,
    MICROSECONDS_PER_DAY,
    WINDOW_RADIUS,
    BlockIndex,
    Entries,
)
from carprice.ingest.matching.comparisons.fields import EXTRAS_GROUP, TRIM, encode_fields

PAIR_BATCH_SIZE = 4096

MIN_U = 0.01  # of one field
MAX_U = 0.99
MIN_JOINT_U = 1e-5  # of all the fields that a pair agrees on
MAX_LOCAL_RARITY = 10  # the factor by which the neighbors may lower the joint u below its market-wide value
NEIGHBOR_WEIGHT = 0.7  # of one neighbor's value, against the market-wide u
MIN_EXTRAS_FACTOR = 1e-3  # a source can have many extras that change every day
MAX_FITTED_M = 0.93  # confident pairs are selected partly for agreeing, which inflates every m

PRIOR_PAIR_COUNT = 50
PRIOR_AD_COUNT = 20
PRIOR_NEIGHBOR_COUNT = 2

# Fleets buy and sell in batches, so even a rare car may have a near-duplicate that agrees on all stable fields.
MAX_FLEET_AGE_YEARS = 3
FLEET_NEAR_DUPLICATE_RATE = 0.003
OLDER_NEAR_DUPLICATE_RATE = 0.001
NEAR_DUPLICATE_MISMATCH_RATE = 0.2  # per stable field
STABLE_FIELD_M = 0.8


class AttributeComparison:
    """Compares pairs of entries on `fields`.

    `left` and `right` have shape (n_pairs,). `agree`, `differ`, `weights` and `value_u` have shape (n_pairs, n_fields).
    """

    def __init__(self, index: BlockIndex) -> None:
        self._index = index
        self.fields, values = encode_fields(index.ads)
        self._values = values.take(index.rows, axis=0)
        self.field_u = self._estimate_field_u()
        self._u_by_value = self._estimate_value_u()
        self._is_extra = np.array([field.group == EXTRAS_GROUP for field in self.fields], bool)[:, None]
        self._is_stable = np.array([field.m_probabilities[0] > STABLE_FIELD_M for field in self.fields], bool)
        age_years = 1970 + index.first_observed / (365.25 * MICROSECONDS_PER_DAY) - index.get_integers("year")
        self.is_fleet_age = age_years < MAX_FLEET_AGE_YEARS
        self._near_duplicate_rate = np.where(self.is_fleet_age, FLEET_NEAR_DUPLICATE_RATE, OLDER_NEAR_DUPLICATE_RATE)
        no_entries = index.rows[:0]
        self.fit_m_probabilities(no_entries, no_entries)

    def fit_m_probabilities(self, left: Entries, right: Entries) -> None:
        """Update the fields' prior m probabilities with pairs that are known to match."""
        agree, differ = self.compare_fields(left, right)
        prior_m, prior_resold_m = np.array([field.m_probabilities for field in self.fields]).reshape(-1, 2).T
        compared_count = (agree | differ).sum(axis=0)
        fitted_m = (agree.sum(axis=0) + PRIOR_PAIR_COUNT * prior_m) / (compared_count + PRIOR_PAIR_COUNT)
        fitted_m = np.minimum(fitted_m, np.maximum(prior_m, MAX_FITTED_M))
        # One seller's two ads of a car agree at least as often as the ads of two cars.
        m_probabilities = np.column_stack([np.maximum(fitted_m, self.field_u), np.minimum(fitted_m, prior_resold_m)])
        self._log_m = np.log(m_probabilities, dtype=np.float32)
        self._log_mismatch_factor = np.log((1 - m_probabilities) / (1 - self.field_u[:, None]), dtype=np.float32)

    def update_odds(self, left: Entries, right: Entries, hypothesis_odds: np.ndarray, min_odds: float) -> np.ndarray:
        """Apply the fields' Bayes factors to `hypothesis_odds`, of shape (n_pairs, 2), and sum over the hypotheses.

        A pair that cannot reach `min_odds` gets 0.
        """
        agree, differ = self.compare_fields(left, right)
        weights = self._compute_agreement_weights(agree)
        log_factors = weights @ self._log_m + differ @ (self._log_mismatch_factor * ~self._is_extra)
        log_factors += np.maximum(differ @ (self._log_mismatch_factor * self._is_extra), np.log(MIN_EXTRAS_FACTOR))
        numerators = np.einsum("ph,ph->p", hypothesis_odds, np.exp(log_factors))

        # The joint u is expensive, so two lower bounds on it prune the pairs first.
        kept = np.flatnonzero(numerators >= min_odds * MIN_JOINT_U)
        odds = np.zeros(len(left))
        for batch in np.split(kept, range(PAIR_BATCH_SIZE, len(kept), PAIR_BATCH_SIZE)):
            value_u = self._get_value_u(left[batch])
            min_u = self._compute_min_joint_u(left[batch], weights[batch] * np.log(value_u), differ[batch])
            is_kept = numerators[batch] >= min_odds * min_u
            pairs = batch[is_kept]
            joint_u = self._estimate_joint_u(left[pairs], right[pairs], weights[pairs], value_u[is_kept])
            odds[pairs] = numerators[pairs] / np.maximum(joint_u, min_u[is_kept])
        return odds

    def estimate_agreement_u(self, left: Entries, right: Entries, field_mask: np.ndarray) -> np.ndarray:
        """Return the joint u of each pair's agreements on the fields in `field_mask`, of shape (n_fields,)."""
        joint_u = np.empty(len(left))
        for start in range(0, len(left), PAIR_BATCH_SIZE):
            batch = slice(start, start + PAIR_BATCH_SIZE)
            agree, _ = self.compare_fields(left[batch], right[batch])
            weights = self._compute_agreement_weights(agree & field_mask)
            joint_u[batch] = self._estimate_joint_u(left[batch], right[batch], weights, self._get_value_u(left[batch]))
        return np.maximum(joint_u, MIN_U)

    def compare_fields(self, left: Entries, right: Entries) -> tuple[np.ndarray, np.ndarray]:
        """Return the masks `agree` and `differ`. A missing value is in neither."""
        left_values = self._values.take(left, axis=0)
        right_values = self._values.take(right, axis=0)
        is_present = (left_values != 0) & (right_values != 0)
        agree = is_present & (left_values == right_values)
        differ = is_present ^ agree
        if TRIM in self.fields:
            # Sites write one trim at different lengths, so two differ only if each has a word that the other lacks.
            column = self.fields.index(TRIM)
            left_words = self._trim_word_bits[left_values[:, column]]
            right_words = self._trim_word_bits[right_values[:, column]]
            differ[:, column] &= (left_words & ~right_words != 0) & (right_words & ~left_words != 0)
        return agree, differ

    def are_identical(self, left: Entries, right: Entries) -> np.ndarray:
        return (self._values[left] == self._values[right]).all(axis=1)

    @cached_property
    def _trim_word_bits(self) -> np.ndarray:
        """For each trim code, a 64-bit set of the hashes of its words."""
        trim_codes = self._values[:, self.fields.index(TRIM)]
        example_rows = np.zeros(trim_codes.max() + 1, np.intp)
        example_rows[trim_codes] = self._index.rows
        trims = self._index.ads["trim"].take(example_rows).to_pylist()
        word_lists = (re.findall(r"\w+(?:\.\d+)?", (trim or "").lower()) for trim in trims)
        return np.array([sum({1 << crc32(word.encode()) % 64 for word in words}) for words in word_lists], np.uint64)

    def _estimate_field_u(self) -> np.ndarray:
        """Return how often non-matching neighbors agree on each field, smoothed toward 0.5. Shape (n_fields,)."""
        entries = self._index.sampled_non_matches
        left_values = self._values[entries]
        right_values = self._values[entries + 1]
        is_present = (left_values != 0) & (right_values != 0)
        agree_count = (is_present & (left_values == right_values)).sum(axis=0)
        return np.clip((agree_count + 2) / (is_present.sum(axis=0) + 4), MIN_U, MAX_U)

    def _estimate_value_u(self) -> np.ndarray:
        """Return u by field and hashed value, with shape (n_fields, n_buckets).

        This is a term-frequency adjustment: agreeing on green is stronger evidence than agreeing on white.
        """
        sample = self._values[:: len(self._values) // MAX_SAMPLE_SIZE + 1]
        bucket_count = 4 * len(sample)
        table = np.empty((len(self.fields), bucket_count), np.float32)
        for position, (values, field_u) in enumerate(zip(sample.T, self.field_u, strict=True)):
            present = values[values != 0]
            counts = np.bincount(present % bucket_count, minlength=bucket_count)
            # The pair's own two ads are no evidence of how frequent their value is.
            frequency = (np.maximum(counts - 2, 0) + PRIOR_AD_COUNT * field_u) / (len(present) + PRIOR_AD_COUNT)
            # Neighbors agree more often than random ads do. The excess applies to every value equally.
            random_u = min(frequency @ counts / max(len(present), 1), field_u)
            excess = (field_u - random_u) / (1 - random_u)
            table[position] = np.clip(excess + (1 - excess) * frequency, MIN_U, MAX_U)
        return table

    def _get_value_u(self, entries: Entries) -> np.ndarray:
        buckets = self._values[entries] % self._u_by_value.shape[1]
        return self._u_by_value[np.arange(len(self.fields)), buckets]

    def _compute_agreement_weights(self, agree: np.ndarray) -> np.ndarray:
        """Return `agree` as 0 or 1, with only the first agreement in each group of correlated fields kept."""
        weights = agree.astype(np.float32)
        is_group_counted: dict[str, np.ndarray] = {}
        for column, field in enumerate(self.fields):
            if field.group in is_group_counted:
                weights[:, column] *= ~is_group_counted[field.group]
                is_group_counted[field.group] |= agree[:, column]
            elif field.group and field.group != EXTRAS_GROUP:
                is_group_counted[field.group] = agree[:, column].copy()
        return weights

    def _compute_min_joint_u(self, left: Entries, weighted_log_u: np.ndarray, differ: np.ndarray) -> np.ndarray:
        """Return a lower bound on each pair's joint u that does not depend on its neighbors."""
        log_volatile_u = weighted_log_u @ ~self._is_stable
        log_stable_mismatches = differ @ (self._is_stable * np.log(NEAR_DUPLICATE_MISMATCH_RATE))
        near_duplicate_u = self._near_duplicate_rate[left] * np.exp(log_volatile_u + log_stable_mismatches)
        market_u = np.exp(weighted_log_u.sum(axis=1))
        return np.maximum(market_u / MAX_LOCAL_RARITY + near_duplicate_u, MIN_JOINT_U)

    def _estimate_joint_u(self, left: Entries, right: Entries, weights: np.ndarray, value_u: np.ndarray) -> np.ndarray:
        """Return the probability that a similar car agrees on all the fields that each pair agrees on.

        It is a mean over whole neighbors, not a product over fields, so correlated fields are not counted twice.
        """
        index = self._index
        neighbors = left[:, None] + np.arange(-WINDOW_RADIUS, WINDOW_RADIUS + 1)  # (n_pairs, window size)
        is_other_car = (neighbors >= index.block_first[left, None]) & (neighbors <= index.block_last[left, None])
        neighbors = np.where(is_other_car, neighbors, left[:, None])
        for side in (left[:, None], right[:, None]):
            is_other_car &= neighbors != side
            is_other_car &= index.is_rounded[side] | (index.odometer[neighbors] != index.odometer[side])

        is_equal = self._values.take(neighbors, axis=0) == self._values[left][:, None, :]
        log_u_if_different = np.log((1 - NEIGHBOR_WEIGHT) * value_u)
        log_u_if_equal = np.log(NEIGHBOR_WEIGHT + (1 - NEIGHBOR_WEIGHT) * value_u)
        gain_per_field = weights * (log_u_if_equal - log_u_if_different)
        log_gain = np.matmul(is_equal.astype(np.float32), gain_per_field[:, :, None])[:, :, 0]
        neighbor_u = np.exp(log_gain + (weights * log_u_if_different).sum(axis=1)[:, None])
        market_u = np.exp((weights * np.log(value_u)).sum(axis=1))
        total = (neighbor_u * is_other_car).sum(axis=1) + PRIOR_NEIGHBOR_COUNT * market_u
        return total / (is_other_car.sum(axis=1) + PRIOR_NEIGHBOR_COUNT)
