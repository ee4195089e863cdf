"""Backtests residual values on a history of Luxembourg ads, and estimates the two constants of their intervals.

    python -m benchmarks.residual_values lu_autoscout24_history.csv

The horizons are multiples of three months, and the two sets of cut-offs are in different months of the quarter. The
prices that set the constants are therefore not those that test them.
"""

from dataclasses import fields, replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import create_parser, create_temporary_database
from carprice.config.import_options import ImportOptions
from carprice.jobs.import_file import import_file
from carprice.jobs.training_data import read_training_listings
from carprice.pricing import fit_model
from carprice.pricing.depreciation import ProjectedValues
from carprice.pricing.depreciation.residual_value import MIN_DRIFT_STD, MODEL_CURVE_RELATIVE_STD
from carprice.pricing.evaluation.cross_validation import select_priced_cars
from carprice.pricing.evaluation.residual_backtest import forecast_later_prices, select_known_cars, summarize_forecasts

MARKET = "LU"
CALIBRATION_CUTOFFS = (date(2025, 9, 1), date(2025, 12, 1), date(2026, 3, 1))
TEST_CUTOFFS = (date(2025, 10, 1), date(2025, 11, 1), date(2026, 2, 1), date(2026, 5, 1), date(2026, 8, 1))
RELATIVE_STD_CANDIDATES = np.arange(0, 0.51, 0.05)
MISS_PENALTY = 20  # 2 / (1 - level), which makes the interval score proper at a level of 90%
PRINTED_COLUMNS = ["cars", "valued", "coverage", "bias", "error", "under", "over"]


def forecast_from_cutoffs(cars: pd.DataFrame, cutoffs: tuple[date, ...]) -> pd.DataFrame:
    frames = []
    for cutoff in cutoffs:
        known_cars = select_known_cars(cars, cutoff)
        frames.append(
            forecast_later_prices(fit_model(known_cars).model, known_cars, cars, cutoff).assign(cutoff=cutoff)
        )
    return pd.concat(frames, ignore_index=True)


def estimate_drift_std(forecasts: pd.DataFrame) -> float:
    """Return the RMS of the median log error of each cut-off and horizon, scaled to one year."""
    errors = np.log(forecasts["price"] / forecasts["value"]) / np.sqrt(forecasts["months"] / 12)
    medians = errors.groupby([forecasts["cutoff"], forecasts["months"]]).median()
    return float(np.sqrt((medians**2).mean()))


def compute_interval_score(forecasts: pd.DataFrame, relative_loss_std: float) -> float:
    """Return the mean of the interval's width and its penalized misses, in log price."""
    projection = ProjectedValues(*(forecasts[field.name].to_numpy() for field in fields(ProjectedValues)))
    projection = replace(projection, relative_loss_std=np.full(len(forecasts), relative_loss_std))
    low, high, price = np.log([projection.low, projection.high, forecasts["price"]])
    return float(np.nanmean(high - low + MISS_PENALTY * np.abs(price - price.clip(low, high))))


def print_scores(title: str, forecasts: pd.DataFrame) -> None:
    is_covered = forecasts["price"].between(forecasts["low"], forecasts["high"]).where(forecasts["value"].notna())
    coverage = is_covered.astype(float).groupby([forecasts["cutoff"], forecasts["months"]]).mean().unstack()
    print(f"{title}, by months ahead:", summarize_forecasts(forecasts)[PRINTED_COLUMNS].round(3), sep="\n")
    print("Coverage by cut-off:", coverage.round(3), sep="\n", flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("file", type=Path)
    path = parser.parse_args().file
    with create_temporary_database() as (_, engine):
        import_file(engine, path, ImportOptions(market=MARKET))
        with engine.connect() as connection:
            cars = select_priced_cars(read_training_listings(connection, MARKET))

    forecasts = forecast_from_cutoffs(cars, CALIBRATION_CUTOFFS)
    relative_std = min(RELATIVE_STD_CANDIDATES, key=lambda std: compute_interval_score(forecasts, std))
    print(f"MIN_DRIFT_STD: estimated {estimate_drift_std(forecasts):.3f}, in use {MIN_DRIFT_STD}")
    print(f"MODEL_CURVE_RELATIVE_STD: estimated {relative_std:.2f}, in use {MODEL_CURVE_RELATIVE_STD}")
    print_scores("Calibration cut-offs", forecasts)
    print_scores("Test cut-offs", forecast_from_cutoffs(cars, TEST_CUTOFFS))


if __name__ == "__main__":
    main()
