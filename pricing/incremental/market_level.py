"""Updates the price index, and measures the drift that carried listings follow."""

from dataclasses import replace

import numpy as np
import pandas as pd

from carprice.pricing.features.extraction import RawFeatures
from carprice.pricing.incremental.state import UpdateState
from carprice.pricing.input_frame import DAYS_PER_MONTH, get_epoch_days, get_listing_ids, get_numbers, get_strings
from carprice.pricing.models.hedonic_baseline import sample_by_month
from carprice.pricing.price_index import PriceIndex
from carprice.pricing.price_model import PriceModel

INDEX_SAMPLE_SIZE = 30_000


def update_price_index(
    model: PriceModel, state: UpdateState, cars: pd.DataFrame, rows: np.ndarray, day: float
) -> tuple[PriceIndex, float]:
    """Return the index of the prices `cars.iloc[rows]` up to `day`, and the typical log change of a value until then.

    The levels stay relative to that of the full fit, at which the estimators predict.
    """
    # The order by hash keeps the sample the same from night to night.
    rows = rows[np.argsort(pd.util.hash_array(get_listing_ids(cars)[rows]))]
    days = np.nan_to_num(get_epoch_days(cars, "seen_at")[rows], nan=day)
    sample = cars.iloc[rows[sample_by_month(days, INDEX_SAMPLE_SIZE)]]
    features = replace(model.preprocessor, default_day=day).transform(sample)
    old_index = model.price_index
    flat_index = PriceIndex.create_flat(min(old_index.first_day, days.min()), day)
    price_index = state.index_baseline.refit_index(
        replace(
            flat_index,
            levels=old_index.get_log_level(flat_index.days),
            observed_days=np.unique(np.r_[days, day]).tolist(),
            period_start_days=old_index.period_start_days,
        ),
        features,
        np.log(get_numbers(sample, "price")) - state.sellers.get_markup_changes(sample),
        get_strings(sample, "source"),
    )
    level_change = price_index.get_log_level(np.array(day)) - old_index.get_log_level(np.array(old_index.last_day))
    monthly_depreciation = np.median(
        _predict_on_day(model, features, day + DAYS_PER_MONTH) - _predict_on_day(model, features, day)
    )
    return price_index, float(level_change + monthly_depreciation * (day - old_index.last_day) / DAYS_PER_MONTH)


def _predict_on_day(model: PriceModel, features: RawFeatures, day: float) -> np.ndarray:
    return model.baseline.predict_own_market(replace(features, day=np.full(len(features.day), day)))
