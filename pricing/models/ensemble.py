"""The ensemble: a ridge regression, a Gaussian process, and LightGBM on the Gaussian process's residuals."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from carprice.pricing.attribution import Explainer
from carprice.pricing.cross_fitting import Holdout
from carprice.pricing.features.encoder import DesignMatrix, EncodedFeatures, Encoder
from carprice.pricing.features.extraction import EMPTY_MODEL_KEY
from carprice.pricing.features.imputation import HotDeckImputer, ImputedRows
from carprice.pricing.models.age_sequence import AgeSequences
from carprice.pricing.models.gaussian_process import AgeCurves, GaussianProcess
from carprice.pricing.models.gradient_boosting import ResidualBooster
from carprice.pricing.models.mean_function import MeanFunction
from carprice.pricing.models.monotonic_grid import MonotonicGrid
from carprice.pricing.models.noise_features import NoiseEncoder
from carprice.pricing.models.ridge_basis import build_slope_factors
from carprice.pricing.models.training_index import compute_model_years, compute_sort_keys
from carprice.pricing.parallel import map_in_threads
from carprice.pricing.sparse_entries import compact_indices

COMPARABLE_COUNT = 5
PREDICTION_BATCH_SIZE = 10_000
MIN_DAMAGE_DISCOUNT = np.log(1.2)  # in log price
RARE_UNNAMED_SHARE = 0.01
UNNAMED_STD = 0.4


@dataclass(frozen=True)
class EnsemblePrediction:
    """Predictions in log price at the newest day's price level. Arrays have shape (n_rows,) unless noted."""

    boosted: np.ndarray  # Gaussian process plus LightGBM
    linear: np.ndarray
    contributions: np.ndarray  # (n_rows, n_groups); each row sums to the ridge prediction
    error_features: np.ndarray  # (n_rows, n_features), the input of the calibration's error model
    imputation_variance: np.ndarray  # of the ridge prediction, between the imputations of a row
    extrapolation_distance: np.ndarray
    neighbor_rows: np.ndarray  # (n_rows, COMPARABLE_COUNT) training rows, padded with -1
    similar_count: np.ndarray  # training rows of the same model and a similar year
    model_count: np.ndarray
    make_count: np.ndarray
    transfer_shift: np.ndarray  # set by the caller; the ensemble leaves it at 0

    def shift(self, log_change: np.ndarray) -> "EnsemblePrediction":
        return replace(self, boosted=self.boosted + log_change, linear=self.linear + log_change)

    def take(self, rows: np.ndarray | slice) -> "EnsemblePrediction":
        return EnsemblePrediction(**{field: column[rows] for field, column in vars(self).items()})

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        return cls(**{field: np.concatenate([vars(batch)[field] for batch in batches]) for field in vars(batches[0])})


@dataclass(frozen=True)
class Ensemble:
    """The cross-fitted estimators of one market."""

    imputer: HotDeckImputer
    explainer: Explainer
    grid: MonotonicGrid
    mean_function: MeanFunction
    gaussian_process: GaussianProcess
    booster: ResidualBooster
    loo_errors: np.ndarray  # (n_rows, n_splits), absolute leave-one-out residuals of the Gaussian process
    noise_encoder: NoiseEncoder

    @property
    def encoder(self) -> Encoder:
        return self.imputer.encoder

    @property
    def damaged_count(self) -> int:
        """The number of damaged cars in the training data."""
        return self.encoder.vocabulary.damaged_count

    def predict(
        self,
        encoded: EncodedFeatures,
        holdout: Holdout,
        solved: AgeCurves | None = None,
        tie_breakers: np.ndarray | None = None,
    ) -> EnsemblePrediction:
        """Predict each row without the training rows that `holdout` excludes.

        `solved` holds the training rows' curves from the fit, which saves computing their covariances again.
        Rounding errors depend on the row order. `tie_breakers` (n_rows,) makes it independent of the input order.
        """
        if tie_breakers is None and len(encoded) <= PREDICTION_BATCH_SIZE:
            return self._predict_with_damage_cap(encoded, holdout, solved)
        # So that each batch touches few Gaussian process blocks.
        keys = [encoded.registration_day, encoded.model_index]
        order = np.lexsort(keys if tie_breakers is None else [tie_breakers, *keys])
        batches = np.array_split(order, math.ceil(len(encoded) / PREDICTION_BATCH_SIZE))
        columns: dict[str, np.ndarray] = {}

        def predict_batch(rows: np.ndarray) -> None:
            batch = self._predict_with_damage_cap(encoded.take(rows), holdout.take(rows), solved)
            for name, values in vars(batch).items():
                if name not in columns:  # `setdefault` is atomic, so racing threads share one array
                    columns.setdefault(name, np.empty((len(encoded), *values.shape[1:]), values.dtype))
                columns[name][rows] = values

        map_in_threads(predict_batch, batches)
        return EnsemblePrediction(**columns)

    def predict_redated(
        self,
        prediction: EnsemblePrediction,
        encoded: EncodedFeatures,
        redated: EncodedFeatures,
        holdout: Holdout,
        solved: AgeCurves | None = None,
    ) -> EnsemblePrediction:
        """Return the prediction for `redated`, reusing the `prediction` for `encoded` where the day is the same."""
        redated_rows = np.flatnonzero(redated.day != encoded.day)
        if not len(redated_rows):
            return prediction
        rows = np.arange(len(encoded))
        rows[redated_rows] = len(encoded) + np.arange(len(redated_rows))
        redated_prediction = self.predict(redated.take(redated_rows), holdout.take(redated_rows), solved)
        updated = EnsemblePrediction.concatenate([prediction, redated_prediction]).take(rows)
        return replace(updated, transfer_shift=prediction.transfer_shift)

    def _predict_with_damage_cap(
        self, encoded: EncodedFeatures, holdout: Holdout, solved: AgeCurves | None
    ) -> EnsemblePrediction:
        """Predict each row, with a damaged car at least MIN_DAMAGE_DISCOUNT below the same car without damage."""
        prediction = self._predict_batch(encoded, holdout, solved)
        rows = np.flatnonzero(self.encoder.vocabulary.find_damaged_rows(encoded.categorical))
        if len(rows):
            undamaged_cars = encoded.take(rows).drop_tokens(self.encoder.vocabulary.make_field_mask("condition"))
            undamaged = self._predict_batch(undamaged_cars, holdout.take(rows), solved=None)
            prediction.boosted[rows] = np.minimum(prediction.boosted[rows], undamaged.boosted - MIN_DAMAGE_DISCOUNT)
            prediction.linear[rows] = np.minimum(prediction.linear[rows], undamaged.linear - MIN_DAMAGE_DISCOUNT)
        return prediction

    def _predict_batch(
        self, encoded: EncodedFeatures, holdout: Holdout, solved: AgeCurves | None
    ) -> EnsemblePrediction:
        sequences = AgeSequences.build(self.encoder, encoded, holdout)
        imputed = self.imputer.impute(sequences.encoded, sequences.input_rows, holdout.groups)
        all_boosted, all_linear, curves = self._predict_imputed(encoded, holdout, imputed, sequences.input_rows, solved)

        # Everything but the value itself describes the car at its own age.
        cars = slice(len(encoded))
        row_splits = holdout.splits[sequences.input_rows]
        error_features = self._build_error_features(
            imputed.design, row_splits, curves.neighbor_rows, curves.neighbor_distances, all_boosted, all_linear
        )[cars]
        sample_contributions = self.explainer.compute_contributions(
            imputed.samples, holdout.splits[imputed.sample_cars]
        )
        contributions = imputed.average_samples(sample_contributions)
        lacks_year = np.isnan(encoded.registration_day)
        imputation_variance = imputed.compute_predictive_variance(sample_contributions.sum(axis=1), lacks_year)

        training_index = self.gaussian_process.training_index
        model_count = training_index.count_model(encoded.model_index, holdout.groups) * encoded.is_known_model
        is_rare_unnamed = self._find_rare_unnamed_rows(encoded, model_count)
        years = compute_model_years(encoded.registration_day)
        similar_count = training_index.count_similar(encoded.model_index, years, holdout.groups)
        return EnsemblePrediction(
            boosted=sequences.enforce_monotonicity(all_boosted),
            linear=sequences.enforce_monotonicity(all_linear),
            contributions=self.explainer.center_contributions(
                contributions, np.where(model_count > 0, encoded.model_index, -1)
            ),
            error_features=np.column_stack([error_features, 1 / (1 + model_count)]).astype(np.float32),
            imputation_variance=imputation_variance + is_rare_unnamed * UNNAMED_STD**2,
            extrapolation_distance=self.encoder.compute_extrapolation_distance(encoded),
            neighbor_rows=curves.neighbor_rows[cars, :COMPARABLE_COUNT],
            similar_count=similar_count * encoded.is_known_model,
            model_count=model_count,
            make_count=training_index.count_make(encoded.make_index, holdout.groups),
            transfer_shift=np.zeros(len(encoded)),
        )

    def _find_rare_unnamed_rows(self, encoded: EncodedFeatures, model_count: np.ndarray) -> np.ndarray:
        """Return a mask of the cars without a model, unless the market has enough such cars to calibrate on."""
        vocabulary = self.encoder.vocabulary
        row_count = len(self.gaussian_process.training_index.keys)
        if row_count - vocabulary.named_model_count < RARE_UNNAMED_SHARE * row_count:
            return vocabulary.find_rows_without_model(encoded.categorical)
        has_no_name = encoded.is_known_model & (self.encoder.model_keys[encoded.model_index] == EMPTY_MODEL_KEY)
        return has_no_name & (model_count < RARE_UNNAMED_SHARE * row_count)

    def _predict_imputed(
        self,
        encoded: EncodedFeatures,
        holdout: Holdout,
        imputed: ImputedRows,
        car_rows: np.ndarray,
        solved: AgeCurves | None,
    ) -> tuple[np.ndarray, np.ndarray, AgeCurves]:
        """Return the boosted and ridge values of `imputed`, whose rows are the cars `encoded[car_rows]` at some age.

        The last result is the Gaussian process's. A car's rows that differ only in age and odometer share a surface.
        """
        design = imputed.design
        keys = compute_sort_keys(self.encoder, encoded.model_index[car_rows], imputed.years, design)
        blocks = self.gaussian_process.find_blocks(keys)
        surface_rows, surface_index = self._find_surfaces(design, car_rows, blocks)
        surface_design = design.take(surface_rows) if len(surface_rows) < len(design) else design
        surface_holdout = holdout.take(car_rows[surface_rows])
        model_index = np.where(encoded.is_known_model, encoded.model_index, -1)[car_rows[surface_rows]]
        nodes = self.grid.nodes
        planes = self.mean_function.predict_planes(surface_design, surface_holdout.splits)

        curves = self._reuse_curves(solved, holdout.training_rows[car_rows], design, keys)
        rows = np.flatnonzero(np.isnan(curves.log_values[:, 0]))
        if len(rows):
            surfaces, row_surfaces = compact_indices(surface_index[rows])
            gp_prediction = self.gaussian_process.predict(
                surface_design.take(surfaces) if len(surfaces) < len(surface_rows) else surface_design,
                blocks[surface_rows[surfaces]],
                surface_holdout.take(surfaces),
                nodes,
                needs_neighbors=surface_rows[surfaces] < len(encoded),
            )
            gp_surfaces = planes[surfaces] @ build_slope_factors(nodes).T + gp_prediction.surfaces
            monotonic = self.grid.enforce_monotonicity(gp_surfaces, model_index[surfaces])
            log_values = self.grid.interpolate_odometer(monotonic, design.numeric[rows], row_surfaces)
            curves.log_values[rows] = log_values + gp_prediction.holdout_offsets[row_surfaces]
            curves.neighbor_rows[rows] = gp_prediction.neighbor_rows[row_surfaces]
            curves.neighbor_distances[rows] = gp_prediction.neighbor_distances[row_surfaces]
        gp_log_value = self.grid.interpolate_age(curves.log_values, design.numeric)
        prior_mean = (planes[surface_index] * build_slope_factors(design.numeric)).sum(axis=1)
        corrections = self.booster.predict(design, holdout.splits[car_rows], gp_log_value, prior_mean)

        ridge_surfaces = self.explainer.ridge.predict_surfaces(surface_design, surface_holdout.splits, nodes)
        monotonic = self.grid.enforce_monotonicity(ridge_surfaces, model_index)
        ridge_curves = self.grid.interpolate_odometer(monotonic, design.numeric, surface_index)
        return gp_log_value + corrections, self.grid.interpolate_age(ridge_curves, design.numeric), curves

    def _reuse_curves(
        self, solved: AgeCurves | None, training_rows: np.ndarray, design: DesignMatrix, keys: np.ndarray
    ) -> AgeCurves:
        """Return the `solved` curve of each row that differs from its training row in age alone."""
        if solved is None:
            return AgeCurves.create_empty(len(design), len(self.grid.age_nodes))
        index = self.gaussian_process.training_index
        token_offsets = index.design.categorical.indptr
        is_equal = (
            (training_rows >= 0)
            & (index.keys[training_rows] == keys)
            & (index.design.numeric[training_rows, 1:] == design.numeric[:, 1:]).all(axis=1)
            & (token_offsets[training_rows + 1] - token_offsets[training_rows] == np.diff(design.categorical.indptr))
        )
        curves = solved.take(training_rows)
        curves.log_values[~is_equal] = np.nan
        return curves

    def _find_surfaces(
        self, design: DesignMatrix, car_rows: np.ndarray, blocks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the first row of each surface in ascending order, and each row's index in those."""
        token_weights, numeric_weights = self._fingerprint_weights
        fingerprints = design.categorical @ token_weights + (design.numeric[:, 2:] * numeric_weights).sum(axis=1)
        keys = np.array([fingerprints, blocks, car_rows])
        order = np.lexsort(keys)
        is_first = np.ones(len(order), bool)
        is_first[1:] = (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0)
        first_rows = np.empty_like(order)
        first_rows[order] = order[is_first][is_first.cumsum() - 1]
        surface_rows = np.sort(order[is_first])
        return surface_rows, surface_rows.searchsorted(first_rows)

    @cached_property
    def _fingerprint_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Random weights of the token columns, and of the numeric columns other than age and odometer."""
        rng = np.random.default_rng(0)
        return rng.random(len(self.encoder.vocabulary.counts)), rng.random(len(self.encoder.design_fields) - 2)

    def _build_error_features(
        self,
        design: DesignMatrix,
        splits: np.ndarray,
        neighbor_rows: np.ndarray,
        neighbor_distances: np.ndarray,
        boosted: np.ndarray,
        linear: np.ndarray,
    ) -> np.ndarray:
        """Return the error model's features: noise level, distance and errors of the neighbors, and disagreement."""
        noise_features = self.noise_encoder.transform(design, boosted)
        noise = self.gaussian_process.kernel.compute_noise_variance(noise_features)
        distances = neighbor_distances.clip(max=4)
        loo_errors = self.loo_errors[neighbor_rows, splits[:, None]]
        neighbor_errors = np.where(neighbor_rows >= 0, loo_errors, 1).astype(float).clip(max=1)
        scales = [
            noise,
            noise + distances[:, 0],
            noise + distances[:, :4].mean(axis=1),
            noise + distances[:, -1],
            neighbor_errors.mean(axis=1) + 0.01,
        ]
        return np.column_stack(
            [
                noise_features[:, 1:],
                design.numeric[:, 0].clip(-3, 0) ** 2,
                np.log(scales).T,
                np.log1p(np.abs(boosted - linear) / np.sqrt(noise)),
            ]
        )
