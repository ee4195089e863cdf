"""Estimates the years in which a car's engine and trim were usually sold, which tells its generation.

A late car of an old generation costs less than an early car of the new one, though both have the same year. The
estimate uses neither a price nor the car's own year, so it also dates a car whose year is missing.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from carprice.pricing.features.bag_of_words import BagOfWords
from carprice.pricing.features.extraction import RawFeatures
from carprice.pricing.features.token_table import TokenTable
from carprice.pricing.input_frame import DAYS_PER_YEAR

VERSION_YEAR_FIELDS = {"power_kw|year": "power_kw|of model", "trim|year": "trim|of model"}  # to token fields
MIN_TOKEN_COUNT = 3  # the mean year of fewer cars is mostly a training car's own
PRIOR_SUM_OF_SQUARES = 16  # in squared years; keeps the variance of a rare token away from 0


@dataclass(frozen=True)
class VersionYears:
    # By token field. The columns are the precision of the years of a token's cars, and that times their mean.
    tables: dict[str, TokenTable]

    @classmethod
    def fit(cls, features: RawFeatures) -> Self:
        years = features.registration_day / DAYS_PER_YEAR
        fields = ("model", *VERSION_YEAR_FIELDS.values())
        return cls({field: _fit_table(features.categorical[field], years) for field in fields})

    def transform(self, features: RawFeatures) -> dict[str, np.ndarray]:
        """Return the precision-weighted mean year of each car's tokens and model, or NaN without such tokens."""
        model_sums = self._sum_tokens(features, "model")
        numeric = {}
        for name, field in VERSION_YEAR_FIELDS.items():
            precision, weighted_years = (model_sums + self._sum_tokens(features, field)).T
            is_known = (features.categorical[field].count_by_row() > 0) & (precision > 0)
            numeric[name] = weighted_years / np.where(is_known, precision, np.nan)
        return numeric

    def _sum_tokens(self, features: RawFeatures, field: str) -> np.ndarray:
        bag = features.categorical[field]
        return (bag.distinct_rows @ self.tables[field].get_values(bag.tokens, 0))[bag.codes]


def _fit_table(bag: BagOfWords, years: np.ndarray) -> TokenTable:
    powers = np.nan_to_num(np.column_stack([np.isfinite(years), years, years**2]))
    sums = bag.build_matrix().T @ powers
    columns = np.flatnonzero(sums[:, 0] >= MIN_TOKEN_COUNT)
    counts, year_sums, square_sums = sums[columns].T
    means = year_sums / counts
    precisions = counts / (square_sums - counts * means**2 + PRIOR_SUM_OF_SQUARES)
    return TokenTable.build(
        (bag.tokens[column] for column in columns), np.column_stack([precisions, precisions * means])
    )
