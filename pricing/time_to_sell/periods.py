"""Splits spells into periods, within which the hazard and the features are constant."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd

from carprice.pricing.time_to_sell.spells import MAX_OBSERVATION_GAP_DAYS, Spells

MIN_PERIOD_DAYS = 7
TRAINING_WINDOW_DAYS = 365
MAX_PERIOD_COUNT = 600_000


def split_into_periods(spells: Spells) -> pd.DataFrame:
    """Return one row per spell and period, from a sample of the spells if there are over MAX_PERIOD_COUNT.

    The columns are the spell's, with `day` (the period's start), `survived_days`, and `end_window_days`: the length of
    the interval that follows them and in which the spell ended, or 0.
    """
    last_day = max(days[-1] for days in spells.observation_days.values())
    groups = []
    for source, frame in spells.frame.groupby("source"):
        days = spells.observation_days[str(source)]
        boundaries = _select_boundaries(days[days >= last_day - TRAINING_WINDOW_DAYS])
        if len(boundaries) > 1:
            first = (np.searchsorted(boundaries, frame["entry_day"], "right") - 1).clip(0)
            stop = np.searchsorted(boundaries[:-1], frame["alive_day"], "right")
            groups.append((frame, days, boundaries, first, (stop - first).clip(0)))

    sample_share = MAX_PERIOD_COUNT / max(sum(counts.sum() for *_, counts in groups), 1)
    random = np.random.default_rng(0)
    frames = [spells.frame.iloc[:0].assign(day=math.nan, survived_days=math.nan, end_window_days=math.nan)]
    for frame, days, boundaries, first, counts in groups:
        sampled_counts = counts * (random.random(len(counts)) < sample_share)
        periods = frame.iloc[np.repeat(np.arange(len(frame)), sampled_counts)]
        index = np.arange(len(periods)) + np.repeat(first + sampled_counts - sampled_counts.cumsum(), sampled_counts)
        start = np.maximum(boundaries[index], periods["entry_day"])
        end = boundaries[index + 1]
        periods = periods.assign(
            day=start,
            survived_days=np.minimum(periods["alive_day"], end) - start,
            end_window_days=(periods["end_day"] - periods["alive_day"]).where(periods["end_day"] <= end, 0),
        )
        is_gap = np.isin(boundaries[index], days[:-1][np.diff(days) > MAX_OBSERVATION_GAP_DAYS])
        frames.append(periods[~is_gap & (periods["survived_days"] + periods["end_window_days"] > 0).to_numpy()])
    return pd.concat(frames, ignore_index=True)


def _select_boundaries(days: np.ndarray) -> np.ndarray:
    """Return the observation days that delimit periods. A gap in the observations is a period of its own.

    Boundaries are observation days, so that the interval in which a spell ends lies within one period.
    """
    boundaries = list(days[:1])
    for day, next_day in pairwise([*days[1:], math.inf]):
        if day - boundaries[-1] >= MIN_PERIOD_DAYS or next_day - day > MAX_OBSERVATION_GAP_DAYS:
            boundaries.append(day)
    return np.array(boundaries)
