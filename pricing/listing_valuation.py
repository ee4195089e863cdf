"""Values a market's listings on its newest day, and records the values in the model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from carprice.pricing.cross_fitting import Holdout
from carprice.pricing.features.encoder import EncodedFeatures
from carprice.pricing.input_frame import get_listing_ids
from carprice.pricing.input_hashes import hash_identities
from carprice.pricing.models.ensemble import EnsemblePrediction
from carprice.pricing.models.gaussian_process import AgeCurves
from carprice.pricing.price_model import PriceModel, Valuation
from carprice.pricing.smoothing import SmoothedValues


def value_listings(
    model: PriceModel,
    cars: pd.DataFrame,
    description_hashes: np.ndarray,
    encoded: EncodedFeatures,
    holdout: Holdout,
    prediction: EnsemblePrediction,
    solved: AgeCurves,
    previous_model: PriceModel | None,
    *,
    has_same_prices: bool,
) -> tuple[PriceModel, Valuation]:
    """Return `model` with the values of `cars` smoothed toward those of `previous_model`, and their valuation.

    `prediction` is for `encoded`, on each price's own day. `solved` is as in `Ensemble.predict`.
    """
    day = model.price_index.last_day
    redated = encoded.with_day(day)
    prediction = model.ensemble.predict_redated(prediction, encoded, redated, holdout, solved)
    log_values = model.calibration.predict_log_value(prediction) + model.price_index.get_log_level(np.array(day))
    previous_values = previous_model.smoothed_values if previous_model else SmoothedValues.create_empty()
    day_count = day - previous_model.price_index.last_day if previous_model else 0
    step_count = max(int(day_count), 0 if has_same_prices else 1)  # new prices of the same day count as a day
    ids = get_listing_ids(cars)
    values = previous_values.update(ids, hash_identities(cars), log_values, step_count)
    _, quantile_offsets = model.predict_distribution(prediction.shift(values.get_lags(ids)), redated.day)
    model = replace(model, smoothed_values=values.add_intervals(ids, description_hashes, quantile_offsets))
    return model, model.build_valuation(cars, redated, prediction)
