"""Backtests residual values: fits on the prices up to a cut-off day, and forecasts the prices seen after it."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from carprice.pricing.depreciation import (
    DepreciationCurve,
    Drift,
    ProjectionInput,
    compute_ages,
    fit_curve,
    fit_market_curve,
    project_cars,
)
from carprice.pricing.errors import InsufficientDataError
from carprice.pricing.evaluation.cross_validation import mask_price_and_id
from carprice.pricing.evaluation.metrics import summarize_predictions
from carprice.pricing.input_frame import DAYS_PER_MONTH, get_epoch_days, get_numbers, to_date, to_day
from carprice.pricing.price_model import PriceModel
from carprice.pricing.training import fit_model

HORIZON_MONTHS = (3, 6, 12)
WINDOW_DAYS = 14  # a price counts for a horizon if it was seen within this many days of it
MIN_TRAINING_PRICE_COUNT = 200
MIN_TEST_PRICE_COUNT = 50
# These three bound the running time.
MAX_CUTOFF_COUNT = 2
MAX_TRAINING_PRICE_COUNT = 10_000
MAX_TEST_PRICE_COUNT = 2_000  # for each cut-off and horizon
MIN_CUTOFF_GAP_DAYS = 2 * WINDOW_DAYS + 1  # so that two cut-offs share no price at one horizon


@dataclass(frozen=True)
class ResidualBacktest:
    """The scores of the forecasts from `cutoffs`, or the reason for none."""

    cutoffs: Sequence[dt.date] = ()
    scores: pd.DataFrame | None = None  # `summarize_predictions` by horizon in months
    reason: str = ""

    @property
    def untested_months(self) -> list[int]:
        return [months for months in HORIZON_MONTHS if self.scores is None or months not in self.scores.index]


def backtest_residual_values(
    cars: pd.DataFrame, report_progress: Callable[[str], None] = lambda step: None
) -> ResidualBacktest:
    """Backtest on `cars`, a market's listings with a comparable price."""
    cutoffs = select_cutoffs(get_epoch_days(cars, "seen_at"))
    reason = (
        f"it takes {MIN_TRAINING_PRICE_COUNT} prices up to some day, and {MIN_TEST_PRICE_COUNT} prices from "
        f"3, 6 or 12 months after that day, give or take {WINDOW_DAYS} days"
    )
    forecasts = {}
    for cutoff in cutoffs:
        report_progress(f"residual values from {cutoff}")
        known_cars = select_known_cars(cars, cutoff)
        try:
            forecasts[cutoff] = forecast_later_prices(fit_model(known_cars).model, known_cars, cars, cutoff)
        except InsufficientDataError as error:
            reason = f"on {cutoff}, {error}"
    if not forecasts:
        return ResidualBacktest(reason=reason)
    return ResidualBacktest(list(forecasts), summarize_forecasts(pd.concat(forecasts.values(), ignore_index=True)))


def select_cutoffs(seen_days: np.ndarray) -> list[dt.date]:
    """Return the newest of `seen_days` (n_rows,) that allow the most horizons, or a horizon that is still untested."""
    days = np.sort(seen_days[~np.isnan(seen_days)])
    candidates = np.unique(days[MIN_TRAINING_PRICE_COUNT - 1 :])[::-1]
    target_days = candidates[:, None] + np.round(np.array(HORIZON_MONTHS) * DAYS_PER_MONTH)
    window_ends = np.searchsorted(days, target_days + WINDOW_DAYS, side="right")
    is_testable = window_ends - np.searchsorted(days, target_days - WINDOW_DAYS) >= MIN_TEST_PRICE_COUNT
    # A window that mostly follows the newest price would test a shorter horizon than it states.
    is_complete = target_days <= days.max(initial=0)
    is_untested = np.ones(len(HORIZON_MONTHS), bool)
    cutoffs: list[dt.date] = []
    while is_testable.any() and len(cutoffs) < MAX_CUTOFF_COUNT:
        counts = [mask.sum(axis=1) for mask in (is_testable & is_complete, is_testable, is_testable & is_untested)]
        best_index = np.lexsort([candidates, *counts])[-1]
        cutoffs.append(to_date(candidates[best_index]))
        is_untested &= ~is_testable[best_index]
        is_testable[np.abs(candidates - candidates[best_index]) < MIN_CUTOFF_GAP_DAYS] = False
    return sorted(cutoffs)


def select_known_cars(cars: pd.DataFrame, cutoff: dt.date) -> pd.DataFrame:
    """Return the listings whose price was seen by `cutoff`.

    A listing holds its last price, so one that was seen again later is excluded even if it was already on offer.
    """
    known_cars = _sample_rows(cars[get_epoch_days(cars, "seen_at") <= to_day(cutoff)], MAX_TRAINING_PRICE_COUNT)
    # `last_seen` may follow the cut-off, and would set the model's day.
    return known_cars.assign(last_seen=known_cars["seen_at"])


def forecast_later_prices(
    model: PriceModel, known_cars: pd.DataFrame, cars: pd.DataFrame, cutoff: dt.date
) -> pd.DataFrame:
    """Forecast the prices of `cars` at each horizon after `cutoff`, from `model` and the `known_cars` it was fitted on.

    The result has `months`, `price`, `low`, `high` and the fields of ProjectedValues, with NaN for an abstention.
    """
    price_index = model.price_index.to_monthly_frame()
    market_curve = fit_market_curve(known_cars, cutoff, price_index)
    if not len(market_curve.age_basis):
        raise InsufficientDataError("the market's cars are too alike in age to show how they lose value")

    @cache
    def get_model_curve(make: str, model_name: str) -> DepreciationCurve | None:
        is_same_model = (known_cars["make"] == make) & (known_cars["model"] == model_name)
        try:
            return fit_curve(known_cars[is_same_model], cutoff, price_index)
        except InsufficientDataError:
            return None

    later_cars = _select_later_cars(cars, cutoff)
    earlier_cars, steps = _rewind_cars(model, later_cars, cutoff)
    rows = np.flatnonzero(~np.isnan(steps.value))
    if not len(rows):
        raise InsufficientDataError("the model valued no later car that had an odometer reading and was registered")
    drift = Drift.from_price_index(0, price_index)
    projection = project_cars(model, earlier_cars.iloc[rows], steps.take(rows), get_model_curve, market_curve, drift)
    forecasts = pd.DataFrame(vars(projection) | {"low": projection.low, "high": projection.high}, index=rows)
    return later_cars[["months", "price"]].join(forecasts)


def summarize_forecasts(forecasts: pd.DataFrame) -> pd.DataFrame:
    """Return one row of metrics for each horizon of `forecasts`, indexed by months."""
    rows = {months: summarize_predictions(group) for months, group in forecasts.groupby("months")}
    return pd.DataFrame.from_dict(rows, orient="index")


def _select_later_cars(cars: pd.DataFrame, cutoff: dt.date) -> pd.DataFrame:
    """Return the listings priced at a horizon, in `months`, that were registered by `cutoff` and have an odometer."""
    elapsed_days = get_epoch_days(cars, "seen_at") - to_day(cutoff)
    is_eligible = (compute_ages(cars, to_day(cutoff)) > 0) & cars["odometer_km"].notna().to_numpy()
    samples = []
    for months in HORIZON_MONTHS:
        is_in_window = np.abs(elapsed_days - round(months * DAYS_PER_MONTH)) <= WINDOW_DAYS
        is_testable = is_in_window.sum() >= MIN_TEST_PRICE_COUNT
        sample = _sample_rows(cars[is_in_window & is_eligible & is_testable], MAX_TEST_PRICE_COUNT)
        samples.append(sample.assign(months=months))
    return pd.concat(samples, ignore_index=True)


def _rewind_cars(model: PriceModel, cars: pd.DataFrame, cutoff: dt.date) -> tuple[pd.DataFrame, ProjectionInput]:
    """Return `cars` as they were on `cutoff`, given a constant yearly distance, and the steps to their later state."""
    later_ages = compute_ages(cars, get_epoch_days(cars, "seen_at"))
    later_km = get_numbers(cars, "odometer_km")
    ages = compute_ages(cars, to_day(cutoff))
    km = (later_km * ages / later_ages).round()
    timestamp = pd.Timestamp(cutoff, tz="UTC")
    earlier_cars = mask_price_and_id(cars).assign(
        odometer_km=km, seen_at=timestamp, first_seen=timestamp, last_seen=timestamp
    )
    valuation = model.predict(earlier_cars).frame
    value, low, high = (get_numbers(valuation, name) for name in ("value", "low", "high"))
    return earlier_cars, ProjectionInput(value, low, high, ages, km, later_ages - ages, later_km - km)


def _sample_rows(cars: pd.DataFrame, max_count: int) -> pd.DataFrame:
    sample = cars.sample(max_count, random_state=0).sort_index() if len(cars) > max_count else cars
    return sample.reset_index(drop=True)
