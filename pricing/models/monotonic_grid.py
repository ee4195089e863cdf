"""Makes values non-increasing in age and odometer.

An estimator predicts each car's surface: its value at every node of an age-odometer grid. The surface is made
monotonic, and the car's value is interpolated on it. Only cars older than CLASSIC_YEARS may gain value with age.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from carprice.pricing.features.collector_priors import CLASSIC_YEARS
from carprice.pricing.features.encoder import AGE_COLUMN, AGE_OFFSET_YEARS, ODOMETER_COLUMN, DesignMatrix, Encoder

AGE_NODE_COUNT = 20
ODOMETER_NODE_COUNT = 14
MIN_SHARED_AGE_SHARE = 0.01
MAX_SHARED_AGE_COUNT = 26
MAX_ACCUMULATED_SIZE = 500  # values per node; for more, a loop over the nodes is faster than `accumulate`
MIN_NODE_SPACING = 0.06  # in standard deviations


@dataclass(frozen=True)
class MonotonicGrid:
    age_nodes: np.ndarray  # standardized, as in `DesignMatrix`
    odometer_nodes: np.ndarray
    classic_age: float
    anchors: np.ndarray  # (n_models + 1, 2): median age and odometer of each model, then of the market

    @classmethod
    def fit(cls, encoder: Encoder, design: DesignMatrix) -> Self:
        columns = [AGE_COLUMN, ODOMETER_COLUMN]
        center = encoder.center[columns]
        scale = encoder.scale[columns]
        bounds = (np.sqrt(encoder.clip_bounds[:, columns]) - center) / scale
        classic_age = float((np.sqrt(CLASSIC_YEARS + AGE_OFFSET_YEARS) - center[AGE_COLUMN]) / scale[AGE_COLUMN])
        age_nodes = _select_nodes(design.numeric[:, AGE_COLUMN], AGE_NODE_COUNT, bounds[:, AGE_COLUMN])
        age_nodes = _align_with_model_years(age_nodes, design.numeric[:, AGE_COLUMN])
        if age_nodes[0] < classic_age < age_nodes[-1]:
            age_nodes = np.union1d(age_nodes, [np.float32(classic_age)])
        odometer_nodes = _select_nodes(
            design.numeric[:, ODOMETER_COLUMN], ODOMETER_NODE_COUNT, bounds[:, ODOMETER_COLUMN]
        )
        return cls(age_nodes, odometer_nodes, classic_age, (encoder.medians[:, columns] - center) / scale)

    @cached_property
    def nodes(self) -> np.ndarray:
        """Every (age, odometer) pair, of shape (n_grid_nodes, 2)."""
        return np.stack(np.meshgrid(self.age_nodes, self.odometer_nodes, indexing="ij"), axis=2).reshape(-1, 2)

    def enforce_monotonicity(self, surfaces: np.ndarray, model_index: np.ndarray) -> np.ndarray:
        """Return `surfaces` (n_surfaces, n_grid_nodes) made monotonic, as (n_age_nodes, n_odometer_nodes, n_surfaces).

        `model_index` (n_surfaces,) is -1 for an unseen model.
        """
        surfaces = surfaces.T.reshape(len(self.age_nodes), len(self.odometer_nodes), len(surfaces)).copy()
        non_classic_count = max(int(np.searchsorted(self.age_nodes, self.classic_age + 1e-4)), 1)
        anchor_age, anchor_odometer = self.anchors[model_index].T
        age_anchors = np.searchsorted(self.age_nodes, anchor_age).clip(max=non_classic_count - 1)
        _enforce_monotonicity(surfaces[:non_classic_count], age_anchors)
        odometer_anchors = np.searchsorted(self.odometer_nodes, anchor_odometer).clip(max=len(self.odometer_nodes) - 1)
        _enforce_monotonicity(surfaces.swapaxes(0, 1), odometer_anchors)
        return surfaces

    def interpolate_odometer(self, surfaces: np.ndarray, numeric: np.ndarray, surface_index: np.ndarray) -> np.ndarray:
        """Return age curves (n_rows, n_age_nodes): the monotonic surface `surface_index` at each row's odometer."""
        index, fraction = _locate_between_nodes(numeric[:, ODOMETER_COLUMN], self.odometer_nodes)
        return (surfaces[:, index, surface_index] * (1 - fraction) + surfaces[:, index + 1, surface_index] * fraction).T

    def interpolate_age(self, curves: np.ndarray, numeric: np.ndarray) -> np.ndarray:
        """Return each row's value on its curve, for `curves` of shape (n_rows, n_age_nodes)."""
        index, fraction = _locate_between_nodes(numeric[:, AGE_COLUMN], self.age_nodes)
        rows = np.arange(len(numeric))
        return curves[rows, index] * (1 - fraction) + curves[rows, index + 1] * fraction


def _select_nodes(values: np.ndarray, node_count: int, bounds: np.ndarray) -> np.ndarray:
    """Return nodes spaced between the quantiles of `values` and a uniform grid, and extended to `bounds`."""
    levels = np.linspace(0, 1, 201)
    quantiles = np.quantile(values, levels)
    blended_levels = 0.4 * levels + 0.6 * (quantiles - quantiles[0]) / max(np.ptp(quantiles), 1e-9)
    candidates = np.sort(np.r_[bounds, np.interp(np.linspace(0, 1, node_count), blended_levels, quantiles)])
    nodes = [candidates[0]]
    for node in candidates:
        if node - nodes[-1] > MIN_NODE_SPACING:
            nodes.append(node)
    return np.array(nodes if len(nodes) > 1 else [nodes[0], nodes[0] + 1], np.float32)


def _align_with_model_years(nodes: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Return `nodes` with the ages that many cars share, so that interpolation does not blur a new generation."""
    distinct, counts = np.unique(ages, return_counts=True)
    shared_ages = distinct[counts >= MIN_SHARED_AGE_SHARE * len(ages)]
    if len(shared_ages) > MAX_SHARED_AGE_COUNT:
        return nodes
    is_far = (np.abs(nodes[:, None] - shared_ages) > 2 * MIN_NODE_SPACING).all(axis=1)
    is_far[[0, -1]] = True
    return np.union1d(nodes[is_far], shared_ages)


def _enforce_monotonicity(surfaces: np.ndarray, anchor: np.ndarray) -> None:
    """Make `surfaces` non-increasing along axis 0 in place, working outward from each car's `anchor` index."""
    if len(anchor) and (anchor == anchor[0]).all() and surfaces[0].size <= MAX_ACCUMULATED_SIZE:
        later, earlier = surfaces[anchor[0] :], surfaces[anchor[0] :: -1]
        np.minimum.accumulate(later, out=later)
        np.maximum.accumulate(earlier, out=earlier)
        return
    # An infinite margin lifts the constraint. Adding it is several times as fast as a masked operation.
    indices = np.arange(len(surfaces))[:, None]
    margins = np.where(indices > anchor, np.float32(0), np.float32(np.inf))
    for index in range(anchor.min(initial=len(surfaces)) + 1, len(surfaces)):
        surface = surfaces[index]
        np.minimum(surface, surfaces[index - 1] + margins[index], out=surface)
    margins = np.where(indices < anchor, np.float32(0), np.float32(np.inf))
    for index in reversed(range(anchor.max(initial=0))):
        surface = surfaces[index]
        np.maximum(surface, surfaces[index + 1] - margins[index], out=surface)


def _locate_between_nodes(values: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the node to the left of each value, and the fraction of the way to the next node."""
    position = np.interp(values, nodes, np.arange(len(nodes)))
    left_index = position.astype(int).clip(max=len(nodes) - 2)
    return left_index, position - left_index
