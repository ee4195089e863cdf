import numpy as np
import pytest

from carprice import pricing
from tests.support.synthetic_listings import concat_frames, generate_market


@pytest.fixture(scope="module")
def cars():
    return generate_market(300)


@pytest.fixture(scope="module")
def current(cars):
    return pricing.fit_model(cars).model


def check_candidate(cars, current):
    return pricing.detect_regression(pricing.fit_model(cars), current, cars)


@pytest.mark.parametrize("seed", [1, 2])
def test_small_update_is_no_regression(cars, current, seed):
    assert check_candidate(concat_frames(cars[10:], generate_market(10, seed, first_id=1_000)), current) is None


def test_market_wide_price_fall_is_no_regression(cars, current):
    assert check_candidate(cars.assign(price=cars["price"] * 0.9), current) is None


def test_many_shuffled_prices_are_a_regression(cars, current):
    new_cars = generate_market(400, seed=3, first_id=1_000)
    assert "held-out error" in check_candidate(
        concat_frames(cars, new_cars.assign(price=np.roll(new_cars["price"], 1))), current
    )


def test_tenfold_level_shift_is_a_regression(cars, current):
    assert "10 times" in check_candidate(cars.assign(price=cars["price"] * 10), current)


@pytest.mark.parametrize("seed", [1, 2])
def test_broader_model_is_promoted_although_it_is_worse_on_the_old_cars(cars, current, seed):
    new_models = [(f"Make{n % 4}", f"Line{n}", 9_000 * 1.1**n, 70 + 5 * n, 1) for n in range(25)]
    all_cars = concat_frames(cars, generate_market(300, seed, models=new_models, first_id=1_000))
    candidate = pricing.fit_model(all_cars.assign(region=None))  # without the region, it is worse on the old cars
    assert pricing.score_model(candidate.model, cars).error > 1.1 * pricing.score_model(current, cars).error
    assert pricing.detect_regression(candidate, current, all_cars) is None


@pytest.mark.parametrize("factor", [0.6, 1.6])
def test_flood_of_mispriced_known_models_is_a_regression(cars, current, factor):
    new_cars = generate_market(500, seed=4, first_id=1_000)
    flood = new_cars.assign(price=new_cars["price"] * factor)
    assert "have not changed" in check_candidate(concat_frames(cars, flood), current)
