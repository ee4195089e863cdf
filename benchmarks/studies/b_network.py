"""Study B: a 512-256-128 neural network on raw string columns, with and without normalization."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.model_selection import train_test_split
from torch import nn

from benchmarks.studies.common import (
    build_baseline_predictor,
    build_carprice_predictor,
    format_metrics,
    parse_arguments,
    print_header,
    print_row,
    read_cars,
)
from benchmarks.studies.networks import NetworkRegressor
from carprice.pricing.evaluation.baselines import ENCODINGS, build_baseline_pipeline, build_pipeline
from carprice.pricing.evaluation.cross_validation import EvaluationSample
from carprice.pricing.evaluation.feature_table import build_feature_table

FILE_NAME = "in_usercardata.csv"
MAX_MAKE_COUNT = 15
MIN_CARS_PER_CITY = 10
SCALER_PARAMETERS = (
    "regressor__columntransformer__numbers__standardscaler",
    "regressor__columntransformer__categories__standardscaler",
    "transformer__standard",
)


def build_study_features(cars: pd.DataFrame) -> pd.DataFrame:
    """Return the features with rare makes and cities pooled, and a flag for outliers by interquartile range."""
    features = build_feature_table(cars, {}).drop(columns="model")  # this file has no model names
    common_makes = features["make"].value_counts().index[:MAX_MAKE_COUNT]
    features["make"] = features["make"].where(features["make"].isin(common_makes), "other")
    city_sizes = features.groupby("city")["city"].transform("size")
    features["city"] = features["city"].where(city_sizes >= MIN_CARS_PER_CITY, "other")
    numeric_features = features[["odometer_km", "power_kw", "engine_cc", "torque_nm"]]
    lower_quartiles = numeric_features.quantile(0.25)
    upper_quartiles = numeric_features.quantile(0.75)
    margins = 1.5 * (upper_quartiles - lower_quartiles)
    is_outlier = (numeric_features < lower_quartiles - margins) | (numeric_features > upper_quartiles + margins)
    return features.assign(outlier=is_outlier.any(axis=1).astype(float))


def build_network(*, normalize: bool) -> BaseEstimator:
    """Return the study's pipeline. `normalize` enables batch normalization and the scaling of inputs and price."""
    network = NetworkRegressor((512, 256, 128), dropout=0.1, activation=nn.Sigmoid, batch_norm=normalize)
    estimator = build_pipeline(network, ENCODINGS["mean price"](), log_price=False)
    return estimator if normalize else estimator.set_params(**dict.fromkeys(SCALER_PARAMETERS, "passthrough"))


def main() -> None:
    cars = read_cars(parse_arguments(__doc__, FILE_NAME), FILE_NAME, "IN")
    features = build_study_features(cars)
    prices = cars["price"]
    folds = EvaluationSample.from_cars(cars, {}).folds
    random_split = train_test_split(np.arange(len(cars)), test_size=0.2, random_state=42)
    grouped_split = (np.flatnonzero(folds != 0), np.flatnonzero(folds == 0))
    predictors = {
        "Network, normalized": build_baseline_predictor(build_network(normalize=True), features, prices),
        "Network, not normalized": build_baseline_predictor(build_network(normalize=False), features, prices),
        "Plain LightGBM": build_baseline_predictor(build_baseline_pipeline("Plain LightGBM"), features, prices),
        "carprice": build_carprice_predictor(cars),
    }
    print_header(f"80/20 splits of {len(cars):,} rows", "Method", "R², random", "MAE", "R², grouped", "MAE")
    for method, predictor in predictors.items():
        cells = []
        for train_indices, test_indices in (random_split, grouped_split):
            cells += format_metrics(prices.iloc[test_indices], predictor(train_indices, test_indices), "r2", "mae")
        print_row(method, *cells)


if __name__ == "__main__":
    main()
