from datetime import date

import numpy as np
import pandas as pd
import pytest

from carprice.pricing.depreciation import (
    Drift,
    ProjectedValues,
    ProjectionInput,
    fit_curve,
    fit_market_curve,
    project_values,
)
from carprice.pricing.errors import InsufficientDataError
from carprice.pricing.input_frame import add_missing_columns

DAY = date(2024, 7, 2)
PREMIUM = 0.2


def compute_true_value(age, km):
    """Return a value that falls steeply at first, unlike the piecewise-linear form of the fitted curve."""
    return 30_000 * np.exp(-0.25 * np.log1p(age) - 0.05 * age - 0.03 * np.sqrt(km / 1000))


def generate_listings(count, seed=0, oldest=12, model="Camry"):
    """Return listings whose noise is left-skewed and grows with age."""
    rng = np.random.default_rng(seed)
    age = rng.integers(1, oldest + 1, count)
    km = age * rng.lognormal(np.log(15_000), 0.4, count)
    trim = rng.choice(["LE", "XLE"], count, p=[0.7, 0.3])
    noise = (0.04 + 0.015 * age) * (4 - rng.gamma(4, size=count)) / 2
    price = compute_true_value(age, km) * np.where(trim == "XLE", 1 + PREMIUM, 1) * np.exp(noise)
    columns = {"year": DAY.year - age, "odometer_km": km, "trim": trim, "price": price}
    return add_missing_columns(pd.DataFrame({"make": "Toyota", "model": model, "currency": "USD", **columns}))


def make_projection_input(years, age=2.0, yearly_km=15_000):
    years = np.array(years, float)
    now = [np.full(len(years), amount) for amount in (20_000.0, 18_000.0, 22_000.0, age, age * 15_000)]
    return ProjectionInput(*now, years, years * yearly_km)


@pytest.mark.parametrize("count", [60, 600])
def test_confidence_intervals_have_nominal_coverage(count):
    coverage = []
    for seed in range(60):
        curve = fit_curve(generate_listings(count, seed), DAY)
        points = pd.concat([curve.predict(age, age * 15_000, "LE") for age in (3, 6, 9)])
        expected = compute_true_value(points["age"], points["odometer_km"])
        premium = curve.estimate_trim_premiums().set_index("trim").loc["XLE"]
        coverage.append(
            [
                *expected.between(points["mean_low"], points["mean_high"]),
                premium.share_low < PREMIUM < premium.share_high,
            ]
        )
    assert 0.84 < np.mean(coverage) < 0.97
    assert np.mean(coverage, axis=0).min() > 0.75


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_prediction_intervals_cover_young_and_old_cars(level):
    curve = fit_curve(generate_listings(2000), DAY)
    test_cars = generate_listings(6000, seed=1)
    age = DAY.year - test_cars["year"]

    points = curve.predict(age, test_cars["odometer_km"], level=level)

    inside = test_cars["price"].between(points["low"], points["high"])
    assert inside.groupby(age > 6).mean().between(level - 0.02, level + 0.05).all()


def test_loss_intervals_contain_the_true_marginal_losses():
    cars = generate_listings(3000)
    curve = fit_curve(cars, DAY)
    age = DAY.year - cars["year"]
    km = cars["odometer_km"]

    losses = curve.estimate_losses(0.99).set_index("per")

    for per, later in {"year": (age + 1, km), "doubling of distance": (age, 2 * km)}.items():
        seen = curve.covers(*map(np.asarray, later))
        expected = 1 - np.average(
            (compute_true_value(*later) / compute_true_value(age, km))[seen], weights=cars["price"][seen]
        )
        assert losses.loc[per, "share_low"] < expected < losses.loc[per, "share_high"] < expected * 1.2


@pytest.mark.parametrize("seed", range(5))
def test_curve_never_rises_even_if_prices_do(seed):
    cars = generate_listings(150, seed)
    cars["price"] *= np.where(cars["year"] < 2016, 3, 1) * np.where(cars["odometer_km"] > 90_000, 1.5, 1)
    curve = fit_curve(cars, DAY)
    steps = np.linspace(0, 15, 40)

    for points in (
        curve.predict(steps, 50_000),
        curve.predict(5, steps * 15_000),
        curve.predict(steps, steps * 9000, "LE"),
    ):
        assert (points.drop(columns=["age", "odometer_km"]).diff().dropna() <= 0).all(axis=None)


def test_outliers_own_stock_and_other_price_kinds_do_not_move_the_curve():
    cars = generate_listings(600)
    extra_cars = generate_listings(100, seed=1)
    typos = extra_cars[:15].assign(price=extra_cars["price"] / 10)
    others = [
        extra_cars.assign(price=extra_cars["price"] * 1.3, **override)
        for override in ({"own": True}, {"price_kind": "auction"}, {"currency": "EUR"})
    ]

    clean, dirty = (
        fit_curve(listings, DAY).predict(5, 75_000) for listings in (cars, pd.concat([cars, typos, *others]))
    )

    assert dirty["value"][0] == pytest.approx(clean["value"][0], rel=0.01)


def test_old_prices_are_adjusted_by_the_price_index():
    old = generate_listings(600)
    old = old.assign(price=old["price"] / 2, year=old["year"] - 2, seen_at=pd.Timestamp("2022-07-02"))
    index = pd.DataFrame({"month": [date(2022, 7, 1), date(2024, 6, 1)], "level": [100, 200]})

    points = fit_curve(old, DAY, index).predict(5, 75_000, "LE")

    assert points["value"][0] == pytest.approx(compute_true_value(5, 75_000), rel=0.04)


def test_null_odometers_give_a_curve_by_age_only():
    curve = fit_curve(generate_listings(200).assign(odometer_km=np.nan), DAY)

    assert list(curve.estimate_losses()["per"]) == ["year"]
    assert curve.predict(5, 0, "LE")["value"][0] == pytest.approx(compute_true_value(5, 75_000), rel=0.08)


def test_identical_cars_give_one_value_and_no_loss():
    curve = fit_curve(generate_listings(40).assign(year=2023, odometer_km=10, price=20_000, trim=None), DAY)

    assert curve.predict(1, 10)["value"][0] == 20_000
    assert curve.estimate_losses().empty
    assert curve.estimate_trim_premiums().empty


@pytest.mark.parametrize("count", [0, 10])
def test_too_few_cars_raise_insufficient_data(count):
    with pytest.raises(InsufficientDataError) as raised:
        fit_curve(generate_listings(count), DAY)
    assert (raised.value.count, raised.value.minimum) == (count, 25)


@pytest.fixture(scope="module")
def market_curve():
    return fit_market_curve(pd.concat([generate_listings(500, seed, model=f"M{seed}") for seed in range(4)]), DAY)


def test_projection_follows_the_true_curve_and_widens_with_the_horizon(market_curve):
    years = np.arange(0, 6.1, 0.5)

    later = project_values(make_projection_input(years), fit_curve(generate_listings(2000), DAY), market_curve, Drift())

    assert (later.value[0], later.low[0], later.high[0]) == (20_000, 18_000, 22_000)
    assert later.value == pytest.approx(
        20_000 * compute_true_value(2 + years, (2 + years) * 15_000) / compute_true_value(2, 30_000), rel=0.04
    )
    assert (np.diff(later.value) < 0).all()
    assert (np.diff(later.high / later.low) > 0).all()


def test_projection_beyond_the_model_range_uses_the_market_curve(market_curve):
    young, known = (fit_curve(generate_listings(600, oldest=oldest), DAY) for oldest in (2, 12))

    extrapolated, seen, unknown = (
        project_values(make_projection_input([5]), model_curve, market_curve, Drift())
        for model_curve in (young, known, None)
    )

    assert extrapolated.value == pytest.approx(seen.value, rel=0.1)
    assert unknown.value == pytest.approx(seen.value, rel=0.1)
    assert extrapolated.high / extrapolated.low > seen.high / seen.low < unknown.high / unknown.low


def test_drift_and_added_distance_change_the_projection(market_curve):
    level, falling = (
        project_values(make_projection_input([3]), None, market_curve, drift).value for drift in (Drift(), Drift(-0.05))
    )

    assert falling == pytest.approx(level * 0.95**3, abs=1)
    assert (
        project_values(make_projection_input([3], yearly_km=40_000), None, market_curve, Drift()).value < 0.95 * level
    )
    assert "fall 5% a year" in Drift(-0.05).describe_assumption()


def test_volatile_price_index_increases_the_drift_std():
    rising = pd.DataFrame({"level": 100 * 1.3 ** (np.arange(24) / 12)})

    assert Drift.from_price_index(0, rising).std == pytest.approx(np.log(1.3))
    assert Drift.from_price_index(0, rising[:7]).std == pytest.approx(np.log(1.3) * np.sqrt(0.5))
    assert Drift.from_price_index(0.3, rising).std == Drift.from_price_index(0, rising[:3]).std == Drift().std


def test_interval_uses_the_assumed_drift_std_after_the_tested_year():
    zeros = np.zeros(2)
    projection = ProjectedValues(np.full(2, 1e6), zeros, zeros, np.array([1, 4]), np.full(2, 0.01), zeros, zeros)

    expected_stds = [0.01, np.sqrt(0.01**2 + 3 * 0.08**2)]
    assert np.log(projection.high / projection.value) / 1.6449 == pytest.approx(expected_stds, rel=1e-3)
