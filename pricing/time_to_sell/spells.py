"""Derives spells from ads. A spell is one car's continuous time on offer, across its re-posts.

Days are whole days since 1970. An ad is seen only on its source's observation days, so its end is interval-censored.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from carprice.pricing.input_frame import get_epoch_days, get_numbers

MAX_REPOST_GAP_DAYS = 45  # after a longer absence, the car is on offer anew
MAX_OBSERVATION_GAP_DAYS = 35  # a longer interval between two observations is treated as unobserved
STALE_AD_DAYS = 7  # an active ad that its source has not shown for longer may have ended unreported
MAX_RESIGHTED_SHARE = 0.1  # of the unchanged active ads of a change log


@dataclass(frozen=True)
class Spells:
    """The spells of one market.

    `frame` has one row per spell: `listing_id`, `source`, `start_day`, `is_start_unknown`, `entry_day` (the first day
    under observation), `alive_day` (the last day known to be on offer), `end_day` (the first day known to have ended,
    or NaN if right-censored) and `is_active`.
    """

    frame: pd.DataFrame
    observation_days: dict[str, np.ndarray]  # ascending, for each source that reports the ends of its ads


def build_spells(ads: pd.DataFrame, snapshots: pd.DataFrame) -> Spells:
    """Return the spells of the sources that report ends. Elsewhere, every ad would appear to last forever.

    `ads` has `listing_id`, `source`, the timestamps `first_seen`, `last_seen`, `first_sighted`, `last_sighted` and
    `retired_at`, and the flags `active`, `crawled`, `versioned`, `is_marked_ended` (by its source) and `is_missing`
    (from a snapshot or a complete crawl). `snapshots` has `source` and `day`.
    """
    timestamp_columns = ("first_seen", "last_seen", "first_sighted", "last_sighted", "retired_at")
    flag_columns = ("active", "crawled", "versioned", "is_marked_ended", "is_missing")
    ads = ads.assign(
        **{name: get_epoch_days(ads, name) for name in timestamp_columns},
        **{name: get_numbers(ads, name) == 1 for name in flag_columns},
    )
    snapshot_days = get_epoch_days(snapshots, "day")
    observation_days = {}
    frames = []
    has_end = ads["is_marked_ended"] | ads["is_missing"]
    for source, source_ads in ads[ads["source"].isin(ads.loc[has_end, "source"])].groupby("source"):
        source_snapshot_days = snapshot_days[(snapshots["source"] == source).to_numpy()]
        sighting_days = source_ads[["first_sighted", "last_sighted", "last_seen", "retired_at"]].to_numpy().ravel()
        days = np.unique(np.append(sighting_days[np.isfinite(sighting_days)], source_snapshot_days))
        is_enumerated = len(source_snapshot_days) > 0 or source_ads["crawled"].any()
        if (frame := _build_ad_spells(source_ads, days, is_enumerated=is_enumerated)) is not None:
            observation_days[str(source)] = days
            frames.append(frame)
    return Spells(_merge_reposts(pd.concat(frames)) if frames else pd.DataFrame(), observation_days)


def _build_ad_spells(ads: pd.DataFrame, days: np.ndarray, *, is_enumerated: bool) -> pd.DataFrame | None:
    """Return a spell for each of one source's `ads`, or None if more ads disappear unreported than end.

    `is_enumerated` says that crawls or snapshots list all of the source's ads.
    """
    is_marked_ended = ads["is_marked_ended"].to_numpy()
    is_active = ads["active"].to_numpy()
    last_seen = ads["last_seen"].to_numpy()
    is_resighted = (ads["last_sighted"] > ads["first_sighted"]).to_numpy()
    # A history table has one row per ad, with its first and its last day.
    is_history_row = ~is_resighted & (ads["first_seen"].to_numpy() < last_seen)
    is_history_table = not is_enumerated and is_history_row[is_marked_ended].mean() > 0.5
    # A change log omits unchanged ads, so an ad is on offer until a row ends it.
    is_unchanged = is_active & ~ads["versioned"].to_numpy()
    is_change_log = (
        not is_enumerated
        and not is_history_table
        and is_resighted[is_unchanged].sum() <= MAX_RESIGHTED_SHARE * is_unchanged.sum()
    )

    padded_days = np.concatenate([[np.nan], days, [np.nan]])
    last_seen_index = np.searchsorted(days, last_seen) + 1
    is_end_report = is_marked_ended & (is_resighted | (not is_history_table))
    alive_day = np.where(is_end_report, padded_days[last_seen_index - 1], last_seen)
    alive_day = np.where(is_active & is_change_log, days[-1], alive_day)
    has_ended = is_marked_ended | ads["is_missing"].to_numpy()
    end_day = np.where(is_end_report, last_seen, np.where(has_ended, padded_days[last_seen_index + 1], np.nan))
    if np.count_nonzero(is_active & (alive_day < days[-1] - STALE_AD_DAYS)) > has_ended.sum():
        return None

    # Time before the first sighting is left-truncated: an ad that had ended by then would not be in the data.
    first_seen = ads["first_seen"].to_numpy()
    entry_index = np.searchsorted(days, first_seen if is_history_table else ads["first_sighted"].to_numpy()) + 1
    entry_day = padded_days[entry_index]
    follows_observation = entry_day - padded_days[entry_index - 1] <= MAX_OBSERVATION_GAP_DAYS
    spells = ads[["listing_id", "source"]].assign(
        start_day=first_seen,
        is_start_unknown=(first_seen == entry_day) & ~follows_observation,
        entry_day=entry_day,
        alive_day=alive_day,
        end_day=end_day,
        is_active=is_active,
    )
    return spells[alive_day >= entry_day]  # excludes an ad that was never seen on offer


def _merge_reposts(ad_spells: pd.DataFrame) -> pd.DataFrame:
    """Merge the ads of a listing that overlap or follow each other. The ad that lasts longest supplies the end."""
    ads = ad_spells.sort_values(["listing_id", "start_day", "entry_day"], ignore_index=True)
    covered_until = np.fmax(ads["alive_day"], ads["end_day"]).groupby(ads["listing_id"]).cummax()
    is_repost = (ads["listing_id"].diff() == 0) & (ads["start_day"] - covered_until.shift() <= MAX_REPOST_GAP_DAYS)
    spell_ids = (~is_repost).cumsum()
    first_ads = ads[~is_repost]
    # On a tie, NaN sorts last, so an ad that has not ended keeps the spell open.
    last_ads = ads.assign(spell_id=spell_ids).sort_values(["spell_id", "alive_day", "end_day"])
    return (
        last_ads.drop_duplicates("spell_id", keep="last")
        .drop(columns="spell_id")
        .reset_index(drop=True)
        .assign(
            start_day=first_ads["start_day"].to_numpy(),
            is_start_unknown=first_ads["is_start_unknown"].to_numpy(),
            entry_day=ads["entry_day"].groupby(spell_ids).min().to_numpy(),
        )
    )
