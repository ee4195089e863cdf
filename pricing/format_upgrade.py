"""Converts the outline of a serialized model from format 1 to format 2."""

from collections.abc import Callable
from typing import Any

import numpy as np

from carprice.pricing.smoothing import SmoothedValues

# For each dataclass, identified by the format 1 key that holds it: its renamed keys.
RENAMED_KEYS: dict[str, dict[str, str]] = {
    "model": {
        "reader": "preprocessor",
        "roster": "training_listings",
        "index": "price_index",
        "learners": "ensemble",
        "loans": "transfer_adjustments",
    },
    "reader": {"day": "default_day", "extras": "extra_column_types", "doubts_years": "drops_implausible_years"},
    "roster": {"twin_keys": "near_duplicate_keys"},
    "index": {},
    "learners": {
        "completer": "imputer",
        "lattice": "grid",
        "trend": "mean_function",
        "process": "gaussian_process",
        "trees": "booster",
        "misses": "loo_errors",
        "levels": "target_moments",
    },
    "completer": {
        "catalogue": "training_index",
        "most_gaps": "max_missing_count",
        "usually_stated": "is_usually_present",
    },
    "encoder": {
        "names": "model_keys",
        "amounts": "numeric_fields",
        "rooted": "sqrt_mask",
        "extremes": "training_range",
        "bounds": "clip_bounds",
        "centre": "center",
        "usual": "medians",
        "flagged": "has_missing_indicator",
    },
    "vocabulary": {},
    "catalogue": {"cars": "design", "makes": "make_indices"},
    "cars": {"labels": "categorical", "numbers": "numeric"},
    "explainer": {
        "part_of_label": "categorical_groups",
        "part_of_curve": "basis_groups",
        "typical": "mean_contributions",
    },
    "ridge": {"centre": "intercept", "labels": "token_coefficients", "curves": "basis_coefficients"},
    "lattice": {"ages": "age_nodes", "distances": "odometer_nodes"},
    "trend": {"columns": "token_columns", "centre": "intercept"},
    "process": {
        "catalogue": "training_index",
        "starts": "block_start_keys",
        "spans": "block_spans",
        "pulls": "dual_coefficients",
    },
    "kernel": {
        "group_of_label": "token_groups",
        "private": "is_unseen_token",
        "weights": "group_weights",
        "heights": "signal_variances",
        "noise": "noise_coefficients",
        "swell": "amplitude_coefficients",
    },
    "trees": {"means": "target_encodings", "texts": "model_strings"},
    "loan": {"lender": "source_baseline", "exchange": "alignment_coefficients", "share": "weight"},
    "calibration": {
        "linear_share": "ridge_weight",
        "centre": "feature_means",
        "bounds": "feature_bounds",
        "band_levels": "band_log_values",
        "band_rungs": "band_quantiles",
    },
    "baseline": {"cars": "row_count"},
}
RENAMED_KEYS["lender"] = RENAMED_KEYS["baseline"]


ONE_HOT_TOKEN_COUNT = 100  # in format 1


def upgrade_format_1(outline: dict[str, Any], read_array: Callable[[str], np.ndarray]) -> dict[str, Any]:
    """Return a format 1 `outline` in format 2. `read_array` reads an archive member; new arrays are inline."""
    model = _rename_keys(outline)
    ensemble = model["ensemble"]
    encoder = ensemble["imputer"]["encoder"]

    # Format 1 fitted its Gaussian process without a listing's whole fold, so the fold is the held-out group.
    folds = read_array(model["training_listings"]["folds"])
    model["training_listings"] |= {"groups": folds, "variant_hashes": np.zeros(len(folds), np.uint64)}
    ensemble["imputer"]["training_index"]["groups"] = folds
    age_node_count = len(read_array(ensemble["grid"]["age_nodes"]))
    ensemble["gaussian_process"]["holdout_offsets"] = np.zeros((len(folds), age_node_count), np.float16)
    ensemble["noise_encoder"] = {
        "target_moments": ensemble.pop("target_moments"),
        "first_indicator_column": len(read_array(encoder["scale"])),
        "token_columns": np.zeros(0, int),
    }
    token_counts = read_array(encoder["vocabulary"]["counts"])
    ensemble["booster"]["one_hot_columns"] = np.argsort(-token_counts, kind="stable")[:ONE_HOT_TOKEN_COUNT]
    model["smoothed_values"] = vars(SmoothedValues.create_empty())

    preprocessor = model["preprocessor"]
    preprocessor["dealer_sources"] = []
    preprocessor["trim_vocabulary"] = {"words": encoder["vocabulary"]["tokens"].get("trim|words", [])}
    preprocessor["extra_column_types"] = {
        name: f"dotted {column_type}" if column_type in ("number", "grade") else column_type
        for name, column_type in preprocessor["extra_column_types"].items()
    }
    baselines = [model["baseline"], *(entry["source_baseline"] for entry in model["transfer_adjustments"].values())]
    for owner in (ensemble["imputer"], *baselines):
        _sort_trim_words(owner["encoder"]["vocabulary"]["tokens"], set(owner["encoder"]["model_keys"]))
    return model


def _sort_trim_words(tokens: dict[str, list[str]], model_keys: set[str]) -> None:
    """Sort the words within each trim token in place. Of tokens that become equal, only the first still matches."""

    def sort_words(token: str) -> str:
        words = token.split(" ")
        prefix_length = next((end for end in range(len(words) - 1, 0, -1) if " ".join(words[:end]) in model_keys), 0)
        return " ".join(words[:prefix_length] + sorted(words[prefix_length:]))

    for field in tokens.keys() & {"trim", "trim|pairs"}:
        sorted_tokens: dict[str, None] = {}
        for token in tokens[field]:
            sorted_token = sort_words(token)
            sorted_tokens[f"\n{token}" if sorted_token in sorted_tokens else sorted_token] = None
        tokens[field] = list(sorted_tokens)


def _rename_keys(outline: dict[str, Any]) -> dict[str, Any]:
    """Return a format 1 `outline` with the keys of format 2. Archive member names and data are unchanged."""
    new_paths: dict[str, str] = {}

    def convert(node: Any, key: str, old_path: str, new_path: str) -> Any:
        if key == "loans":
            return {
                market: convert(child, "loan", f"{old_path}.{index}", f"{new_path}.{index}")
                for index, (market, child) in enumerate(node.items())
            }
        if key in RENAMED_KEYS and isinstance(node, str):
            return new_paths[node]  # a reference to a shared object
        if key not in RENAMED_KEYS or not isinstance(node, dict):
            return node
        new_paths[old_path] = new_path
        converted = {}
        for old_key, child in node.items():
            new_key = RENAMED_KEYS[key].get(old_key, old_key)
            converted[new_key] = convert(child, old_key, f"{old_path}.{old_key}", f"{new_path}.{new_key}")
        return converted

    return convert(outline, "model", "model", "model")
