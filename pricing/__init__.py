"""The used-car price model. It takes DataFrames and does no I/O; docs/model.md describes the method."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from carprice.pricing.attribution import ATTRIBUTION_GROUPS
from carprice.pricing.errors import FullFitRequiredError, InsufficientDataError, MissingColumnError
from carprice.pricing.price_model import Estimate, PriceModel, Valuation
from carprice.pricing.scores import TrainingScores
from carprice.pricing.serialization import UnreadableModelError

if TYPE_CHECKING:
    from carprice.pricing.incremental.update import UpdateResult, update_model
    from carprice.pricing.promotion import detect_regression, score_model
    from carprice.pricing.training import FitResult, fit_model

# Imported on first use, so that a valuation does not load the solvers.
_LAZY_MODULES = {
    "FitResult": "training",
    "UpdateResult": "incremental.update",
    "detect_regression": "promotion",
    "fit_model": "training",
    "score_model": "promotion",
    "update_model": "incremental.update",
}

__all__ = [
    "ATTRIBUTION_GROUPS",
    "Estimate",
    "FitResult",
    "FullFitRequiredError",
    "InsufficientDataError",
    "MissingColumnError",
    "PriceModel",
    "TrainingScores",
    "UnreadableModelError",
    "UpdateResult",
    "Valuation",
    "detect_regression",
    "fit_model",
    "score_model",
    "update_model",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
