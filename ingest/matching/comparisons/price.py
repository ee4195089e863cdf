"""Compares prices: the likelihood of the change for one car, over that of the difference between similar cars."""

import numpy as np

from carprice.ingest.matching.block_index import WINDOW_RADIUS, BlockIndex, Entries

# Changes of log price follow Laplace distributions. One seller mostly cuts the price, and a reseller adds a margin.
CUT_SCALE = 0.05
CUT_SHARE = 0.85
MARGIN_MEAN = 0.08
MARGIN_SCALE = 0.06
MAX_LOG_CHANGE = 2
PRIOR_NEIGHBOR_SCALE = 0.2
PRIOR_NEIGHBOR_COUNT = 3
MIN_NEIGHBOR_SCALE = 0.04

MIN_EQUAL_U = 0.02  # sellers favor some unrounded prices too, such as 9,990
MAX_EQUAL_U = 0.3
SIGNIFICANT_DIGITS = (4, 3, 2)
MAX_PRICE_KINDS = 16


class PriceComparison:
    def __init__(self, index: BlockIndex) -> None:
        self._index = index
        self._log_price = np.log(index.ads["price"].to_numpy()[index.rows])
        self._price_basis = index.get_codes("currency") * MAX_PRICE_KINDS + index.get_codes("price_kind")
        self._neighbor_scale = self._estimate_neighbor_scale()

    def compute_bayes_factors(self, left: Entries, right: Entries) -> np.ndarray:
        """Return the Bayes factors of the size of each price change, with shape (n_pairs, 2).

        Whether the price changed at all is weighed by AttributeComparison.
        """
        change = self.compute_log_change(left, right)
        time_order = np.sign(self._index.first_observed[right] - self._index.first_observed[left])
        increase = np.where(time_order < 0, -change, change)
        direction_share = np.where(time_order == 0, 0.5, np.where(increase < 0, CUT_SHARE, 1 - CUT_SHARE))
        m_same_seller = 2 * direction_share * _compute_laplace_density(increase, CUT_SCALE)
        m_resold = _compute_laplace_density(increase - MARGIN_MEAN, MARGIN_SCALE)
        u_density = _compute_laplace_density(change, self._neighbor_scale[left])
        factors = np.column_stack([m_same_seller, m_resold]) / u_density[:, None]
        return np.where((change != 0)[:, None], factors, 1)

    def compute_log_change(self, left: Entries, right: Entries) -> np.ndarray:
        """Return log(right price / left price), or 0 if a price is missing or the currencies or price kinds differ."""
        change = self._log_price[right] - self._log_price[left]
        is_comparable = (self._price_basis[left] == self._price_basis[right]) & np.isfinite(change)
        return np.where(is_comparable, change, 0)

    def estimate_equal_u(self, entries: Entries) -> np.ndarray:
        """Return the probability that a similar car has exactly the price of each entry.

        It is the larger of an estimate from how round the price is, and the share of neighbors at that price.
        """
        index = self._index
        price = np.maximum(np.rint(np.exp(self._log_price[entries])), 1)
        magnitude = 10 ** np.floor(np.log10(price))
        rounding = np.zeros(len(entries))
        for digits in SIGNIFICANT_DIGITS:
            for multiple in (1, 5):
                step = multiple * magnitude / 10 ** (digits - 1)
                rounding = np.where(price % step == 0, step, rounding)
        from_rounding = np.clip(rounding / price / (2 * self._neighbor_scale[entries]), MIN_EQUAL_U, MAX_EQUAL_U)

        equal_count = np.zeros(len(entries))
        neighbor_count = np.zeros(len(entries))
        for offset in range(-WINDOW_RADIUS, WINDOW_RADIUS + 1):
            neighbors = np.clip(entries + offset, index.block_first[entries], index.block_last[entries])
            is_equal = self.are_equal(entries, neighbors)
            shares_key = is_equal & (index.odometer[neighbors] == index.odometer[entries])
            is_counted = (neighbors == entries + offset) & ~shares_key
            equal_count += is_counted & is_equal
            neighbor_count += is_counted
        return np.maximum(from_rounding, equal_count / (neighbor_count + PRIOR_NEIGHBOR_COUNT))

    def are_equal(self, left: Entries, right: Entries) -> np.ndarray:
        return self._log_price[left] == self._log_price[right]

    def _estimate_neighbor_scale(self) -> np.ndarray:
        """Return the mean absolute difference in log price between adjacent cars in each entry's window.

        It is small in a fleet, where a close price is weak evidence, and large among old cars.
        """
        entries = self._index.non_matches
        first, last = self._index.window_bounds
        differences = np.zeros(len(first) + 1)
        differences[entries + 1] = np.abs(self.compute_log_change(entries, entries + 1)).clip(max=1)
        sums = np.cumsum(differences)
        counts = np.cumsum(differences > 0)
        window_sum = sums[last] - sums[first] + PRIOR_NEIGHBOR_COUNT * PRIOR_NEIGHBOR_SCALE
        window_count = counts[last] - counts[first] + PRIOR_NEIGHBOR_COUNT
        return np.maximum(window_sum / window_count, MIN_NEIGHBOR_SCALE)


def _compute_laplace_density(change: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    return np.exp(-np.abs(change).clip(max=MAX_LOG_CHANGE) / scale) / (2 * scale)
