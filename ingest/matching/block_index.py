"""The sorted-neighborhood index: ads ordered so that the candidates for one car are adjacent."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from carprice.core.units import KM_PER_MILE
from carprice.ingest.arrays import cast_to_int64, factorize_column, get_presence_mask, is_run_start
from carprice.ingest.matching.comparisons.fields import FIELDS

# Positions in a BlockIndex. Two such arrays of shape (n_pairs,), `left` and `right`, describe pairs of ads.
Entries = np.ndarray

WINDOW_RADIUS = 12  # neighbors on each side, by odometer, within a block
MAX_SAMPLE_SIZE = 20_000
MICROSECONDS_PER_DAY = 86_400_000_000
BLOCKING_KEY = ("market", "make", "model", "year")
MATCH_COLUMNS = [
    *("ad_id", "listing_id", "source", "source_id", "vin", *BLOCKING_KEY, "odometer_km", "currency", "price_kind"),
    *("first_sighted", "last_sighted", "extras", *(field.name for field in FIELDS)),
]
ROUNDING_STEPS = (100, 500, 1000, 5000)
PLACEHOLDER_ODOMETERS = (1111, 9999, 11_111, 12_345, 99_999, 111_111, 123_456, 222_222, 999_999)


def is_indexable(ads: pa.Table) -> np.ndarray:
    return get_presence_mask(ads["year"]) & get_presence_mask(ads["odometer_km"])


class BlockIndex:
    """The indexable ads, sorted by block, odometer and price.

    An entry is a position in that order, and `rows` maps it to a row of `ads`. Every array attribute, and the result
    of every `get_` method, has shape (n_entries,).
    """

    def __init__(self, ads: pa.Table) -> None:
        block = np.zeros(len(ads), np.int64)
        for name in BLOCKING_KEY:
            column_codes = factorize_column(ads[name])
            block = block * (column_codes.max(initial=0) + 1) + column_codes
        # With the block in the high bits, the difference of two keys is small only within a block.
        sort_key = factorize_column(pa.array(block)).astype(np.int64) << 32 | cast_to_int64(ads["odometer_km"])
        price = ads["price"].fill_null(0).to_numpy()
        rows = np.flatnonzero(is_indexable(ads))

        self.ads = ads
        self.rows = rows[np.lexsort((price[rows], sort_key[rows]))]
        self.sort_key = sort_key[self.rows]
        self.block = self.sort_key >> 32
        self.odometer = self.sort_key & 0xFFFFFFFF
        self.block_first, block_size = _find_runs(self.block)
        self.block_last = self.block_first + block_size - 1
        self.first_observed = self.get_integers("first_sighted")
        self.last_observed = self.get_integers("last_sighted")

    def get_integers(self, name: str) -> np.ndarray:
        return cast_to_int64(self.ads[name])[self.rows]

    def get_presence_mask(self, name: str) -> np.ndarray:
        return get_presence_mask(self.ads[name])[self.rows]

    def get_codes(self, name: str) -> np.ndarray:
        return factorize_column(self.ads[name])[self.rows]

    def compute_gap_days(self, left: Entries, right: Entries) -> np.ndarray:
        """Return the days between each pair's observation periods, negative where they overlap."""
        left_delay = self.first_observed[left] - self.last_observed[right]
        right_delay = self.first_observed[right] - self.last_observed[left]
        return np.maximum(left_delay, right_delay) / MICROSECONDS_PER_DAY

    @cached_property
    def window_bounds(self) -> tuple[Entries, Entries]:
        """The first and the last neighbor of each entry."""
        entries = np.arange(len(self.rows))
        first = np.maximum(entries - WINDOW_RADIUS, self.block_first)
        last = np.minimum(entries + WINDOW_RADIUS, self.block_last)
        return first, last

    @cached_property
    def odometer_runs(self) -> tuple[Entries, np.ndarray]:
        """For each entry, the first entry of its block with the same odometer, and the number of such entries."""
        return _find_runs(self.sort_key)

    @cached_property
    def non_matches(self) -> Entries:
        """The entries whose successor has the same block and another odometer, and so is presumably another car."""
        return np.flatnonzero((np.diff(self.block) == 0) & (np.diff(self.odometer) > 0))

    @property
    def sampled_non_matches(self) -> Entries:
        return self.non_matches[:: len(self.non_matches) // MAX_SAMPLE_SIZE + 1]

    @cached_property
    def rounding_km(self) -> np.ndarray:
        """The step that each odometer appears to be rounded to, in kilometers or miles, converted to kilometers."""
        miles = np.rint(self.odometer / KM_PER_MILE)
        is_whole_miles = np.rint(miles * KM_PER_MILE) == self.odometer
        miles = np.where(is_whole_miles, miles, 1).astype(np.int32)
        rounding_km = np.full(len(miles), KM_PER_MILE)
        for readings, km_per_unit in ((self.odometer.astype(np.int32), 1), (miles, KM_PER_MILE)):
            rounded = np.flatnonzero(readings % ROUNDING_STEPS[0] == 0)
            for step in ROUNDING_STEPS:
                entries = rounded[readings[rounded] % step == 0]
                rounding_km[entries] = np.maximum(rounding_km[entries], step * km_per_unit)
            rounding_km[np.isin(readings, PLACEHOLDER_ODOMETERS)] = ROUNDING_STEPS[-1]
        return rounding_km

    @cached_property
    def is_rounded(self) -> np.ndarray:
        return self.rounding_km > KM_PER_MILE


def _find_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each element, the start and the length of its run of equal values."""
    starts = np.flatnonzero(is_run_start(values))
    lengths = np.diff(starts, append=len(values))
    return np.repeat(starts, lengths), np.repeat(lengths, lengths)
