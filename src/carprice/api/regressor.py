"""The price model as a scikit-learn estimator, for raw frames and without a database."""

import warnings
from collections.abc import Mapping
from datetime import date
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from carprice import pricing
from carprice.api.arguments import build_import_options
from carprice.api.errors import InputError, translate_errors
from carprice.api.frame_cleaner import FrameCleaner

FALLBACKS = ("median", "nan")
FALLBACK_QUANTILES = {"value": 0.5, "low": 0.05, "high": 0.95}


class NoValueWarning(UserWarning):
    """The model has no reliable value for some rows, so they got the fallback."""


class PriceRegressor(RegressorMixin, BaseEstimator):
    """Cleans a raw frame of cars as an import does, and fits the model that `retrain` fits.

    `market` is the cars' ISO country code, by default inferred. `currency`, `as_of` and `column_map` are as in
    `Client.import_file`. `fallback` is what `predict` returns, with a `NoValueWarning`, for a row that has no reliable
    value: "median", the median training price, because scikit-learn's metrics reject NaN; or "nan".

    After `fit`, `market_` and `currency_` are set, `columns_` has the field of each column, `notes_` lists what was
    inferred, `skipped_rows_` has the reason for each unusable row, and `scores_` has the out-of-fold metrics.
    """

    def __init__(
        self,
        market: str | None = None,
        *,
        currency: str | None = None,
        as_of: date | str | None = None,
        column_map: Mapping[Any, str] | None = None,
        fallback: Literal["median", "nan"] = "median",
    ) -> None:
        self.market = market
        self.currency = currency
        self.as_of = as_of
        self.column_map = column_map
        self.fallback = fallback

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.target_tags.required = False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        # A model's caches cannot be pickled, so it is stored in its own format.
        state = dict(super().__getstate__())
        return state | {"_model": self._model.to_bytes()} if "_model" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_model" in state:
            state = state | {"_model": pricing.PriceModel.from_bytes(state["_model"])}
        super().__setstate__(state)

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Fit on the cars in `X` and their prices `y`, of shape (n_rows,): numbers, or text such as "4.25 Lakh".

        Without `y`, the prices are in a column of `X`. No price column of `X` is a feature. A row without a usable car
        or price is skipped. Raise `InsufficientDataError` if too few rows remain.
        """
        with translate_errors():
            if self.fallback not in FALLBACKS:
                raise InputError(f'fallback must be "median" or "nan", got {self.fallback!r}.')
            options = build_import_options(
                market=self.market, as_of=self.as_of, currency=self.currency, column_map=self.column_map
            )
            cleaner = FrameCleaner(options)
            cars, skip_reasons = cleaner.fit_cars(X, y)
            result = pricing.fit_model(cars)
        self._cleaner = cleaner
        self._model = result.model
        prices = cars["price"][np.isfinite(result.out_of_fold_log_values)] / cleaner.price_scale
        self._fallback_prices = {name: prices.quantile(quantile) for name, quantile in FALLBACK_QUANTILES.items()}
        self.n_features_in_ = X.shape[1]
        self.feature_names_in_ = np.array(list(map(str, X.columns)), object)
        self.market_ = cleaner.market
        self.currency_ = result.model.currency
        self.columns_ = cleaner.get_fields()
        self.notes_ = cleaner.notes
        self.skipped_rows_ = pd.Series(list(skip_reasons.values()), X.index[list(skip_reasons)], "str", "reason")
        self.scores_ = result.scores
        return self

    def value_cars(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return `value`, `low`, `high` and `reason` with the index of `X`, in the units of `y`.

        A row that has no reliable value has NaN and a `reason`, whatever `fallback` is.
        """
        check_is_fitted(self)
        with translate_errors():
            cars, reject_reasons = self._cleaner.clean_cars(X)
            valuation = self._model.predict(cars).frame.set_axis(cars.index).reindex(range(len(X)))
        values = valuation[list(FALLBACK_QUANTILES)].astype(float) / self._cleaner.price_scale
        reasons = valuation["reason"].astype("str").fillna(pd.Series(reject_reasons, dtype="str"))
        return values.assign(reason=reasons).set_axis(X.index)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """Return the value of each car, with shape (n_rows,), in the units of `y`."""
        return self._apply_fallback(self.value_cars(X))["value"].to_numpy(copy=True)

    def predict_interval(self, X: pd.DataFrame) -> np.ndarray:
        """Return the bounds of each car's 90% prediction interval, with shape (n_rows, 2), in the units of `y`."""
        return self._apply_fallback(self.value_cars(X))[["low", "high"]].to_numpy(copy=True)

    def parse_prices(self, X: pd.DataFrame, y: Any = None) -> np.ndarray:
        """Return the prices `y` of the cars in `X` in the units of `predict`, with NaN for each unusable one."""
        check_is_fitted(self)
        with translate_errors():
            return self._cleaner.parse_prices(X, y)

    def score(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> float:
        """Return R² on the rows with a usable price. `y` is as in `fit`. A row without a value gets the median."""
        prices = self.parse_prices(X, y)
        has_price = np.isfinite(prices)
        if not has_price.any():
            raise InputError(f"None of the {len(prices):,} rows has a usable price to score.")
        values = self.value_cars(X)["value"].fillna(self._fallback_prices["value"]).to_numpy()
        weights = None if sample_weight is None else np.asarray(sample_weight)[has_price]
        return float(r2_score(prices[has_price], values[has_price], sample_weight=weights))

    def _apply_fallback(self, values: pd.DataFrame) -> pd.DataFrame:
        reasons = values["reason"].dropna()
        if reasons.empty:
            return values
        substitute = "the median training price" if self.fallback == "median" else "NaN"
        message = (
            f"{len(reasons):,} of {len(values):,} rows have no reliable value and get {substitute}. "
            f"value_cars gives each reason, such as: {reasons.iloc[0]}."
        )
        warnings.warn(message, NoValueWarning, stacklevel=3)
        return values.fillna(self._fallback_prices) if self.fallback == "median" else values
