"""Replays the last nights of a file with first and last sightings, and compares nightly updates with a full fit.

    python -m benchmarks.nightly_replay history.csv --market LU --until 2026-11-01

A fifth of the cars is never trained on, and the last models value them. Error is the mean of |ln(value / price)|.
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.model_accuracy import read_cars, split_cars
from carprice import pricing
from carprice.pricing.incremental import block_selection
from carprice.pricing.models import gaussian_process_fitting

RECENT_DAYS = 90
MAX_STABLE_CHANGE = 0.02


def select_known_cars(cars: pd.DataFrame, night: pd.Timestamp) -> pd.DataFrame:
    """Return `cars` as a store held them at the end of `night`."""
    end = night + pd.Timedelta(days=1, seconds=-1)
    known = cars[cars["first_seen"] <= end]
    dates = {column: known[column].clip(upper=end) for column in ("seen_at", "last_seen")}
    return known.assign(**dates).reset_index(drop=True)


def replay_nights(cars: pd.DataFrame, nights: list[pd.Timestamp]) -> pricing.PriceModel:
    """Fit on the first of `nights`, update on the others, print a summary, and return the last model."""
    known = select_known_cars(cars, nights[0])
    fitted = pricing.fit_model(known)
    model = fitted.model
    values = fitted.valuation.frame["value"].set_axis(known["listing_id"])
    fallbacks = []
    measurements = []
    for previous_night, night in pairwise(nights):
        known = select_known_cars(cars, night)
        start = time.process_time()
        try:
            update = pricing.update_model(known, model)
            model = update.model
            new_values = values.reindex(known["listing_id"]) * np.exp(update.log_drift)
            new_values.iloc[update.valued_rows] = update.valuation.frame["value"]
            valued_share = len(update.valued_rows) / len(known)
        except pricing.FullFitRequiredError as reason:
            fallbacks.append(f"{night:%Y-%m-%d}: {reason}")
            fitted = pricing.fit_model(known, previous_model=model)
            model = fitted.model
            new_values = fitted.valuation.frame["value"].set_axis(known["listing_id"])
            valued_share = 1
        moved_share = ((new_values / values - 1).dropna().abs() > MAX_STABLE_CHANGE).mean()
        measurements.append((time.process_time() - start, valued_share, moved_share, (night - previous_night).days))
        values = new_values
    table = pd.DataFrame(measurements, columns=["cpu", "valued", "moved", "days"])
    print(f"{len(table)} nights from {nights[1]:%Y-%m-%d} to {nights[-1]:%Y-%m-%d}, {len(fallbacks)} with a full fit")
    for fallback in fallbacks:
        print(f"  {fallback}")
    print(f"median night: {table['cpu'].median():.1f} s of CPU, {table['valued'].median():.0%} of the listings valued")
    worst_share = table["moved"][table["days"] == 1].max()
    print(f"values that move by over {MAX_STABLE_CHANGE:.0%} within a day: {worst_share:.2%} on the worst night")
    return model


def print_comparison(label: str, updated: pricing.PriceModel, refitted: pricing.PriceModel, cars: pd.DataFrame) -> None:
    """Print both models' scores on the `cars` that both value."""
    frames = [model.predict(cars).frame.set_axis(cars.index) for model in (updated, refitted)]
    cars = cars[frames[0]["value"].notna() & frames[1]["value"].notna()]
    frames = [frame.loc[cars.index] for frame in frames]
    errors = [np.log(frame["value"] / cars["price"]).abs() for frame in frames]
    coverages = [cars["price"].between(frame["low"], frame["high"]).mean() for frame in frames]
    standard_error = (errors[0] - errors[1]).sem() / errors[1].mean()
    print(
        f"{label} ({len(cars):,}): error {errors[0].mean():.4f} against a full fit's {errors[1].mean():.4f}, "
        f"ratio {errors[0].mean() / errors[1].mean():.3f} ± {standard_error:.3f}; "
        f"coverage {coverages[0]:.1%} against {coverages[1]:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--market", required=True)
    parser.add_argument("--nights", type=int, default=30)
    parser.add_argument("--until", help="the last night; by default the file's last day with new ads")
    parser.add_argument("--as-large", action="store_true", help="use the blocks and the rotation of a large market")
    arguments = parser.parse_args()
    if arguments.as_large:
        gaussian_process_fitting.BLOCK_SIZES = gaussian_process_fitting.BLOCK_SIZES[-1:]  # type: ignore[assignment]
        block_selection.MIN_ROTATION_ROWS = 0

    cars, unseen_cars = split_cars(read_cars(arguments.file, arguments.market, None), by_time=False)
    cars = cars.assign(listing_id=np.arange(len(cars)))
    days = cars["first_seen"].dt.floor("D").drop_duplicates().sort_values()
    nights = days[days <= (arguments.until or days.max())].tolist()[-arguments.nights - 1 :]
    updated = replay_nights(cars, nights)
    start = time.process_time()
    refitted = pricing.fit_model(select_known_cars(cars, nights[-1])).model
    print(f"full fit: {time.process_time() - start:.1f} s of CPU")
    unseen_cars = select_known_cars(unseen_cars, nights[-1])
    print_comparison("all unseen cars", updated, refitted, unseen_cars)
    is_recent = unseen_cars["seen_at"] > nights[-1] - pd.Timedelta(days=RECENT_DAYS)
    print_comparison(f"those seen in the last {RECENT_DAYS} days", updated, refitted, unseen_cars[is_recent])


if __name__ == "__main__":
    main()
