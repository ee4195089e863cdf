"""Generates the demo's dated records: a marketplace's ad log, auction results and the user's own stock."""

import numpy as np
import pandas as pd

from carprice.demo.synthetic_market import DAYS_PER_MONTH, SyntheticMarket, round_to_asking_price

_MEAN_DAYS_ON_OFFER = 35  # of a typical model, priced at its value
_LOG_MODEL_DEMAND_STD = 0.4
_PRICE_ELASTICITY = -6  # of the daily hazard
_DAYS_BETWEEN_CUTS = 21
_MAX_CUT_COUNT = 2
_CUTTING_SELLER_SHARE = 0.6
_CUT_RATIO = 0.96
_AUCTION_PRICE_LEVEL = 0.82
_MAX_DAYS_IN_STOCK = 110
_MARKUP_PER_MONTH_IN_STOCK = 0.02


def generate_ad_log(market: SyntheticMarket, count: int, first_id: int) -> pd.DataFrame:
    """Return a row with a `status` for each posting, price cut and end of `count` ads, in the order of `seen`.

    An ad that is still active also has a row on `market.day`.
    """
    rng = np.random.default_rng([market.seed, 3, first_id])
    ads = market.generate_ads(count, first_id)
    model_codes, models = pd.factorize(ads["model"])
    demand = rng.lognormal(0, _LOG_MODEL_DEMAND_STD, len(models))[model_codes]
    hazard = demand * (ads["price"] / ads["value"]) ** _PRICE_ELASTICITY / _MEAN_DAYS_ON_OFFER
    days_to_end = np.ceil(rng.exponential(1 / hazard))
    days_since_posting = (pd.Timestamp(market.day) - ads["seen"]).dt.days
    days_on_offer = np.minimum(days_to_end, days_since_posting)
    max_cut_count = np.where(rng.random(count) < _CUTTING_SELLER_SHARE, _MAX_CUT_COUNT, 0)
    cut_count = np.clip((days_on_offer - 1) // _DAYS_BETWEEN_CUTS, 0, max_cut_count)

    def build_rows(day_count: pd.Series | int, cut_index: pd.Series | int, status: np.ndarray | str) -> pd.DataFrame:
        return ads.assign(
            seen=ads["seen"] + pd.to_timedelta(day_count, "D"),
            price=round_to_asking_price(ads["price"] * _CUT_RATIO**cut_index),
            status=status,
        )

    price_rows = [
        build_rows(index * _DAYS_BETWEEN_CUTS, index, "Active")[cut_count >= index]
        for index in range(_MAX_CUT_COUNT + 1)
    ]
    last_rows = build_rows(days_on_offer, cut_count, np.where(days_to_end <= days_since_posting, "Removed", "Active"))
    return pd.concat([*price_rows, last_rows[days_on_offer > 0]]).sort_values(["seen", "ad"], ignore_index=True)


def generate_auction_results(market: SyntheticMarket, count: int, first_id: int) -> pd.DataFrame:
    """Return `count` dealers' cars, each with its hammer `price` on the day `seen`."""
    cars = _generate_dealer_cars(market, count, first_id)
    return cars.assign(price=(cars["price"] * _AUCTION_PRICE_LEVEL).round(-2).astype(int))


def generate_own_stock(market: SyntheticMarket, count: int, first_id: int) -> pd.DataFrame:
    """Return `count` cars of one dealer, with their `cost`, `reconditioning` and the day when each was `stocked`."""
    rng = np.random.default_rng([market.seed, 4, first_id])
    cars = _generate_dealer_cars(market, count, first_id)
    region, city = cars.value_counts(["region", "city"]).index[0]
    days_in_stock = rng.triangular(0, 0, _MAX_DAYS_IN_STOCK, len(cars)).astype(int)
    # The cars that have not sold are those that are priced high.
    price_ratios = 1 + _MARKUP_PER_MONTH_IN_STOCK * days_in_stock / DAYS_PER_MONTH
    return cars.assign(
        region=region,
        city=city,
        price=round_to_asking_price(cars["price"] * price_ratios),
        cost=(cars["value"] * rng.normal(_AUCTION_PRICE_LEVEL, 0.04, len(cars))).round(-2).astype(int),
        reconditioning=rng.integers(4, 30, len(cars)) * 50,
        stocked=pd.Timestamp(market.day) - pd.to_timedelta(days_in_stock, "D"),
    )


def _generate_dealer_cars(market: SyntheticMarket, count: int, first_id: int) -> pd.DataFrame:
    ads = market.generate_ads(2 * count, first_id)
    return ads[ads["seller_type"] == "Dealer"].drop_duplicates("car").head(count)
