"""Fits one market's model, and values each of its listings out of fold."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from carprice.pricing import seller_markup
from carprice.pricing.calibration import Calibration, blend_predictions, fit_ridge_weight
from carprice.pricing.cross_fitting import (
    TrainingListings,
    assign_folds,
    compute_near_duplicate_keys,
)
from carprice.pricing.errors import InsufficientDataError
from carprice.pricing.features import extra_columns
from carprice.pricing.features.encoder import Encoder
from carprice.pricing.features.extraction import RawFeatures
from carprice.pricing.features.preprocessor import Preprocessor, select_price_kinds
from carprice.pricing.features.target_leakage import find_leaks
from carprice.pricing.features.trim_words import TrimVocabulary
from carprice.pricing.incremental.markups import SellerMarkups
from carprice.pricing.incremental.state import ListingRecords, UpdateState, list_source_kinds
from carprice.pricing.input_frame import (
    DAYS_PER_YEAR,
    get_listing_ids,
    get_numbers,
    get_strings,
    infer_market_currency,
    is_comparable,
    is_own_stock,
    require_columns,
)
from carprice.pricing.input_hashes import hash_descriptions
from carprice.pricing.listing_valuation import value_listings
from carprice.pricing.models.ensemble_fitting import compute_listing_keys, fit_ensemble
from carprice.pricing.models.gaussian_process_fitting import BlockLayout
from carprice.pricing.models.hedonic_baseline import HedonicBaseline, sample_by_month
from carprice.pricing.models.market_transfer import add_transfer_shift, select_adjustments, select_candidate_sources
from carprice.pricing.models.ridge import compute_out_of_fold_residuals
from carprice.pricing.parallel import limit_blas_threads
from carprice.pricing.price_index import PriceIndex
from carprice.pricing.price_model import PriceModel, Valuation
from carprice.pricing.scale_errors import detect_scale_errors
from carprice.pricing.scores import TrainingScores, compute_row_scores, summarize_row_scores
from carprice.pricing.smoothing import MAX_SMOOTHED_DAYS, SmoothedValues, order_stored_rows
from carprice.pricing.training_rows import find_exact_duplicates, get_newest_day, require_min_rows, select_training_rows

MIN_FOLD_COUNT = 3
MALLOC_THRESHOLD_BYTES = 30 << 20
BASELINE_SAMPLE_SIZE = 60_000
LEAKAGE_SAMPLE_SIZE = 10_000
MIN_CONTINUED_SHARE = 0.75  # of the training rows; after a larger change, the previous model is ignored


@dataclass(frozen=True)
class FitResult:
    """A trained model, with the valuation of its input rows and its scores."""

    model: PriceModel
    valuation: Valuation  # of every listing, on `model.as_of`
    out_of_fold_log_values: np.ndarray  # on each price's `seen_at` day; NaN for a listing excluded from training
    scores: TrainingScores

    @property
    def price_index(self) -> pd.DataFrame:
        return self.model.price_index.to_monthly_frame()


def fit_model(
    cars: pd.DataFrame, source_models: Mapping[str, PriceModel] | None = None, previous_model: PriceModel | None = None
) -> FitResult:
    """Fit a model on one market's listings, or raise InsufficientDataError.

    `source_models` maps other markets to their models, for transfer learning where it lowers the out-of-fold error.
    With `previous_model`, the market's model of an earlier night, the kernel optimization continues from its kernel and
    the listings' values are smoothed toward its values. Without it, the result depends only on the other arguments.
    """
    require_columns(cars)
    # Freeing a large allocation raises glibc's mmap and trim thresholds, which saves a small fit a quarter of its time.
    np.empty(MALLOC_THRESHOLD_BYTES, np.uint8)
    with limit_blas_threads():
        return _fit_model(cars, source_models or {}, previous_model)


def _fit_model(
    cars: pd.DataFrame, source_models: Mapping[str, PriceModel], previous_model: PriceModel | None
) -> FitResult:
    # Select the training rows.
    currency = infer_market_currency(cars)
    rows = select_training_rows(cars, currency)
    log_price = np.log(get_numbers(cars, "price").clip(1e-9))
    source = get_strings(cars, "source")
    price_kinds = select_price_kinds(get_strings(cars, "price_kind")[rows])
    trim_vocabulary = TrimVocabulary.fit(cars[["make", "model", "trim", "title"]].iloc[rows])
    preprocessor = Preprocessor(get_newest_day(cars, rows), price_kinds, {}, False, trim_vocabulary, [])
    preprocessor, features = preprocessor.fit_transform(cars, rows)
    with ThreadPoolExecutor(1) as pool:
        pending_hashes = pool.submit(hash_descriptions, cars)
        keep_mask, scale_errors = detect_scale_errors(features.take(rows), log_price[rows], source[rows])
    description_hashes = pending_hashes.result()
    is_scale_error = find_exact_duplicates(cars, rows[~keep_mask])
    rows = rows[keep_mask]
    folds = _assign_training_folds(cars, rows)
    preprocessor = replace(preprocessor, default_day=get_newest_day(cars, rows))

    # Fit the price index, and deflate the prices to the newest day.
    sample = rows[sample_by_month(features.day[rows], BASELINE_SAMPLE_SIZE)]
    first_day = min(features.day[rows].min(), preprocessor.default_day)
    price_index = PriceIndex.create_flat(first_day, preprocessor.default_day)
    baseline, price_index = HedonicBaseline.fit(features.take(sample), log_price[sample], source[sample], price_index)
    target = log_price - price_index.get_log_level(features.day)

    # Add the extra columns that describe the car, and remove the dealers' markups.
    extras_json = get_strings(cars, "extras")
    extra_names = extra_columns.list_column_names(extras_json[rows])
    price_kind = preprocessor.resolve_price_kinds(cars)[rows]
    seller_columns = seller_markup.select_seller_columns(extras_json[rows], extra_names, price_kind)
    car_column_names = [name for name in extra_names if name not in seller_columns]
    features, column_types, leaks = _add_extra_columns(features, extras_json, car_column_names, rows, target, folds)
    index_baseline = baseline
    if column_types:
        index_baseline, price_index = baseline.add_controls(
            features.take(sample), log_price[sample], source[sample], price_index
        )
        target = log_price - price_index.get_log_level(features.day)
    dealer_sources, markups = seller_markup.estimate_markups(
        features.take(rows), target[rows], price_kind, source[rows], seller_columns
    )
    sellers = SellerMarkups.build(list(seller_columns), cars, rows, markups)
    market_target = target.copy()
    market_target[rows] -= markups
    preprocessor = replace(preprocessor, extra_column_types=column_types, dealer_sources=dealer_sources)
    features.categorical["source"] = preprocessor.encode_sources(cars)
    baselines = {market: source_model.baseline for market, source_model in source_models.items()}
    source_baselines = select_candidate_sources(baselines, len(rows))

    # Cross-fit the ensemble.
    encoder = Encoder.fit(features.take(rows))
    encoded = encoder.transform(features)
    if not source_baselines:
        del features  # only transfer needs them again, and only in a small market
    sort_keys = compute_listing_keys(encoder, encoded, encoder.build_design_matrix(encoded))
    rows = rows[np.argsort(sort_keys[rows], kind="stable")]
    training_listings = TrainingListings.build(cars[TrainingListings.COLUMNS].iloc[rows], folds[rows])
    if previous_model and not _can_continue(previous_model, training_listings, currency, price_index.last_day):
        previous_model = None
    previous_ensemble = previous_model.ensemble if previous_model else None
    has_same_prices = previous_model is not None and training_listings.has_same_prices(previous_model.training_listings)
    ensemble, solved = fit_ensemble(
        encoder, encoded.take(rows), market_target[rows], training_listings, previous_ensemble, has_same_prices
    )
    own_rows = np.full(len(cars), -1)
    own_rows[rows] = np.arange(len(rows))
    holdout = training_listings.build_holdout(cars, own_rows, np.ones(len(cars), bool))
    prediction = ensemble.predict(encoded, holdout, solved, tie_breakers=own_rows)

    # Fit the blend, the transfer adjustments and the calibration on the out-of-fold predictions.
    ridge_weight = fit_ridge_weight(prediction.take(rows), market_target[rows])
    adjustments = {}
    if source_baselines:
        local_log_value = blend_predictions(prediction, ridge_weight)[rows]
        adjustments = select_adjustments(source_baselines, features.take(rows), local_log_value, market_target[rows])
        prediction = add_transfer_shift(prediction, adjustments, ensemble, ridge_weight, features, holdout)
    # The markups are part of the market's spread. Shuffled, they cannot widen the interval of the dealer who asks them.
    calibration_target = market_target[rows] + np.random.default_rng(0).permutation(markups)
    calibration = Calibration.fit(prediction.take(rows), calibration_target, ridge_weight)

    model = PriceModel(
        currency,
        preprocessor,
        training_listings,
        price_index,
        ensemble,
        adjustments,
        calibration,
        baseline,
        SmoothedValues.create_empty(),
    )
    model, valuation = value_listings(
        model,
        cars,
        description_hashes,
        encoded,
        holdout,
        prediction,
        solved,
        previous_model,
        has_same_prices=has_same_prices,
    )

    days = encoded.day
    del encoded, solved  # this and the next `del` lower the peak memory
    prediction = prediction.shift(model.smoothed_values.get_lags(get_listing_ids(cars)))
    log_values, quantile_offsets = model.predict_distribution(prediction, days)
    out_of_fold = np.where(own_rows >= 0, log_values, np.nan)
    row_scores = compute_row_scores(log_price - log_values, quantile_offsets, target - prediction.linear)[rows]
    del prediction
    scores: TrainingScores = {
        "listings": len(cars),
        "trained_on": len(rows),
        **summarize_row_scores(row_scores),
        "kept_out": leaks,
        "distrusted": scale_errors,
        "borrowed_from": list(adjustments),
    }
    records = ListingRecords.build(cars, price_index.last_day, sort_keys, is_scale_error)
    update_state = UpdateState(
        records.take(order_stored_rows(get_listing_ids(cars))),
        market_target[rows].astype(np.float32),
        row_scores.astype(np.float16),
        BlockLayout.divide_rows(len(rows)).boundaries,
        sellers,
        index_baseline,
        list_source_kinds(cars, is_comparable(cars, currency) & ~is_own_stock(cars)),
        sorted(source_models),
        scores,
        price_index.last_day,
    )
    return FitResult(replace(model, update_state=update_state), valuation, out_of_fold, scores)


def _can_continue(previous_model: PriceModel, listings: TrainingListings, currency: str, day: float) -> bool:
    """Return whether `previous_model` is recent, and was trained on mostly the same listings."""
    previous_ids = previous_model.training_listings.ids
    shared_count = np.isin(listings.ids, previous_ids).sum()
    return bool(
        previous_model.currency == currency
        and 0 <= day - previous_model.price_index.last_day <= MAX_SMOOTHED_DAYS
        and shared_count >= MIN_CONTINUED_SHARE * max(len(listings.ids), len(previous_ids))
    )


def _assign_training_folds(cars: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Return the fold of each listing, with -1 for those outside `rows`."""
    require_min_rows(len(rows))
    folds = np.full(len(cars), -1, np.int8)
    folds[rows] = assign_folds(compute_near_duplicate_keys(cars)[rows])
    fold_count = len(np.unique(folds[rows]))
    if fold_count < MIN_FOLD_COUNT:
        raise InsufficientDataError(
            f"cross-fitting needs at least {MIN_FOLD_COUNT} non-empty folds, got {fold_count}: "
            "the listings are near-duplicates",
            count=fold_count,
            minimum=MIN_FOLD_COUNT,
        )
    return folds


def _add_extra_columns(
    features: RawFeatures,
    extras_json: np.ndarray,
    names: list[str],
    rows: np.ndarray,
    target: np.ndarray,
    folds: np.ndarray,
) -> tuple[RawFeatures, dict[str, str], dict[str, str]]:
    """Return the features with the usable extra columns, those columns' types, and the reason for each exclusion."""
    column_types = extra_columns.infer_column_types(extras_json[rows], names)
    if not column_types:
        return features, {}, {}
    columns = extra_columns.parse_columns(extras_json, column_types)
    # Sample the rows that have each column, so that a column of a small source is tested too.
    present_rows = [rows[columns[name][rows] != ""][: LEAKAGE_SAMPLE_SIZE // 10] for name in column_types]
    sample = rows[np.isin(rows, np.concatenate([rows[:LEAKAGE_SAMPLE_SIZE], *present_rows]))]
    residuals = compute_out_of_fold_residuals(features.take(sample), target[sample], folds[sample])
    sample_columns = {name: column[sample] for name, column in columns.items()}
    age_years = features.day // DAYS_PER_YEAR - features.registration_day // DAYS_PER_YEAR
    divisors = [age_years, *(features.numeric[field] for field in ("odometer_km", "power_kw", "engine_cc"))]
    leaks = find_leaks(sample_columns, column_types, target[sample], residuals, [column[sample] for column in divisors])
    column_types = {name: column_type for name, column_type in column_types.items() if name not in leaks}
    return features.add_extra_columns(columns, column_types), column_types, leaks
