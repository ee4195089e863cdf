"""Projects the residual values of leased cars at the end of their leases."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
from sqlalchemy import Connection, Engine

from carprice import pricing
from carprice.ingest.cleaning.lease_columns import MAX_LEASE_MONTHS, add_months
from carprice.pricing.depreciation import DepreciationCurve, Drift, ProjectionInput, compute_ages, project_cars
from carprice.pricing.input_frame import DAYS_PER_YEAR, get_epoch_days, get_numbers, get_strings, to_date, to_day
from carprice.services.curve_cache import CurveCache, fit_projection_regression
from carprice.services.market_registry import ValuedMarket

MIN_PREFETCHED_MODEL_COUNT = 10


@dataclass(frozen=True, slots=True)
class ResidualValue:
    """A car's value on a later day, with its 90% prediction interval; or the reason for none."""

    value: int | None = None
    low: int | None = None
    high: int | None = None
    on: date | None = None
    odometer_km: int | None = None
    drift_percent: float | None = None
    reason: str | None = None


def build_drift(connection: Connection, curves: CurveCache, market: ValuedMarket, drift_percent: float) -> Drift:
    """Return the market's price drift, given the assumed `drift_percent`."""
    return Drift.from_price_index(drift_percent / 100, curves.get_price_index(connection, market))


@contextmanager
def prefetch_curves(engine: Engine, curves: CurveCache, market: ValuedMarket, cars: pd.DataFrame) -> Iterator[None]:
    """Fit the curves of `cars` in threads while the block runs. Their queries and matrix products release the GIL."""

    def fit_market_curve() -> None:
        with engine.connect() as connection:
            curve = curves.get_market_curve(connection, market)
        fit_projection_regression(curve)

    def fit_model_curves() -> None:
        with engine.connect() as connection:
            model_curves = curves.get_model_curves(connection, market, names)
        for curve in model_curves.values():
            fit_projection_regression(curve)

    names = _list_model_names(cars)
    # An error is not reported here, because compute_residual_values repeats whatever failed.
    with ThreadPoolExecutor() as executor:
        if len(names) >= MIN_PREFETCHED_MODEL_COUNT:
            executor.submit(fit_market_curve)
            executor.submit(fit_model_curves)
        yield


def compute_residual_values(
    connection: Connection,
    curves: CurveCache,
    market: ValuedMarket,
    price_model: pricing.PriceModel,
    cars: pd.DataFrame,
    drift_percent: float,
) -> list[ResidualValue]:
    """Return a residual value per row of `cars`, which has lease columns and the current `value`, `low` and `high`."""
    market_curve = curves.get_market_curve(connection, market)
    if isinstance(market_curve, str):
        return [ResidualValue(reason=market_curve)] * len(cars)
    if not len(market_curve.age_basis):
        return [ResidualValue(reason="the market's cars are too alike in age to show how they lose value")] * len(cars)
    start_days = np.nan_to_num(get_epoch_days(cars, "seen_at"), nan=to_day(market.as_of))
    end_days = get_numbers(cars, "lease_end")
    end_days = np.where(np.isnan(end_days), add_months(start_days, get_numbers(cars, "months_left")), end_days)
    ages = compute_ages(cars, start_days)
    remaining_years = (end_days - start_days) / DAYS_PER_YEAR
    yearly_km = get_numbers(cars, "yearly_km")
    odometer_km = np.where(cars["odometer_km"].isna(), yearly_km * ages.clip(0), get_numbers(cars, "odometer_km"))
    values, lows, highs = (get_numbers(cars, name) for name in ("value", "low", "high"))
    inputs = ProjectionInput(values, lows, highs, ages, odometer_km, remaining_years, yearly_km * remaining_years)

    reasons = _find_abstention_reasons(cars, start_days, end_days)
    residual_values = [ResidualValue(reason=reason) for reason in reasons]
    drift = build_drift(connection, curves, market, drift_percent)
    valid_indices = np.flatnonzero(pd.isna(reasons))

    valid_cars = cars.iloc[valid_indices]
    model_curves = curves.get_model_curves(connection, market, _list_model_names(valid_cars))

    def get_model_curve(make: str, model: str) -> DepreciationCurve | None:
        curve_or_reason = model_curves[make, model]
        return None if isinstance(curve_or_reason, str) else curve_or_reason

    projection = project_cars(price_model, valid_cars, inputs.take(valid_indices), get_model_curve, market_curve, drift)
    for index, value, low, high in zip(valid_indices, projection.value, projection.low, projection.high, strict=True):
        final_odometer_km = round(odometer_km[index] + yearly_km[index] * remaining_years[index])
        residual_values[index] = ResidualValue(
            int(value), int(low), int(high), to_date(end_days[index]), final_odometer_km, drift_percent
        )
    return residual_values


def _list_model_names(cars: pd.DataFrame) -> list[tuple[str, str]]:
    return list(dict.fromkeys(zip(get_strings(cars, "make"), get_strings(cars, "model"), strict=True)))


def _find_abstention_reasons(cars: pd.DataFrame, start_days: np.ndarray, end_days: np.ndarray) -> np.ndarray:
    """Return why each car has no residual value, or None. The epoch days and the result have shape (n_cars,)."""
    reasons = np.full(len(cars), None, object)
    max_end_days = add_months(start_days, np.full(len(cars), MAX_LEASE_MONTHS))
    for index in np.flatnonzero((end_days < start_days) | (end_days > max_end_days)):
        relation = "before" if end_days[index] < start_days[index] else f"over {MAX_LEASE_MONTHS // 12} years after"
        reasons[index] = f"its lease ends {relation} its valuation date, {to_date(start_days[index])}"
    reasons[np.isnan(end_days)] = "its row has no end date or remaining months for its lease"
    reasons[cars["year"].isna()] = "its year is unknown"
    reasons[cars["value"].isna()] = "it has no value today"
    return np.where(cars["lease_problem"].isna(), reasons, cars["lease_problem"])
