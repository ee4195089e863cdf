"""Days of supply: active cars over the daily rate at which cars of the same model end."""

import numpy as np
import pandas as pd

from carprice.pricing.time_to_sell.spells import MAX_OBSERVATION_GAP_DAYS, Spells

SUPPLY_WINDOW_DAYS = 45
MIN_WINDOW_DAYS = 7
MIN_ENDED_COUNT = 3
REASON_FEW_ENDED = f"fewer than {MIN_ENDED_COUNT} of its ads ended in the last {SUPPLY_WINDOW_DAYS} observed days"
REASON_UNTRACKED = "none of its active cars is in a source that reports ends"


def compute_supply(spells: Spells, cars: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `market_supply` for `cars`: `listing_id`, `make`, `model`, `active` and `days_on_market`.

    The days of supply count only the sources that report ends, in the numerator as well.
    """
    counts = _count_recent_spells(spells).groupby("listing_id").sum().reindex(cars["listing_id"], fill_value=0)
    is_active = cars["active"].astype(bool)
    supply = (
        counts.set_index(cars.index)
        .assign(active_count=is_active, days_on_market=cars["days_on_market"].where(is_active))
        .groupby([cars["make"], cars["model"]])
        .agg(
            active_count=("active_count", "sum"),
            ended_count=("ended_count", "sum"),
            tracked_count=("tracked_count", "sum"),
            daily_end_rate=("daily_end_rate", "sum"),
            median_days_on_market=("days_on_market", "median"),
        )
    )
    has_rate = supply["ended_count"] >= MIN_ENDED_COUNT
    # A supply of 0 days would contradict the active cars of the other sources.
    is_untracked = has_rate & (supply["tracked_count"] == 0) & (supply["active_count"] > 0)
    days_supply = supply.pop("tracked_count") / supply.pop("daily_end_rate").where(has_rate & ~is_untracked)
    supply = supply.assign(market_days_supply=days_supply.round(1), reason=REASON_FEW_ENDED)
    supply["reason"] = supply["reason"].mask(has_rate).mask(is_untracked, REASON_UNTRACKED)
    return supply[supply["active_count"] + supply["ended_count"] > 0].reset_index()


def _count_recent_spells(spells: Spells) -> pd.DataFrame:
    """Return each spell's contribution to its model's counts. Each source has its own window of observed days."""
    dtypes = {"listing_id": int, "tracked_count": int, "ended_count": int, "daily_end_rate": float}
    frames = [pd.DataFrame(columns=list(dtypes)).astype(dtypes)]
    last_day = max((days[-1] for days in spells.observation_days.values()), default=0)
    for source, days in spells.observation_days.items():
        intervals = np.diff(days)
        observed_intervals = np.where(intervals <= MAX_OBSERVATION_GAP_DAYS, intervals, 0)
        later_day_counts = observed_intervals.sum() - observed_intervals.cumsum()
        in_window = (observed_intervals > 0) & (later_day_counts < SUPPLY_WINDOW_DAYS)
        window_days = intervals[in_window].sum()
        if window_days < MIN_WINDOW_DAYS or days[-1] < last_day - MAX_OBSERVATION_GAP_DAYS:
            continue
        frame = spells.frame[spells.frame["source"] == source]
        has_ended = frame["end_day"].isin(days[1:][in_window])
        is_tracked = frame["is_active"] & (frame["alive_day"] >= days[-1] - MAX_OBSERVATION_GAP_DAYS)
        frames.append(
            frame[["listing_id"]].assign(
                tracked_count=is_tracked.astype(int),
                ended_count=has_ended.astype(int),
                daily_end_rate=has_ended / window_days,
            )
        )
    return pd.concat(frames)
