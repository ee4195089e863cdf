"""Scores the price model on cars of a listings file that it has not seen, with no database.

    python -m benchmarks.model_accuracy cars.csv --market CH --as-of 2025-09-01
    python -m benchmarks.model_accuracy history.csv --market MU --later

Error is the mean of |ln(value / price)|.
"""

import argparse
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from carprice import pricing
from carprice.config.import_options import ImportOptions
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.readers import read_file
from carprice.pricing.cross_fitting import FOLD_COUNT, compute_near_duplicate_keys, stable_hash
from carprice.pricing.input_frame import add_missing_columns, infer_market_currency, is_comparable
from carprice.pricing.models.monotonic_grid import CLASSIC_YEARS

LATER_SHARE = 0.2


def read_cars(path: Path, market: str, as_of: str | None) -> pd.DataFrame:
    options = ImportOptions(market=market, as_of=date.fromisoformat(as_of) if as_of else None)
    cleaner = Cleaner(options, file_name=path.name)
    cars = add_missing_columns(pa.concat_tables(cleaner.clean(records).cars for records in read_file(path)).to_pandas())
    return cars[is_comparable(cars, infer_market_currency(cars))].reset_index(drop=True)


def split_cars(cars: pd.DataFrame, by_time: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training cars and the test cars. No car is in both."""
    keys = compute_near_duplicate_keys(cars)
    is_first = ~pd.Series(keys).duplicated()
    if not by_time:
        is_test = stable_hash(keys) % FOLD_COUNT == 0
        return cars[~is_test], cars[is_test & is_first]
    cutoff = cars["first_seen"].quantile(1 - LATER_SHARE)
    earlier = cars[cars["first_seen"] <= cutoff]
    earlier = earlier.assign(**{column: earlier[column].clip(upper=cutoff) for column in ("seen_at", "last_seen")})
    return earlier, cars[~np.isin(keys, keys[earlier.index]) & is_first]


def compute_violation_rates(model: pricing.PriceModel, cars: pd.DataFrame) -> list[float]:
    """Return the shares of non-classic `cars` whose value rises by over 1% with 20,000 km more, and a year more."""
    modern = cars[cars["seen_at"].dt.year - cars["year"] < CLASSIC_YEARS - 1]
    variants = (modern.assign(odometer_km=modern["odometer_km"] + 20_000), modern.assign(year=modern["year"] - 1))
    log_values = model.predict_log_values(modern).log_value
    return [np.mean(model.predict_log_values(variant).log_value - log_values > np.log(1.01)) for variant in variants]


def print_scores(model: pricing.PriceModel, cars: pd.DataFrame) -> None:
    frame = model.predict(cars).frame.set_axis(cars.index)
    errors = np.log(frame["value"] / cars["price"])
    coverage = cars["price"].between(frame["low"], frame["high"]).mean()
    odometer_rate, age_rate = compute_violation_rates(model, cars)
    print(f"{errors.count():,} of {len(cars):,} cars valued, error {errors.abs().mean():.4f}")
    print(f"median bias {errors.median():+.1%}, coverage {coverage:.1%}")
    print(f"values that rise by over 1%: {odometer_rate:.1%} with 20,000 km more, {age_rate:.1%} with a year more")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--market", required=True)
    parser.add_argument("--as-of")
    parser.add_argument("--later", action="store_true", help="test on the ads first seen last")
    args = parser.parse_args()

    training_cars, test_cars = split_cars(read_cars(args.file, args.market, args.as_of), args.later)
    print_scores(pricing.fit_model(training_cars).model, test_cars)


if __name__ == "__main__":
    main()
