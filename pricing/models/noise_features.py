"""The features of a price's noise variance.

Prices vary more for cheap, old, damaged and incompletely described cars, and more on some marketplaces than on others.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from carprice.pricing.features.encoder import DesignMatrix, Encoder
from carprice.pricing.sparse_entries import take_dense_columns

NOISE_FIELDS = ("source", "price_kind", "condition", "seller_type")
MIN_TOKEN_COUNT = 50  # of the rows with a token, and of those without it
MAX_TOKENS = 12


@dataclass(frozen=True)
class NoiseEncoder:
    target_moments: np.ndarray  # the mean and standard deviation of log price
    first_indicator_column: int  # of the missing-value indicators in `DesignMatrix.numeric`
    token_columns: np.ndarray

    @classmethod
    def fit(cls, encoder: Encoder, target: np.ndarray) -> Self:
        vocabulary = encoder.vocabulary
        is_frequent = np.minimum(vocabulary.counts, len(target) - vocabulary.counts) >= MIN_TOKEN_COUNT
        is_selected = vocabulary.make_field_mask(*NOISE_FIELDS) & is_frequent
        ranked = vocabulary.columns_by_frequency
        token_columns = np.sort(ranked[is_selected[ranked]][:MAX_TOKENS])
        return cls(np.array([target.mean(), max(target.std(), 0.1)]), len(encoder.scale), token_columns)

    def transform(self, design: DesignMatrix, log_value: np.ndarray) -> np.ndarray:
        """Return the features (n_rows, n_features). The first is a constant."""
        level = ((log_value - self.target_moments[0]) / self.target_moments[1]).clip(-3, 3)
        missing_count = design.numeric[:, self.first_indicator_column :].sum(axis=1).clip(max=2)
        age_odometer = design.numeric[:, :2].clip(-3, 3)
        tokens = take_dense_columns(design.categorical, self.token_columns)
        return np.column_stack([np.ones(len(design)), level, level**2 / 3, age_odometer, missing_count, tokens])
