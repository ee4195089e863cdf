"""The rules by which an update gives way to a full fit. Each function raises FullFitRequiredError or returns None."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from carprice.pricing.errors import FullFitRequiredError
from carprice.pricing.incremental.changes import ListingChanges
from carprice.pricing.incremental.state import UpdateState, list_source_kinds
from carprice.pricing.input_frame import NO_ID, get_listing_ids, infer_market_currency, is_comparable, is_own_stock
from carprice.pricing.models.market_transfer import MAX_TARGET_MARKET_ROWS
from carprice.pricing.price_model import PriceModel
from carprice.pricing.scale_errors import LOG_10, MIN_ERROR_COUNT, MIN_ERROR_SHARE
from carprice.pricing.smoothing import MAX_SMOOTHED_DAYS

MIN_TRAINING_ROWS = 1_000  # a smaller market still gains from each new price in every estimator, and fits in seconds
MAX_NIGHTLY_CHANGED_SHARE = 0.2
MAX_TOTAL_CHANGED_SHARE = 0.5
MAX_DAYS_SINCE_FULL_FIT = 60
MAX_EXTRAPOLATION_DISTANCE = 2
MAX_EXTRAPOLATED_SHARE = 0.001
# A source's new prices are suspicious if they pass a limit, and differ from the usual by MIN_Z_SCORE standard errors.
MIN_CHECKED_COUNT = 10
MIN_Z_SCORE = 4
MAX_ERROR_RATIO = 1.5
MAX_LEVEL_CHANGE = 0.1  # in log price
MAX_ROW_ERROR = 1


def check_model(model: PriceModel, state: UpdateState, cars: pd.DataFrame, source_markets: Collection[str]) -> None:
    """Check that `model` can be updated at all."""
    row_count = len(state.targets)
    if row_count < MIN_TRAINING_ROWS:
        raise FullFitRequiredError(f"the model has under {MIN_TRAINING_ROWS:,} prices")
    if len(model.smoothed_values.ids) < state.scores["listings"] or (get_listing_ids(cars) == NO_ID).any():
        raise FullFitRequiredError("a listing has no listing_id")
    if (currency := infer_market_currency(cars)) != model.currency:
        raise FullFitRequiredError(f"the market's currency is no longer {model.currency}, but {currency or 'unknown'}")
    source_kinds = list_source_kinds(cars, is_comparable(cars, currency) & ~is_own_stock(cars))
    if not np.array_equal(source_kinds, state.source_kind_hashes):
        raise FullFitRequiredError("a source or a price kind was added or removed")
    if row_count <= MAX_TARGET_MARKET_ROWS and sorted(source_markets) != state.source_markets:
        raise FullFitRequiredError("the markets to borrow from have changed")


def check_changed_share(state: UpdateState, changes: ListingChanges) -> None:
    nightly_share = changes.changed_price_count / len(state.targets)
    if nightly_share > MAX_NIGHTLY_CHANGED_SHARE:
        raise FullFitRequiredError(f"over {MAX_NIGHTLY_CHANGED_SHARE:.0%} of the prices changed")
    if nightly_share + state.changed_count / len(state.targets) > MAX_TOTAL_CHANGED_SHARE:
        raise FullFitRequiredError(f"over {MAX_TOTAL_CHANGED_SHARE:.0%} of the prices changed since the last full fit")


def check_day(model: PriceModel, state: UpdateState, day: float) -> None:
    """Check tonight's newest epoch `day`."""
    if not 0 <= day - model.price_index.last_day <= MAX_SMOOTHED_DAYS:
        raise FullFitRequiredError(f"the newest price is not within {MAX_SMOOTHED_DAYS} days after {model.as_of}")
    if day - state.full_fit_day > MAX_DAYS_SINCE_FULL_FIT:
        raise FullFitRequiredError(f"the last full fit is over {MAX_DAYS_SINCE_FULL_FIT} days old")


def check_extrapolation(state: UpdateState, distances: np.ndarray) -> None:
    """Check the extrapolation `distances` of tonight's new cars. Only a full fit widens the training range."""
    count = int((distances > MAX_EXTRAPOLATION_DISTANCE).sum())
    if count >= max(MIN_ERROR_COUNT, MAX_EXTRAPOLATED_SHARE * len(state.targets)):
        raise FullFitRequiredError(f"{count:,} new cars are far outside the model's range")


def check_scale(source: np.ndarray, day: np.ndarray, residuals: np.ndarray) -> None:
    """Check for a batch of new prices that `detect_scale_errors` may exclude. Arguments have shape (n_new_prices,)."""
    table = pd.DataFrame({"source": source, "day": day, "is_error": np.abs(residuals) > LOG_10 / 2})
    batches = table.groupby(["source", "day"])["is_error"].agg(["sum", "mean"]).reset_index()
    sources = batches["source"][(batches["sum"] >= MIN_ERROR_COUNT) & (batches["mean"] >= MIN_ERROR_SHARE)]
    if len(sources):
        raise FullFitRequiredError(f'new prices of source "{sources.iloc[0]}" may be wrong by a power of ten')


def check_residuals(new_residuals: pd.Series, usual_residuals: pd.Series) -> None:
    """Check that each source's new prices fit as well as its others. Both arguments are indexed by source.

    A flood of bad prices fails this, and is then judged by a full fit and `detect_regression`.
    """

    def summarize(residuals: pd.Series) -> pd.DataFrame:
        clipped = residuals.clip(-MAX_ROW_ERROR, MAX_ROW_ERROR)
        table = pd.DataFrame({"level": clipped, "error": clipped.abs()}).groupby(level=0)
        return table.mean().assign(count=table.size(), std=table["level"].std())

    new = summarize(new_residuals)
    usual = summarize(usual_residuals).reindex(new.index)
    min_difference = MIN_Z_SCORE * usual["std"] * np.sqrt(1 / new["count"] + 1 / usual["count"])
    has_more_error = new["error"] - usual["error"] > np.maximum((MAX_ERROR_RATIO - 1) * usual["error"], min_difference)
    has_other_level = (new["level"] - usual["level"]).abs() > np.maximum(MAX_LEVEL_CHANGE, min_difference)
    sources = new.index[(has_more_error | has_other_level) & (new["count"] >= MIN_CHECKED_COUNT)]
    if len(sources):
        raise FullFitRequiredError(f'the new prices of source "{sources[0]}" do not fit the model')
