"""The Gaussian process's linear mean function: market-wide effects, fitted once and shared by all blocks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from carprice.pricing.cross_fitting import select_out_of_fold
from carprice.pricing.features.encoder import DesignMatrix, Vocabulary
from carprice.pricing.models.ridge import solve_weighted_ridge
from carprice.pricing.parallel import map_in_threads

MAX_SAMPLE_SIZE = 250_000
MAX_TOKENS = 200
MIN_TOKEN_COUNT = 1_000
INCLUDED_FIELDS = ("price_kind", "source", "condition")
EXCLUDED_FIELDS = ("trim", "vin")
# Ridge penalties, in rows. With a low one, a field takes the effect when it is collinear with another.
FIELD_PENALTIES = {"price_kind": 0.1, "condition": 0.1, "source": 5, "make": 0.7, "model": 0.7, "trim|words": 4}
DEFAULT_TOKEN_PENALTY = 100
AGE_ODOMETER_PENALTY = 0.3
NUMERIC_PENALTY = 3
CONSTANT_REGRESSOR = 10  # large, so that the penalty barely shrinks the intercept
CONTROL_FIELDS = ("make", "model", "trim|words")


@dataclass(frozen=True)
class MeanFunction:
    token_columns: np.ndarray
    intercept: float
    coefficients: np.ndarray  # (n_regressors, n_splits)

    @classmethod
    def fit(cls, vocabulary: Vocabulary, design: DesignMatrix, target: np.ndarray, weight: np.ndarray) -> Self:
        """Fit a ridge regression on numeric features and frequent tokens. `weight` has shape (n_rows, n_splits).

        The tokens of CONTROL_FIELDS are control variables, whose effects are left to the Gaussian process. Without
        them, an option that mostly expensive models have would take the effect of those models.
        """
        is_included = vocabulary.make_field_mask(*INCLUDED_FIELDS) & (vocabulary.counts >= 10)
        is_control = vocabulary.make_field_mask(*CONTROL_FIELDS)
        is_frequent = ~is_control & ~vocabulary.make_field_mask(*EXCLUDED_FIELDS)
        is_frequent &= vocabulary.counts >= MIN_TOKEN_COUNT
        ranked = np.lexsort([-vocabulary.counts, ~is_included])
        columns = ranked[(is_included | is_frequent)[ranked]][:MAX_TOKENS]
        design, target, weight = _sample_rows(vocabulary, columns, design, target, weight)
        control_columns = np.flatnonzero(is_control)
        fitted_columns = np.r_[control_columns, columns]
        tokens = design.categorical[:, fitted_columns]
        dense = np.column_stack([design.numeric, np.full(len(design), CONSTANT_REGRESSOR, np.float32)])
        field_penalties = np.array([FIELD_PENALTIES.get(field, DEFAULT_TOKEN_PENALTY) for field in vocabulary.fields])
        penalty = np.full(len(fitted_columns) + dense.shape[1], float(NUMERIC_PENALTY))
        penalty[: len(fitted_columns)] = field_penalties[vocabulary.field_of_column[fitted_columns]]
        penalty[len(fitted_columns) :][:2] = AGE_ODOMETER_PENALTY
        intercept = round(float(np.median(target)))
        coefficients = map_in_threads(
            lambda weights: solve_weighted_ridge(tokens, target - intercept, weights, penalty, dense), weight.T
        )
        return cls(columns, intercept, np.column_stack(coefficients)[len(control_columns) :])

    def predict(self, design: DesignMatrix) -> np.ndarray:
        token_coefficients = np.zeros((design.categorical.shape[1], self.coefficients.shape[1]))
        token_coefficients[self.token_columns] = self.coefficients[: len(self.token_columns)]
        numeric_effects = design.numeric @ self.coefficients[len(self.token_columns) : -1]
        constant = self.intercept + CONSTANT_REGRESSOR * self.coefficients[-1]
        return design.categorical @ token_coefficients + numeric_effects + constant

    def predict_planes(self, design: DesignMatrix, splits: np.ndarray) -> np.ndarray:
        """Return each row's intercept, age slope and odometer slope in its split, of shape (n_rows, 3)."""
        age_odometer_slopes = self.coefficients[len(self.token_columns) :][:2].T[splits]
        age_odometer_effects = design.numeric[:, :2] * age_odometer_slopes
        offsets = select_out_of_fold(self.predict(design), splits) - age_odometer_effects.sum(axis=1)
        return np.column_stack([offsets, age_odometer_slopes]).astype(np.float32)


def _sample_rows(
    vocabulary: Vocabulary, columns: np.ndarray, design: DesignMatrix, target: np.ndarray, weight: np.ndarray
) -> tuple[DesignMatrix, np.ndarray, np.ndarray]:
    """Return the last three arguments for a weighted sample, with every row that has a rare one of `columns`."""
    stride = max(len(design) // MAX_SAMPLE_SIZE, 1)
    if stride == 1:
        return design, target, weight
    is_rare = np.zeros(len(vocabulary.counts), np.float32)
    is_rare[columns] = vocabulary.counts[columns] < MIN_TOKEN_COUNT * stride
    row_counts = np.where(design.categorical @ is_rare > 0, 1, stride * (np.arange(len(design)) % stride == 0))
    rows = np.flatnonzero(row_counts)
    return design.take(rows), target[rows], weight[rows] * row_counts[rows, None].astype(np.float32)
