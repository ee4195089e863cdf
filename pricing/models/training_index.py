"""The training rows, sorted so that similar cars are adjacent.

The order is by model, band of years, power, year and odometer. In a large market, a Gaussian process block then holds
one engine over several years, which values a car more accurately than all the engines of one year do.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from carprice.pricing.cross_fitting import NO_GROUP
from carprice.pricing.features.encoder import ODOMETER_COLUMN, DesignMatrix, Encoder
from carprice.pricing.input_frame import DAYS_PER_YEAR, fill_missing

LEVEL_COUNT = 2**10  # of the quantized power and odometer
YEAR_COUNT = 2**12
MODEL_STRIDE = YEAR_COUNT * LEVEL_COUNT**2  # the increment of a sort key per model
GROUP_STRIDE = 2**32
MAX_SIMILAR_YEAR_DIFFERENCE = 2


def compute_model_years(registration_day: np.ndarray) -> np.ndarray:
    """Return the year of each registration day, or 0 where it is missing."""
    years = fill_missing(registration_day // DAYS_PER_YEAR + 1970, 0)
    return years.clip(0, YEAR_COUNT - 1).astype(np.int64)


def compute_sort_keys(encoder: Encoder, model_index: np.ndarray, year: np.ndarray, design: DesignMatrix) -> np.ndarray:
    """Pack model, year, power and odometer into one int64 key per row."""
    has_power = "power_kw" in encoder.numeric_fields
    columns = [encoder.design_fields.index("power_kw") if has_power else ODOMETER_COLUMN, ODOMETER_COLUMN]
    power, odometer = ((design.numeric[:, columns] + 4) * 100).clip(0, LEVEL_COUNT - 1).astype(np.int64).T
    band_length = encoder.year_band_length
    band, year_in_band = np.divmod(year, band_length)
    version = (band * LEVEL_COUNT + power * has_power) * band_length + year_in_band
    return model_index.astype(np.int64) * MODEL_STRIDE + version * LEVEL_COUNT + odometer


@dataclass(frozen=True)
class TrainingIndex:
    """The training rows in key order. Each count excludes the rows of the group in `groups` (n_rows,).

    A *cell* is a model and a year, as `model_index * YEAR_COUNT + year`.
    """

    STORED_PROPERTIES = ("_make_counts", "_cell_counts")

    design: DesignMatrix
    keys: np.ndarray
    make_indices: np.ndarray
    folds: np.ndarray
    groups: np.ndarray
    year_band_length: int = 1  # that of the encoder

    def compute_cells(self, sort_keys: np.ndarray) -> np.ndarray:
        versions = sort_keys // LEVEL_COUNT
        band_length = self.year_band_length
        return versions // (LEVEL_COUNT * band_length) * band_length + versions % band_length

    def get_years(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.compute_cells(self.keys[rows]) % YEAR_COUNT

    def find_model_rows(self, model_index: int) -> np.ndarray:
        return np.arange(
            *np.searchsorted(self.keys, [int(model_index) * MODEL_STRIDE, (int(model_index) + 1) * MODEL_STRIDE])
        )

    def count_model(self, model_index: np.ndarray, groups: np.ndarray) -> np.ndarray:
        first_cells = model_index.astype(np.int64) * YEAR_COUNT
        return self.count_cell_range(first_cells, first_cells + YEAR_COUNT, groups)

    def count_similar(self, model_index: np.ndarray, year: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Count the rows of the same model within two years, or of any year where `year` is 0."""
        cells = model_index.astype(np.int64) * YEAR_COUNT + year
        start_cells = np.where(year > 0, cells - MAX_SIMILAR_YEAR_DIFFERENCE, cells)
        stop_cells = cells + np.where(year > 0, MAX_SIMILAR_YEAR_DIFFERENCE + 1, YEAR_COUNT)
        return self.count_cell_range(start_cells, stop_cells, groups)

    def count_make(self, make_index: np.ndarray, groups: np.ndarray) -> np.ndarray:
        counts = self._make_counts.take(make_index + 1, mode="clip")
        if (groups != NO_GROUP).any():
            keys = groups.astype(np.int64) * GROUP_STRIDE + make_index + 1
            counts -= _count_in_range(self._group_make_keys, keys, keys + 1)
        return np.where(make_index >= 0, counts, 0)

    def count_up_to_year(self, year: np.ndarray) -> np.ndarray:
        """Count the rows whose year is known and at most `year`, whatever their group."""
        cells, row_counts = np.asarray(self._cell_counts)
        year_counts = np.bincount(cells % YEAR_COUNT, row_counts, YEAR_COUNT).astype(int)
        return year_counts.cumsum()[year] - year_counts[0]

    def count_cell_range(
        self, start_cells: np.ndarray, stop_cells: np.ndarray, groups: np.ndarray | None = None
    ) -> np.ndarray:
        """Count the rows whose cell is from `start_cells` to before `stop_cells`."""
        start, stop = np.searchsorted(self._cell_counts[0], [start_cells, stop_cells])
        counts = self._cell_offsets[stop] - self._cell_offsets[start]
        if groups is None or (groups == NO_GROUP).all():
            return counts
        group_keys = groups.astype(np.int64) * GROUP_STRIDE
        return counts - _count_in_range(self._group_cell_keys, group_keys + start, group_keys + stop)

    @cached_property
    def _cell_counts(self) -> np.ndarray:
        """The cells that have rows, in ascending order, and their row counts. The shape is (2, n_cells)."""
        return np.array(np.unique(self.compute_cells(np.asarray(self.keys)), return_counts=True))

    @cached_property
    def _cell_offsets(self) -> np.ndarray:
        return np.r_[0, self._cell_counts[1].cumsum()]

    @cached_property
    def _group_cell_keys(self) -> np.ndarray:
        cell_indices = np.searchsorted(self._cell_counts[0], self.compute_cells(np.asarray(self.keys)))
        return np.sort(self.groups.astype(np.int64) * GROUP_STRIDE + cell_indices)

    @cached_property
    def _group_make_keys(self) -> np.ndarray:
        return np.sort(self.groups.astype(np.int64) * GROUP_STRIDE + self.make_indices + 1)

    @cached_property
    def _make_counts(self) -> np.ndarray:
        """The last entry is 0, for the makes whose rows an update has removed."""
        return np.append(np.bincount(self.make_indices + 1), 0)


def _count_in_range(sorted_values: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    return np.searchsorted(sorted_values, stop) - np.searchsorted(sorted_values, start)
