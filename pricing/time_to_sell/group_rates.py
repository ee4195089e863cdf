"""Encodes a car's make, model and trim as end rates, each shrunk toward its parent group (gamma-Poisson)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

PRIOR_END_COUNT = 15
# Each grouping's columns, and the grouping that it is shrunk toward.
GROUPINGS = {
    "fuel": (["fuel"], None),
    "make": (["make"], None),
    "model": (["make", "model"], "make"),
    "trim": (["make", "model", "trim"], "model"),
    "year": (["make", "model", "year"], "model"),
}

GroupKeys = dict[str, np.ndarray]  # for each of GROUPINGS, shape (n_rows,)


def hash_groups(cars: pd.DataFrame) -> GroupKeys:
    """Return a stable hash of each car's group, for each of GROUPINGS."""
    names = cars[["fuel", "make", "model", "trim"]].astype("string").fillna("").astype(object)
    columns = names.assign(year=cars["year"].astype(float).fillna(0))
    return {
        name: pd.util.hash_pandas_object(columns[group_columns], index=False).to_numpy().view(np.int64)
        for name, (group_columns, _) in GROUPINGS.items()
    }


@dataclass(frozen=True)
class GroupRates:
    """For each of GROUPINGS, the groups' hashes and the log of their end rates relative to their parents'."""

    keys: dict[str, list[int]]
    log_ratios: dict[str, list[float]]

    @classmethod
    def fit(cls, group_keys: GroupKeys, has_ended: np.ndarray, exposure_days: np.ndarray) -> Self:
        expected_ends: dict[str | None, np.ndarray] = {None: exposure_days * has_ended.sum() / exposure_days.sum()}
        keys = {}
        log_ratios = {}
        for name, (_, parent) in GROUPINGS.items():
            codes, distinct = pd.factorize(group_keys[name])
            observed = np.bincount(codes, has_ended) + PRIOR_END_COUNT
            ratios = observed / (np.bincount(codes, expected_ends[parent]) + PRIOR_END_COUNT)
            expected_ends[name] = expected_ends[parent] * ratios[codes]
            keys[name] = distinct.tolist()
            log_ratios[name] = np.log(ratios).round(4).tolist()
        return cls(keys, log_ratios)

    def transform(self, group_keys: GroupKeys) -> np.ndarray:
        """Return the log rates relative to the market's, shape (n_rows, n_groupings). A new group has its parent's."""
        columns: dict[str | None, np.ndarray | float] = {None: 0.0}
        for name, (_, parent) in GROUPINGS.items():
            indices = pd.Index(self.keys[name]).get_indexer(group_keys[name])
            columns[name] = columns[parent] + np.append(self.log_ratios[name], 0)[indices]
        return np.column_stack([columns[name] for name in GROUPINGS])
