"""Compares the baselines with carprice on the same folds."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from carprice.pricing.evaluation.baselines import BASELINES, build_baseline_pipeline
from carprice.pricing.evaluation.cross_validation import EvaluationSample, predict_with_quantiles
from carprice.pricing.evaluation.metrics import bootstrap_metrics, compute_metrics
from carprice.pricing.price_model import PriceModel

CARPRICE_METHOD = "carprice"
TRAINING_SCORE_SAMPLE_SIZE = 2_000
MAX_BASELINE_TRAINING_ROWS = 100_000  # beyond that, forests and networks take hours

Predictor = Callable[[pd.Index], np.ndarray]


@dataclass(frozen=True)
class FoldResult:
    """The predictions of one method on one fold."""

    test_predictions: pd.DataFrame
    train_predictions: pd.DataFrame
    train_row_count: int
    fit_seconds: float


def score_fold(
    sample: EvaluationSample, fold: int, train_index: pd.Index, predict: Predictor, seconds: float
) -> FoldResult:
    cars = pd.DataFrame({"price": sample.cars["price"], "group": sample.groups})
    test = cars[sample.folds == fold]
    train = cars.loc[train_index]
    median_price = train["price"].median()
    train = train.sample(min(len(train), TRAINING_SCORE_SAMPLE_SIZE), random_state=0)
    # Score an abstention at the median price, so that abstaining is no advantage.
    test, train = (
        subset.assign(value=predict(subset.index)).fillna({"value": median_price}) for subset in (test, train)
    )
    return FoldResult(test, train, len(train_index), seconds)


def score_carprice_fold(sample: EvaluationSample, fold: int, model: PriceModel, seconds: float) -> FoldResult:
    def predict(rows: pd.Index) -> np.ndarray:
        return predict_with_quantiles(model, sample.cars.loc[rows])["value"].to_numpy()

    return score_fold(sample, fold, sample.cars.index[sample.folds != fold], predict, seconds)


def score_baseline_fold(name: str, sample: EvaluationSample, table: pd.DataFrame, fold: int) -> FoldResult:
    price = sample.cars["price"][sample.folds != fold]
    started = time.perf_counter()
    price = price.sample(min(len(price), MAX_BASELINE_TRAINING_ROWS), random_state=0)
    # Untuned baselines warn about convergence and sample size. Their scores show the effect.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fitted = build_baseline_pipeline(name).fit(table.loc[price.index], price)
    seconds = time.perf_counter() - started

    def predict(rows: pd.Index) -> np.ndarray:
        # One extreme extrapolation would otherwise dominate a linear model's RMSE.
        with np.errstate(over="ignore"):
            return fitted.predict(table.loc[rows]).clip(price.min(), price.max())

    return score_fold(sample, fold, price.index, predict, seconds)


def compare_methods(
    sample: EvaluationSample,
    table: pd.DataFrame,
    carprice_results: dict[int, FoldResult],
    report_progress: Callable[[str], None],
) -> pd.DataFrame:
    """Return one row per installed method, lowest error first. `carprice_results` selects the folds."""
    results = {CARPRICE_METHOD: list(carprice_results.values())}
    for name in [name for name, method in BASELINES.items() if method.is_installed]:
        report_progress(name)
        results[name] = list(map(partial(score_baseline_fold, name, sample, table), carprice_results))
    carprice_predictions = pd.concat(result.test_predictions for result in results[CARPRICE_METHOD])
    carprice_errors = bootstrap_metrics(carprice_predictions)["error"]
    rows = {name: _summarize_method(method_results, carprice_errors) for name, method_results in results.items()}
    return pd.DataFrame(rows).T.sort_values("error")


def _summarize_method(results: list[FoldResult], carprice_errors: pd.Series) -> pd.Series:
    test = pd.concat(result.test_predictions for result in results)
    ratio = bootstrap_metrics(test)["error"] / carprice_errors
    comparison_metrics = {
        "ratio_low": ratio.quantile(0.025),
        "ratio_high": ratio.quantile(0.975),
        "training_r2": compute_metrics(pd.concat([result.train_predictions for result in results], ignore_index=True))[
            "r2"
        ],
        "learned_from": np.mean([result.train_row_count for result in results]),
        "seconds": np.mean([result.fit_seconds for result in results]),
    }
    return pd.concat([compute_metrics(test), pd.Series(comparison_metrics)])
