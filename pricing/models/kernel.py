"""The covariance function of the Gaussian process.

It sums several RBF components with automatic relevance determination (one length scale per feature group) and a linear
kernel, in which each column has an intercept and slopes with age and odometer. Age and odometer factor out of both, so
a car is cheap to predict over the whole age-odometer grid.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from carprice.pricing.features.encoder import DesignMatrix
from carprice.pricing.models.ridge_basis import SLOPE_COUNT, build_slope_factors
from carprice.pricing.models.row_products import ColumnIndex, RowEntries, RowProducts
from carprice.pricing.sparse_entries import build_csr, get_entry_rows

NOISE_FLOOR = 4e-4
STUDENT_T_DOF = 3  # degrees of freedom of the noise distribution
AMPLITUDE_CLIP = 3  # standard deviations
MIN_EIGENVALUE_RATIO = 1e-11  # smaller directions of a grid factor are below the rounding error
MAX_SQUARED_DISTANCE = 30  # beyond this the RBF is negligible, and subnormal floats would slow the arithmetic


@dataclass(frozen=True)
class KernelPoints:
    """Rows of a design matrix, with the per-row terms of one kernel precomputed."""

    columns: RowEntries  # the tokens, and the numeric features other than age and odometer
    age_odometer: np.ndarray  # (n_rows, 2)
    # Each is (n_rows, n_components): a row's own terms in the RBF exponents of `columns` and of `age_odometer`.
    column_exponents: np.ndarray
    age_odometer_exponents: np.ndarray
    variance: np.ndarray  # (n_rows,), the prior variance
    # The results of `_factorize_grid` for each component, by the bytes of the grid nodes.
    grid_factors: dict[bytes, list[tuple[np.ndarray, np.ndarray]]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.variance)

    def take(self, rows: slice) -> "KernelPoints":
        return KernelPoints(
            self.columns.take(rows),
            self.age_odometer[rows],
            self.column_exponents[rows],
            self.age_odometer_exponents[rows],
            self.variance[rows],
        )

    @cached_property
    def column_index(self) -> ColumnIndex:
        return ColumnIndex.build(self.columns)

    @cached_property
    def slope_factors(self) -> np.ndarray:
        """The multipliers of the linear kernel, of shape (n_slopes, n_rows)."""
        return build_slope_factors(self.age_odometer).T.copy()

    @cached_property
    def slope_products(self) -> np.ndarray:
        """Age and odometer times each slope factor, of shape (n_rows, 2 * n_slopes)."""
        return _multiply_columns(self.age_odometer, self.slope_factors.T, 1)


@dataclass(frozen=True)
class KernelTerms:
    """The parts of a covariance that do not depend on the left rows' age and odometer. Each is (n_left, n_right)."""

    left: KernelPoints
    right: KernelPoints
    rbf: list[np.ndarray]  # one per component
    linear: list[np.ndarray]  # one per slope factor
    is_batch_invariant: bool  # whether a left row's rounding must not depend on the other left rows

    def take(self, left_rows: slice) -> "KernelTerms":
        rbf, linear = ([term[left_rows] for term in terms] for terms in (self.rbf, self.linear))
        return KernelTerms(self.left.take(left_rows), self.right, rbf, linear, self.is_batch_invariant)


@dataclass(frozen=True)
class Kernel:
    """The kernel's hyperparameters, and the covariances that they define."""

    token_groups: np.ndarray  # (n_tokens,); each numeric feature has its own group, after those of the tokens
    is_unseen_token: np.ndarray  # (n_tokens,); two rows never match on an out-of-vocabulary column
    # (n_components + n_slopes, n_groups): inverse squared length scales, then slope variances.
    group_weights: np.ndarray
    signal_variances: np.ndarray  # (n_components,)
    noise_coefficients: np.ndarray  # of the log noise variance
    amplitude_coefficients: np.ndarray  # (n_numeric,), of the log RBF amplitude: old cars vary more than new ones

    @property
    def numeric_groups(self) -> np.ndarray:
        return np.arange(self.group_weights.shape[1] - len(self.amplitude_coefficients), self.group_weights.shape[1])

    def compute_noise_variance(self, noise_features: np.ndarray) -> np.ndarray:
        return np.exp(noise_features @ self.noise_coefficients) + NOISE_FLOOR

    def prepare_points(self, design: DesignMatrix) -> KernelPoints:
        age_odometer = design.numeric[:, :2]
        other_numeric = design.numeric[:, 2:]
        tokens = design.categorical
        squares = build_csr(tokens.data**2, tokens.indices, np.diff(tokens.indptr), tokens.shape[1])
        squared_norms = squares @ self._token_weights + other_numeric**2 @ self._numeric_weights
        is_known = ~self.is_unseen_token[tokens.indices]
        columns = RowEntries(
            get_entry_rows(tokens)[is_known], tokens.indices[is_known], tokens.data[is_known], other_numeric
        )
        amplitude = compute_amplitude(other_numeric, self.amplitude_coefficients[2:])
        age_odometer_amplitude = compute_amplitude(age_odometer, self.amplitude_coefficients[:2])
        age_odometer_norms = age_odometer**2 @ self._age_odometer_weights
        rbf_variance = np.float32(self.signal_variances.sum()) * (amplitude * age_odometer_amplitude) ** 2
        linear_variances = (squared_norms + age_odometer_norms)[:, -SLOPE_COUNT:]
        return KernelPoints(
            columns,
            age_odometer,
            np.log(amplitude)[:, None] - squared_norms[:, :-SLOPE_COUNT],
            np.log(age_odometer_amplitude)[:, None] - age_odometer_norms[:, :-SLOPE_COUNT],
            rbf_variance + (linear_variances * build_slope_factors(age_odometer) ** 2).sum(axis=1),
        )

    def compute_terms(
        self, left: KernelPoints, right: KernelPoints, *, is_batch_invariant: bool = False
    ) -> KernelTerms:
        sum_dtype = _get_sum_dtype(is_batch_invariant)
        products = RowProducts(left.columns, right.column_index, self._token_weights, self._numeric_weights, sum_dtype)
        component_count = len(self.signal_variances)
        left_terms = left.column_exponents + np.log(self.signal_variances, dtype=np.float32)
        right_terms = right.column_exponents.T
        rbf = [
            _exp_in_place(products.compute_shifted(component, 2, left_terms[:, component], right_terms[component]))
            for component in range(component_count)
        ]
        linear = [
            products.compute_scaled(component_count + slope, factors if slope else None)
            for slope, factors in enumerate(right.slope_factors)
        ]
        return KernelTerms(left, right, rbf, linear, is_batch_invariant)

    def compute_covariance(self, terms: KernelTerms) -> np.ndarray:
        """Return the covariance, of shape (n_left, n_right).

        Out-of-vocabulary tokens never match, so a row's covariance with its own copy can be below its variance.
        """
        left = terms.left.age_odometer
        left_factors = build_slope_factors(left)
        weights = self._age_odometer_weights[:, -SLOPE_COUNT:]
        covariance = _multiply_columns(left, left_factors, weights) @ terms.right.slope_products.T
        for linear, factor in zip(terms.linear, left_factors.T, strict=True):
            covariance += linear * factor[:, None]
        for component in range(len(terms.rbf)):
            covariance += self._apply_age_odometer_rbf(component, terms)
        return covariance

    def compute_distances(self, terms: KernelTerms) -> np.ndarray:
        """Return the prior variance of the difference between two rows' values, of shape (n_left, n_right)."""
        distances = self.compute_covariance(terms)
        distances *= -2
        distances += terms.left.variance[:, None]
        distances += terms.right.variance
        return distances

    def predict_surfaces(
        self, terms: KernelTerms, dual_coefficients: np.ndarray, grid_nodes: np.ndarray, *, factorize: bool = True
    ) -> np.ndarray:
        """Return the left rows' posterior means (n_left, n_grid_nodes), for `dual_coefficients` (n_left, n_right).

        `factorize` lowers the cost per left row, for a fixed cost that is paid once per `terms.right`.
        """
        sum_dtype = _get_sum_dtype(terms.is_batch_invariant)
        dual_coefficients = dual_coefficients.astype(sum_dtype, copy=False)
        node_factors = build_slope_factors(grid_nodes)
        column_effects = np.column_stack([np.einsum("ij,ij->i", linear, dual_coefficients) for linear in terms.linear])
        weights = self._age_odometer_weights[:, -SLOPE_COUNT:]
        grid_effects = dual_coefficients @ terms.right.slope_products
        surfaces = (
            column_effects @ node_factors.T + grid_effects @ _multiply_columns(grid_nodes, node_factors, weights).T
        )
        right = terms.right
        if not factorize:
            axis_factors = self._compute_axis_factors(grid_nodes, right.age_odometer)
            for rbf, age_factor, odometer_factor in zip(terms.rbf, *axis_factors, strict=True):
                weighted_factor = ((rbf * dual_coefficients)[:, None] * odometer_factor).reshape(-1, len(right))
                by_odometer_and_age = (weighted_factor @ age_factor.T).reshape(len(rbf), -1, len(age_factor))
                surfaces += by_odometer_and_age.swapaxes(1, 2).reshape(surfaces.shape)
            return surfaces
        if (key := grid_nodes.tobytes()) not in right.grid_factors:
            axis_factors = self._compute_axis_factors(grid_nodes, right.age_odometer)
            right.grid_factors[key] = list(map(_factorize_grid, *axis_factors))
        for rbf, (node_basis, train_factors) in zip(terms.rbf, right.grid_factors[key], strict=True):
            weighted = np.multiply(rbf, dual_coefficients, dtype=np.float32)
            # One product per row is also independent of the batch, and saves converting the large factors.
            weighted = weighted[:, None] if terms.is_batch_invariant else weighted
            projections = (weighted @ train_factors.T).reshape(len(rbf), -1)
            surfaces += projections.astype(sum_dtype, copy=False) @ node_basis.T
        return surfaces

    def _apply_age_odometer_rbf(self, component: int, terms: KernelTerms) -> np.ndarray:
        """Return the RBF `component` of `terms` times its age-odometer factor."""
        # One matrix product gives the cross term and both rows' own terms.
        left = np.ones((len(terms.left), 4), np.float32)
        left[:, :2] = 2 * self._age_odometer_weights[:, component] * terms.left.age_odometer
        left[:, 2] = terms.left.age_odometer_exponents[:, component]
        right = np.ones((4, len(terms.right)), np.float32)
        right[:2] = terms.right.age_odometer.T
        right[3] = terms.right.age_odometer_exponents[:, component]
        exponent = left @ right
        return np.multiply(_exp_in_place(exponent), terms.rbf[component], out=exponent)

    def _compute_axis_factors(self, grid_nodes: np.ndarray, age_odometer: np.ndarray) -> list[np.ndarray]:
        """Return the RBF factors of age and of the odometer, each of shape (n_components, n_axis_nodes, n_train)."""
        factors = []
        for axis, weights in enumerate(self._age_odometer_weights[:, :-SLOPE_COUNT]):
            node_values = np.unique(grid_nodes[:, axis])[:, None]
            train_values = age_odometer[:, axis]
            clipped_nodes = node_values.clip(-AMPLITUDE_CLIP, AMPLITUDE_CLIP)
            clipped_sums = clipped_nodes + train_values.clip(-AMPLITUDE_CLIP, AMPLITUDE_CLIP)
            exponents = -weights[:, None, None] * (node_values - train_values) ** 2
            exponents += np.float32(self.amplitude_coefficients[axis]) * clipped_sums
            factors.append(np.exp(exponents.clip(-MAX_SQUARED_DISTANCE / 2, np.inf, out=exponents), out=exponents))
        return factors

    @cached_property
    def _token_weights(self) -> np.ndarray:
        return self.group_weights.T.astype(np.float32)[self.token_groups]

    @cached_property
    def _numeric_weights(self) -> np.ndarray:
        return self.group_weights.T[self.numeric_groups[2:]].astype(np.float32)

    @cached_property
    def _age_odometer_weights(self) -> np.ndarray:
        return self.group_weights.T[self.numeric_groups[:2]].astype(np.float32)


def _get_sum_dtype(is_batch_invariant: bool) -> type:
    return np.float64 if is_batch_invariant else np.float32


def _factorize_grid(*axis_factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (n_grid_nodes, rank) and (rank, n_train), whose product is one component's age-odometer factor.

    The factor is smooth along each axis, so its rank is far below the node count.
    """
    (age_basis, age_factors, age_ratios), (odometer_basis, odometer_factors, odometer_ratios) = map(
        _decompose_axis_factor, axis_factors
    )
    ages, odometers = np.nonzero(age_ratios[:, None] * odometer_ratios >= MIN_EIGENVALUE_RATIO)
    node_basis = age_basis[:, None, ages] * odometer_basis[:, odometers]
    return node_basis.reshape(-1, len(ages)), age_factors[ages] * odometer_factors[odometers]


def _decompose_axis_factor(axis_factor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return an orthogonal basis of the nodes, `axis_factor` in that basis, and each eigenvalue over the largest."""
    factor = axis_factor.astype(float)
    eigenvalues, basis = np.linalg.eigh(factor @ factor.T)
    return basis.astype(np.float32), (basis.T @ factor).astype(np.float32), eigenvalues / eigenvalues[-1]


def compute_amplitude(numeric: np.ndarray, amplitude_coefficients: np.ndarray) -> np.ndarray:
    """Return the input-dependent amplitude of each row of `numeric` (n_rows, n_features)."""
    return np.exp(numeric.clip(-AMPLITUDE_CLIP, AMPLITUDE_CLIP) @ amplitude_coefficients.astype(np.float32))


def _exp_in_place(exponent: np.ndarray) -> np.ndarray:
    # With both bounds, `clip` is several times as fast as `maximum` with a scalar.
    return np.exp(exponent.clip(-MAX_SQUARED_DISTANCE, np.inf, out=exponent), out=exponent)


def _multiply_columns(columns: np.ndarray, factors: np.ndarray, weights: np.ndarray | int) -> np.ndarray:
    """Return each row's weighted products of `columns` and `factors`. `weights` has shape (n_columns, n_factors)."""
    return (factors[:, :, None] * columns[:, None] * np.transpose(weights)).reshape(len(columns), -1).astype(np.float32)
