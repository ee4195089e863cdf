"""Train-test splits that keep each car's duplicates on the same side."""

import heapq
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from carprice.pricing.cross_fitting import MAX_REPOST_KM, assign_folds, compute_near_duplicate_keys
from carprice.pricing.input_frame import get_epoch_days, get_numbers, get_strings, to_date

FOLD_COUNT = 5
MIN_TEST_ROWS = 10
WITHHELD_SHARE = 0.1
MAX_WITHHELD_SHARE = 0.25


@dataclass(frozen=True)
class HoldoutScenario:
    """A split that tests distribution shift. If a market cannot support it, `description` gives the reason."""

    name: str
    description: str
    test_mask: np.ndarray
    withheld_mask: np.ndarray  # mask of the rows excluded from training, including the test rows

    @property
    def is_possible(self) -> bool:
        return bool(self.test_mask.sum() >= MIN_TEST_ROWS)


def find_duplicate_groups(cars: pd.DataFrame) -> np.ndarray:
    """Return a group number per row, shared by the rows that may be one car although matching did not merge them."""
    keys = compute_near_duplicate_keys(cars)
    price = get_numbers(cars, "price")
    vin = get_strings(cars, "vin")
    folds = assign_folds(keys)
    # Cross-fitting splits long odometer chains into bands. Only an equal price or VIN links rows across bands.
    links = np.hstack(
        [
            _link_adjacent_rows(np.argsort(keys, kind="stable"), keys, folds),
            _link_adjacent_rows(np.lexsort([keys, price]), keys, price),
            _link_equal_values(vin),
        ]
    )
    graph = sparse.coo_array((np.ones(links.shape[1]), tuple(links)), shape=(len(cars), len(cars)))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def _link_adjacent_rows(order: np.ndarray, keys: np.ndarray, shared: np.ndarray) -> np.ndarray:
    first = order[:-1]
    second = order[1:]
    linked = (np.abs(keys[first] - keys[second]) <= MAX_REPOST_KM) & (shared[first] == shared[second])
    return np.array([first[linked], second[linked]])


def _link_equal_values(values: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(values != "")
    return np.array([rows, pd.Series(rows).groupby(values[rows]).transform("first")], int)


def assign_stratified_folds(price: np.ndarray, groups: np.ndarray, folds: int = FOLD_COUNT) -> np.ndarray:
    """Assign each group, in order of median price, to the fold with the fewest rows so far."""
    # scikit-learn's StratifiedGroupKFold is similar, but takes minutes on a large market.
    table = pd.Series(price).groupby(groups).agg(["median", "size"]).sort_values("median", kind="stable")
    fold_sizes = [(0, fold) for fold in range(folds)]
    assigned = []
    for size in table["size"]:
        row_count, fold = fold_sizes[0]
        heapq.heapreplace(fold_sizes, (row_count + size, fold))
        assigned.append(fold)
    return pd.Series(assigned, table.index)[groups].to_numpy()


def build_holdout_scenarios(cars: pd.DataFrame) -> list[HoldoutScenario]:
    return [*_withhold_makes_and_models(cars), _withhold_source(cars), _withhold_later_days(cars)]


def _withhold_makes_and_models(cars: pd.DataFrame) -> list[HoldoutScenario]:
    """Return the unseen-make and unseen-model scenarios. They withhold the same rows, so they share one fit."""
    make = get_strings(cars, "make")
    model = get_strings(cars, "model")
    makes = _sample_names(pd.Series(make[make != ""]).value_counts(), len(cars))
    make_mask = np.isin(make, makes)

    name = pd.Series(make + " " + model)
    is_candidate = ~make_mask & (make != "") & (model != "")
    counts = name[is_candidate].groupby(make[is_candidate]).value_counts()
    # Each make keeps its most frequent model, so that the make stays in the training data.
    models = _sample_names(counts[counts.groupby(level=0).cumcount() > 0].droplevel(0), len(cars))
    model_mask = is_candidate & name.isin(models).to_numpy()

    scenarios = [
        ("Unseen makes", make_mask, _describe_withheld(makes), "The market has too few makes to spare one."),
        ("Unseen models", model_mask, _describe_withheld(models), "Too few cars are of a make with several models."),
    ]
    return [
        HoldoutScenario(
            title, description if test.sum() >= MIN_TEST_ROWS else skip_reason, test, make_mask | model_mask
        )
        for title, test, description, skip_reason in scenarios
    ]


def _sample_names(counts: pd.Series, row_count: int) -> list[str]:
    """Sample names until they cover WITHHELD_SHARE of the rows, preferring rare ones. Return the largest first."""
    shuffled = counts.sort_index().sample(frac=1, random_state=0)
    shuffled = shuffled[shuffled <= MAX_WITHHELD_SHARE * row_count]
    shuffled = shuffled.iloc[np.argsort(shuffled.to_numpy() > WITHHELD_SHARE * row_count / 2, kind="stable")]
    selected = shuffled[shuffled.cumsum() - shuffled < max(WITHHELD_SHARE * row_count, MIN_TEST_ROWS)]
    return list(selected.sort_values(ascending=False, kind="stable").index)


def _describe_withheld(names: list[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return f"Withheld: {', '.join(names[:shown])}{more}."


def _withhold_source(cars: pd.DataFrame) -> HoldoutScenario:
    source = get_strings(cars, "source")
    counts = pd.Series(source).value_counts().sort_index()
    candidates = counts[(counts <= len(cars) / 2) & (counts >= MIN_TEST_ROWS)]
    if candidates.empty:
        return _make_skipped_scenario(
            "Unseen source", f"It takes a second source with {MIN_TEST_ROWS} or more prices.", cars
        )
    test = source == candidates.idxmax()
    return HoldoutScenario("Unseen source", _describe_withheld([candidates.idxmax()]), test, test)


def _withhold_later_days(cars: pd.DataFrame) -> HoldoutScenario:
    """Return a temporal split: train on the prices seen before a cutoff, and test on cars first seen from it on."""
    seen_day = get_epoch_days(cars, "seen_at")
    first_day = np.fmin(get_epoch_days(cars, "first_seen"), seen_day)
    if seen_day.min() == seen_day.max():
        return _make_skipped_scenario("Later days", "All prices are of one day.", cars)
    cutoffs = np.unique(first_day)
    train_counts = np.searchsorted(np.sort(seen_day), cutoffs)
    test_counts = len(cars) - np.searchsorted(np.sort(first_day), cutoffs)
    best = np.minimum(train_counts / 4, test_counts).argmax()  # the train-test ratio closest to 4:1
    if train_counts[best] < len(cars) / 4 or test_counts[best] < MIN_TEST_ROWS:
        return _make_skipped_scenario(
            "Later days", "Too few cars were first offered after the others' prices were seen.", cars
        )
    description = (
        f"Cars first offered from {to_date(cutoffs[best])} to {to_date(cutoffs[-1])}, valued from earlier prices alone."
    )
    return HoldoutScenario("Later days", description, first_day >= cutoffs[best], seen_day >= cutoffs[best])


def _make_skipped_scenario(name: str, reason: str, cars: pd.DataFrame) -> HoldoutScenario:
    empty_mask = np.zeros(len(cars), bool)
    return HoldoutScenario(name, reason, empty_mask, empty_mask)
