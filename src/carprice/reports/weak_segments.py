"""Finds the segments of an evaluation in which the model is clearly worse than overall."""

import numpy as np

from carprice.pricing.evaluation import EvaluationReport

MIN_ERROR_RATIO = 1.25
MIN_CAR_COUNT = 10
MIN_STANDARD_ERRORS = 2


def find_weak_segments(evaluation: EvaluationReport, segmentation: str) -> list[str]:
    """Return the segments whose error exceeds the overall error by a quarter and beyond chance, the worst first."""
    segments = evaluation.breakdowns[segmentation]
    overall_error = evaluation.scores["score"]["error"]
    # The standard deviation of absolute errors is about their mean.
    standard_errors = overall_error / np.sqrt(segments["valued"].clip(lower=1))
    min_errors = np.maximum(MIN_ERROR_RATIO * overall_error, overall_error + MIN_STANDARD_ERRORS * standard_errors)
    is_weak = (segments["error"] > min_errors) & (segments["valued"] >= MIN_CAR_COUNT)
    return list(segments["error"][is_weak].sort_values(ascending=False).index)
