"""Tests which listings are held out together."""

import numpy as np
import pytest

from carprice.pricing.cross_fitting import TrainingListings
from tests.support.synthetic_listings import concat_frames, generate_market

COPY_COUNT = 6


def build_market(odometer_km, common_reading=None):
    """Return COPY_COUNT listings that differ only in price, followed by a market."""
    cars = generate_market(200)
    if common_reading is not None:
        cars.loc[:59, "odometer_km"] = common_reading
    copies = cars.iloc[[0] * COPY_COUNT].assign(
        listing_id=900 + np.arange(COPY_COUNT),
        model="Rare",
        odometer_km=odometer_km,
        price=30_000.0 + 500 * np.arange(COPY_COUNT),
    )
    return concat_frames(copies, cars)


def build_listings(cars):
    return TrainingListings.build(cars, np.zeros(len(cars), np.int8))


@pytest.mark.parametrize(
    ("odometer_km", "common_reading", "expected_group_count"),
    [(0.0, None, COPY_COUNT), (150_000.0, 150_000.0, COPY_COUNT), (150_000.0, None, 1), (61_400.0, 150_000.0, 1)],
)
def test_identical_cars_are_held_out_together_only_if_their_odometer_identifies_them(
    odometer_km, common_reading, expected_group_count
):
    groups = build_listings(build_market(odometer_km, common_reading)).groups
    assert len(set(groups[:COPY_COUNT])) == expected_group_count


def test_copy_of_an_unused_car_is_held_out_with_the_listing_of_the_same_price():
    cars = build_market(0.0)
    listings = build_listings(cars)
    holdout = listings.select_holdout(cars[2:3].assign(listing_id=5_000))
    assert holdout.groups[0] == listings.groups[2]
