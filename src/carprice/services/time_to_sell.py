"""Saves and loads survival models, and predicts the days to sell of cars that are not on offer yet."""

from dataclasses import asdict, dataclass
from datetime import date

import numpy as np
import pandas as pd
from sqlalchemy import Connection, select

from carprice.db.schema.stock import hazard_models
from carprice.pricing.input_frame import get_numbers, to_day
from carprice.pricing.time_to_sell.group_rates import GroupRates
from carprice.pricing.time_to_sell.hazard_model import HazardModel

REASON_NOT_TRAINED = "the time to sell is not modeled yet; run carprice retrain"


@dataclass(frozen=True)
class StoredHazardModel:
    """A market's survival model, or the reason for none."""

    model: HazardModel | None = None
    ended_count: int | None = None
    reason: str | None = None


def save_hazard_model(connection: Connection, market: str, stored: StoredHazardModel) -> None:
    """Replace the market's row of `hazard_models`."""
    row = hazard_models.insert().values(market=market, ended_count=stored.ended_count, reason=stored.reason)
    if model := stored.model:
        row = row.values(
            booster=model.booster_text, coefficients=model.coefficients, group_rates=asdict(model.group_rates)
        )
    connection.execute(hazard_models.delete().filter_by(market=market))
    connection.execute(row)


def load_hazard_model(connection: Connection, market: str) -> StoredHazardModel:
    row = connection.execute(select(hazard_models).filter_by(market=market)).first()
    if row is None or row.booster is None:
        return StoredHazardModel(reason=row.reason if row else REASON_NOT_TRAINED)
    return StoredHazardModel(HazardModel(row.booster, row.coefficients, GroupRates(**row.group_rates)), row.ended_count)


def predict_days_to_sell(model: HazardModel, cars: pd.DataFrame, as_of: date) -> np.ndarray:
    """Return the expected days on offer of each of `cars`, if advertised at its `value` on `as_of`.

    `cars` has `make`, `model`, `trim`, `fuel`, `year`, `odometer_km` and `value`. The result is NaN without a value.
    """
    value = get_numbers(cars, "value")
    day = to_day(as_of)
    new_ads = cars.assign(price=value, first_price=value, cut_count=0, day=day, start_day=day, is_start_unknown=False)
    return np.where(np.isnan(value), np.nan, model.predict_expected_days(new_ads, value[:, None])[:, 0].round().clip(1))
