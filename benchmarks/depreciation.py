"""Checks the depreciation curves on the largest market of the configured database, which it only reads.

    python -m benchmarks.depreciation

Each car model's curve is fitted on half of its listings, and scored on the other half.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.harness import create_parser
from carprice.config.settings import load_settings
from carprice.db.engine import open_database
from carprice.jobs.training_data import read_training_listings
from carprice.pricing import InsufficientDataError
from carprice.pricing.depreciation import (
    DepreciationCurve,
    Drift,
    ProjectionInput,
    compute_ages,
    fit_curve,
    project_values,
)
from carprice.pricing.input_frame import get_epoch_days
from carprice.services.curve_cache import CurveCache
from carprice.services.market_registry import read_market_registry

MIN_COMMON_MODEL_CAR_COUNT = 200
TRAINING_SIZE_BINS = [0, 60, MIN_COMMON_MODEL_CAR_COUNT, np.inf]
START_VALUE = 10_000.0
# A car that is 2 years old with 30,000 km, projected over 3 more years and 45,000 more km.
LEASE = ProjectionInput(*np.array([[START_VALUE], [START_VALUE], [START_VALUE], [2], [30_000], [3], [45_000]]))


def score_coverage(curve: DepreciationCurve, cars: pd.DataFrame, price_index: pd.DataFrame) -> pd.DataFrame:
    """Return, for each of `cars` in the range of `curve`, whether its price is inside the prediction interval."""
    ages = compute_ages(cars, get_epoch_days(cars, "seen_at"))
    odometers_km = cars["odometer_km"].to_numpy(float)
    levels_by_month = price_index.set_index(price_index["month"].astype(str).str[:7])["level"]
    levels = cars["seen_at"].dt.strftime("%Y-%m").map(levels_by_month)
    adjusted_prices = (cars["price"] * levels_by_month.iloc[-1] / levels).to_numpy()
    predictions = curve.predict(ages, odometers_km)
    is_covered = (predictions["low"] <= adjusted_prices) & (adjusted_prices <= predictions["high"])
    scores = pd.DataFrame({"training_size": curve.car_count, "age": ages, "is_covered": is_covered})
    return scores[curve.covers(ages, odometers_km) & (cars["price_kind"] == curve.price_kind).to_numpy()]


def compute_log_loss(model_curve: DepreciationCurve | None, market_curve: DepreciationCurve) -> float:
    """Return the change in log value over LEASE. Without `model_curve`, only `market_curve` is used."""
    return np.log(project_values(LEASE, model_curve, market_curve, Drift()).value[0] / START_VALUE)


def main() -> None:
    create_parser(__doc__).parse_args()
    curve_cache = CurveCache()
    with open_database(load_settings()).connect() as connection:
        market = next(iter(read_market_registry(connection).with_model.values()), None)
        if market is None:
            sys.exit("The database has no model. Run carprice retrain.")
        cars = read_training_listings(connection, market.market)
        market_curve = curve_cache.get_market_curve(connection, market)
        price_index = curve_cache.get_price_index(connection, market)
    cars = cars[cars["currency"] == market.currency].dropna(subset=["price", "year", "odometer_km"])

    model_scores = []
    loss_ratios = []
    for _, model_cars in cars.groupby(["make", "model"]):
        train_mask = pd.util.hash_array(model_cars["listing_id"].to_numpy()) % 2 == 0
        try:
            curve = fit_curve(model_cars[train_mask], market.as_of, price_index)
        except InsufficientDataError:
            continue
        model_scores.append(score_coverage(curve, model_cars[~train_mask], price_index))
        if curve.car_count >= MIN_COMMON_MODEL_CAR_COUNT:
            loss_ratios.append(compute_log_loss(curve, market_curve) / compute_log_loss(None, market_curve))
    if not model_scores:
        sys.exit(f"No car model in {market.market} has enough listings for a curve.")

    scores = pd.concat(model_scores)
    coverage = scores["is_covered"].mean()
    print(f"{len(model_scores)} models: the 90% interval covers {coverage:.1%} of {len(scores):,} cars.")
    size_groups = pd.cut(scores["training_size"], TRAINING_SIZE_BINS)
    age_groups = pd.qcut(scores["age"].round(), 3, duplicates="drop")
    for groups in (size_groups, age_groups):
        print(scores.groupby(groups)["is_covered"].agg(["size", "mean"]).round(3).to_string())
    if loss_ratios:
        rms_error = np.sqrt(np.mean((np.array(loss_ratios) - 1) ** 2))
        print(f"{len(loss_ratios)} common models: the market's three-year loss has an RMS error of {rms_error:.0%}.")


if __name__ == "__main__":
    main()
