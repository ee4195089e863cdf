"""Study C: regression and price band classification on Mauritian ads, in the study's price range."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from benchmarks.studies.common import (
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
from carprice.pricing.evaluation.baselines import ENCODINGS, build_baseline_pipeline, build_pipeline
from carprice.pricing.evaluation.feature_table import build_feature_table
from carprice.pricing.evaluation.splits import assign_stratified_folds, find_duplicate_groups

FILE_NAME = "mu_carfind_2022-06-14.csv"
FOLD_COUNT = 10
BAND_EDGES = np.array([95, 180, 260, 335, 425, 550, 625]) * 1_000
MAKES = ("Nissan", "Toyota")
FEATURE_NAMES = ["make", "age", "engine_cc", "odometer_km"]
CLASSIFIERS = {
    "Decision tree": DecisionTreeClassifier(min_samples_leaf=3, random_state=0),
    "Random forest": RandomForestClassifier(random_state=0),
    "Naive Bayes": GaussianNB(),
}


def assign_bands(prices: pd.Series | np.ndarray) -> np.ndarray:
    """Return the index of each price's band. Both arrays have shape (n_rows,)."""
    return np.digitize(prices, BAND_EDGES[1:-1])


def predict_by_neighbors(features: pd.DataFrame, prices: pd.Series, folds: np.ndarray) -> np.ndarray:
    """Return out-of-fold predictions, shape (n_rows,), of one k-NN model for each of MAKES; NaN for other makes."""
    predictions = np.full(len(features), np.nan)
    for make in MAKES:
        mask = (features["make"] == make).to_numpy()
        estimator = build_baseline_pipeline("Nearest neighbours", encoding="codes", log_price=False)
        predictor = build_baseline_predictor(estimator, features[mask], prices[mask])
        predictions[mask] = predict_out_of_fold(predictor, folds[mask])
    return predictions


def compare_regressions(
    cars: pd.DataFrame, features: pd.DataFrame, folds: np.ndarray, carprice_values: np.ndarray
) -> None:
    """Print each method's MAE, overall and by make. Both arrays have shape (n_rows,)."""
    prices = cars["price"]
    regressions = {
        "Price on year": (build_baseline_pipeline("Linear", log_price=False), ["age"]),
        "Log price on year": (build_baseline_pipeline("Linear"), ["age"]),
        "Log price on make, year, engine and odometer": (build_baseline_pipeline("Linear"), FEATURE_NAMES),
    }
    predictions_by_method = {
        method: predict_out_of_fold(build_baseline_predictor(estimator, features[columns], prices), folds)
        for method, (estimator, columns) in regressions.items()
    }
    predictions_by_method["Nearest neighbors per make"] = predict_by_neighbors(features, prices, folds)
    predictions_by_method["carprice"] = carprice_values
    masks = {"all": np.ones(len(cars), bool)} | {make: (cars["make"] == make).to_numpy() for make in MAKES}
    print_header("Ten folds", "Method", *(f"MAE, {name} ({mask.sum()})" for name, mask in masks.items()))
    for method, predictions in predictions_by_method.items():
        cells = []
        for mask in masks.values():
            is_complete = np.isfinite(predictions[mask]).all()
            cells += format_metrics(prices[mask], predictions[mask], "mae") if is_complete else [""]
        print_row(method, *cells)


def compare_classifiers(
    cars: pd.DataFrame, features: pd.DataFrame, folds: np.ndarray, carprice_values: np.ndarray
) -> None:
    """Print each method's accuracy on the price bands. Both arrays have shape (n_rows,)."""
    bands = pd.Series(assign_bands(cars["price"]))
    print_header("Six price bands, ten folds", "Method", "Accuracy")
    for method, classifier in CLASSIFIERS.items():
        # `.regressor` is the pipeline without the target scaling, which does not apply to class labels.
        estimator = build_pipeline(classifier, ENCODINGS["codes"]()).regressor
        predicted_bands = predict_out_of_fold(build_baseline_predictor(estimator, features, bands), folds)
        print_row(method, f"{(predicted_bands == bands).mean():.0%}")
    print_row("carprice's value", f"{(assign_bands(carprice_values) == bands).mean():.0%}")


def main() -> None:
    cars = drop_duplicate_rows(read_cars(parse_arguments(__doc__, FILE_NAME), FILE_NAME, "MU"))
    cars = cars[cars["price"].between(BAND_EDGES[0], BAND_EDGES[-1])].reset_index(drop=True)
    print_header(f"{len(cars)} ads", "Pearson correlation of price with", "r")
    for field in ("year", "odometer_km", "engine_cc"):
        print_row(field, f"{cars[field].corr(cars['price']):.2f}")

    features = build_feature_table(cars, {})[FEATURE_NAMES]
    folds = assign_stratified_folds(cars["price"].to_numpy(), find_duplicate_groups(cars), FOLD_COUNT)
    carprice_values = predict_out_of_fold(build_carprice_predictor(cars), folds)
    compare_regressions(cars, features, folds, carprice_values)
    compare_classifiers(cars, features, folds, carprice_values)


if __name__ == "__main__":
    main()
