"""Data loading, cross-validation and table output for the studies. All methods get carprice's cleaned columns."""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator

from benchmarks.harness import create_parser
from carprice import pricing
from carprice.config.import_options import ImportOptions
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.readers import read_file
from carprice.pricing.evaluation.cross_validation import predict_with_quantiles, select_priced_cars
from carprice.pricing.evaluation.metrics import compute_metrics
from carprice.pricing.input_frame import add_missing_columns

METRIC_FORMATS = {"r2": "{:.3f}", "mae": "{:,.0f}", "rmse": "{:,.0f}", "mape": "{:.1%}", "error": "{:.3f}"}

# Takes the indices of the training rows and of the test rows, and returns the test rows' predictions.
Predictor = Callable[[np.ndarray, np.ndarray], np.ndarray]


def parse_arguments(description: str, *file_names: str) -> argparse.Namespace:
    """Parse the command line, and exit unless the data directory contains all of `file_names`."""
    parser = create_parser(description)
    data_help = f"the directory that contains {' and '.join(file_names)}; see docs/benchmarks.md for the sources"
    parser.add_argument("--data", type=Path, required=True, metavar="DIRECTORY", help=data_help)
    parser.add_argument("--rows", type=int, help="sample this many rows of each file, for a quick run")
    arguments = parser.parse_args()
    for file_name in file_names:
        if not (arguments.data / file_name).is_file():
            parser.error(f"--data {arguments.data} must contain {file_name}; see docs/benchmarks.md for its source")
    return arguments


def read_cars(arguments: argparse.Namespace, file_name: str, market: str) -> pd.DataFrame:
    """Return the file's priced rows, including duplicates. `is_duplicate` marks an exact repeat of an earlier row."""
    cleaner = Cleaner(ImportOptions(market=market), file_name=file_name)
    batches = [cleaner.clean(records).cars for records in read_file(arguments.data / file_name)]
    cars = add_missing_columns(pa.concat_tables(batches).to_pandas())
    cars["is_duplicate"] = cars.duplicated(["source", "source_id", "url", "cells_hash"])
    if arguments.rows and arguments.rows < len(cars):
        cars = cars.sample(arguments.rows, random_state=0)
    return select_priced_cars(cars)


def drop_duplicate_rows(cars: pd.DataFrame) -> pd.DataFrame:
    return cars[~cars["is_duplicate"]].reset_index(drop=True)


def build_carprice_predictor(
    cars: pd.DataFrame, source_models: Mapping[str, pricing.PriceModel] | None = None
) -> Predictor:
    """Return a predictor that fits carprice's model. An abstention is scored at the median training price."""

    def fit_and_predict(train_indices: np.ndarray, test_indices: np.ndarray) -> np.ndarray:
        train_cars = cars.iloc[train_indices].reset_index(drop=True)
        model = pricing.fit_model(train_cars, source_models).model
        values = predict_with_quantiles(model, cars.iloc[test_indices])["value"]
        return values.fillna(train_cars["price"].median()).to_numpy()

    return fit_and_predict


def build_baseline_predictor(estimator: BaseEstimator, features: pd.DataFrame, target: pd.Series) -> Predictor:
    """Return a predictor that fits the scikit-learn `estimator`."""

    def fit_and_predict(train_indices: np.ndarray, test_indices: np.ndarray) -> np.ndarray:
        estimator.fit(features.iloc[train_indices], target.iloc[train_indices])
        return estimator.predict(features.iloc[test_indices])

    return fit_and_predict


def predict_out_of_fold(predictor: Predictor, folds: np.ndarray) -> np.ndarray:
    """Return each row's prediction by a fit on the other folds. `folds` and the result have shape (n_rows,)."""
    predictions = np.zeros(len(folds))
    for fold in np.unique(folds):
        predictions[folds == fold] = predictor(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
    return predictions


def format_metrics(prices: pd.Series, predictions: np.ndarray, *metric_names: str) -> list[str]:
    """Return one table cell for each of `metric_names`. Both arrays have shape (n_rows,)."""
    metrics = compute_metrics(pd.DataFrame({"price": prices, "value": predictions}))
    return [METRIC_FORMATS[name].format(metrics[name]) for name in metric_names]


def print_header(title: str, *columns: str) -> None:
    """Print `title` and the header of a Markdown table."""
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
