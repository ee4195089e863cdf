"""Detects source-day batches whose prices are wrong by a power of ten.

Robust regression tolerates isolated typos, but not thousands of prices with the same scale error.
"""

import math
from typing import TypedDict

import numpy as np
import pandas as pd

from carprice.pricing.features.encoder import DesignMatrix, Encoder
from carprice.pricing.features.extraction import RawFeatures
from carprice.pricing.input_frame import DAYS_PER_MONTH, to_date
from carprice.pricing.models.ridge import Ridge

LOG_10 = np.log(10)
MIN_ERROR_COUNT = 5
MIN_ERROR_SHARE = 0.2
EXCLUDE_BATCH_SHARE = 0.8
NEWEST_DAY_WEIGHT = 0.2
WINDOW_RADIUS_MONTHS = 6
MAX_SAMPLE_SIZE = 100_000
ITERATION_COUNT = 3


class ScaleErrorBatch(TypedDict):
    """The excluded prices of one source on one day. The keys are stored in `models.scores`."""

    source: str
    day: str
    cars: int
    factor: float


def detect_scale_errors(
    features: RawFeatures, log_price: np.ndarray, source: np.ndarray
) -> tuple[np.ndarray, list[ScaleErrorBatch]]:
    """Return a mask (n_rows,) of the prices to keep, and a summary of each batch with excluded prices."""
    table = pd.DataFrame({"source": source, "day": features.day})
    batch_size = table.groupby(["source", "day"]).transform("size").to_numpy()
    # Many batches that agree outweigh one large batch, and earlier days outweigh the newest.
    weights = np.where(features.day == features.day.max(), NEWEST_DAY_WEIGHT, 1) / np.sqrt(batch_size)
    table["exponent"] = _estimate_exponents(features, log_price, weights)
    same_exponent_count = table.groupby(["source", "day", "exponent"]).transform("size").to_numpy()
    table["has_error"] = (
        (table["exponent"] != 0)
        & (same_exponent_count >= MIN_ERROR_COUNT)
        & (same_exponent_count >= MIN_ERROR_SHARE * batch_size)
    )
    exclude_batch = table.groupby(["source", "day"])["has_error"].transform("mean") >= EXCLUDE_BATCH_SHARE
    is_excluded = (table["has_error"] | exclude_batch).to_numpy()
    batches: list[ScaleErrorBatch] = [
        {
            "source": source_name,
            "day": to_date(day).isoformat(),
            "cars": len(exponents),
            "factor": 10.0 ** round(exponents.median()),
        }
        for (source_name, day), exponents in table[is_excluded].groupby(["source", "day"])["exponent"]
    ]
    return ~is_excluded, batches


def _estimate_exponents(features: RawFeatures, log_price: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the power of ten by which each price is wrong.

    The regression uses few features, so that none specific to one source can absorb its error.
    """
    basic_features = features.select_fields("make", "model", "price_kind", "odometer_km")
    encoder = Encoder.fit(basic_features)
    full_design = encoder.build_design_matrix(encoder.transform(basic_features))
    design = DesignMatrix(full_design.categorical, full_design.numeric[:, :2])
    sample = slice(None, None, math.ceil(len(design) / MAX_SAMPLE_SIZE))
    sample_design = design.take(sample)
    months = features.day // DAYS_PER_MONTH
    exponents = np.zeros(len(design))
    for _ in range(ITERATION_COUNT):
        corrected = log_price - exponents * LOG_10
        ridge = Ridge.fit(sample_design, corrected[sample], np.ones((len(sample_design), 1), bool), iterations=2)
        residuals = log_price - ridge.predict(design)[:, 0]
        previous_exponents = exponents.copy()
        for current_month in np.unique(months):
            in_window = np.abs(months - current_month) <= WINDOW_RADIUS_MONTHS
            in_month = months == current_month
            mode = _estimate_mode(residuals[in_window], weights[in_window])
            exponents[in_month] = np.round((residuals[in_month] - mode) / LOG_10)
        if np.array_equal(exponents, previous_exponents):
            break
    return exponents


def _estimate_mode(values: np.ndarray, weights: np.ndarray) -> float:
    counts, edges = np.histogram(values, np.arange(-10, 10, 0.05), weights=weights)
    return float(edges[np.convolve(counts, np.hanning(31), "same").argmax()])
