"""Computes the odds that two ads are one car, with the Fellegi-Sunter model.

Each comparison multiplies the prior odds by a Bayes factor m / u. The m probability is that of the observation for two
ads of one car, and the u probability is that for two similar cars. u is estimated from the pair's neighbors, so a
value that is common in a fleet or a city carries little weight there.

The odds are a mixture of two hypotheses: one seller advertised the car twice, or the car was resold. In a resale the
seller, the city and the price change together, which must not count against the pair three times. Arrays with an axis
of length 2 hold the hypotheses in that order.
"""

import numpy as np

from carprice.ingest.matching.block_index import BlockIndex, Entries
from carprice.ingest.matching.comparisons.attributes import MIN_JOINT_U, AttributeComparison
from carprice.ingest.matching.comparisons.odometer import M_DRIVEN, M_EQUAL, MAX_ADS_PER_CAR, OdometerComparison
from carprice.ingest.matching.comparisons.price import PriceComparison

PRIOR_ODDS = np.array([0.18, 0.02])  # that an ad's car has another ad, per hypothesis
MIN_PAIR_ODDS = 0.1  # limits how far one ad can count against the others with its odometer

GAP_BIN_EDGES_DAYS = (1, 4, 10, 30, 90, 270)
M_BY_GAP_BIN = np.array([0.2, 0.15, 0.1, 0.25, 0.22, 0.06, 0.02])
PRIOR_NON_MATCH_COUNT = 50
RAW_TIME_FACTOR_RANGE = (0.1, 3)
MAX_TIME_FACTOR = 1.5
MIN_RESALE_DAYS = 2
EARLY_RESALE_FACTOR = 0.02

# A source seldom shows one car twice on one day with two prices or odometers, but an undated export of many weeks does.
# The concurrency rate is how often that happens, relative to repeats on different days.
PRIOR_CONCURRENCY_RATE = 0.05
PRIOR_CONCURRENCY_COUNT = 10
MIN_CONCURRENCY_RATE = 0.01
EM_ITERATIONS = 5


class PairScorer:
    """Scores pairs of entries of one BlockIndex. `left`, `right` and `odds` have shape (n_pairs,)."""

    def __init__(self, index: BlockIndex) -> None:
        self._index = index
        self.odometers = OdometerComparison(index)
        self.prices = PriceComparison(index)
        self.attributes = AttributeComparison(index)
        self._factor_by_gap_bin = self._estimate_gap_factors()
        self._source = index.get_codes("source")
        self._is_anonymous = ~index.get_presence_mask("source_id") & ~index.get_presence_mask("url")

    def filter_pairs(self, left: Entries, right: Entries, min_odds: float) -> tuple[Entries, Entries, np.ndarray]:
        """Return the pairs that reach `min_odds`, and their odds."""
        odds = self.compute_odds(left, right, min_odds)
        is_kept = odds >= min_odds
        return left[is_kept], right[is_kept], odds[is_kept]

    def compute_odds(self, left: Entries, right: Entries, min_odds: float) -> np.ndarray:
        """Return each pair's match odds. A pair that cannot reach `min_odds` may be pruned, and gets 0."""
        hypothesis_odds = PRIOR_ODDS * self.odometers.compute_bayes_factors(left, right)
        hypothesis_odds *= self.compute_time_factors(left, right)
        hypothesis_odds *= self.prices.compute_bayes_factors(left, right)
        kept = np.flatnonzero(hypothesis_odds[:, 0] + hypothesis_odds[:, 1] >= min_odds * MIN_JOINT_U)
        odds = np.zeros(len(left))
        odds[kept] = self.attributes.update_odds(left[kept], right[kept], hypothesis_odds[kept], min_odds)
        odds[self._are_identical_rows(left, right)] = np.inf
        return odds

    def compute_time_factors(self, left: Entries, right: Entries) -> np.ndarray:
        """Return the Bayes factors of the time between each pair's ads, with shape (n_pairs, 2)."""
        gap_days = self._index.compute_gap_days(left, right)
        same_seller = self._factor_by_gap_bin[np.searchsorted(GAP_BIN_EDGES_DAYS, gap_days, side="right")]
        resold = np.where(gap_days < MIN_RESALE_DAYS, EARLY_RESALE_FACTOR, same_seller)
        return np.column_stack([same_seller, resold])

    def average_over_odometer_runs(self, left: Entries, right: Entries, odds: np.ndarray) -> np.ndarray:
        """Replace each pair's odds by the geometric mean over all ads that share its two unrounded odometers.

        Such ads are most likely one car. A sparse ad matches another car more easily than its car's other ads do.
        """
        run_start, run_length = self._index.odometer_runs
        run_length = np.where(self._index.is_rounded | (run_length > MAX_ADS_PER_CAR), 1, run_length)
        run_start = np.where(run_length > 1, run_start, np.arange(len(run_start)))
        combination_count = np.where(run_start[left] != run_start[right], run_length[left] * run_length[right], 1)
        is_averaged = combination_count > 1

        # One element per combination of a left and a right ad.
        pair = np.repeat(np.arange(len(left)), combination_count * is_averaged)
        combination = np.arange(len(pair)) - np.searchsorted(pair, pair)
        left_offset, right_offset = np.divmod(combination, run_length[right[pair]])
        combination_odds = self.compute_odds(
            run_start[left[pair]] + left_offset, run_start[right[pair]] + right_offset, MIN_PAIR_ODDS
        )
        log_sums = np.bincount(pair, np.log(np.maximum(combination_odds, MIN_PAIR_ODDS)), len(left))
        return np.where(is_averaged, np.exp(log_sums / combination_count), odds)

    def discount_concurrent_pairs(self, left: Entries, right: Entries, odds: np.ndarray, ad_count: int) -> np.ndarray:
        """Lower the odds of pairs that one source shows on one day with two odometers or two prices."""
        is_driven = self._index.odometer[left] != self._index.odometer[right]
        is_repriced = self.prices.compute_log_change(left, right) != 0
        is_concurrent = (self._index.compute_gap_days(left, right) < 1) & (self._source[left] == self._source[right])
        cases = (
            (is_concurrent & is_driven, M_DRIVEN),
            (is_concurrent & ~is_driven & is_repriced, M_EQUAL / 2),
        )
        odds = odds.copy()
        for is_discounted, m_probabilities in cases:
            informative_odds = odds[is_discounted & ~self._index.is_rounded[left]]
            expected_count = ad_count * PRIOR_ODDS @ m_probabilities
            odds[is_discounted] *= _estimate_concurrency_rate(informative_odds, expected_count)
        return odds

    def _estimate_gap_factors(self) -> np.ndarray:
        """Return a Bayes factor per gap bin. They average 1 over non-matches, so a single date is no evidence."""
        entries = self._index.sampled_non_matches
        gap_days = self._index.compute_gap_days(entries, entries + 1)
        bins = np.searchsorted(GAP_BIN_EDGES_DAYS, gap_days, side="right")
        counts = np.bincount(bins, minlength=len(M_BY_GAP_BIN)) + PRIOR_NON_MATCH_COUNT * M_BY_GAP_BIN
        factors = np.clip(M_BY_GAP_BIN * counts.sum() / counts, *RAW_TIME_FACTOR_RANGE)
        return np.minimum(factors / np.average(factors, weights=counts), MAX_TIME_FACTOR)

    def _are_identical_rows(self, left: Entries, right: Entries) -> np.ndarray:
        """Identical rows without an ID are one ad within a source, so they are one car across sources."""
        is_identical = self._is_anonymous[left] & self._is_anonymous[right]
        is_identical &= self._source[left] != self._source[right]
        is_identical &= self._index.odometer[left] == self._index.odometer[right]
        is_identical &= self.prices.are_equal(left, right)
        is_identical[is_identical] = self.attributes.are_identical(left[is_identical], right[is_identical])
        return is_identical


def _estimate_concurrency_rate(odds: np.ndarray, expected_count: float) -> float:
    """Estimate by expectation-maximization what share of `expected_count` matches the pairs with `odds` contain."""
    rate = PRIOR_CONCURRENCY_RATE
    for _ in range(EM_ITERATIONS):
        posterior = 1 - 1 / (1 + rate * odds)
        match_count = np.sum(posterior) + PRIOR_CONCURRENCY_RATE * PRIOR_CONCURRENCY_COUNT
        rate = min(max(match_count / (expected_count + PRIOR_CONCURRENCY_COUNT), MIN_CONCURRENCY_RATE), 1)
    return rate
