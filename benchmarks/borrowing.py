"""Measures how much transfer learning from a larger market reduces a smaller market's error, without a database.

    python -m benchmarks.borrowing --target swiss.csv CH 2025-09-01 --source german.csv DE 2021-06-01 --cars 120 400

Each draw trains on a sample of the target's cars, and is scored on the others with and without the transfer.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import create_parser
from benchmarks.model_accuracy import compute_violation_rates, read_cars
from carprice import pricing
from carprice.pricing.cross_fitting import compute_near_duplicate_keys, stable_hash


def compute_error(model: pricing.PriceModel, cars: pd.DataFrame) -> float:
    """Return the mean of |ln(value / price)| over the `cars` that `model` values."""
    return np.nanmean(np.abs(model.predict_log_values(cars).log_value - np.log(cars["price"].to_numpy(float))))


def score_draw(cars: pd.DataFrame, source_model: pricing.PriceModel, train_count: int, seed: int) -> dict[str, float]:
    """Train on `train_count` random `cars`, and return the scores on the cars that are not their near-duplicates."""
    keys = compute_near_duplicate_keys(cars)
    train_indices = np.argsort(stable_hash(keys, np.full(len(cars), seed)), kind="stable")[:train_count]
    test_cars = cars[~np.isin(keys, keys[train_indices])]
    model = pricing.fit_model(cars.iloc[train_indices], {"source": source_model}).model
    return {
        "error_without_transfer": compute_error(replace(model, transfer_adjustments={}), test_cars),
        "error": compute_error(model, test_cars),
        "uses_transfer": bool(model.transfer_adjustments),
        "violation_rate": max(compute_violation_rates(model, test_cars)),
    }


def main() -> None:
    parser = create_parser(__doc__)
    for option in ("--target", "--source"):
        parser.add_argument(option, nargs=3, metavar=("FILE", "MARKET", "AS_OF"), required=True)
    parser.add_argument("--cars", type=int, nargs="+", default=[120, 400], help="training set sizes")
    parser.add_argument("--draws", type=int, default=8)
    arguments = parser.parse_args()

    target_cars, source_cars = (
        read_cars(Path(path), market, as_of) for path, market, as_of in (arguments.target, arguments.source)
    )
    source_model = pricing.fit_model(source_cars).model
    for train_count in arguments.cars:
        draws = pd.DataFrame(
            score_draw(target_cars, source_model, train_count, seed) for seed in range(arguments.draws)
        )
        change = draws["error"] / draws["error_without_transfer"] - 1
        print(
            f"{train_count:,} cars: error {draws['error_without_transfer'].mean():.4f} without transfer"
            f" and {draws['error'].mean():.4f} with it,"
            f" {change.mean():+.1%} ({change.min():+.1%} to {change.max():+.1%});"
            f" used in {draws['uses_transfer'].sum()} of {arguments.draws} draws;"
            f" monotonicity violations {draws['violation_rate'].mean():.1%},"
            f" at most {draws['violation_rate'].max():.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
