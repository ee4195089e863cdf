"""Depreciation curves by age and odometer, and residual value projections."""

from carprice.pricing.depreciation.curve import (
    DepreciationCurve,
    compute_ages,
    fit_curve,
    fit_market_curve,
    fit_model_curves,
)
from carprice.pricing.depreciation.residual_value import (
    Drift,
    ProjectedValues,
    ProjectionInput,
    project_cars,
    project_values,
)

__all__ = [
    "DepreciationCurve",
    "Drift",
    "ProjectedValues",
    "ProjectionInput",
    "compute_ages",
    "fit_curve",
    "fit_market_curve",
    "fit_model_curves",
    "project_cars",
    "project_values",
]
