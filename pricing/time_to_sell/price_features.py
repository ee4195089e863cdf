"""Looks up each car's price, and its price cuts so far, on a given day."""

import numpy as np
import pandas as pd

from carprice.pricing.input_frame import get_epoch_days


def add_price_features(cars: pd.DataFrame, prices: pd.DataFrame, key: str = "listing_id") -> pd.DataFrame:
    """Return `cars` with `price`, `first_price` and `cut_count` as they were on each row's `day`.

    `prices` has `key`, `observed_at` and `price`. A day before a car's first price has that first price.
    """
    prices = prices[prices[key].isin(cars[key]) & (prices["price"] > 0)]
    prices = prices.sort_values([key, "observed_at", "price"], ascending=[True, True, False], ignore_index=True)
    is_first = prices[key].diff() != 0
    by_car = prices.groupby(key)["price"]
    # Only a new minimum is a cut, so that two sites with different prices do not look like repeated cuts.
    is_cut = (by_car.cummin().diff() < 0) & ~is_first
    history = prices[[key, "price"]].assign(
        day=np.where(is_first, -np.inf, get_epoch_days(prices, "observed_at")),
        first_price=by_car.transform("first"),
        cut_count=is_cut.groupby(prices[key]).cumsum(),
    )
    queries = cars[[key, "day"]].reset_index(drop=True).sort_values("day")
    matches = pd.merge_asof(queries, history.sort_values("day", kind="stable"), on="day", by=key)
    matches = matches.set_index(queries.index).sort_index()
    return cars.assign(**{name: matches[name].to_numpy(float) for name in ("price", "first_price", "cut_count")})
