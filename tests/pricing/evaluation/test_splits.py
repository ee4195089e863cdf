import numpy as np
import pandas as pd
import pytest

from carprice.pricing.evaluation.splits import assign_stratified_folds, build_holdout_scenarios, find_duplicate_groups
from carprice.pricing.input_frame import add_missing_columns
from tests.support.synthetic_listings import MODELS, concat_frames, generate_market

MANY_MAKES = [(f"Make {at // 3}", f"Model {at}", 20_000 + 500 * at, 100, 1) for at in range(36)]


def get_scenario(cars, name):
    return next(scenario for scenario in build_holdout_scenarios(cars) if scenario.name == name)


@pytest.mark.parametrize("count", [60, 6_000])  # sparse, and dense enough for long odometer chains
def test_repost_is_grouped_with_its_original(count):
    cars = generate_market(count, models=MODELS[:1])
    groups = find_duplicate_groups(
        concat_frames(cars, cars.assign(odometer_km=cars["odometer_km"] + 700, source="other"))
    )
    assert (groups[:count] == groups[count:]).all()
    assert np.bincount(groups).max() < count / 4


def test_close_odometers_or_equal_vins_link_rows():
    cars = pd.DataFrame(
        [
            ("Golf", 50_000, 9_000, None),
            ("Golf", 50_400, 8_500, None),
            ("Golf", 80_000, 9_000, "WVWZZZ1KZAW000001"),
            ("Polo", 50_000, 9_000, None),
            (None, 95_000, 7_000, "WVWZZZ1KZAW000001"),
        ],
        columns=["model", "odometer_km", "price", "vin"],
    ).assign(make="Volkswagen", year=2015)
    assert list(pd.factorize(find_duplicate_groups(add_missing_columns(cars)))[0]) == [0, 0, 1, 2, 1]


def test_folds_keep_groups_whole_and_are_stratified_by_price():
    cars = generate_market(3_000)
    groups = find_duplicate_groups(cars)
    folds = assign_stratified_folds(cars["price"].to_numpy(), groups)
    assert pd.Series(folds).groupby(groups).nunique().max() == 1
    assert np.ptp(np.bincount(folds)) <= np.bincount(groups).max()

    ungrouped_folds = assign_stratified_folds(cars["price"].to_numpy(), np.arange(len(cars)))
    per_decile = pd.crosstab(pd.qcut(cars["price"], 10), ungrouped_folds).to_numpy()
    assert np.ptp(per_decile) <= 2


def test_withheld_makes_are_absent_and_withheld_models_keep_their_make():
    cars = generate_market(2_000, models=MANY_MAKES)
    makes = get_scenario(cars, "Unseen makes")
    models = get_scenario(cars, "Unseen models")
    training_cars = cars[~makes.withheld_mask]
    assert makes.is_possible and models.is_possible and len(training_cars) > 0.6 * len(cars)
    assert not set(cars["make"][makes.test_mask]) & set(training_cars["make"])
    assert not set(cars["model"][models.test_mask]) & set(training_cars["model"])
    assert set(cars["make"][models.test_mask]) <= set(training_cars["make"])


def test_temporal_split_tests_on_cars_first_seen_after_training():
    cars = generate_market(1_000, months=6)
    cars["first_seen"] = cars["seen_at"] - pd.to_timedelta(np.arange(len(cars)) % 20, "D")
    later = get_scenario(cars, "Later days")
    assert cars["first_seen"][later.test_mask].min() > cars["seen_at"][~later.withheld_mask].max()
    assert 150 < later.test_mask.sum() < 250


def test_smaller_source_is_withheld():
    cars = concat_frames(
        generate_market(300),
        generate_market(80, 1).assign(source="dealer"),
        generate_market(5, 2).assign(source="paper"),
    )
    assert set(cars["source"][get_scenario(cars, "Unseen source").test_mask]) == {"dealer"}


def test_homogeneous_market_skips_every_scenario_with_a_reason():
    scenarios = build_holdout_scenarios(generate_market(200, models=MODELS[:1]))
    assert [scenario.is_possible for scenario in scenarios] == [False] * 4
    assert not any("Withheld" in scenario.description for scenario in scenarios)
