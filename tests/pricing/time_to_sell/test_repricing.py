import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from carprice.pricing.time_to_sell.repricing import build_candidate_prices, rank_prices

COLUMNS = ["make", "model", "year", "price_to_market"]


def test_rank_counts_the_same_model_within_one_year():
    competitors = [("Kia", "Rio", 2019, 0.9), ("Kia", "Rio", 2021, 1.1), ("Kia", "Rio", 2022, 0.8)]
    cars = [("Kia", "Rio", 2020, 1.0), ("Kia", "Rio", 2020, np.nan), ("Kia", "Soul", 2020, 1.0), ("Kia", None, 2020, 1)]

    ranks = rank_prices(pd.DataFrame(cars, columns=COLUMNS), pd.DataFrame(competitors, columns=COLUMNS))

    assert ranks["competitor_count"].tolist() == [2, 2, 0, 0]
    assert ranks["price_rank"].tolist() == pytest.approx([2, np.nan, np.nan, np.nan], nan_ok=True)


@given(st.integers(1, 10**9), st.floats(0, 0.5), st.floats(0.1, 10) | st.just(np.nan))
def test_candidate_prices_stay_inside_the_interval(value, width, ratio):
    low = np.ceil(value * (1 - width))
    high = np.ceil(value * (1 + width))
    price = np.ceil(value * ratio)

    [prices] = build_candidate_prices(pd.DataFrame([{"price": price, "value": value, "low": low, "high": high}]))

    assert (np.diff(prices) >= 0).all()
    assert low <= prices[0] <= prices[-1] <= min(high, np.fmax(price, value))
