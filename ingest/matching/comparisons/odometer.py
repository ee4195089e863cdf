"""Compares odometers: the likelihood of the difference for one car, over the density of similar cars there."""

import numpy as np

from carprice.ingest.matching.block_index import MICROSECONDS_PER_DAY, WINDOW_RADIUS, BlockIndex, Entries

# How the odometers of one car's two ads relate: with one seller, and after a resale.
M_EQUAL = np.array([0.55, 0.12])
M_ROUNDED = np.array([0.1, 0.03])  # one is the other, rounded
M_DRIVEN = np.array([0.35, 0.85])

# Most cars for sale only go on test drives, whose total distance is log-normal. Some are still in daily use.
TEST_DRIVE_MEDIAN_KM = 150
TEST_DRIVE_LOG_STD = 1.25
TEST_DRIVE_KM_PER_DAY = 150
MIN_DRIVEN_KM = 20
DAILY_USE_SHARE = 0.1
DAILY_USE_KM_PER_DAY = 35
UNDATED_GAP_DAYS = 30  # two odometers with one date come from an export that spans weeks
UNKNOWN_ORDER_FACTOR = 0.5
ROLLBACK_FACTOR = 0.01

MAX_KM_BETWEEN_CARS = 30_000  # a small database is no proof that similar cars are sparser than this
MAX_ADS_PER_CAR = 8  # if more ads share an unrounded odometer, it is a placeholder


class OdometerComparison:
    def __init__(self, index: BlockIndex) -> None:
        self._index = index
        self.cars_per_km = self._estimate_density()

    def compute_bayes_factors(self, left: Entries, right: Entries) -> np.ndarray:
        """Return the Bayes factors, with shape (n_pairs, 2). Left's odometer must be at most right's."""
        index = self._index
        gap_km = index.odometer[right] - index.odometer[left]
        left_rounding_km = index.rounding_km[left]
        right_rounding_km = index.rounding_km[right]
        coarser_km = np.maximum(left_rounding_km, right_rounding_km)
        finer_km = np.minimum(left_rounding_km, right_rounding_km)
        if_equal = (gap_km <= 1) / coarser_km  # converting miles can lose a kilometer
        if_rounded = (gap_km < coarser_km) * (finer_km < coarser_km) / (2 * coarser_km)
        if_driven = self._compute_driven_likelihood(left, right, np.maximum(gap_km, finer_km / 2))
        m_per_km = np.column_stack([if_equal, if_rounded, if_driven]) @ [M_EQUAL, M_ROUNDED, M_DRIVEN]
        u_per_km = np.maximum(self.cars_per_km[left], self.cars_per_km[right])
        return m_per_km / u_per_km[:, None]

    def _compute_driven_likelihood(self, left: Entries, right: Entries, distance_km: np.ndarray) -> np.ndarray:
        """Return the probability density, per kilometer, that a car was driven `distance_km` from left to right."""
        first = self._index.first_observed
        last = self._index.last_observed
        if_not_later = np.where(last[left] > first[right], ROLLBACK_FACTOR, UNKNOWN_ORDER_FACTOR)
        order_factor = np.where(last[right] > first[left], 1, if_not_later)
        days = np.abs(last[right] - first[left]) / MICROSECONDS_PER_DAY
        days = np.where(days < 1, UNDATED_GAP_DAYS, days + 1)
        distance_km = np.maximum(distance_km, MIN_DRIVEN_KM)

        z_score = np.log(distance_km / TEST_DRIVE_MEDIAN_KM) / TEST_DRIVE_LOG_STD
        exponent = z_score**2 / 2 + distance_km / (TEST_DRIVE_KM_PER_DAY * days)
        test_drives = np.exp(-exponent) / (distance_km * TEST_DRIVE_LOG_STD * np.sqrt(2 * np.pi))
        mean_daily_use_km = DAILY_USE_KM_PER_DAY * days
        daily_use = np.exp(-distance_km / mean_daily_use_km) / mean_daily_use_km
        return order_factor * ((1 - DAILY_USE_SHARE) * test_drives + DAILY_USE_SHARE * daily_use)

    def _estimate_density(self) -> np.ndarray:
        """Return the number of other cars per kilometer in each entry's window, with shape (n_entries,)."""
        index = self._index
        first, last = index.window_bounds
        _, run_length = index.odometer_runs
        # The pair's own two ads are not other cars, nor are further ads with the same unrounded odometer.
        own_ad_count = np.where(index.is_rounded | (run_length > MAX_ADS_PER_CAR), 2, np.maximum(run_length, 2))
        other_count = np.maximum(last - first + 1, run_length) - own_ad_count
        # The span of a few neighbors understates how widely such cars spread.
        prior_span_km = MAX_KM_BETWEEN_CARS * (1 - np.minimum(other_count / WINDOW_RADIUS, 1)) ** 2
        span_km = index.odometer[last] - index.odometer[first]
        return (np.maximum(other_count, 0) + 1) / (span_km + index.rounding_km + prior_span_km)
