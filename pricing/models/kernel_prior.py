"""The prior mean of the kernel's hyperparameters, which is also the starting point of their optimization."""

import tomllib
from functools import cache
from pathlib import Path

import numpy as np

from carprice.pricing.features.encoder import Encoder
from carprice.pricing.features.extra_columns import FIELD_PREFIX
from carprice.pricing.models.kernel import Kernel
from carprice.pricing.models.ridge_basis import SLOPE_COUNT

FREQUENT_WORD_SHARE = 0.01  # frequent and rare words have separate length scales
# The inverse squared length scale of each RBF component, then the variance of each slope.
INITIAL_LOG_WEIGHTS = (-5.0, -3.3, -1.5, -6.5, -8.0, -9.0)
INITIAL_LOG_SIGNAL_VARIANCES = (-3.5, -4.9, -5.6)
# Of the first features of `NoiseEncoder`: the constant, price level, its square, age and odometer.
INITIAL_NOISE_COEFFICIENTS = (-4.8, -0.6, -0.3, 0.4, 0.2)
INITIAL_AGE_AMPLITUDE = 0.18


def create_initial_kernel(encoder: Encoder, noise_feature_count: int, row_count: int) -> Kernel:
    vocabulary = encoder.vocabulary
    word_fields = [field for field in vocabulary.fields if field.endswith("|words")]
    is_word = vocabulary.make_field_mask(*word_fields)
    is_frequent = is_word & (vocabulary.counts > max(10, FREQUENT_WORD_SHARE * row_count))
    offsets: list[list[float]] = []
    first_groups = []
    for field in vocabulary.fields:
        first_groups.append(len(offsets))
        offsets.append(get_log_weight_offsets("tokens", field))
        # Every word field has both groups, so that the groups of two nights correspond even if one of them is empty.
        if field in word_fields:
            offsets.append(get_log_weight_offsets("frequent_words", field))
    token_groups = np.array(first_groups)[vocabulary.field_of_column] + is_frequent

    numeric_count = len(encoder.design_fields)
    for column, field in enumerate(encoder.design_fields):
        offsets.append(get_log_weight_offsets("numeric" if column < len(encoder.scale) else "indicators", field))
    log_weights = (np.array(offsets) + INITIAL_LOG_WEIGHTS).T
    log_weights[:-SLOPE_COUNT, -numeric_count:] += 1
    return Kernel(
        token_groups.astype(np.int16),
        vocabulary.counts == 0,
        np.exp(log_weights, order="C"),
        np.exp(INITIAL_LOG_SIGNAL_VARIANCES),
        np.pad(INITIAL_NOISE_COEFFICIENTS, (0, noise_feature_count - len(INITIAL_NOISE_COEFFICIENTS))),
        np.r_[INITIAL_AGE_AMPLITUDE, np.zeros(numeric_count - 1)],
    )


def get_log_weight_offsets(table: str, field: str) -> list[float]:
    """Return the offsets from INITIAL_LOG_WEIGHTS that `table` of kernel_prior.toml gives `field`, or zeros."""
    if field.startswith(FIELD_PREFIX):
        _, separator, suffix = field.partition("|")
        field = f"extras{separator}{suffix}"
    return _load_offset_tables().get(table, {}).get(field, [0.0] * len(INITIAL_LOG_WEIGHTS))


@cache
def _load_offset_tables() -> dict[str, dict[str, list[float]]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
