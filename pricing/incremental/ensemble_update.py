"""Refits an ensemble where its training rows were replaced. The kernel, the mean function and the trees are kept."""

from dataclasses import replace

import numpy as np

from carprice.pricing.attribution import Explainer
from carprice.pricing.cross_fitting import SPLIT_COUNT, make_train_mask
from carprice.pricing.features.encoder import DesignMatrix, Vocabulary
from carprice.pricing.incremental.row_splice import RowSplice
from carprice.pricing.incremental.vocabulary_extension import replace_training_index
from carprice.pricing.models.ensemble import Ensemble
from carprice.pricing.models.ensemble_fitting import compute_robust_noise
from carprice.pricing.models.gaussian_process import AgeCurves
from carprice.pricing.models.gaussian_process_fitting import BlockLayout, solve_blocks
from carprice.pricing.models.ridge import compute_robust_weights
from carprice.pricing.models.training_index import MODEL_STRIDE, TrainingIndex

MIN_REFIT_CHANGED_SHARE = 0.1  # of a token's rows


def update_ensemble(
    ensemble: Ensemble,
    index: TrainingIndex,
    splice: RowSplice,
    layout: BlockLayout,
    old_blocks: np.ndarray,
    targets: np.ndarray,
    changed_token_counts: np.ndarray,
) -> tuple[Ensemble, AgeCurves]:
    """Return `ensemble` fitted to the `targets` (n_rows,) of the training rows `index`, which result from `splice`.

    `old_blocks` is from `RowSplice.update_layout`. `changed_token_counts` (n_tokens,) counts the rows with each token
    that were added, removed or repriced. The second result is for `Ensemble.predict`.
    """
    vocabulary = ensemble.encoder.vocabulary
    counts = count_tokens(index.design)
    known_counts = (counts * ~ensemble.gaussian_process.kernel.is_unseen_token).astype(np.int32)
    encoder = replace(ensemble.encoder, vocabulary=Vocabulary(vocabulary.tokens, known_counts))
    ensemble = replace_training_index(ensemble, encoder, index)

    is_solved = np.zeros(len(targets), bool)
    for start, stop in layout.spans[old_blocks < 0]:
        is_solved[start:stop] = True
    solved_rows = np.flatnonzero(is_solved)
    design = index.design.take(solved_rows)
    is_refitted = (count_tokens(design) == counts) | (changed_token_counts >= MIN_REFIT_CHANGED_SHARE * counts)
    ensemble = _refit_tokens(ensemble, targets, is_refitted, is_solved)
    ensemble = _refit_mean_contributions(ensemble, design, solved_rows)
    return _solve_blocks(ensemble, design, solved_rows, splice, layout, old_blocks, targets)


def count_tokens(design: DesignMatrix) -> np.ndarray:
    """Return the number of rows that have each token."""
    return np.bincount(design.categorical.indices, minlength=design.categorical.shape[1])


def _refit_tokens(ensemble: Ensemble, targets: np.ndarray, is_refitted: np.ndarray, is_solved: np.ndarray) -> Ensemble:
    """Refit the ridge coefficients and target encodings of the tokens in `is_refitted`, on all rows that have them."""
    index = ensemble.gaussian_process.training_index
    rows = np.flatnonzero(is_solved | (index.design.categorical @ is_refitted.astype(np.float32) > 0))
    design = index.design.take(rows)
    columns = np.flatnonzero(is_refitted)
    train_mask = make_train_mask(index.folds[rows])
    ridge = ensemble.explainer.ridge.refit_tokens(columns, design, targets[rows], train_mask)
    prior_mean = ensemble.mean_function.predict(design)
    booster = ensemble.booster.refit_tokens(columns, design, targets[rows], prior_mean, train_mask)
    return replace(ensemble, explainer=replace(ensemble.explainer, ridge=ridge), booster=booster)


def _refit_mean_contributions(ensemble: Ensemble, design: DesignMatrix, rows: np.ndarray) -> Ensemble:
    """Recompute the typical car of each model whose training rows are all among `rows`, which `design` describes."""
    index = ensemble.gaussian_process.training_index
    explainer = ensemble.explainer
    model_index = index.keys // MODEL_STRIDE
    refitted = Explainer.fit(ensemble.encoder, explainer.ridge, design, model_index[rows], index.folds[rows])
    models, row_counts = np.unique(model_index[rows], return_counts=True)
    is_complete = row_counts == np.bincount(model_index)[models]
    mean_contributions = explainer.mean_contributions.copy()
    mean_contributions[models[is_complete]] = refitted.mean_contributions[:-1][is_complete]
    return replace(ensemble, explainer=replace(explainer, mean_contributions=mean_contributions))


def _solve_blocks(
    ensemble: Ensemble,
    design: DesignMatrix,
    rows: np.ndarray,
    splice: RowSplice,
    layout: BlockLayout,
    old_blocks: np.ndarray,
    targets: np.ndarray,
) -> tuple[Ensemble, AgeCurves]:
    """Solve the blocks that have no entry in `old_blocks`. They consist of `rows`, which `design` describes."""
    process = ensemble.gaussian_process
    index = process.training_index
    folds = index.folds[rows]
    linear = ensemble.explainer.ridge.predict(design)
    robust_weights = compute_robust_weights(targets[rows, None] - linear, make_train_mask(folds))
    residuals = np.zeros((len(targets), SPLIT_COUNT), np.float32)
    residuals[rows] = targets[rows, None] - ensemble.mean_function.predict(design)
    noise = np.zeros(len(targets))
    noise[rows] = compute_robust_noise(process.kernel, ensemble.noise_encoder, design, linear, robust_weights)
    mean_planes = np.zeros((len(targets), 3), np.float32)
    mean_planes[rows] = ensemble.mean_function.predict_planes(design, folds)

    loo_errors = splice.merge(ensemble.loo_errors)
    holdout_offsets = splice.merge(process.holdout_offsets)
    old_coefficients = np.split(process.dual_coefficients, np.diff(process.block_spans).cumsum()[:-1])
    coefficients = [old_coefficients[block] for block in old_blocks]
    blocks = np.flatnonzero(old_blocks < 0)
    fits, solved = solve_blocks(process.kernel, index, layout, blocks, residuals, noise, ensemble.grid, mean_planes)
    for block, fit in zip(blocks, fits, strict=True):
        coefficients[block] = fit.dual_coefficients
        loo_errors[slice(*layout.boundaries[block : block + 2])] = np.abs(fit.loo_residuals)
        holdout_offsets[fit.predicted_rows] = fit.holdout_offsets
    process = replace(
        process,
        block_start_keys=index.keys[layout.boundaries[:-1]],
        block_spans=layout.spans,
        dual_coefficients=np.vstack(coefficients),
        holdout_offsets=holdout_offsets,
    )
    return replace(ensemble, gaussian_process=process, loo_errors=loo_errors), solved
