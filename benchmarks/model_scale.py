"""Times the price model on a synthetic market, with no database: fitting, storing, loading, updating and valuing.

python -m benchmarks.model_scale --rows 35000
"""

import argparse
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from benchmarks.markets import DAY, write_market
from benchmarks.model_accuracy import read_cars
from carprice import pricing
from carprice.pricing.input_frame import add_missing_columns

SINGLE_CAR_COUNT = 30
CHANGED_SHARE = 0.03  # on the second night; half are new ads, and half have a lower price
REDUCED_PRICE_RATIO = 0.96

Result = TypeVar("Result")


def time_call(function: Callable[[], Result]) -> tuple[Result, float, float]:
    """Return the result of `function`, and its wall time and CPU time in seconds."""
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    result = function()
    return result, time.perf_counter() - wall_start, time.process_time() - cpu_start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=35_000)
    row_count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "market.csv"
        write_market(path, row_count)
        cars = read_cars(path, "US", DAY.isoformat())

    listings = cars.assign(listing_id=np.arange(len(cars)))
    is_new = np.random.default_rng(0).random(len(cars)) < CHANGED_SHARE / 2
    first_night = listings[~is_new]
    fitted, wall_time, cpu_time = time_call(lambda: pricing.fit_model(first_night))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"fit and value {len(first_night):,}: {wall_time:.1f} s, {cpu_time:.1f} s of CPU, peak {peak_gb:.2f} GB")
    print(f"held-out error {fitted.scores['error']}, coverage {fitted.scores['coverage']}")
    content = fitted.model.to_bytes()
    model, wall_time, cpu_time = time_call(lambda: pricing.PriceModel.from_bytes(content))
    print(f"load {len(content) / 1e6:.1f} MB: {wall_time:.2f} s, {cpu_time:.2f} s of CPU")
    is_reduced = np.random.default_rng(1).random(len(cars)) < CHANGED_SHARE / 2
    second_night = listings.assign(
        price=cars["price"].mask(is_reduced, cars["price"] * REDUCED_PRICE_RATIO),
        seen_at=cars["seen_at"] + timedelta(days=1),
    )
    update, wall_time, cpu_time = time_call(lambda: pricing.update_model(second_night, model))
    print(f"update and value {len(update.valued_rows):,}: {wall_time:.1f} s, {cpu_time:.1f} s of CPU")
    for label, queries in (
        ("a whole ad", cars),
        ("model, year and distance", add_missing_columns(cars[["make", "model", "year", "odometer_km"]])),
    ):
        times = [time_call(partial(model.predict, queries[row : row + 1]))[1:] for row in range(SINGLE_CAR_COUNT)]
        wall_ms, cpu_ms = (1000 * statistics.median(column) for column in zip(*times, strict=True))
        print(f"value one car from {label}: {wall_ms:.0f} ms, {cpu_ms:.0f} ms of CPU")


if __name__ == "__main__":
    main()
