"""Generates a seeded, synthetic US used-car market of any size."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from carprice.demo.trims import generate_trims
from carprice.demo.vins import generate_vins

MARKET = "US"
DAYS_PER_MONTH = 30.44

_LOCATIONS = pd.DataFrame(
    [
        ("CA", "Los Angeles", 1.05),
        ("TX", "Houston", 1.0),
        ("FL", "Orlando", 0.97),
        ("NY", "Buffalo", 0.96),
        ("IL", "Chicago", 0.98),
        ("WA", "Seattle", 1.06),
        ("OH", "Columbus", 0.95),
        ("GA", "Atlanta", 1.0),
        ("CO", "Denver", 1.03),
        ("AZ", "Phoenix", 1.01),
        ("CA", "Fresno", 1.01),
        ("TX", "Austin", 1.02),
    ],
    columns=["region", "city", "price_level"],
)
_COLORS = np.array(["White", "Black", "Gray", "Silver", "Blue", "Red", "Green", "Brown"])
_MAX_AGE_YEARS = 18
_LOG_DEPRECIATION_PER_MILE = 3.2e-6
_PRIVATE_PRICE_LEVEL = 0.93


@dataclass(frozen=True)
class SyntheticMarket:
    """A deterministic generator of ads. Each row includes the ground truth: `car`, `value` and `bargain`."""

    day: date
    seed: int = 0
    rare_model_count: int = 0
    day_count: int = 1  # the ads are seen over this many days, up to `day`
    monthly_drift: float = 0.0
    vin_share: float = 0.6
    repost_share: float = 0.05
    bargain_share: float = 0.015
    log_price_noise: float = 0.05

    @cached_property
    def _trims(self) -> pd.DataFrame:
        return generate_trims(self.seed, self.rare_model_count)

    def generate_ads(self, count: int, first_id: int = 0) -> pd.DataFrame:
        """Generate `count` ads with consecutive IDs from `first_id`, so that a large market can be built in batches."""
        rng = np.random.default_rng([self.seed, 1, first_id])
        repost_count = int(count * self.repost_share)
        cars = self._generate_cars(count - repost_count, first_id, rng)
        reposts = cars.sample(repost_count, random_state=rng)
        reposts["miles"] += (
            rng.integers(0, 200, repost_count) * (rng.random(repost_count) < 0.4) * (reposts["miles"] % 1000 > 0)
        )
        reposts["price"] = round_to_asking_price(reposts["price"] * rng.choice([1, 1, 0.98, 0.96], repost_count))
        ads = pd.concat([cars, reposts]).sample(frac=1, random_state=rng, ignore_index=True)
        ads["vin"] = ads["vin"].where(rng.random(count) < self.vin_share)
        return ads.assign(ad=first_id + np.arange(count))

    def advance_one_day(self, ads: pd.DataFrame, changed_share: float, first_new_id: int) -> pd.DataFrame:
        """Return `ads` one day later. Half of `changed_share` have a lower price, and half are sold and replaced."""
        rng = np.random.default_rng([self.seed, 2, first_new_id])
        draws = rng.random(len(ads))
        is_reduced = draws < changed_share / 2
        is_sold = (draws >= changed_share / 2) & (draws < changed_share)
        reduced_prices = np.minimum(
            round_to_asking_price(ads["price"] * rng.uniform(0.93, 0.99, len(ads))), ads["price"] - 100
        )
        unsold_ads = ads.assign(price=ads["price"].mask(is_reduced, reduced_prices))[~is_sold]
        next_ads = pd.concat([unsold_ads, self.generate_ads(int(is_sold.sum()), first_new_id)], ignore_index=True)
        return next_ads.assign(seen=pd.Timestamp(self.day) + pd.Timedelta(days=1))

    def _generate_cars(self, count: int, first_id: int, rng: np.random.Generator) -> pd.DataFrame:
        trim_indices = rng.choice(len(self._trims), count, p=self._trims["share"])
        locations = _LOCATIONS.iloc[_sample_zipf_indices(len(_LOCATIONS), count, rng)].reset_index(drop=True)
        cars = pd.concat([self._trims.iloc[trim_indices].reset_index(drop=True), locations], axis=1)
        age = np.minimum(1 + rng.gamma(2.2, 2.3, count).astype(int), _MAX_AGE_YEARS)
        miles = (age * rng.lognormal(np.log(11_000), 0.35, count)).clip(max=290_000).astype(int)
        is_private = rng.random(count) < 0.15 + age * 0.02
        days_ago = rng.integers(0, self.day_count, count)
        value = (
            cars["new_price"]
            * cars["price_level"]
            * np.exp(-cars["yearly_loss"] * age - _LOG_DEPRECIATION_PER_MILE * miles)
        )
        value *= np.where(is_private, _PRIVATE_PRICE_LEVEL, 1) * (1 + self.monthly_drift) ** (
            -days_ago / DAYS_PER_MONTH
        )
        is_bargain = rng.random(count) < self.bargain_share
        price_ratios = np.where(
            is_bargain, rng.uniform(0.76, 0.84, count), rng.lognormal(0, self.log_price_noise, count)
        )
        car_ids = first_id + np.arange(count)
        year = self.day.year - age
        return cars.drop(columns=["new_price", "price_level", "yearly_loss", "share"]).assign(
            car=car_ids,
            year=year,
            # Private sellers round their odometers.
            miles=np.where(is_private & (rng.random(count) < 0.6), miles.round(-3), miles),
            transmission=np.where((rng.random(count) < 0.04) & cars["litres"].notna(), "Manual", "Automatic"),
            colour=_COLORS[_sample_zipf_indices(len(_COLORS), count, rng)],
            seller_type=np.where(is_private, "Private", "Dealer"),
            vin=generate_vins(trim_indices, year, car_ids),
            seen=pd.Timestamp(self.day) - pd.to_timedelta(days_ago, "D"),
            price=round_to_asking_price(value * price_ratios),
            value=value.round(),
            bargain=is_bargain,
        )


def format_titles(ads: pd.DataFrame) -> pd.Series:
    """Return each ad's title: year, make, model and trim."""
    return ads["year"].astype(str) + " " + ads["make"] + " " + ads["model"] + " " + ads["trim"].astype(str)


def format_numbers(numbers: pd.Series, template: str) -> pd.Series:
    """Format `numbers` with a `template` such as "${:,}", once per distinct value."""
    return numbers.map({number: template.format(number) for number in numbers.dropna().unique()}).astype("str")


def _sample_zipf_indices(choice_count: int, count: int, rng: np.random.Generator) -> np.ndarray:
    weights = 1 / np.arange(2, choice_count + 2)
    return rng.choice(choice_count, count, p=weights / weights.sum())


def round_to_asking_price(prices: pd.Series) -> pd.Series:
    """Round `prices` as sellers do: $15,480 becomes $15,495."""
    return (prices.clip(lower=800).round(-2) - 5).astype(int)
