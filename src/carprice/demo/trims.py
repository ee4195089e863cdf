"""Generates the synthetic market's catalog: real models and trims, with synthetic prices."""

from pathlib import Path

import numpy as np
import pandas as pd

from carprice.ingest.names.catalog import load_makes

_TRIM_PRICE_RATIO = 1.11  # of each trim to the previous one


def generate_trims(seed: int, rare_model_count: int = 0) -> pd.DataFrame:
    """Return one row per trim, with its market `share`. The shares of models and trims are long-tailed."""
    rng = np.random.default_rng([seed, 0])
    common_models = pd.read_csv(Path(__file__).with_name("models.csv"), dtype={"model": str})
    models = pd.concat([common_models, _sample_rare_models(common_models, rare_model_count, rng)], ignore_index=True)
    models["share"] = (models.index + 3.0) ** -1.2
    models["yearly_loss"] = rng.uniform(0.06, 0.11, len(models))
    trims = models.assign(trim=models.pop("trims").str.split("|")).explode("trim")
    rank = trims.groupby(level=0).cumcount().to_numpy()
    trims["new_price"] *= _TRIM_PRICE_RATIO**rank
    trims["share"] /= rank + 1.5
    trims["share"] /= trims["share"].sum()
    return trims.reset_index(drop=True)


def _sample_rare_models(common_models: pd.DataFrame, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Sample `count` other models of the same makes, each with the specifications of a common model of its make."""
    names = pd.DataFrame(
        [
            (make, model.name)
            for make in common_models["make"].unique()
            for model in load_makes()[make].model_names.values()
        ],
        columns=["make", "model"],
    ).drop_duplicates()
    rare_models = names[~names["model"].isin(common_models["model"])].sample(count, random_state=rng)
    specifications = common_models.drop(columns="model").drop_duplicates("make")
    rare_models = rare_models.merge(specifications, on="make").assign(trims="Base|Sport|Premium|Limited")
    return rare_models.assign(new_price=rare_models["new_price"] * rng.lognormal(0, 0.3, count))
