import numpy as np
import pandas as pd
import pytest

from carprice.pricing.errors import InsufficientDataError
from carprice.pricing.input_frame import to_day
from carprice.pricing.time_to_sell import periods
from carprice.pricing.time_to_sell.spells import build_spells
from carprice.pricing.time_to_sell.supply import compute_supply
from carprice.pricing.time_to_sell.training import fit_hazard_model
from tests.support.dealer_imports import DAY
from tests.support.synthetic_history import BASE_HAZARDS, PRICE_ELASTICITY, observe_cars, simulate_cars

NO_SNAPSHOTS = pd.DataFrame({"source": [], "day": []})
DAYS_WITH_GAP = [0, 1, 8, 22, 37, 125, 127, 134, 150]


def fit_model(ads):
    return fit_hazard_model(build_spells(ads, NO_SNAPSHOTS), ads, ads).model


def build_queries(ratios, days_so_far=10):
    index = pd.MultiIndex.from_product([BASE_HAZARDS, ratios], names=["model", "ratio"])
    cars = index.to_frame(index=False).assign(make="Acme", trim=None, fuel=None, year=2020, odometer_km=50_000)
    price = 10_000 * cars["ratio"]
    day = to_day(DAY) + 150
    return cars.assign(
        value=10_000, price=price, first_price=price, cut_count=0, day=day, start_day=day - days_so_far
    ).assign(is_start_unknown=False, hazard=cars["model"].map(BASE_HAZARDS) * cars["ratio"] ** PRICE_ELASTICITY)


@pytest.mark.parametrize(
    ("days", "has_posting_dates"),
    [(range(120, 151), False), (range(0, 151, 30), False), (DAYS_WITH_GAP, False), (range(120, 151, 5), True)],
    ids=["daily", "monthly", "with a gap", "left-truncated"],
)
def test_known_hazards_are_recovered(days, has_posting_dates):
    model = fit_model(observe_cars(simulate_cars(120_000, 150), days, has_posting_dates=has_posting_dates))

    cars = build_queries([0.95, 1, 1.05])
    expected_days = -np.expm1(-365 * cars["hazard"]) / cars["hazard"]
    predicted_days = model.predict_expected_days(cars, cars[["price"]].to_numpy())[:, 0]
    assert predicted_days == pytest.approx(expected_days, rel=0.2)
    assert model.predict_end_probability(cars, 10) == pytest.approx(-np.expm1(-10 * cars["hazard"]), abs=0.04)


def test_sample_of_a_large_market_has_the_same_end_rate(monkeypatch):
    spells = build_spells(observe_cars(simulate_cars(40_000, 150), range(151)), NO_SNAPSHOTS)
    complete = periods.split_into_periods(spells)
    monkeypatch.setattr(periods, "MAX_PERIOD_COUNT", len(complete) // 4)

    sample = periods.split_into_periods(spells)

    assert len(sample) == pytest.approx(len(complete) / 4, rel=0.1)
    assert sample["end_window_days"].mean() == pytest.approx(complete["end_window_days"].mean(), rel=0.05)


def test_higher_price_never_sells_sooner():
    model = fit_model(observe_cars(simulate_cars(3_000, 150), DAYS_WITH_GAP))

    days = model.predict_expected_days(build_queries([1.0]), np.tile(np.linspace(5_000, 20_000, 200), (2, 1)))

    assert (np.diff(days) >= -1e-9).all()
    assert (days[:, -1] > days[:, 0]).all()


@pytest.mark.parametrize(
    ("car_count", "days", "expected_message"),
    [(200, range(151), "at least 100 are required"), (40_000, [147, 150], "for 3 days"), (2_000, [150], "no source")],
)
def test_short_history_has_no_model(car_count, days, expected_message):
    with pytest.raises(InsufficientDataError, match=expected_message):
        fit_model(observe_cars(simulate_cars(car_count, 150), days))


@pytest.mark.parametrize("days", [range(151), [*range(30), *range(130, 151)]], ids=["daily", "with a gap"])
def test_days_of_supply_equal_the_mean_time_on_offer(days):
    ads = observe_cars(simulate_cars(40_000, 150), days)

    supply = compute_supply(build_spells(ads, NO_SNAPSHOTS), ads.assign(days_on_market=0)).set_index("model")

    expected = (ads["ended"] - ads["posted"])[ads["posted"].between(0, 25)].groupby(ads["model"]).mean()
    assert supply["market_days_supply"].to_dict() == pytest.approx(expected.to_dict(), rel=0.12)
    assert (supply["active_count"] / supply["ended_count"] * 45).tolist() == pytest.approx(
        supply["market_days_supply"].tolist(), abs=0.1
    )


def test_model_that_is_active_only_in_other_sources_has_no_days_of_supply():
    ads = observe_cars(simulate_cars(4_000, 60), range(0, 61, 5))
    ads = ads[(ads["model"] == "Slow") | ~ads["active"]]
    untracked_car = ads[ads["model"] == "Fast"].head(1).assign(listing_id=-1, active=True)
    cars = pd.concat([ads, untracked_car], ignore_index=True).assign(days_on_market=0)

    supply = compute_supply(build_spells(ads, NO_SNAPSHOTS), cars).set_index("model")

    assert supply["market_days_supply"].isna().to_dict() == {"Fast": True, "Slow": False}
    assert "reports ends" in supply.at["Fast", "reason"]
