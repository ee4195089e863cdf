"""Study D: encodings of make and model, outlier removal, and transfer from Germany, on Swiss listings."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import scale

from benchmarks.studies.common import (
    Predictor,
    build_carprice_predictor,
    drop_duplicate_rows,
    format_metrics,
    parse_arguments,
    predict_out_of_fold,
    print_header,
    print_row,
    read_cars,
)
from benchmarks.studies.networks import EmbeddingEncoder
from carprice import pricing
from carprice.pricing.evaluation.baselines import build_baseline_pipeline
from carprice.pricing.evaluation.feature_table import build_feature_table
from carprice.pricing.evaluation.metrics import bootstrap_metrics, compute_metrics
from carprice.pricing.evaluation.splits import assign_stratified_folds, find_duplicate_groups

SWISS_FILE_NAME = "ch_autoscout24_2025.csv"
GERMAN_FILE_NAME = "de_autoscout24.csv"
FOLD_COUNT = 10
NAME_COLUMNS = ["make", "model"]
NUMERIC_COLUMNS = ["odometer_km", "age", "power_kw"]
MIN_OUTLIER_SAMPLE_SIZE = 10
MAX_NEIGHBOR_COUNT = 20
COMPARED_METHODS = (
    ("XGBoost, Swiss embeddings", "XGBoost, German embeddings"),
    ("XGBoost, German embeddings", "XGBoost, German embeddings, no outliers"),
    ("carprice", "carprice, with Germany"),
)

# Takes the training rows, and returns the columns that encode make and model for all rows.
NameEncoder = Callable[[pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class StudyMethods:
    table: pd.DataFrame  # the features and the price

    def build_predictor(self, encode_names: NameEncoder, drop_outliers: bool = False) -> Predictor:
        """Return a predictor that fits XGBoost to the price divided by the mean price of the car's model."""

        def fit_and_predict(train_indices: np.ndarray, test_indices: np.ndarray) -> np.ndarray:
            train_rows = self.table.iloc[train_indices]
            if drop_outliers:
                train_rows = train_rows[~detect_outliers(train_rows)]
            mean_prices = self.aggregate_prices(train_rows, "model", "mean")
            mean_prices = mean_prices.fillna(self.aggregate_prices(train_rows, "make", "mean"))
            mean_prices = mean_prices.fillna(train_rows["price"].mean())
            features = self.table.drop(columns=[*NAME_COLUMNS, "price"]).join(encode_names(train_rows))
            estimator = build_baseline_pipeline("XGBoost", encoding="one-hot", log_price=False)
            estimator.fit(features.loc[train_rows.index], train_rows["price"] / mean_prices[train_rows.index])
            return estimator.predict(features.iloc[test_indices]) * mean_prices.iloc[test_indices].to_numpy()

        return fit_and_predict

    def aggregate_prices(self, train_rows: pd.DataFrame, column: str, statistic: str) -> pd.Series:
        """Return, for every row, `statistic` of the training prices that have the same value in `column`."""
        return self.table[column].map(train_rows.groupby(column)["price"].agg(statistic))

    def encode_one_hot(self, train_rows: pd.DataFrame) -> pd.DataFrame:
        return self.table[NAME_COLUMNS]  # the pipeline one-hot encodes text columns

    def encode_price_statistics(self, train_rows: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(
            {
                f"{column} {statistic}": self.aggregate_prices(train_rows, column, statistic)
                for column in NAME_COLUMNS
                for statistic in ("mean", "std")
            }
        )

    def encode_embeddings(self, train_rows: pd.DataFrame) -> pd.DataFrame:
        encoder = EmbeddingEncoder(train_rows[NAME_COLUMNS + NUMERIC_COLUMNS], train_rows["price"], epoch_count=40)
        return encoder.transform(self.table)


def detect_outliers(rows: pd.DataFrame) -> pd.Series:
    """Return a mask of the local outliers within each car model, in price against any of NUMERIC_COLUMNS."""
    is_outlier = pd.Series(False, rows.index)
    for _, cars in rows.groupby("model"):
        for column in NUMERIC_COLUMNS:
            points = cars[["price", column]].dropna().drop_duplicates()
            if len(points) >= MIN_OUTLIER_SAMPLE_SIZE:
                labels = LocalOutlierFactor(min(MAX_NEIGHBOR_COUNT, len(points) // 2)).fit_predict(scale(points))
                is_outlier[points.index[labels < 0]] = True
    return is_outlier


def print_changes(results: dict[str, pd.DataFrame]) -> None:
    """Print the relative change in RMSE and error for each of COMPARED_METHODS, with a paired bootstrap interval."""
    print_header("Changes, with 95% intervals", "From", "To", "RMSE", "Error")
    for before, after in COMPARED_METHODS:
        changes = compute_metrics(results[after]) / compute_metrics(results[before]) - 1
        resampled_changes = bootstrap_metrics(results[after]) / bootstrap_metrics(results[before]) - 1
        cells = []
        for metric in ("rmse", "error"):
            low, high = resampled_changes[metric].quantile([0.025, 0.975])
            cells.append(f"{changes[metric]:+.1%} ({low:+.1%} to {high:+.1%})")
        print_row(before, after, *cells)


def main() -> None:
    arguments = parse_arguments(__doc__, SWISS_FILE_NAME, GERMAN_FILE_NAME)
    cars = drop_duplicate_rows(read_cars(arguments, SWISS_FILE_NAME, "CH"))
    german_cars = drop_duplicate_rows(read_cars(arguments, GERMAN_FILE_NAME, "DE"))
    prices = cars["price"]
    study = StudyMethods(build_feature_table(cars, {}).drop(columns="trim").assign(price=prices))
    german_features = build_feature_table(german_cars, {})[NAME_COLUMNS + NUMERIC_COLUMNS]
    german_embeddings = EmbeddingEncoder(german_features, german_cars["price"], epoch_count=15).transform(study.table)
    predictors = {
        "XGBoost, one-hot": study.build_predictor(study.encode_one_hot),
        "XGBoost, mean and deviation": study.build_predictor(study.encode_price_statistics),
        "XGBoost, Swiss embeddings": study.build_predictor(study.encode_embeddings),
        "XGBoost, German embeddings": study.build_predictor(lambda _: german_embeddings),
        "XGBoost, German embeddings, no outliers": study.build_predictor(
            lambda _: german_embeddings, drop_outliers=True
        ),
        "carprice": build_carprice_predictor(cars),
        "carprice, with Germany": build_carprice_predictor(cars, {"DE": pricing.fit_model(german_cars).model}),
    }

    groups = find_duplicate_groups(cars)
    folds = assign_stratified_folds(prices.to_numpy(), groups, FOLD_COUNT)
    title = f"Ten folds of {len(cars):,} Swiss cars, and {len(german_cars):,} German"
    print_header(title, "Method", "RMSE", "MAE", "Error")
    results = {}
    for method, predictor in predictors.items():
        predictions = predict_out_of_fold(predictor, folds)
        results[method] = pd.DataFrame({"price": prices, "value": predictions, "group": groups})
        print_row(method, *format_metrics(prices, predictions, "rmse", "mae", "error"))
    print_changes(results)

    outlier_share = detect_outliers(study.table).mean()
    overlap = study.table["model"].isin(german_cars["make"] + " " + german_cars["model"]).mean()
    print(f"\nOutliers are {outlier_share:.1%} of the rows. The German data covers the models of {overlap:.0%}.")


if __name__ == "__main__":
    main()
