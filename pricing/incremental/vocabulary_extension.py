"""Adds new tokens and car models to a fitted ensemble, without changing its predictions for known ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from carprice.pricing.features.encoder import (
    AGE_COLUMN,
    MAX_ROWS_WITH_SINGLETON_TOKENS,
    MAX_TOKENS_PER_FIELD,
    NAME_FIELDS,
    ODOMETER_COLUMN,
    DesignMatrix,
    Encoder,
    Vocabulary,
)
from carprice.pricing.features.extraction import RawFeatures
from carprice.pricing.models.ensemble import Ensemble
from carprice.pricing.models.training_index import MODEL_STRIDE, TrainingIndex


def extend_vocabulary(ensemble: Ensemble, features: RawFeatures) -> Ensemble:
    """Return `ensemble` with the tokens and models of `features`. A new token has no effect until it is fitted."""
    old_encoder = ensemble.encoder
    old_index = ensemble.gaussian_process.training_index
    vocabulary, new_columns, old_columns = _append_tokens(old_encoder.vocabulary, features, len(old_index.keys))
    is_new = new_columns[old_columns] != np.arange(len(old_columns))
    encoder, old_models = _insert_models(old_encoder, features)
    encoder = replace(encoder, vocabulary=vocabulary)

    tokens = old_index.design.categorical
    tokens = sparse.csr_array(
        (tokens.data, new_columns[tokens.indices], tokens.indptr), (tokens.shape[0], len(old_columns))
    )
    keys = convert_sort_keys(old_index.keys, old_encoder, encoder)
    index = replace(old_index, design=DesignMatrix(tokens, old_index.design.numeric), keys=keys)
    kernel = ensemble.gaussian_process.kernel
    kernel = replace(
        kernel,
        token_groups=kernel.token_groups[old_columns],
        is_unseen_token=kernel.is_unseen_token[old_columns] & ~is_new,
    )
    block_start_keys = convert_sort_keys(ensemble.gaussian_process.block_start_keys, old_encoder, encoder)
    explainer = ensemble.explainer
    ridge = replace(
        explainer.ridge, token_coefficients=explainer.ridge.token_coefficients[old_columns] * ~is_new[:, None, None]
    )
    axes = [AGE_COLUMN, ODOMETER_COLUMN]
    booster = ensemble.booster
    ensemble = replace(
        ensemble,
        explainer=replace(
            explainer,
            ridge=ridge,
            categorical_groups=explainer.categorical_groups[old_columns],
            mean_contributions=explainer.mean_contributions[old_models],
        ),
        grid=replace(ensemble.grid, anchors=(encoder.medians[:, axes] - encoder.center[axes]) / encoder.scale[axes]),
        mean_function=replace(ensemble.mean_function, token_columns=new_columns[ensemble.mean_function.token_columns]),
        gaussian_process=replace(ensemble.gaussian_process, kernel=kernel, block_start_keys=block_start_keys),
        booster=replace(
            booster,
            target_encodings=booster.target_encodings[:, old_columns],
            one_hot_columns=new_columns[booster.one_hot_columns],
        ),
        noise_encoder=replace(ensemble.noise_encoder, token_columns=new_columns[ensemble.noise_encoder.token_columns]),
    )
    return replace_training_index(ensemble, encoder, index)


def replace_training_index(ensemble: Ensemble, encoder: Encoder, index: TrainingIndex) -> Ensemble:
    """Return `ensemble` with `encoder` and `index` in every estimator that refers to them."""
    return replace(
        ensemble,
        imputer=replace(ensemble.imputer, encoder=encoder, training_index=index),
        gaussian_process=replace(ensemble.gaussian_process, training_index=index),
        booster=replace(ensemble.booster, vocabulary=encoder.vocabulary),
    )


def convert_sort_keys(keys: np.ndarray, old_encoder: Encoder, encoder: Encoder) -> np.ndarray:
    """Return the sort `keys` of `old_encoder` for `encoder`, which has more models."""
    new_indices = np.searchsorted(encoder.model_keys, old_encoder.model_keys)
    model_index = (keys // MODEL_STRIDE).clip(max=len(new_indices) - 1)
    return new_indices[model_index] * MODEL_STRIDE + keys % MODEL_STRIDE


def _append_tokens(
    vocabulary: Vocabulary, features: RawFeatures, row_count: int
) -> tuple[Vocabulary, np.ndarray, np.ndarray]:
    """Return the extended vocabulary, the new index of each old column, and the old index of each new column.

    The old index of a new token is its field's out-of-vocabulary column.
    """
    tokens = {}
    for field, known_tokens in vocabulary.tokens.items():
        bag = features.categorical[field]
        min_count = 1 if field in NAME_FIELDS or row_count <= MAX_ROWS_WITH_SINGLETON_TOKENS else 2
        frequent = np.flatnonzero(bag.count_by_token() >= min_count)
        new_tokens = sorted({bag.tokens[column] for column in frequent}.difference(known_tokens))
        tokens[field] = [*known_tokens, *new_tokens][:MAX_TOKENS_PER_FIELD]
    added_counts = [len(tokens[field]) - len(known_tokens) for field, known_tokens in vocabulary.tokens.items()]
    unseen_columns = np.cumsum([len(known_tokens) + 1 for known_tokens in vocabulary.tokens.values()]) - 1
    repeats = np.ones(len(vocabulary.counts), int)
    repeats[unseen_columns] += added_counts
    old_columns = np.repeat(np.arange(len(repeats)), repeats)
    return Vocabulary(tokens, vocabulary.counts[old_columns]), (repeats.cumsum() - 1).astype(np.int32), old_columns


def _insert_models(encoder: Encoder, features: RawFeatures) -> tuple[Encoder, np.ndarray]:
    """Return the encoder with the models of `features`, and the old row of each row of its `medians`.

    The old row of a new model is the last one, which describes the market.
    """
    model_keys = np.union1d(encoder.model_keys, pd.unique(features.model_key))
    old_models = np.r_[pd.Index(encoder.model_keys).get_indexer(pd.Index(model_keys)), -1]
    medians = encoder.medians[old_models]
    model_index = pd.Index(model_keys).get_indexer(pd.Index(features.model_key))
    rows = np.flatnonzero(old_models[model_index] < 0)
    if len(rows):
        standardized = encoder.build_design_matrix(encoder.transform(features.take(rows))).numeric
        scale = np.nan_to_num(encoder.scale, posinf=0)
        values = pd.DataFrame(standardized[:, : len(scale)] * scale + encoder.center)
        new_medians = values.groupby(model_index[rows]).median()
        medians[new_medians.index] = new_medians.to_numpy()
    return replace(encoder, model_keys=model_keys, medians=medians), old_models
