"""Study A: regressors on CarDekho listings, with and without duplicate rows, and five imputation methods."""

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.studies.common import (
    Predictor,
    build_baseline_predictor,
    build_carprice_predictor,
    drop_duplicate_rows,
    format_metrics,
    parse_arguments,
    predict_out_of_fold,
    print_header,
    print_row,
    read_cars,
)
from benchmarks.studies.networks import NetworkRegressor
from carprice.pricing.evaluation.baselines import BASELINES, ENCODINGS, build_baseline_pipeline, build_pipeline
from carprice.pricing.evaluation.cross_validation import EvaluationSample
from carprice.pricing.evaluation.feature_table import build_feature_table

FILE_NAME = "in_cardekho_v3.csv"
TEST_SHARE = 0.12
STUDY_SEED = 42
EXTRA_SPLIT_COUNT = 6
NETWORKS = {
    "Network 16-8-4": NetworkRegressor((16, 8, 4)),
    "Network 64-64-128-128-256": NetworkRegressor((64, 64, 128, 128, 256), dropout=0.1),
    "Network 128-128-256-256-512": NetworkRegressor((128, 128, 256, 256, 512), dropout=0.2),
}
IMPUTERS = {
    "zero": SimpleImputer(strategy="constant", fill_value=0),
    "mean": SimpleImputer(strategy="mean"),
    "median": SimpleImputer(strategy="median"),
    "mode": SimpleImputer(strategy="most_frequent"),
    "5 nearest neighbors": make_pipeline(StandardScaler(), KNNImputer(n_neighbors=5)),
}


def build_predictor(method: str, cars: pd.DataFrame, **pipeline_options) -> Predictor:
    """Return the predictor for `method`. Baselines follow the study: ordinal encoding, raw price, no fuel economy."""
    if method == "carprice":
        return build_carprice_predictor(cars)
    if method in NETWORKS:
        estimator = build_pipeline(NETWORKS[method], ENCODINGS["codes"](), log_price=False)
    else:
        estimator = build_baseline_pipeline(method, encoding="codes", log_price=False, **pipeline_options)
    features = build_feature_table(cars, {}).drop(columns="consumption_l_per_100km")
    return build_baseline_predictor(estimator, features, cars["price"])


def predict_holdout(method: str, cars: pd.DataFrame, seed: int = STUDY_SEED) -> tuple[pd.Series, np.ndarray]:
    """Return the prices and the predictions of a random test set."""
    train_indices, test_indices = train_test_split(np.arange(len(cars)), test_size=TEST_SHARE, random_state=seed)
    return cars["price"].iloc[test_indices], build_predictor(method, cars)(train_indices, test_indices)


def compare_regressors(all_cars: pd.DataFrame, distinct_cars: pd.DataFrame) -> None:
    data_sets = {"with duplicates": all_cars, "without duplicates": distinct_cars}
    title = f"88/12 split, seed {STUDY_SEED}: {len(all_cars):,} and {len(distinct_cars):,} rows"
    print_header(title, "Method", "R², with duplicates", "MAE", "R², without duplicates", "MAE")
    baselines = [name for name, spec in BASELINES.items() if spec.is_installed and name != "Small network"]
    for method in [*baselines, *NETWORKS, "carprice"]:
        cells = []
        for cars in data_sets.values():
            cells += format_metrics(*predict_holdout(method, cars), "r2", "mae")
        print_row(method, *cells)
    for label, cars in data_sets.items():
        scores = [r2_score(*predict_holdout("Plain LightGBM", cars, seed)) for seed in range(EXTRA_SPLIT_COUNT)]
        summary = f"{np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"
        print(f"\nLightGBM's R² on {EXTRA_SPLIT_COUNT} more splits, {label}: {summary}")


def compare_imputers(cars: pd.DataFrame) -> None:
    folds = EvaluationSample.from_cars(cars, {}).folds
    prices = cars["price"]
    is_missing = cars["engine_cc"].isna().to_numpy()
    missing_label = f"MAE on the {is_missing.sum()} with missing values"
    print_header("Five folds, grouped by duplicates", "Imputation", "R²", "MAE", missing_label)
    predictors = {name: build_predictor("Plain LightGBM", cars, imputer=imputer) for name, imputer in IMPUTERS.items()}
    predictors["carprice"] = build_carprice_predictor(cars)
    for name, predictor in predictors.items():
        predictions = predict_out_of_fold(predictor, folds)
        overall_cells = format_metrics(prices, predictions, "r2", "mae")
        missing_cells = format_metrics(prices[is_missing], predictions[is_missing], "mae")
        print_row(name, *overall_cells, *missing_cells)


def main() -> None:
    all_cars = read_cars(parse_arguments(__doc__, FILE_NAME), FILE_NAME, "IN")
    distinct_cars = drop_duplicate_rows(all_cars)
    compare_regressors(all_cars, distinct_cars)
    compare_imputers(distinct_cars)


if __name__ == "__main__":
    main()
