"""A hedonic price index: the market's monthly price level for a car of constant age, odometer and features."""

import datetime as dt
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from carprice.pricing.input_frame import DAYS_PER_MONTH, to_date

# Prior standard deviations in log price: independent monthly change, persistent monthly drift, and source effect.
MONTHLY_STEP_STD = 0.006
DRIFT_STD = 0.012
SOURCE_EFFECT_STD = 0.1
PERIOD_MEAN_EFFECT_STD = 0.001
DRIFT_CORRELATION_MONTHS = 18
FORECAST_MONTHS = 6  # the drift is extrapolated this far past the newest price; the level is constant after that
MID_MONTH_OFFSET_DAYS = 14
NOTE_INTERPOLATED = "the market has no prices of this month, so its level is interpolated"
NOTE_CONFOUNDED = (
    "no source has prices both of this period and of the one before, so time and source cannot be told apart: "
    "the whole difference is shown as a change over time"
)


@dataclass(frozen=True)
class PriceIndex:
    days: np.ndarray  # the middle of each month
    levels: np.ndarray  # in log price
    first_day: float
    last_day: float
    # The distinct days with prices, ascending. Format 1 did not store them, and counts its whole range as observed.
    observed_days: list[float] = field(default_factory=list)
    period_start_days: list[float] = field(default_factory=list)  # of each source period after the first

    @classmethod
    def create_flat(cls, first_day: float, last_day: float) -> Self:
        first, last = np.array([first_day, last_day]).astype("datetime64[D]").astype("datetime64[M]")
        days = (
            np.arange(first - 1, last + FORECAST_MONTHS + 1).astype("datetime64[D]").astype(float)
            + MID_MONTH_OFFSET_DAYS
        )
        return cls(days, np.zeros(len(days)), first_day, last_day)

    def with_observations(self, day: np.ndarray, period: np.ndarray) -> "PriceIndex":
        """Return the index with a record of the `day` and source `period` (n_rows,) of the market's prices."""
        return replace(
            self,
            observed_days=np.unique(np.r_[day, self.last_day]).tolist(),
            period_start_days=pd.Series(day).groupby(period).min().tolist()[1:],
        )

    def refit(self, day: np.ndarray, source: np.ndarray, residuals: np.ndarray, weight: np.ndarray) -> "PriceIndex":
        """Return the index fitted to `residuals` by generalized least squares. All arguments have shape (n_rows,).

        `residuals` is log price minus the effect of the car's features, `weight` is its inverse variance, and `source`
        holds integer codes. The prior smooths months with few prices, and the source effects keep the level unchanged
        when a source is added or removed. They average zero in each source period, so that the index alone carries
        the difference between periods.
        """
        month_count = len(self.days)
        source_count = source.max() + 1
        rows = np.arange(len(day))
        position = np.interp(day, self.days, np.arange(month_count))
        left_month = position.astype(int)
        fraction = position % 1
        columns = np.r_[left_month, left_month + 1, month_count + source]
        entries = (np.r_[1 - fraction, fraction, np.ones(len(day))], (np.tile(rows, 3), columns))
        design = sparse.csr_array(entries, shape=(len(day), month_count + source_count))

        lags = np.abs(np.subtract.outer(np.arange(month_count - 1), np.arange(month_count - 1)))
        change_covariance = MONTHLY_STEP_STD**2 * (lags == 0) + DRIFT_STD**2 * np.exp(-lags / DRIFT_CORRELATION_MONTHS)
        difference = np.diff(np.eye(month_count), axis=0)
        normal_matrix = (design.T @ (design * weight[:, None])).toarray()
        normal_matrix[:month_count, :month_count] += difference.T @ np.linalg.solve(change_covariance, difference)
        normal_matrix[month_count:, month_count:] += np.eye(source_count) / SOURCE_EFFECT_STD**2
        if self.period_start_days:
            period = np.searchsorted(self.period_start_days, day, side="right")
            shares = sparse.coo_array((weight / np.bincount(period, weight)[period], (period, source))).toarray()
            normal_matrix[month_count:, month_count:] += shares.T @ shares / PERIOD_MEAN_EFFECT_STD**2
        levels = np.linalg.solve(normal_matrix, design.T @ (weight * residuals))[:month_count]
        levels = levels - np.interp(self.last_day, self.days, levels)
        return replace(self, levels=levels)

    def get_log_level(self, day: np.ndarray) -> np.ndarray:
        """Return the log level on each day, relative to `last_day`."""
        return np.interp(day, self.days, self.levels)

    def covers(self, day: np.ndarray) -> np.ndarray:
        """Return a mask of the days within FORECAST_MONTHS of a price."""
        observed_days = np.array(self.observed_days or np.arange(self.first_day, self.last_day + 1))
        margin = np.ceil(FORECAST_MONTHS * DAYS_PER_MONTH)
        return np.searchsorted(observed_days, day - margin) < np.searchsorted(observed_days, day + margin, side="right")

    def to_monthly_frame(self) -> pd.DataFrame:
        """Return the columns `month`, `level` and `note`, with the first month at 100."""
        days = self.days[1:-FORECAST_MONTHS]
        levels = self.get_log_level(days.clip(self.first_day, self.last_day))
        months = [to_date(day - MID_MONTH_OFFSET_DAYS) for day in days]
        return pd.DataFrame(
            {"month": months, "level": (100 * np.exp(levels - levels[0])).round(2), "note": self._list_notes(months)}
        )

    def _list_notes(self, months: list[dt.date]) -> list[str | None]:
        observed_months = {to_date(day).replace(day=1) for day in self.observed_days} or set(months)
        second_period_month = min((to_date(day).replace(day=1) for day in self.period_start_days), default=dt.date.max)
        return [
            NOTE_INTERPOLATED
            if month not in observed_months
            else NOTE_CONFOUNDED
            if month >= second_period_month
            else None
            for month in months
        ]
