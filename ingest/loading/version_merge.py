"""Merges all versions of an ad into its current state and price history, independently of their import order.

A version is one content of an ad, with the first and last time at which it was observed. A cleaned row is a version
that was observed once. Only those two times are stored, so storage grows with changes and not with runs. A price
period is a run of consecutive observations of an ad at one price.

Array arguments have shape (n_observations,), in the order of `_sort_observations`. `starts` has the index of each
group's first observation. Times are microseconds since 1970.
"""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.db.schema.ads import CAR_COLUMNS, CONDITION_COLUMNS, COORDINATE_COLUMNS, ENDED_STATUSES
from carprice.ingest.arrays import cast_to_int64, get_presence_mask, is_run_start
from carprice.ingest.hashing import hash_column, hash_rows
from carprice.ingest.records import CARS_SCHEMA, TIMESTAMP_TYPE

# A leading null column does not change a hash, so newer columns are first: stored hashes stay valid.
HASHED_COLUMNS = [*CONDITION_COLUMNS, "status", "source_id", *CAR_COLUMNS, "dropped_values"]
# Coordinates derive from `extras` and `city`. They are not hashed, so a newer gazetteer changes no ad.
CONTENT_COLUMNS = [*HASHED_COLUMNS, *COORDINATE_COLUMNS]
EARLIEST_COLUMNS = ["first_sighted", "first_seen", "first_run_id"]
LATEST_COLUMNS = ["last_sighted", "last_seen", "run_id"]
VERSION_COLUMNS = ["ad_id", "content_hash", "crawled", *EARLIEST_COLUMNS, *LATEST_COLUMNS, *CONTENT_COLUMNS]
PRICE_COLUMNS = ["price", "currency", "vat_included"]  # always taken from the same version
MICROSECONDS_PER_DAY = 86_400_000_000
RUN_ID_LIMIT = 1 << 32


@dataclass(frozen=True)
class MergedVersions:
    records: pa.Table  # one row per ad, sorted by ad_id
    versions: pa.Table  # only for the ads that have several versions
    prices: pa.Table  # the price history of those ads


def build_versions(cars: pa.Table, run_id: int, crawled: bool) -> pa.Table:
    """Return the cleaned rows `cars` with all VERSION_COLUMNS except `ad_id`."""
    run_ids = pa.repeat(pa.scalar(run_id, pa.int32()), len(cars))
    # A crawled version never has the hash of an imported one, so undoing an import does not affect it.
    content_hash = (hash_rows(cars.select(HASHED_COLUMNS).columns) + crawled).astype(np.int32)
    version_columns = {
        "content_hash": content_hash,
        "crawled": pa.repeat(crawled, len(cars)),
        "first_sighted": cars["seen_at"],
        "last_sighted": cars["seen_at"],
        "first_run_id": run_ids,
        "run_id": run_ids,
    }
    return pa.table({name: cars[name] for name in CARS_SCHEMA.names} | version_columns)


def merge_versions(versions: pa.Table) -> MergedVersions:
    """Merge `versions` by ad. If two versions tie in time and run, the later row is the newer."""
    rows, times, run_ids = _sort_observations(versions)
    observations = versions.select(VERSION_COLUMNS).take(rows)
    is_ad_start = is_run_start(cast_to_int64(observations["ad_id"]))
    is_price_change = _find_price_changes(observations, is_ad_start)
    price_periods = np.cumsum(is_ad_start | is_price_change)
    observations = _limit_ended_last_seen(observations, times, run_ids, price_periods)
    distinct_versions = _build_distinct_versions(observations, times, run_ids, price_periods)
    # A correction dated 00:00 follows that day's earlier import of 15:00, so its price is not dated before it.
    days, day_times = np.divmod(times, MICROSECONDS_PER_DAY)
    price_times = days * MICROSECONDS_PER_DAY + _accumulate_max(day_times, is_ad_start | is_run_start(days))
    records = _build_current_state(observations, times, price_times, np.flatnonzero(is_ad_start))
    is_versioned = (
        np.diff(np.flatnonzero(is_run_start(cast_to_int64(distinct_versions["ad_id"]))), append=len(distinct_versions))
        > 1
    )
    # One content has one price, so an ad with several prices has several versions.
    has_versions = pc.field("ad_id").isin(records["ad_id"].filter(is_versioned))
    return MergedVersions(
        records.append_column("versioned", pa.array(is_versioned)),
        distinct_versions.filter(has_versions),
        _build_price_history(observations, price_times, run_ids, is_price_change, price_periods).filter(has_versions),
    )


def _sort_observations(versions: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort the first and the last observation of each version by ad, day, run and time.

    Return their row indices in `versions`, their times and their run IDs.
    """
    rows = np.tile(np.arange(len(versions)), 2)
    times = np.concatenate([cast_to_int64(versions["first_sighted"]), cast_to_int64(versions["last_sighted"])])
    run_ids = np.concatenate([cast_to_int64(versions["first_run_id"]), cast_to_int64(versions["run_id"])])
    ad_ids = cast_to_int64(versions["ad_id"])[rows]
    content_hashes = cast_to_int64(versions["content_hash"])[rows]
    odometers = cast_to_int64(versions["odometer_km"])[rows]
    # Observations of one content at one time sort as the last of them, which makes a repeated import idempotent.
    order = np.lexsort((rows, run_ids, content_hashes, times, ad_ids))
    is_group_start = is_run_start(ad_ids[order], times[order], content_hashes[order])
    last_rows = np.empty_like(order)
    last_rows[order] = order[np.roll(is_group_start, -1)][np.cumsum(is_group_start) - 1]
    run_ids = run_ids[last_rows]
    days = times // MICROSECONDS_PER_DAY
    # Crawls run concurrently, so among their observations the time decides, whichever run began first.
    crawled_rows = order[cast_to_int64(versions["crawled"])[rows][order] > 0]
    run_ranks = run_ids.copy()
    run_ranks[crawled_rows] = _accumulate_max(
        run_ids[crawled_rows], is_run_start(ad_ids[crawled_rows], days[crawled_rows])
    )
    order = np.lexsort((rows[last_rows], odometers, times, run_ranks, days, ad_ids))
    return rows[order], times[order], run_ids[order]


def _accumulate_max(values: np.ndarray, is_group_start: np.ndarray) -> np.ndarray:
    """Return the running maximum of the non-negative `values`, restarted for each group."""
    offsets = np.cumsum(is_group_start) * (values.max(initial=0) + 1)
    return np.maximum.accumulate(values + offsets) - offsets


def _limit_ended_last_seen(
    observations: pa.Table, times: np.ndarray, run_ids: np.ndarray, price_periods: np.ndarray
) -> pa.Table:
    """Limit `last_seen` of an ended ad to its first report at that price, because a source may repeat it for months."""
    ended_rows = np.flatnonzero(cast_to_int64(pc.is_in(observations["status"], pa.array(ENDED_STATUSES))))
    if not len(ended_rows):
        return observations
    last_seen = cast_to_int64(observations["last_seen"]).copy()
    follows_return = np.diff(ended_rows, prepend=-1) > 1
    # Rows of one file with different dates state those dates themselves.
    is_separate_record = is_run_start(times[ended_rows]) & ~is_run_start(run_ids[ended_rows])
    is_start = is_run_start(price_periods[ended_rows]) | follows_return | is_separate_record
    last_seen[ended_rows] = np.minimum.reduceat(last_seen[ended_rows], np.flatnonzero(is_start))[
        np.cumsum(is_start) - 1
    ]
    return observations.set_column(
        observations.column_names.index("last_seen"), "last_seen", pa.array(last_seen, TIMESTAMP_TYPE)
    )


def _find_price_changes(observations: pa.Table, is_ad_start: np.ndarray) -> np.ndarray:
    """Return a mask of the observations that start a price period."""
    has_price = get_presence_mask(observations["price"])
    # A second sale counts even at the same price.
    sale_odometers = cast_to_int64(observations["odometer_km"]) * cast_to_int64(
        pc.not_equal(observations["price_kind"], "asking")
    )
    is_different_price = is_run_start(
        np.cumsum(is_ad_start)[has_price], hash_rows([observations["price"], observations["currency"]])[has_price]
    )
    is_resale = (
        is_run_start(sale_odometers[has_price])
        & (sale_odometers[has_price] > 0)
        & (np.roll(sale_odometers[has_price], 1) > 0)
    )
    is_price_change = np.zeros(len(observations), bool)
    is_price_change[has_price] = is_different_price | is_resale
    return is_price_change


def _build_distinct_versions(
    observations: pa.Table, times: np.ndarray, run_ids: np.ndarray, price_periods: np.ndarray
) -> pa.Table:
    """Return one version per content and price period, so that a price that recurs is a new version."""
    content_hashes = cast_to_int64(observations["content_hash"])
    order = np.lexsort((content_hashes, price_periods))
    starts = np.flatnonzero(is_run_start(price_periods[order], content_hashes[order]))
    last_rows = order[np.append(starts[1:], len(order)) - 1]
    spans = _aggregate_time_spans(
        observations.select([*EARLIEST_COLUMNS, *LATEST_COLUMNS]).take(order), times[order], starts
    )
    # The next merge must sort each first observation as this one did, which a repeated import may have changed.
    ad_starts = np.flatnonzero(is_run_start(cast_to_int64(observations["ad_id"])))
    first_run_ids = run_ids.copy()
    first_run_ids[ad_starts] = np.minimum.reduceat(cast_to_int64(observations["first_run_id"]), ad_starts)
    spans["first_run_id"] = pa.array(first_run_ids[order[starts]], pa.int32())
    content = observations.drop_columns(list(spans)).take(last_rows)
    distinct_versions = pa.table({name: content[name] for name in content.column_names} | spans).take(
        np.argsort(last_rows)
    )
    ad_ids = cast_to_int64(distinct_versions["ad_id"])
    return distinct_versions.append_column(
        "position", pa.array(np.arange(len(ad_ids)) - np.searchsorted(ad_ids, ad_ids))
    )


def _aggregate_time_spans(observations: pa.Table, times: np.ndarray, starts: np.ndarray) -> dict[str, pa.Array]:
    """Return the minimum of EARLIEST_COLUMNS and the maximum of LATEST_COLUMNS for each group."""
    spans = {}
    for names, reducer in ((EARLIEST_COLUMNS, np.minimum), (LATEST_COLUMNS, np.maximum)):
        for name in names:
            values = times if name.endswith("sighted") else cast_to_int64(observations[name])
            spans[name] = pa.array(reducer.reduceat(values, starts)).cast(observations[name].type)
    # The import of an older file does not make its run the latest.
    sequence_keys = cast_to_int64(observations["last_seen"]) // MICROSECONDS_PER_DAY * RUN_ID_LIMIT + cast_to_int64(
        observations["run_id"]
    )
    spans["run_id"] = pa.array(np.maximum.reduceat(sequence_keys, starts) % RUN_ID_LIMIT, pa.int32())
    return spans


def _build_current_state(
    observations: pa.Table, times: np.ndarray, price_times: np.ndarray, starts: np.ndarray
) -> pa.Table:
    """Return one row per ad, with the newest non-null value of each column."""

    def find_newest_rows(mask: np.ndarray) -> np.ndarray:
        """Return the index of each ad's last row in `mask`, or of its last row if `mask` has none."""
        rows = np.maximum.reduceat(np.where(mask, np.arange(len(observations)), -1), starts)
        return np.where(rows < 0, last_rows, rows)

    last_rows = np.append(starts[1:], len(observations)) - 1
    state = {
        name: observations[name].take(find_newest_rows(get_presence_mask(observations[name])))
        for name in ["ad_id", "content_hash", "crawled", *CONTENT_COLUMNS]
    }
    # "On request" removes the price; an empty cell does not.
    is_price_withdrawn = cast_to_int64(pc.match_substring(observations["dropped_values"], '"price":')) > 0
    price_rows = find_newest_rows(get_presence_mask(observations["price"]) | is_price_withdrawn)
    state |= {name: observations[name].take(price_rows) for name in PRICE_COLUMNS}
    # A move to a town without coordinates removes those of the former town.
    location_rows = find_newest_rows(
        get_presence_mask(observations["latitude"]) | get_presence_mask(observations["city"])
    )
    state |= {name: observations[name].take(location_rows) for name in COORDINATE_COLUMNS}
    spans = _aggregate_time_spans(observations, times, starts)
    state["seen_at"] = pa.array(np.minimum(price_times[price_rows], cast_to_int64(spans["last_seen"])), TIMESTAMP_TYPE)
    state |= {name: observations[name].take(last_rows) for name in ("dropped_values", "status")}
    state["own"] = pa.array(np.maximum.reduceat(cast_to_int64(observations["own"]), starts) > 0)
    state["extras"] = _merge_extras(observations["extras"], starts, state["extras"])
    return pa.table(state | spans)


def _merge_extras(extras: pa.ChunkedArray, starts: np.ndarray, newest: pa.ChunkedArray) -> pa.Array:
    """Return each ad's JSON objects merged into one, in which later values take precedence."""
    ad_indices = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(extras)))
    changed_rows = np.flatnonzero(get_presence_mask(extras) & is_run_start(ad_indices, hash_column(extras)))
    merged = newest.to_pylist()
    texts: dict[int, list[str]] = {}
    for ad_index, text in zip(ad_indices[changed_rows].tolist(), extras.take(changed_rows).to_pylist(), strict=True):
        texts.setdefault(ad_index, []).append(text)
    for ad_index, ad_texts in texts.items():
        if len(ad_texts) > 1:
            merged[ad_index] = json.dumps({key: value for text in ad_texts for key, value in json.loads(text).items()})
    return pa.array(merged, pa.string())


def _build_price_history(
    observations: pa.Table,
    times: np.ndarray,
    run_ids: np.ndarray,
    is_price_change: np.ndarray,
    price_periods: np.ndarray,
) -> pa.Table:
    """Return a row of `price_changes` for each price period."""
    period_starts = np.flatnonzero(is_price_change)
    # A result item may lack the odometer that its detail page supplies shortly afterward.
    odometer_rows = np.append(np.flatnonzero(get_presence_mask(observations["odometer_km"])), len(observations) - 1)
    next_odometer_rows = odometer_rows[np.searchsorted(odometer_rows[:-1], period_starts)]
    is_same_period = price_periods[next_odometer_rows] == price_periods[period_starts]
    odometers = observations["odometer_km"].take(np.where(is_same_period, next_odometer_rows, period_starts))
    prices = observations.select(["ad_id", "price", "currency"]).take(period_starts)
    return (
        prices.append_column("observed_at", pa.array(times[period_starts], TIMESTAMP_TYPE))
        .append_column("odometer_km", odometers)
        .append_column("run_id", pa.array(run_ids[period_starts]))
    )
