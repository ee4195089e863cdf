"""Baseline regressors as scikit-learn pipelines on a flat feature table. Only evaluation uses them."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

from carprice.core.openmp import load_openmp

ENCODINGS: dict[str, Callable[[], BaseEstimator]] = {
    "one-hot": lambda: OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=2),
    "codes": lambda: make_pipeline(
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), StandardScaler()
    ),
    "mean price": lambda: make_pipeline(
        TargetEncoder(target_type="continuous", cv=KFold(5, shuffle=True, random_state=0)), StandardScaler()
    ),
}


@dataclass(frozen=True)
class BaselineSpec:
    encoding: str
    regressor: str  # an import path, because some libraries are optional
    parameters: dict[str, Any]

    @property
    def is_installed(self) -> bool:
        return find_spec(self.regressor.partition(".")[0]) is not None

    def build_regressor(self) -> BaseEstimator:
        module, _, name = self.regressor.rpartition(".")
        if module == "lightgbm":
            load_openmp()
        return getattr(import_module(module), name)(**self.parameters)


_SEED = {"random_state": 0}
_MLP_PARAMETERS = {"hidden_layer_sizes": (64, 32), "batch_size": 64, "early_stopping": True, "n_iter_no_change": 20}
BASELINES = {
    "Linear": BaselineSpec("one-hot", "sklearn.linear_model.LinearRegression", {}),
    "Ridge": BaselineSpec("one-hot", "sklearn.linear_model.Ridge", {}),
    "Lasso": BaselineSpec("one-hot", "sklearn.linear_model.Lasso", {"alpha": 1e-4}),
    "Elastic net": BaselineSpec("one-hot", "sklearn.linear_model.ElasticNet", {"alpha": 1e-4}),
    "Nearest neighbours": BaselineSpec("mean price", "sklearn.neighbors.KNeighborsRegressor", {"weights": "distance"}),
    "Decision tree": BaselineSpec("mean price", "sklearn.tree.DecisionTreeRegressor", {"min_samples_leaf": 3, **_SEED}),
    "Random forest": BaselineSpec(
        "mean price", "sklearn.ensemble.RandomForestRegressor", {"max_features": 0.5, **_SEED}
    ),
    "Gradient boosting": BaselineSpec(
        "mean price", "sklearn.ensemble.GradientBoostingRegressor", {"max_depth": 5, **_SEED}
    ),
    "Plain LightGBM": BaselineSpec("codes", "lightgbm.LGBMRegressor", {"verbose": -1, **_SEED}),
    "Small network": BaselineSpec("mean price", "sklearn.neural_network.MLPRegressor", _MLP_PARAMETERS | _SEED),
    "XGBoost": BaselineSpec("mean price", "xgboost.XGBRegressor", {"n_estimators": 300, "learning_rate": 0.1, **_SEED}),
    "CatBoost": BaselineSpec("mean price", "catboost.CatBoostRegressor", {"verbose": 0, "allow_writing_files": False}),
}


def build_pipeline(
    regressor: BaseEstimator, encoder: BaseEstimator, *, imputer: BaseEstimator | None = None, log_price: bool = True
) -> TransformedTargetRegressor:
    """Return a pipeline that fits a table of numeric and text columns to prices. Imputation defaults to the median."""
    numeric_pipeline = make_pipeline(
        imputer or SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()
    )
    columns = ColumnTransformer(
        [
            ("numbers", numeric_pipeline, make_column_selector(dtype_include="number")),
            ("categories", encoder, make_column_selector(dtype_exclude="number")),
        ]
    )
    scale = FunctionTransformer(np.log, np.exp, check_inverse=False) if log_price else "passthrough"
    target = Pipeline([("scale", scale), ("standard", StandardScaler())])
    return TransformedTargetRegressor(make_pipeline(columns, regressor), transformer=target, check_inverse=False)


def build_baseline_pipeline(name: str, *, encoding: str | None = None, **options: Any) -> TransformedTargetRegressor:
    method = BASELINES[name]
    return build_pipeline(method.build_regressor(), ENCODINGS[encoding or method.encoding](), **options)
