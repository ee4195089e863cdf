"""Entry points of matching: links new ads, changed ads and cars to be valued to the stored ads."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection

from carprice.ingest.arrays import cast_to_int64, find_first_indices, get_presence_mask
from carprice.ingest.matching.ad_keys import compute_ad_keys
from carprice.ingest.matching.ad_resolution import find_stored_listing_ids
from carprice.ingest.matching.block_index import BLOCKING_KEY, MATCH_COLUMNS
from carprice.ingest.matching.candidate_queries import append_candidates, read_ads, read_ads_by_vin
from carprice.ingest.matching.pair_matching import (
    IDENTITY_COLUMNS,
    MATCH_SCHEMA,
    MERGE_THRESHOLDS,
    VALUATION_THRESHOLDS,
    MatchThresholds,
    hash_identity_columns,
    match_by_score,
    match_by_vin,
)
from carprice.ingest.matching.source_aliases import read_source_aliases, replace_source_names
from carprice.ingest.matching.spill_buffer import MAX_ADS_IN_MEMORY, NewAdBuffer

MATCH_KEY_COLUMNS = ["vin", *BLOCKING_KEY, "odometer_km"]  # an ad is matched again when one of these changes
FIRST_QUERY_ID = 1 << 62  # cars to be valued get temporary IDs above those of all stored ads


def match_new_ads(
    connection: Connection | None, new_ads: NewAdBuffer, excluded_ad_ids: np.ndarray, first_new_id: int
) -> Iterable[pa.Table]:
    """Match `new_ads` with each other and, if there is a `connection`, with the stored ads below `first_new_id`.

    `excluded_ad_ids` are the ads that changed after they were buffered. Pass those to `match_stored_ads`.
    """
    partitions = new_ads.read_partitions()
    if len(excluded_ad_ids):
        partitions = (ads.filter(~np.isin(cast_to_int64(ads["ad_id"]), excluded_ad_ids)) for ads in partitions)
    return _match_partitions(connection, partitions, first_new_id)


def match_stored_ads(connection: Connection, ad_ids: np.ndarray) -> Iterable[pa.Table]:
    """Match the stored ads `ad_ids` with all stored ads."""
    if not len(ad_ids):
        return [MATCH_SCHEMA.empty_table()]
    starts = range(0, len(ad_ids), MAX_ADS_IN_MEMORY)
    partitions = (read_ads(connection, ad_ids[start : start + MAX_ADS_IN_MEMORY]) for start in starts)
    return _match_partitions(connection, partitions, _read_next_ad_id(connection))


def find_listings(connection: Connection, cars: pa.Table) -> pa.Array:
    """Return, for each cleaned row of `cars`, the ID of the stored listing of that car, or null. Writes nothing."""
    if not len(cars):
        return pa.nulls(len(cars), pa.int64())
    cars = replace_source_names(cars, read_source_aliases(connection))
    query_ids = FIRST_QUERY_ID + np.arange(len(cars))
    columns = dict(zip(cars.column_names, cars.columns, strict=True))
    columns |= {"ad_id": query_ids, "listing_id": query_ids}
    columns |= {"first_sighted": cars["seen_at"], "last_sighted": cars["seen_at"]}
    ads = pa.table(columns).select(MATCH_COLUMNS)

    tables = _match_partitions(connection, [ads], _read_next_ad_id(connection), VALUATION_THRESHOLDS)
    matches = pa.concat_tables(list(tables))
    matches = matches.filter(cast_to_int64(matches["matched_ad_id"]) < FIRST_QUERY_ID)
    odds = matches["odds"].fill_null(np.inf).to_numpy()
    matches = matches.take(np.argsort(-odds, kind="stable"))
    best_rows = find_first_indices(query_ids, cast_to_int64(matches["ad_id"]))
    by_score = matches["matched_listing_id"].take(pa.array(best_rows, mask=best_rows < 0))
    by_key = find_stored_listing_ids(connection, cars, compute_ad_keys(cars))
    return pc.coalesce(by_key, by_score).combine_chunks()


def _match_partitions(
    connection: Connection | None,
    partitions: Iterable[pa.Table],
    first_new_id: int,
    thresholds: MatchThresholds = MERGE_THRESHOLDS,
) -> Iterable[pa.Table]:
    """Read each partition's candidates, and score them on another thread. Iterating the result waits for that."""
    executor = ThreadPoolExecutor(1, "matcher")
    scored: list[Future[pa.Table]] = []
    hashed_vin_ads = []
    for ads in partitions:
        vin_ads = ads.select(IDENTITY_COLUMNS).filter(get_presence_mask(ads["vin"]))
        if len(vin_ads):
            hashed_vin_ads.append(hash_identity_columns(vin_ads))
            if connection:
                hashed_vin_ads.append(hash_identity_columns(read_ads_by_vin(connection, vin_ads, first_new_id)))
        candidates = append_candidates(connection, ads, first_new_id) if connection else ads
        is_new = np.arange(len(candidates)) < len(ads)
        if scored:
            scored[-1].result()  # bounds the partitions in memory
        scored.append(executor.submit(match_by_score, candidates, is_new, thresholds))
    executor.shutdown(wait=False)
    vin_matches = [match_by_vin(pa.concat_tables(hashed_vin_ads))] if hashed_vin_ads else []
    return chain(map(Future.result, scored), vin_matches)


def _read_next_ad_id(connection: Connection) -> int:
    return int(connection.exec_driver_sql("SELECT coalesce(max(ad_id), 0) + 1 FROM ad_records").scalar_one())
