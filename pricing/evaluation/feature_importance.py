"""Model-agnostic feature importance: sampled Shapley values, permutation importance and mutual information."""

import json

import numpy as np
import pandas as pd
from sklearn.feature_selection import mutual_info_regression

from carprice.pricing.evaluation.cross_validation import mask_price_and_id
from carprice.pricing.features import extra_columns
from carprice.pricing.features.bag_of_words import tokenize_words
from carprice.pricing.input_frame import get_numbers, get_strings
from carprice.pricing.price_model import PriceModel

SHAP_SAMPLE_SIZE = 80
SHAP_PERMUTATION_COUNT = 12
PERMUTATION_SAMPLE_SIZE = 1_000
MUTUAL_INFORMATION_SAMPLE_SIZE = 5_000
# Input columns that are perturbed together. Every other column of the feature table is its own feature.
FEATURE_COLUMNS = {
    "model": ["make", "model"],
    "trim": ["trim", "title", "vin"],
    "age": ["year", "registration_month"],
    "day": ["seen_at"],
}


class FeaturePerturber:
    """Predicts synthetic rows whose features are copied from different cars."""

    def __init__(self, model: PriceModel, cars: pd.DataFrame, features: list[str]) -> None:
        self.model = model
        self.features = features
        self._cars = mask_price_and_id(cars)
        # Remove the make and model from the title, so that perturbing the title does not change them.
        names = get_strings(cars, "make") + " " + get_strings(cars, "model")
        titles = zip(map(tokenize_words, get_strings(cars, "title")), map(tokenize_words, names), strict=True)
        self._cars["title"] = [" ".join(word for word in title if word not in name) for title, name in titles]
        self._extras = extra_columns.parse_columns(get_strings(cars, "extras"), model.preprocessor.extra_column_types)

    def predict_log_values(self, source_rows: np.ndarray) -> np.ndarray:
        """Return log values for `source_rows` (..., n_features), which holds the row to copy each feature from."""
        rows = dict(zip(self.features, source_rows.reshape(-1, len(self.features)).T, strict=True))
        first = rows[self.features[0]]
        mixed = self._cars.iloc[first].reset_index(drop=True)
        for feature, feature_rows in rows.items():
            for column in self._cars.columns.intersection(FEATURE_COLUMNS.get(feature, [feature])):
                mixed[column] = self._cars[column].array[feature_rows]
        if self._extras:
            values = [
                column[rows.get(extra_columns.FIELD_PREFIX + name, first)] for name, column in self._extras.items()
            ]
            mixed["extras"] = [
                json.dumps(dict(zip(self._extras, row, strict=True))) for row in zip(*values, strict=True)
            ]
        return self.model.predict_log_values(mixed).log_value.reshape(source_rows.shape[:-1])


def rank_features(model: PriceModel, test_cars: pd.DataFrame, table: pd.DataFrame, price: pd.Series) -> pd.DataFrame:
    """Return each feature's importance by three methods. `table` has one row per duplicate group."""
    present = set(table.columns) | {
        "trim" for column in FEATURE_COLUMNS["trim"] if len(set(get_strings(test_cars, column))) > 1
    }
    features = sorted(present - {"make"})
    if not features:
        return pd.DataFrame(columns=["shap", "permutation", "information"])
    test_cars = test_cars.sample(min(len(test_cars), PERMUTATION_SAMPLE_SIZE), random_state=0)
    perturber = FeaturePerturber(model, test_cars, features)
    ranking = {
        "shap": estimate_shapley_values(perturber, len(test_cars)).abs().mean(),
        "permutation": compute_permutation_importance(perturber, np.log(get_numbers(test_cars, "price"))),
        "information": estimate_mutual_information(table, np.log(price)),
    }
    return pd.DataFrame(ranking, index=features).sort_values("shap", ascending=False)


def estimate_shapley_values(perturber: FeaturePerturber, row_count: int) -> pd.DataFrame:
    """Return Shapley values (n_explained, n_features) in log price, by sampling permutations and background rows."""
    rng = np.random.default_rng(0)
    feature_count = len(perturber.features)
    explained = np.arange(min(row_count, SHAP_SAMPLE_SIZE))
    background_rows = rng.integers(row_count, size=(len(explained), SHAP_PERMUTATION_COUNT))
    orders = rng.permuted(np.broadcast_to(np.arange(feature_count), (*background_rows.shape, feature_count)), axis=2)
    is_replaced = orders[:, :, None, :] < np.arange(feature_count + 1)[:, None]
    source_rows = np.where(is_replaced, explained[:, None, None, None], background_rows[:, :, None, None])
    paths = perturber.predict_log_values(source_rows)
    contributions = np.take_along_axis(np.diff(paths), orders, axis=2)
    # Drop any path on which the model abstains, so that the remaining contributions still sum correctly.
    table = pd.DataFrame(
        contributions.reshape(-1, feature_count), explained.repeat(SHAP_PERMUTATION_COUNT), perturber.features
    ).dropna()
    return table.groupby(level=0).mean()


def compute_permutation_importance(perturber: FeaturePerturber, log_price: np.ndarray) -> pd.Series:
    """Return the increase in mean absolute log error when each feature is permuted."""
    rows = np.arange(len(log_price))
    feature_count = len(perturber.features)
    is_shuffled = np.eye(feature_count + 1, feature_count, k=-1, dtype=bool)[:, None, :]
    shuffled = np.random.default_rng(0).permutation(rows)
    errors = np.abs(perturber.predict_log_values(np.where(is_shuffled, shuffled[:, None], rows[:, None])) - log_price)
    return pd.DataFrame(errors[1:] - errors[0], perturber.features).mean(axis=1)


def estimate_mutual_information(table: pd.DataFrame, log_price: pd.Series) -> pd.Series:
    """Return the mutual information between each column and `log_price`, in nats."""
    table = table.sample(min(len(table), MUTUAL_INFORMATION_SAMPLE_SIZE), random_state=0)
    information = {}
    for name, column in table.items():
        codes = pd.Series(pd.factorize(column, sort=True)[0])
        is_category = column.dtype != float or column.nunique() <= 30
        if is_category:  # the estimator cannot use a category with one row
            codes = codes.where(codes.duplicated(keep=False), -2)
        [information[name]] = mutual_info_regression(
            codes.to_frame(), log_price[table.index], discrete_features=is_category, random_state=0
        )
    return pd.Series(information, dtype=float)
