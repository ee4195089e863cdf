"""The Splink baseline, configured as in its tutorial: term frequencies, u by sampling, m by EM."""

import logging
from collections.abc import Sequence

import pandas as pd
import splink.comparison_level_library as levels
import splink.comparison_library as comparisons
from splink import DuckDBAPI, Linker, SettingsCreator, block_on

# Make, model and year are the block. Comparing them as well would count what every candidate shares as evidence.
CATEGORICAL_COLUMNS = ["trim", "transmission", "state", "condition", "color", "interior", "seller", "mmr"]


def build_distance_comparison(column: str, *max_differences: str) -> comparisons.CustomComparison:
    near_levels = [levels.CustomLevel(f"abs({column}_l - {column}_r) <= {limit}") for limit in max_differences]
    exact_level = levels.ExactMatchLevel(column, term_frequency_adjustments=True)
    all_levels = [levels.NullLevel(column), exact_level, *near_levels, levels.ElseLevel()]
    return comparisons.CustomComparison(all_levels, column)


def cluster_with_splink(ads: pd.DataFrame, weights: Sequence[float]) -> list[pd.Series]:
    """Return each ad's cluster ID, for each match weight threshold in `weights`."""
    text = ads.assign(make_model=ads["make"] + " " + ads["model"])[[*CATEGORICAL_COLUMNS, "make_model", "year"]]
    text = text.apply(lambda column: column.str.lower())
    rows = text.assign(unique_id=ads.index, odometer=ads["odometer"], price=ads["price"])
    settings = SettingsCreator(
        link_type="dedupe_only",
        blocking_rules_to_generate_predictions=[block_on("make_model", "year")],
        comparisons=[
            *(comparisons.ExactMatch(name).configure(term_frequency_adjustments=True) for name in CATEGORICAL_COLUMNS),
            build_distance_comparison("odometer", "100", "500", "2000"),
            build_distance_comparison("price", "0.03 * price_l", "0.1 * price_l"),
        ],
    )
    linker = Linker(DuckDBAPI().register(rows), settings, log_level=logging.ERROR)
    training = linker.training
    training.estimate_probability_two_random_records_match([block_on("make_model", "year", "odometer", "color")], 0.6)
    training.estimate_u_using_random_sampling(max_pairs=5e6, seed=0)
    for rule in (block_on("odometer"), block_on("make_model", "year", "color", "trim"), block_on("price", "state")):
        training.estimate_parameters_using_expectation_maximisation(rule)
    pairs = linker.inference.predict(threshold_match_weight=min(weights))
    results = (linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, None, weight) for weight in weights)
    frames = (result.as_pandas_dataframe() for result in results)
    return [frame.set_index("unique_id")["cluster_id"].reindex(ads.index) for frame in frames]
