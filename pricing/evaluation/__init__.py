"""Evaluates a market's model on held-out cars. docs/evaluating.md describes the method."""

from carprice.pricing.evaluation.cross_validation import count_unscored_reasons
from carprice.pricing.evaluation.runner import EvaluationReport, evaluate_model

__all__ = ["EvaluationReport", "count_unscored_reasons", "evaluate_model"]
