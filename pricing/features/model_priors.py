"""Prior knowledge of each car model: its price when new and its body shape. It helps most for rare models."""

import math
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple


class ModelPrior(NamedTuple):
    log_price: float  # price when new; only ratios between models are meaningful
    shape: str


UNKNOWN_PRIOR = ModelPrior(math.nan, "")


def get_model_prior(model_key: str) -> ModelPrior:
    """Return the prior of a model, else of its make. `model_key` is the case-folded make, a tab and the model."""
    priors = load_model_priors()
    return priors.get(model_key) or priors.get(model_key.partition("\t")[0], UNKNOWN_PRIOR)


@cache
def load_model_priors() -> dict[str, ModelPrior]:
    priors = {}
    for make, shapes in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).items():
        priors[make.casefold()] = ModelPrior(math.log(shapes.pop("usual")), "")
        for shape, models in shapes.items():
            for model, price in (entry.strip().rsplit(" ", 1) for entry in models.split(",")):
                priors[f"{make}\t{model}".casefold()] = ModelPrior(math.log(float(price)), shape)
    return priors
