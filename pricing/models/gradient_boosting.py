"""LightGBM on the Gaussian process's residuals: skew, sharp thresholds, and effects that span its blocks.

Each split's trees train on that split's leave-one-out residuals, which exclude the prices of its held-out fold.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from carprice.core.openmp import load_openmp
from carprice.pricing.cross_fitting import FOLD_COUNT, SPLIT_COUNT, select_out_of_fold
from carprice.pricing.features.encoder import ODOMETER_COLUMN, DesignMatrix, Vocabulary
from carprice.pricing.models.blend_weight import estimate_blend_weight
from carprice.pricing.models.tree_predictor import TreePredictor
from carprice.pricing.parallel import map_in_threads
from carprice.pricing.sparse_entries import build_csr, get_entry_rows, take_dense_columns

MAX_TRAINING_ROWS = 100_000
MAX_WEIGHT = 1.2
ONE_HOT_TOKEN_COUNT = 100
MIN_ONE_HOT_WEIGHT = 0.25  # a token has a lower weight only if it is imputed from a minority of the donors
TARGET_ENCODING_PSEUDO_COUNT = 3  # shrinks each token's mean toward zero
ROUNDS_BY_ROW_COUNT = {1_000: 50, 3_000: 60, 8_000: 180, 30_000: 80}  # a large market has larger trees instead
LIGHTGBM_PARAMETERS = {
    "objective": "huber",
    "learning_rate": 0.06,
    "min_data_in_leaf": 20,
    "feature_fraction": 0.6,
    "extra_trees": True,
    "max_bin": 63,
    "bin_construct_sample_cnt": 30_000,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


@dataclass(frozen=True)
class ResidualBooster:
    vocabulary: Vocabulary
    target_encodings: np.ndarray  # (n_splits, n_tokens)
    model_strings: list[str]  # one LightGBM model string per split
    one_hot_columns: np.ndarray  # of the most frequent tokens when the trees were fitted
    weight: float = 1.0  # of the trees' output; in a small market, much of it is noise

    @classmethod
    def fit(
        cls,
        vocabulary: Vocabulary,
        design: DesignMatrix,
        folds: np.ndarray,
        target: np.ndarray,
        prior_mean: np.ndarray,
        loo_residuals: np.ndarray,
    ) -> Self:
        """Fit one booster per split. `prior_mean` and `loo_residuals` have shape (n_rows, n_splits)."""
        load_openmp()
        import lightgbm  # deferred, because the import takes a second

        sampled = np.arange(len(design)) % math.ceil(len(design) / MAX_TRAINING_ROWS) == 0
        token_indicators = _binarize_tokens(design)
        one_hot_columns = vocabulary.columns_by_frequency[:ONE_HOT_TOKEN_COUNT]
        rounds = int(np.interp(len(design), list(ROUNDS_BY_ROW_COUNT), list(ROUNDS_BY_ROW_COUNT.values())))

        def fit_split(split: int) -> tuple[np.ndarray, str]:
            train_mask = folds != split
            residuals = loo_residuals[:, split]
            huber_delta = max(float(np.median(np.abs(residuals[train_mask]))), 1e-3)
            centered_target = _center_target(target, prior_mean[:, split])
            tables = []
            rows = []
            for fold in range(FOLD_COUNT):
                fold_rows = np.flatnonzero(train_mask & sampled & (folds == fold))
                if len(fold_rows):
                    target_encodings = _compute_target_encodings(
                        token_indicators, centered_target, train_mask & (folds != fold)
                    )
                    gp_log_value = target[fold_rows] - residuals[fold_rows]
                    tables.append(
                        _build_feature_matrix(
                            vocabulary,
                            one_hot_columns,
                            design.take(fold_rows),
                            target_encodings,
                            gp_log_value,
                            prior_mean[fold_rows, split],
                        )
                    )
                    rows.append(fold_rows)
            table = np.vstack(tables)
            labels = residuals[np.concatenate(rows)]
            parameters = LIGHTGBM_PARAMETERS | {
                "alpha": huber_delta,
                "num_leaves": int(np.clip(len(table) / 200, 8, 64)),
            }
            parameters["monotone_constraints"] = [-int(column == ODOMETER_COLUMN) for column in range(table.shape[1])]
            booster = lightgbm.train(
                parameters | {"boost_from_average": False}, lightgbm.Dataset(table, labels), rounds
            )
            return _compute_target_encodings(token_indicators, centered_target, train_mask), booster.model_to_string()

        target_encodings, model_strings = zip(*map_in_threads(fit_split, range(SPLIT_COUNT)), strict=True)
        unweighted = cls(vocabulary, np.stack(target_encodings), list(model_strings), one_hot_columns)
        held_out_residuals = select_out_of_fold(loo_residuals, folds)[sampled]
        corrections = unweighted.predict(
            design.take(np.flatnonzero(sampled)),
            folds[sampled],
            target[sampled] - held_out_residuals,
            select_out_of_fold(prior_mean, folds)[sampled],
        )
        return replace(unweighted, weight=estimate_blend_weight(held_out_residuals, corrections, MAX_WEIGHT))

    def refit_tokens(
        self,
        columns: np.ndarray,
        design: DesignMatrix,
        target: np.ndarray,
        prior_mean: np.ndarray,
        train_mask: np.ndarray,
    ) -> Self:
        """Recompute the target encodings of the token `columns`. `design` must hold every row that has them.

        `prior_mean` and `train_mask` have shape (n_rows, n_splits).
        """
        token_indicators = _binarize_tokens(design)[:, columns]
        target_encodings = self.target_encodings.copy()
        for split, mask in enumerate(train_mask.T):
            centered_target = _center_target(target, prior_mean[:, split])
            target_encodings[split, columns] = _compute_target_encodings(token_indicators, centered_target, mask)
        return replace(self, target_encodings=target_encodings)

    def predict(
        self, design: DesignMatrix, splits: np.ndarray, gp_log_value: np.ndarray, prior_mean: np.ndarray
    ) -> np.ndarray:
        """Return the correction (n_rows,) to add to `gp_log_value`."""
        correction = np.zeros(len(design))

        def predict_split(split: int) -> None:
            rows = slice(None) if (splits == split).all() else np.flatnonzero(splits == split)
            table = _build_feature_matrix(
                self.vocabulary,
                self.one_hot_columns,
                design.take(rows),
                self.target_encodings[split],
                gp_log_value[rows],
                prior_mean[rows],
            )
            correction[rows] = self._load_trees(split).predict(table)

        map_in_threads(predict_split, np.bincount(splits).nonzero()[0].tolist())
        return self.weight * correction

    def _load_trees(self, split: int) -> TreePredictor:
        if split not in self._trees_by_split:
            self._trees_by_split[split] = TreePredictor(self.model_strings[split])
        return self._trees_by_split[split]

    @cached_property
    def _trees_by_split(self) -> dict[int, TreePredictor]:
        return {}


def _center_target(target: np.ndarray, prior_mean: np.ndarray) -> np.ndarray:
    return (target - prior_mean).clip(-2, 2)


def _binarize_tokens(design: DesignMatrix) -> sparse.csr_array:
    tokens = design.categorical
    return build_csr(np.ones_like(tokens.data), tokens.indices, np.diff(tokens.indptr), tokens.shape[1])


def _compute_target_encodings(
    token_indicators: sparse.csr_array, centered_target: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Return each token's smoothed mean of `centered_target` over the rows in `mask`.

    Means of the leave-one-out residuals would leak the target, because each depends on its neighbors' prices.
    """
    sums = token_indicators.T @ np.column_stack([centered_target * mask, mask]).astype(np.float32)
    return sums[:, 0] / (sums[:, 1] + TARGET_ENCODING_PSEUDO_COUNT)


def _build_feature_matrix(
    vocabulary: Vocabulary,
    one_hot_columns: np.ndarray,
    design: DesignMatrix,
    target_encodings: np.ndarray,
    gp_log_value: np.ndarray,
    prior_mean: np.ndarray,
) -> np.ndarray:
    """Return LightGBM's input: numeric features, the Gaussian process's prediction, and encodings of the tokens.

    Each field has a target encoding and a frequency encoding. The most frequent tokens are also one-hot encoded.
    """
    columns = design.categorical.indices
    field_count = len(vocabulary.fields)
    flat_indices = get_entry_rows(design.categorical) * field_count + vocabulary.field_of_column[columns]
    size = len(design) * field_count
    token_counts = np.maximum(np.bincount(flat_indices, minlength=size), 1)
    by_field = [
        (np.bincount(flat_indices, by_entry, size) / token_counts).reshape(-1, field_count)
        for by_entry in (target_encodings[columns], np.log1p(vocabulary.counts[columns]))
    ]
    one_hot = take_dense_columns(design.categorical, one_hot_columns) > MIN_ONE_HOT_WEIGHT
    return np.hstack(
        [design.numeric, gp_log_value[:, None], (gp_log_value - prior_mean)[:, None], *by_field, one_hot],
        dtype=np.float32,
    )
