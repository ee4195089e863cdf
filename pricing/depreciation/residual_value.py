"""Projects a car's future value along a depreciation curve, with an assumed market drift."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from carprice.pricing.depreciation.curve import MID_YEAR_MONTH, DepreciationCurve, group_rows_by_name
from carprice.pricing.input_frame import get_numbers, get_strings
from carprice.pricing.price_model import PriceModel

Z_90 = 1.6449
# Standard deviations within TESTED_YEARS, as benchmarks/residual_values.py estimates them.
TESTED_YEARS = 1
MIN_DRIFT_STD = 0.012  # of the log price level after one year; grows with the square root of time
MODEL_CURVE_RELATIVE_STD = 0.05  # of the loss, because a model's older cars are earlier generations
# The same for the time after TESTED_YEARS. They are assumed, and larger because the backtest's market was stable.
UNTESTED_DRIFT_STD = 0.08
UNTESTED_CURVE_RELATIVE_STD = 0.15
MARKET_CURVE_RELATIVE_STD = 0.25  # of the loss outside the range of the model's own curve
MIN_INDEX_LAG_MONTHS = 3  # a shorter price index is mostly noise


@dataclass(frozen=True)
class Drift:
    """The yearly relative change in price at constant age and odometer: 0.02 is a 2% rise."""

    yearly: float = 0.0
    std: float = MIN_DRIFT_STD

    @classmethod
    def from_price_index(cls, yearly: float, price_index: pd.DataFrame) -> Self:
        """Return a drift whose `std` is the index's yearly RMS deviation from `yearly`, and at least MIN_DRIFT_STD."""
        levels = np.log(price_index["level"].to_numpy(float))
        lag_months = min(len(levels) - 1, 12)
        if lag_months < MIN_INDEX_LAG_MONTHS:
            return cls(yearly)
        lag_years = lag_months / 12
        deviations = levels[lag_months:] - levels[:-lag_months] - lag_years * np.log1p(yearly)
        return cls(yearly, max(MIN_DRIFT_STD, float(np.sqrt(np.mean(deviations**2) / lag_years))))

    def describe_assumption(self) -> str:
        trend = f"{'rise' if self.yearly > 0 else 'fall'} {abs(self.yearly) * 100:g}% a year"
        one_year, four_years = Z_90 * _accumulate_std(self.std, UNTESTED_DRIFT_STD, np.array([1, 4]))
        return (
            f"Residual values assume that prices for a given age and distance {trend if self.yearly else 'stay level'}."
            f" Their 90% interval allows the market to stray about {one_year:.0%} from that in one year"
            f" and {four_years:.0%} in four."
        )


@dataclass(frozen=True)
class ProjectionInput:
    """Each car's current value and state, with the years and kilometers to add. Arrays have shape (n_rows,)."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    age: np.ndarray
    km: np.ndarray
    years: np.ndarray
    added_km: np.ndarray

    def take(self, rows: np.ndarray) -> "ProjectionInput":
        return ProjectionInput(**{name: column[rows] for name, column in vars(self).items()})

    def clip_to(self, curve: DepreciationCurve) -> "ProjectionInput":
        """Return the part of each projection up to the highest age and odometer reading of `curve`."""
        years = (curve.age_basis.clip(self.age + self.years) - self.age).clip(0, self.years)
        added_km = (curve.odometer_basis.clip(self.km + self.added_km) - self.km).clip(0, self.added_km)
        return replace(self, years=years, added_km=added_km)


@dataclass(frozen=True)
class ProjectedValues:
    """Projected values with the terms of their 90% intervals, in log price. Arrays have shape (n_rows,)."""

    value: np.ndarray
    lower_margin: np.ndarray  # from the current value's interval and the standard errors of the curves
    upper_margin: np.ndarray
    years: np.ndarray
    drift_std: np.ndarray  # yearly
    yearly_loss: np.ndarray  # along the model's own curve
    relative_loss_std: np.ndarray

    @property
    def low(self) -> np.ndarray:
        return (self.value * np.exp(-self._widen_margin(self.lower_margin))).round()

    @property
    def high(self) -> np.ndarray:
        return (self.value * np.exp(self._widen_margin(self.upper_margin))).round()

    def _widen_margin(self, margin: np.ndarray) -> np.ndarray:
        market_std = _accumulate_std(self.drift_std, UNTESTED_DRIFT_STD, self.years)
        # The error of a curve persists, so it is proportional to the whole loss.
        relative_std = _accumulate_std(self.relative_loss_std, UNTESTED_CURVE_RELATIVE_STD, self.years)
        loss_std = relative_std * self.yearly_loss * np.sqrt(self.years)
        return np.hypot(margin, Z_90 * np.hypot(market_std, loss_std))


def project_cars(
    model: PriceModel,
    cars: pd.DataFrame,
    steps: ProjectionInput,
    get_model_curve: Callable[[str, str], DepreciationCurve | None],
    market_curve: DepreciationCurve,
    drift: Drift,
) -> ProjectedValues:
    """Project each of `cars` by its row of `steps`. `get_model_curve` takes a make and a model."""
    anchor_values = value_aged_cars(model, cars, steps.clip_to(market_curve))
    rows_by_name = group_rows_by_name(get_strings(cars, "make"), get_strings(cars, "model"))
    model_curves = [(rows, get_model_curve(*name)) for name, rows in rows_by_name.items()]
    return _project_groups(steps, model_curves, market_curve, drift, anchor_values)


def value_aged_cars(model: PriceModel, cars: pd.DataFrame, steps: ProjectionInput) -> np.ndarray:
    """Return the value (n_rows,) of each of `cars` on its own day, if it were older and more driven by `steps`.

    It is NaN where the model abstains or the odometer is unknown, and never above the current value.
    """
    month = np.nan_to_num(get_numbers(cars, "registration_month"), nan=MID_YEAR_MONTH)
    # Age is linear in the month, so a month outside 1 to 12 moves the registration to another year.
    aged_cars = cars.assign(
        registration_month=month - (12 * steps.years).round(), odometer_km=steps.km + steps.added_km
    )
    values = np.minimum(model.predict(aged_cars).columns["value"], steps.value)
    return np.where(cars["odometer_km"].isna(), np.nan, values)


def project_values(
    cars: ProjectionInput,
    model_curve: DepreciationCurve | None,
    market_curve: DepreciationCurve,
    drift: Drift,
    anchor_values: np.ndarray | None = None,
) -> ProjectedValues:
    """Project along `model_curve` within its observed range, and along `market_curve` outside it.

    Each projection is scaled to pass through its entry of `anchor_values` (n_rows,), unless that is NaN. These are the
    price model's values at the end of `cars.clip_to(market_curve)`.
    """
    return _project_groups(cars, [(np.arange(len(cars.value)), model_curve)], market_curve, drift, anchor_values)


def _project_groups(
    cars: ProjectionInput,
    model_curves: Sequence[tuple[np.ndarray, DepreciationCurve | None]],
    market_curve: DepreciationCurve,
    drift: Drift,
    anchor_values: np.ndarray | None = None,
) -> ProjectedValues:
    """Return the result of `project_values` for several models. `model_curves` has the row indices of each."""
    start = (cars.age, cars.km)
    end = (cars.age + cars.years, cars.km + cars.added_km)
    change, variance = np.zeros((2, len(cars.value)))
    # The age and the odometer, each at the start and the end of the part that a model's own curve covers.
    covered_ages, covered_km = np.zeros((2, 2, len(cars.value)))
    for rows, curve in model_curves:
        # A curve without odometers includes that loss in its age effect, so combining the curves would count it twice.
        if curve and (len(curve.odometer_basis) or not len(market_curve.odometer_basis)):
            ages = covered_ages[:, rows] = curve.age_basis.clip(np.array([start[0][rows], end[0][rows]]))
            km = covered_km[:, rows] = curve.odometer_basis.clip(np.array([start[1][rows], end[1][rows]]))
            step = curve.build_step((ages[0], km[0]), (ages[1], km[1]))
            change[rows] = curve.controlled_regression.compute_mean(step)
            variance[rows] = curve.controlled_regression.compute_variance(step)
    covered_step = market_curve.build_step((covered_ages[0], covered_km[0]), (covered_ages[1], covered_km[1]))
    market_step = market_curve.build_step(start, end) - covered_step
    market_change = market_curve.controlled_regression.compute_mean(market_step)
    market_variance = market_curve.controlled_regression.compute_variance(market_step)
    variance = variance + market_variance + (MARKET_CURVE_RELATIVE_STD * market_change) ** 2

    # The residual scale grows with age.
    scales = [
        market_curve.controlled_regression.predict_residual_scale(market_curve.build_scale_features(*point))
        for point in (start, end)
    ]
    margins = np.maximum(scales[1] / scales[0], 1) * np.abs(np.log(np.array([cars.low, cars.high]) / cars.value))
    lower_margin, upper_margin = np.sqrt(margins**2 + Z_90**2 * variance)
    value = cars.value * np.exp(change + market_change) * (1 + drift.yearly) ** cars.years
    if anchor_values is not None:
        curve_values = _project_groups(cars.clip_to(market_curve), model_curves, market_curve, Drift()).value
        value *= np.nan_to_num(anchor_values / curve_values.clip(1), nan=1)
    return ProjectedValues(
        value.round(),
        lower_margin,
        upper_margin,
        cars.years,
        drift_std=np.full(len(value), drift.std),
        yearly_loss=np.divide(-change, cars.years, out=np.zeros(len(value)), where=cars.years > 0),
        relative_loss_std=np.full(len(value), MODEL_CURVE_RELATIVE_STD),
    )


def _accumulate_std(tested_std: np.ndarray | float, min_untested_std: float, years: np.ndarray) -> np.ndarray:
    """Return the standard deviation (n_rows,) of a random walk after `years`, given its yearly standard deviations."""
    tested_years = np.minimum(years, TESTED_YEARS)
    untested_std = np.maximum(tested_std, min_untested_std)
    return np.sqrt(tested_std**2 * tested_years + untested_std**2 * (years - tested_years))
