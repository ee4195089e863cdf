"""Makes the whole ensemble's values non-increasing from one model year to the next.

The trees, the imputation and the choice of a Gaussian process block all depend on the year. So each car is also
predicted at every whole year between its own age and its model's median age. A car older than the median takes the
lowest of those values, and a newer car the highest. The sequence of a car one year further out contains this one.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from carprice.pricing.cross_fitting import Holdout
from carprice.pricing.features.encoder import AGE_COLUMN, AGE_OFFSET_YEARS, EncodedFeatures, Encoder
from carprice.pricing.input_frame import DAYS_PER_YEAR
from carprice.pricing.models.monotonic_grid import CLASSIC_YEARS


@dataclass(frozen=True)
class AgeSequences:
    """The input rows at their own age, followed by copies of them at other ages."""

    encoded: EncodedFeatures
    input_rows: np.ndarray  # the input row of each row of `encoded`
    directions: np.ndarray  # (n_input_rows,): 1 for a car older than its model's median, else -1

    @classmethod
    def build(cls, encoder: Encoder, encoded: EncodedFeatures, holdout: Holdout) -> Self:
        """Copy all but the training rows: a held-out value has no counterpart for another year."""
        age = (encoded.day - encoded.registration_day) / DAYS_PER_YEAR
        medians = encoder.medians[np.where(encoded.is_known_model, encoded.model_index, -1), AGE_COLUMN]
        median_age = np.minimum(medians**2 - AGE_OFFSET_YEARS, CLASSIC_YEARS - 1)
        is_constrained = (age > -AGE_OFFSET_YEARS - 1) & (age <= CLASSIC_YEARS) & ~holdout.is_training_row
        years_from_median = np.where(is_constrained, np.floor(age - median_age + 0.5), 0).astype(int)
        directions = np.where(years_from_median > 0, 1, -1)
        copied_rows, steps = np.nonzero(np.arange(CLASSIC_YEARS + 2) < np.abs(years_from_median)[:, None])
        input_rows = np.concatenate([np.arange(len(encoded)), copied_rows])
        if not len(copied_rows):
            return cls(encoded, input_rows, directions)
        year_shifts = np.concatenate([np.zeros(len(encoded)), (steps + 1) * directions[copied_rows]])
        copies = encoded.take(input_rows)
        registration_day = copies.registration_day + year_shifts * DAYS_PER_YEAR
        return cls(replace(copies, registration_day=registration_day), input_rows, directions)

    def enforce_monotonicity(self, log_values: np.ndarray) -> np.ndarray:
        """Return one value per input row, from the `log_values` of all rows of `encoded`."""
        extremes = np.full(len(self.directions), np.inf)
        np.minimum.at(extremes, self.input_rows, log_values * self.directions[self.input_rows])
        return extremes * self.directions
