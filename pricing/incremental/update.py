"""Updates one market's model with tonight's listings, and values those whose value may have moved."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from carprice.pricing.cross_fitting import (
    TrainingListings,
    assign_folds,
    compute_near_duplicate_keys,
    select_out_of_fold,
)
from carprice.pricing.errors import FullFitRequiredError, InsufficientDataError
from carprice.pricing.features.encoder import DesignMatrix, EncodedFeatures
from carprice.pricing.features.extraction import RawFeatures
from carprice.pricing.features.trim_words import TrimVocabulary
from carprice.pricing.incremental import fallback
from carprice.pricing.incremental.block_selection import BlockSelection, compute_urgencies, find_positions
from carprice.pricing.incremental.changes import ListingChanges
from carprice.pricing.incremental.ensemble_update import count_tokens, update_ensemble
from carprice.pricing.incremental.market_level import update_price_index
from carprice.pricing.incremental.row_splice import RowSplice, fits_replaced_range
from carprice.pricing.incremental.state import ListingRecords, UpdateState, find_expired_prices
from carprice.pricing.incremental.vocabulary_extension import convert_sort_keys, extend_vocabulary
from carprice.pricing.input_frame import get_listing_ids, get_numbers, get_strings, require_columns
from carprice.pricing.listing_valuation import value_listings
from carprice.pricing.models.ensemble_fitting import compute_listing_keys
from carprice.pricing.models.gaussian_process import AgeCurves
from carprice.pricing.models.gaussian_process_fitting import BlockLayout
from carprice.pricing.models.market_transfer import add_transfer_shift
from carprice.pricing.models.training_index import MODEL_STRIDE, TrainingIndex
from carprice.pricing.parallel import limit_blas_threads
from carprice.pricing.price_model import PriceModel, Valuation
from carprice.pricing.scores import LINEAR_RESIDUAL_COLUMN, TrainingScores, compute_row_scores, summarize_row_scores
from carprice.pricing.smoothing import order_stored_rows
from carprice.pricing.training_rows import drop_exact_duplicates, get_newest_day

MIN_CORRECTION = np.log(1.25)  # a larger change of a price corrects an error, which must not count for another night
MAX_CARRIED_LAG = 0.01
MAX_SHIFT = 1  # in log price


@dataclass(frozen=True)
class UpdateResult:
    """An updated model. The listings outside `valued_rows` are carried: their log values change by `log_drift`."""

    model: PriceModel
    valued_rows: np.ndarray  # ascending
    valuation: Valuation  # of `valued_rows`, on `model.as_of`
    log_drift: float
    scores: TrainingScores

    @property
    def price_index(self) -> pd.DataFrame:
        return self.model.price_index.to_monthly_frame()


def update_model(cars: pd.DataFrame, previous_model: PriceModel, source_markets: Collection[str] = ()) -> UpdateResult:
    """Update `previous_model` with all of its market's listings `cars`, or raise FullFitRequiredError.

    `source_markets` names the markets that a full fit could borrow from.
    """
    require_columns(cars)
    state = previous_model.update_state
    if state is None:
        raise FullFitRequiredError("the model is of an earlier format")
    fallback.check_model(previous_model, state, cars, source_markets)
    changes = ListingChanges.detect(cars, previous_model, state.listings)
    fallback.check_changed_share(state, changes)
    try:
        day = get_newest_day(cars, np.flatnonzero(changes.is_trainable))
    except InsufficientDataError as error:
        raise FullFitRequiredError(str(error)) from error
    fallback.check_day(previous_model, state, day)
    with limit_blas_threads():
        return _Update(cars, previous_model, state, changes, day).run()


class _Update:
    """The steps of one update. Each replaces parts of `model`, `state` and `records`."""

    def __init__(
        self, cars: pd.DataFrame, model: PriceModel, state: UpdateState, changes: ListingChanges, day: float
    ) -> None:
        self.cars = cars
        self.previous_model = model
        self.model = replace(model, preprocessor=replace(model.preprocessor, default_day=day))
        self.state = state
        self.changes = changes
        self.day = day
        self.log_price = np.log(get_numbers(cars, "price").clip(1e-9))
        self.previous_records = state.listings.take(changes.previous_rows)
        self.records = ListingRecords.build(
            cars,
            day,
            self.previous_records.sort_keys.copy(),
            self.previous_records.is_scale_error & ~changes.is_changed,
        )
        is_pending = changes.is_trainable & (changes.previous_rows >= 0)
        self.records.pending_shifts[is_pending] = self.previous_records.pending_shifts[is_pending]

    def run(self) -> UpdateResult:
        changes = self.changes
        is_required = self._assess_changes()
        price_index, log_drift = update_price_index(
            self.previous_model, self.state, self.cars, np.flatnonzero(changes.is_trainable), self.day
        )
        self.model = replace(self.model, price_index=price_index)

        process = self.model.ensemble.gaussian_process
        keys = process.training_index.keys
        positions = find_positions(keys, self.records.sort_keys, changes.training_rows)
        required_rows = np.r_[changes.removed_training_rows, positions[is_required], changes.training_rows[is_required]]
        selection = BlockSelection.select(
            process.block_spans,
            required_rows[required_rows >= 0],
            compute_urgencies(process.training_index, self.records.sort_keys, positions, self.records.pending_shifts),
            self.state.rotation_start,
        )
        is_replaceable = selection.is_replaceable
        has_kept_row = (changes.training_rows >= 0) & ~is_replaceable[changes.training_rows]
        is_candidate = changes.is_trainable & is_replaceable[positions] & ~has_kept_row
        is_in_solved_block = np.repeat(selection.is_solved, np.diff(self.state.block_boundaries))[positions]
        valued_rows = np.flatnonzero(
            changes.is_changed
            | is_in_solved_block
            | (self.previous_records.is_price_expired != find_expired_prices(self.cars, self.day))
            | (np.abs(self.previous_model.smoothed_values.lags[changes.previous_rows]) > MAX_CARRIED_LAG)
        )

        valued_cars = self.cars.iloc[valued_rows]
        candidates = drop_exact_duplicates(valued_cars, np.flatnonzero(is_candidate[valued_rows]))
        features, encoded = self._encode_listings(valued_rows, valued_cars, candidates)
        solved = self._learn_prices(valued_rows[candidates], encoded.take(candidates), positions, selection)
        self.records.pending_shifts[is_candidate] = 0
        return self._value_listings(valued_rows, valued_cars, features, encoded, solved, log_drift)

    def _assess_changes(self) -> np.ndarray:
        """Check the changed listings against the ridge regression, and record their keys, shifts and markups.

        Return a mask (n_listings,) of those that must be learned tonight: corrections, and cars of a new model.
        """
        changes = self.changes
        is_required = np.zeros(len(self.cars), bool)
        rows = np.flatnonzero(changes.is_changed)
        if not len(rows):
            return is_required
        cars = self.cars.iloc[rows]
        model = self.model
        encoder = model.ensemble.encoder
        features = model.preprocessor.transform(cars)
        encoded = encoder.transform(features)
        design = encoder.build_design_matrix(encoded)
        # An unseen model sorts before every row of the next one.
        unseen_model_keys = np.searchsorted(encoder.model_keys, features.model_key) * MODEL_STRIDE
        keys = np.where(encoded.is_known_model, compute_listing_keys(encoder, encoded, design), unseen_model_keys)
        self.records.sort_keys[rows] = keys

        splits = self.previous_model.training_listings.select_holdout(cars).splits
        linear = select_out_of_fold(model.ensemble.explainer.ridge.predict(design), splits)
        residuals = self.log_price[rows] - model.price_index.get_log_level(encoded.day) - linear
        is_trainable = changes.is_trainable[rows]
        is_checked = is_trainable & encoded.is_known_model
        source = get_strings(cars, "source")
        fallback.check_scale(source[is_trainable], encoded.day[is_trainable], residuals[is_trainable])
        fallback.check_extrapolation(self.state, encoder.compute_extrapolation_distance(encoded)[is_trainable])
        fallback.check_residuals(pd.Series(residuals, source)[is_checked], self._get_usual_residuals())

        previous_prices = self.previous_records.prices[rows]
        is_new = (changes.previous_rows[rows] < 0) | ~(previous_prices > 0)
        is_new |= self.previous_records.is_scale_error[rows]
        price_changes = self.log_price[rows] - np.log(previous_prices.clip(1e-9))
        shifts = np.where(is_new, residuals - self.state.sellers.get_markups(cars), price_changes)
        shifts = np.where(is_trainable, shifts.clip(-MAX_SHIFT, MAX_SHIFT), 0)
        self.records.pending_shifts[rows] += shifts
        sellers = self.state.sellers.update(
            cars[is_checked], shifts[is_checked], is_new[is_checked], model.preprocessor.dealer_sources
        )
        self.state = replace(self.state, sellers=sellers)

        index = model.ensemble.gaussian_process.training_index
        is_other_model_year = index.compute_cells(keys) != index.compute_cells(self.previous_records.sort_keys[rows])
        training_rows = changes.training_rows[rows]
        # A corrected odometer or condition changes the residual as a corrected price does.
        residual_changes = residuals - self.state.row_scores[training_rows, LINEAR_RESIDUAL_COLUMN]
        corrections = np.where(changes.is_redescribed[rows], residual_changes, shifts)
        is_corrected = (training_rows >= 0) & ((np.abs(corrections) > MIN_CORRECTION) | is_other_model_year)
        is_required[rows] = is_trainable & (is_corrected | ~encoded.is_known_model)
        return is_required

    def _get_usual_residuals(self) -> pd.Series:
        """Return the ridge regression's out-of-fold residuals of the training rows, indexed by source."""
        rows = np.flatnonzero(self.changes.training_rows >= 0)
        residuals = self.state.row_scores[self.changes.training_rows[rows], LINEAR_RESIDUAL_COLUMN].astype(float)
        return pd.Series(residuals, self.cars["source"].iloc[rows].fillna(""))

    def _encode_listings(
        self, rows: np.ndarray, cars: pd.DataFrame, candidates: np.ndarray
    ) -> tuple[RawFeatures, EncodedFeatures]:
        """Return the features of `cars`, which are the listings `rows`, after learning the tokens of `candidates`."""
        preprocessor = self.model.preprocessor
        words = [*preprocessor.trim_vocabulary.words, *TrimVocabulary.fit(cars.iloc[candidates]).words]
        preprocessor = replace(
            preprocessor, trim_vocabulary=replace(preprocessor.trim_vocabulary, words=list(dict.fromkeys(words)))
        )
        features = preprocessor.transform(cars)
        old_encoder = self.model.ensemble.encoder
        ensemble = extend_vocabulary(self.model.ensemble, features.take(candidates))
        self.model = replace(self.model, preprocessor=preprocessor, ensemble=ensemble)
        encoder = ensemble.encoder
        encoded = encoder.transform(features)
        sort_keys = convert_sort_keys(self.records.sort_keys, old_encoder, encoder)
        sort_keys[rows] = compute_listing_keys(encoder, encoded, encoder.build_design_matrix(encoded))
        self.records = replace(self.records, sort_keys=sort_keys)
        return features, encoded

    def _learn_prices(
        self, rows: np.ndarray, encoded: EncodedFeatures, positions: np.ndarray, selection: BlockSelection
    ) -> AgeCurves:
        """Replace the replaceable training rows by the listings `rows`, whose features are `encoded`."""
        ensemble = self.model.ensemble
        old_index = ensemble.gaussian_process.training_index
        sort_keys = self.records.sort_keys
        # An imputed odometer changes with the day, so a key can leave its range. That listing waits for its new block.
        fits = fits_replaced_range(old_index.keys, selection.is_replaceable, sort_keys[rows], positions[rows])
        rows = rows[fits]
        encoded = encoded.take(np.flatnonzero(fits))
        cars = self.cars.iloc[rows]
        splice = RowSplice.build(old_index.keys, selection.is_replaceable, sort_keys[rows], positions[rows])

        old_listings = self.model.training_listings
        inserted = _group_duplicates(old_listings, cars, self.changes.training_rows[rows])
        listings = TrainingListings(
            *(splice.merge(getattr(old_listings, field), values) for field, values in vars(inserted).items())
        )
        design = ensemble.encoder.build_design_matrix(encoded)
        index = TrainingIndex(
            splice.merge_designs(old_index.design, design),
            splice.merge(old_index.keys, sort_keys[rows]),
            splice.merge(old_index.make_indices, encoded.make_index),
            listings.folds,
            listings.groups,
            old_index.year_band_length,
        )
        levels = self.model.price_index.get_log_level(encoded.day)
        targets = splice.merge(self.state.targets, self.log_price[rows] - levels - self.state.sellers.get_markups(cars))
        old_layout = BlockLayout(self.state.block_boundaries, ensemble.gaussian_process.block_spans)
        layout, old_blocks = splice.update_layout(old_layout, selection.is_solved)
        changed_token_counts = self._count_changed_tokens(rows, design, old_index.design)
        ensemble, solved = update_ensemble(ensemble, index, splice, layout, old_blocks, targets, changed_token_counts)

        self.model = replace(self.model, training_listings=listings, ensemble=ensemble)
        self.state = replace(
            self.state,
            targets=targets,
            row_scores=splice.merge(self.state.row_scores),
            block_boundaries=layout.boundaries,
            changed_count=self.state.changed_count + self.changes.changed_price_count,
            rotation_start=selection.next_rotation_start,
        )
        return solved

    def _count_changed_tokens(self, rows: np.ndarray, design: DesignMatrix, old_design: DesignMatrix) -> np.ndarray:
        """Count the tokens of the added, changed and removed prices. `design` is that of the listings `rows`."""
        is_changed = self.changes.is_changed[rows] | (self.records.pending_shifts[rows] != 0)
        old_rows = self.changes.training_rows[rows[self.changes.is_redescribed[rows]]]
        old_rows = np.r_[self.changes.removed_training_rows, old_rows[old_rows >= 0]]
        return count_tokens(design.take(np.flatnonzero(is_changed))) + count_tokens(old_design.take(old_rows))

    def _value_listings(
        self,
        rows: np.ndarray,
        cars: pd.DataFrame,
        features: RawFeatures,
        encoded: EncodedFeatures,
        solved: AgeCurves,
        log_drift: float,
    ) -> UpdateResult:
        """Value `cars`, which are the listings `rows`, and carry the others."""
        model = self.model
        changes = self.changes
        holdout = model.training_listings.select_holdout(cars)
        prediction = model.ensemble.predict(encoded, holdout, solved)
        prediction = add_transfer_shift(
            prediction, model.transfer_adjustments, model.ensemble, model.calibration.ridge_weight, features, holdout
        )
        model, valuation = value_listings(
            model,
            cars,
            changes.description_hashes[rows],
            encoded,
            holdout,
            prediction,
            solved,
            self.previous_model,
            has_same_prices=not changes.changed_price_count,
        )

        training_rows = model.training_listings.find_rows(cars)
        scored = np.flatnonzero(training_rows >= 0)
        log_value, quantile_offsets = model.predict_distribution(prediction.take(scored), encoded.day[scored])
        log_price = self.log_price[rows[scored]]
        linear = prediction.linear[scored] + model.price_index.get_log_level(encoded.day[scored])
        row_scores = self.state.row_scores
        row_scores[training_rows[scored]] = compute_row_scores(
            log_price - log_value, quantile_offsets, log_price - linear
        )
        scores: TrainingScores = {
            **self.state.scores,
            **summarize_row_scores(row_scores),
            "listings": len(self.cars),
            "trained_on": len(row_scores),
        }

        carried_rows = np.delete(changes.previous_rows, rows)
        model = replace(
            model,
            smoothed_values=model.smoothed_values.add_carried(
                self.previous_model.smoothed_values.take(carried_rows), log_drift
            ),
            update_state=replace(
                self.state, listings=self.records.take(order_stored_rows(get_listing_ids(self.cars))), scores=scores
            ),
        )
        return UpdateResult(model, rows, valuation, log_drift, scores)


def _group_duplicates(old: TrainingListings, cars: pd.DataFrame, old_rows: np.ndarray) -> TrainingListings:
    """Return `cars` as training listings, each in the fold and group of its row in `old_rows` or of a duplicate.

    The kept estimators left a price out by its fold, so a listing must stay in that fold.
    """
    keys = compute_near_duplicate_keys(cars)
    listings = TrainingListings.build(cars, assign_folds(keys))
    matches = np.where(old.near_duplicate_keys[old_rows] == keys, old_rows, -1)
    unmatched = np.flatnonzero(matches < 0)
    matches[unmatched] = old.find_duplicate_rows(cars.iloc[unmatched])
    is_matched = matches >= 0
    fold_rows = np.where(is_matched, matches, old_rows)
    return replace(
        listings,
        folds=np.where(fold_rows >= 0, old.folds[fold_rows], listings.folds),
        groups=np.where(is_matched, old.groups[matches], listings.groups + old.groups.max() + 1),
        variant_hashes=np.where(is_matched, old.variant_hashes[matches], listings.variant_hashes),
    )
