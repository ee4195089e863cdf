"""Runs the evaluation of one market's model."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from carprice.pricing.errors import InsufficientDataError
from carprice.pricing.evaluation import comparison, metrics, segments
from carprice.pricing.evaluation.baselines import BASELINES
from carprice.pricing.evaluation.cross_validation import EvaluationSample, select_priced_cars
from carprice.pricing.evaluation.feature_importance import rank_features
from carprice.pricing.evaluation.feature_table import build_feature_table, compute_correlations
from carprice.pricing.evaluation.residual_backtest import ResidualBacktest, backtest_residual_values
from carprice.pricing.evaluation.splits import build_holdout_scenarios
from carprice.pricing.input_frame import get_listing_ids, get_numbers, get_strings, require_columns
from carprice.pricing.price_model import PriceModel
from carprice.pricing.scores import TrainingScores
from carprice.pricing.training import FitResult
from carprice.pricing.training_rows import MIN_TRAINING_ROWS

MIN_PRICE_COUNT = MIN_TRAINING_ROWS * 3 // 2  # so that a model can be fitted without any one fold
LARGEST_ERROR_COUNT = 8

ProgressCallback = Callable[[str], None]


@dataclass(frozen=True)
class EvaluationReport:
    currency: str
    prices: pd.Series  # every comparable price
    fold_count: int
    scored_fold_count: int
    predictions: pd.DataFrame  # the held-out cars that the model valued
    abstention_count: int
    feature_count: int
    scores: pd.DataFrame
    scores_without_suspects: pd.Series
    suspects_share: float  # of the squared error
    bias: float
    percentiles: pd.DataFrame
    calibration: pd.DataFrame
    breakdowns: dict[str, pd.DataFrame]
    largest_errors: pd.DataFrame
    holdout_scenarios: pd.DataFrame
    residual_backtest: ResidualBacktest
    correlations: pd.DataFrame
    feature_importance: pd.DataFrame
    training_scores: TrainingScores  # of the first fold's fit
    comparison: pd.DataFrame | None
    not_installed: list[str]


def evaluate_model(
    cars: pd.DataFrame,
    source_models: Mapping[str, PriceModel] | None = None,
    *,
    compare: bool = False,
    report_progress: ProgressCallback = lambda step: None,
) -> EvaluationReport:
    """Cross-validate a model on `cars`, or raise InsufficientDataError. `compare` also scores the baselines."""
    require_columns(cars)
    cars = select_priced_cars(cars)
    if len(cars) < MIN_PRICE_COUNT:
        raise InsufficientDataError(
            f"too few prices to cross-validate: expected at least {MIN_PRICE_COUNT}, got {len(cars)}",
            count=len(cars),
            minimum=MIN_PRICE_COUNT,
        )
    sample = EvaluationSample.from_cars(cars, source_models or {})
    all_predictions, first_fit, carprice_results = _cross_validate(sample, compare, report_progress)
    predictions = all_predictions.dropna(subset="value")
    if predictions.empty:
        raise InsufficientDataError("the model abstained on every held-out car")

    report_progress("ranking the features")
    table = build_feature_table(cars, first_fit.model.preprocessor.extra_column_types)
    # Use one row per duplicate group: among duplicates, even the color would predict the price.
    distinct = np.unique(sample.groups, return_index=True)[1]
    ranking = rank_features(first_fit.model, cars[sample.folds == 0], table.iloc[distinct], cars["price"])
    return EvaluationReport(
        currency=first_fit.model.currency,
        prices=cars["price"],
        fold_count=sample.folds.max() + 1,
        scored_fold_count=len(sample.select_scored_folds()),
        predictions=predictions,
        abstention_count=len(all_predictions) - len(predictions),
        feature_count=table.shape[1],
        scores=metrics.compute_metric_intervals(predictions, table.shape[1]),
        scores_without_suspects=metrics.compute_metrics(predictions[~predictions["suspect"]], table.shape[1]),
        suspects_share=metrics.compute_suspect_error_share(predictions),
        bias=metrics.summarize_predictions(predictions)["bias"],
        percentiles=metrics.compute_error_percentiles(predictions),
        calibration=metrics.compute_quantile_calibration(predictions),
        breakdowns=_compute_breakdowns(predictions, cars.loc[predictions.index]),
        largest_errors=_find_largest_errors(predictions, cars),
        holdout_scenarios=pd.DataFrame(_run_holdout_scenarios(sample, predictions, report_progress)).set_index("name"),
        residual_backtest=backtest_residual_values(cars, report_progress),
        correlations=compute_correlations(table, cars["price"]),
        feature_importance=ranking,
        training_scores=first_fit.scores,
        comparison=comparison.compare_methods(sample, table, carprice_results, report_progress) if compare else None,
        not_installed=[name for name, method in BASELINES.items() if not method.is_installed],
    )


def _cross_validate(
    sample: EvaluationSample, compare: bool, report_progress: ProgressCallback
) -> tuple[pd.DataFrame, FitResult, dict[int, comparison.FoldResult]]:
    """Return the held-out predictions, the first fold's fit, and each fold's result if `compare` is set."""
    folds = sample.select_scored_folds()
    predictions = []
    fold_results = {}
    for fold in folds:
        report_progress(f"fold {fold + 1} of {len(folds)}")
        test = sample.folds == fold
        started = time.perf_counter()
        try:
            fitted = sample.fit_without(test)
        except InsufficientDataError:
            raise InsufficientDataError(
                "too few distinct cars are left once a fold and its duplicates are held out"
            ) from None
        if compare:
            fit_seconds = time.perf_counter() - started
            fold_results[fold] = comparison.score_carprice_fold(sample, fold, fitted.model, fit_seconds)
        predictions.append(sample.predict_test_rows(fitted.model, test))
        if fold == 0:
            first_fit = fitted
    return pd.concat(predictions), first_fit, fold_results


def _compute_breakdowns(predictions: pd.DataFrame, cars: pd.DataFrame) -> dict[str, pd.DataFrame]:
    segmentations = {
        "make": segments.segment_by_make(cars),
        "price band": segments.segment_by_price_band(predictions["value"]),
        "age": segments.segment_by_age(cars),
    }
    return {
        name: metrics.summarize_by_segment(predictions, segmentation) for name, segmentation in segmentations.items()
    }


def _find_largest_errors(predictions: pd.DataFrame, cars: pd.DataFrame) -> pd.DataFrame:
    rows = np.log(predictions["value"] / predictions["price"]).abs().nlargest(LARGEST_ERROR_COUNT).index
    worst = cars.loc[rows]
    full_names = map(" ".join, zip(*(get_strings(worst, field) for field in ("make", "model", "trim")), strict=True))
    names = [title or name.strip() for title, name in zip(get_strings(worst, "title"), full_names, strict=True)]
    features = {field: get_numbers(worst, field) for field in ("year", "odometer_km")}
    return predictions.loc[rows, ["price", "value"]].assign(name=names, listing_id=get_listing_ids(worst), **features)


def _run_holdout_scenarios(
    sample: EvaluationSample, cross_validated: pd.DataFrame, report_progress: ProgressCallback
) -> Iterator[dict[str, Any]]:
    """Yield each scenario's metrics, with the error of the same cars in `cross_validated` as a reference."""
    withheld = np.zeros(0, bool)
    model = None
    for scenario in build_holdout_scenarios(sample.cars):
        row: dict[str, Any] = {"name": scenario.name, "about": scenario.description, "cars": 0}
        if scenario.is_possible:
            report_progress(scenario.name.lower())
            try:
                if model is None or not np.array_equal(scenario.withheld_mask, withheld):
                    withheld = scenario.withheld_mask
                    model = sample.fit_without(scenario.withheld_mask).model
            except InsufficientDataError:
                row["about"] = "Too few prices would be left to learn from."
            else:
                predictions = sample.predict_test_rows(model, scenario.test_mask)
                same_cars = cross_validated[cross_validated.index.isin(predictions.dropna(subset="value").index)]
                row |= metrics.summarize_predictions(predictions) | {
                    "usual_error": metrics.compute_metrics(same_cars)["error"]
                }
        yield row
