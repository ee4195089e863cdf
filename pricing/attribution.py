"""Additive attribution of a value: the mean car of its model, plus one contribution per feature group."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from carprice.pricing.features.encoder import DesignMatrix, Encoder
from carprice.pricing.models.ridge import Ridge
from carprice.pricing.models.ridge_basis import BASIS_SIZE_PER_FEATURE, build_spline_basis
from carprice.pricing.parallel import map_in_threads, split_rows

ATTRIBUTION_GROUPS = ("base", "age", "distance", "trim", "equipment", "condition", "region", "seller", "comparables")
_BASE = ATTRIBUTION_GROUPS.index("base")
_AGE = ATTRIBUTION_GROUPS.index("age")
_DISTANCE = ATTRIBUTION_GROUPS.index("distance")
_REMAINDER = ATTRIBUTION_GROUPS.index("comparables")
# A feature belongs to the first group whose pattern matches its name.
_GROUP_PATTERNS = {
    "base": r"^(make|model|model\|.*|day)$",
    "age": r"^age$",
    "distance": r"^odometer_km$",
    "trim": r"^(trim|vin|drivetrain$)",
    "region": r"^(region|city)$|\|area$",
    "condition": r"^owners$|condition|damage|accident|salvage|clean.?title",
    "seller": r"^(source|price_kind)$|seller|dealer",
    "equipment": r"",
}
BATCH_SIZE = 50_000


@dataclass(frozen=True)
class Explainer:
    """Computes attributions from the ridge model, which is additive in log price."""

    ridge: Ridge
    categorical_groups: np.ndarray
    basis_groups: np.ndarray
    mean_contributions: np.ndarray  # (n_models + 1, n_groups); the last row is the market's mean

    @classmethod
    def fit(
        cls, encoder: Encoder, ridge: Ridge, design: DesignMatrix, model_index: np.ndarray, splits: np.ndarray
    ) -> Self:
        """Assign each ridge column to a group, and compute the mean contributions of each car model."""
        vocabulary = encoder.vocabulary
        categorical_groups = _get_group_indices(vocabulary.fields)[vocabulary.field_of_column]
        basis_groups = np.r_[_get_group_indices(encoder.design_fields).repeat(BASIS_SIZE_PER_FEATURE), _DISTANCE, _BASE]
        uncentered = cls(ridge, categorical_groups, basis_groups, np.zeros(0))
        batch_contributions = map_in_threads(
            lambda rows: uncentered.compute_contributions(design.take(rows), splits[rows]),
            split_rows(len(design), BATCH_SIZE),
        )
        contributions = pd.DataFrame(np.vstack(batch_contributions))
        mean_contributions = np.vstack([contributions.groupby(model_index).mean(), contributions.mean()])
        return cls(ridge, categorical_groups, basis_groups, mean_contributions)

    def compute_contributions(self, design: DesignMatrix, splits: np.ndarray) -> np.ndarray:
        """Return log-price contributions of shape (n_rows, n_groups). Each row sums to the ridge prediction."""
        rows, effects = self.ridge.get_token_effects(design, splits)
        basis_effects = build_spline_basis(design.numeric) * self.ridge.basis_coefficients.T[splits]
        contributions = basis_effects @ np.eye(len(ATTRIBUTION_GROUPS))[self.basis_groups]
        flat_indices = rows * len(ATTRIBUTION_GROUPS) + self.categorical_groups[design.categorical.indices]
        contributions += np.bincount(flat_indices, effects[:, 0], contributions.size).reshape(contributions.shape)
        for group, slopes, values in zip((_AGE, _DISTANCE), effects.T[1:], design.numeric.T[:2], strict=True):
            contributions[:, group] += np.bincount(rows, slopes, len(design)) * values
        contributions[:, _BASE] += self.ridge.intercept
        return contributions

    def center_contributions(self, contributions: np.ndarray, model_index: np.ndarray) -> np.ndarray:
        """Move the mean contributions of each row's model into `base`, keeping the row sums.

        A `model_index` of -1 selects the market's mean.
        """
        means = self.mean_contributions[model_index]
        means[:, _BASE] -= means.sum(axis=1)
        return contributions - means


def convert_to_currency(contributions: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Convert log contributions (n_rows, n_groups) to currency amounts that sum to `value` (n_rows,).

    The difference between base and value is split in proportion to the contributions, so their order is irrelevant.
    """
    base = np.exp(contributions[:, _BASE])
    log_ratio = np.log(value / base)
    is_nonzero = np.abs(log_ratio) > 1e-09
    amount_per_log_unit = base * np.divide(
        np.expm1(log_ratio), log_ratio, out=np.ones_like(log_ratio), where=is_nonzero
    )
    amounts = (contributions * amount_per_log_unit[:, None]).round()
    amounts[:, _BASE] = base.round()
    amounts[:, _REMAINDER] = 0
    amounts[:, _REMAINDER] = value - amounts.sum(axis=1)
    return np.where(np.isnan(value)[:, None], np.nan, amounts + 0.0)


def _get_group_indices(fields: list[str]) -> np.ndarray:
    def find_group(field: str) -> str:
        return next(group for group, pattern in _GROUP_PATTERNS.items() if re.search(pattern, field, re.IGNORECASE))

    return np.array([ATTRIBUTION_GROUPS.index(find_group(field)) for field in fields], np.int8)
