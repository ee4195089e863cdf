"""Ranks a car's price among its competitors, and lists the prices that may be suggested for it."""

import numpy as np
import pandas as pd

from carprice.pricing.input_frame import get_numbers

MAX_YEAR_DIFFERENCE = 1
CANDIDATE_COUNT = 16
SIGNIFICANT_DIGITS = 3


def rank_prices(cars: pd.DataFrame, competitors: pd.DataFrame) -> pd.DataFrame:
    """Return `price_rank` and `competitor_count`. Both frames have `make`, `model`, `year` and `price_to_market`.

    Comparing prices relative to their values adjusts them for distance, trim and all else that the value reflects.
    """
    ratios_by_group = {
        key: np.sort(ratios) for key, ratios in competitors.groupby(["make", "model", "year"])["price_to_market"]
    }
    car_ratios = get_numbers(cars, "price_to_market")
    cheaper_counts = np.zeros(len(cars))
    competitor_counts = np.zeros(len(cars))
    for (make, model, year), rows in cars.groupby(["make", "model", "year"]).indices.items():
        for difference in range(-MAX_YEAR_DIFFERENCE, MAX_YEAR_DIFFERENCE + 1):
            ratios = ratios_by_group.get((make, model, year + difference), np.zeros(0))
            cheaper_counts[rows] += np.searchsorted(ratios, car_ratios[rows])
            competitor_counts[rows] += len(ratios)
    price_ranks = np.where(np.isfinite(car_ratios) & (competitor_counts > 0), cheaper_counts + 1, np.nan)
    return pd.DataFrame({"price_rank": price_ranks, "competitor_count": competitor_counts}, cars.index)


def build_candidate_prices(cars: pd.DataFrame) -> np.ndarray:
    """Return ascending prices between each car's `low` and `high`, shape (n_rows, CANDIDATE_COUNT + 1).

    None exceeds both `value` and `price`: where price barely affects time, the highest would otherwise always win.
    """
    price, value, low, high = (get_numbers(cars, name)[:, None] for name in ("price", "value", "low", "high"))
    step = 10 ** np.maximum(np.floor(np.log10(low)) + 1 - SIGNIFICANT_DIGITS, 0)
    highest = np.minimum(np.fmax(price, value), high)
    lowest = np.minimum(np.ceil(low / step) * step, highest)
    candidates = (lowest + (highest - lowest) * np.linspace(0, 1, CANDIDATE_COUNT)) // step * step
    current_price = np.where((price >= low) & (price <= high), price, lowest)
    return np.sort(np.hstack([candidates.clip(low, high), current_price]).round())
