"""Assigns rows to ads. The key and the market select the candidates, and the car's facts decide among them.

Most keys have one ad whose facts have not changed, and are resolved on whole columns. The others are resolved row by
row through hash indexes, so the time stays linear however many cars share a key.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection

from carprice.config.aliases import get_active_aliases
from carprice.db.bulk_copy import format_id_array, read_table
from carprice.db.schema.corrections import build_source_columns_sql
from carprice.ingest.arrays import cast_to_int64, find_first_indices, get_presence_mask, is_first_occurrence
from carprice.ingest.hashing import hash_rows
from carprice.ingest.matching.ad_facts import (
    FACT_COLUMNS,
    NAMES,
    ROUND_ODOMETER_STEP,
    VARIANT,
    AdFacts,
    has_other_url,
    has_used_odometer,
    is_identical_car,
    is_same_car,
    is_simultaneous,
)
from carprice.ingest.matching.ad_keys import has_identifier
from carprice.ingest.names import split_names
from carprice.ingest.url_columns import strip_ambiguous_parameters

RESOLUTION_COLUMNS = ["ad_key", "market", *FACT_COLUMNS]
# A stock number is reused now and then. One that more cars have had is a placeholder or the URL of a search.
MAX_CARS_PER_KEY = 3
MAX_SIMULTANEOUS_PRICES = 2
# Of more ads that are indistinguishable, the rest are not compared: a missed one costs a duplicate.
MAX_CANDIDATES = 32

Content = tuple[int, int | None, float | None]  # content_hash has 32 bits, so odometer and price back it up


class _Version(NamedTuple):
    content_hash: int
    odometer_km: int | None
    price: float | None
    run_id: int
    day: int


def read_ads_by_key(connection: Connection, keys: np.ndarray, extra_columns: Sequence[str]) -> pa.Table:
    """Returns the ads of `keys` as their source states them, so that a corrected ad still matches its rows."""
    columns = build_source_columns_sql(dict.fromkeys([*RESOLUTION_COLUMNS, *extra_columns]))
    query = f"""SELECT {columns} FROM ad_states AS ad_records
        WHERE ad_key = ANY(CAST(:keys AS bigint[])) ORDER BY ad_id"""
    return read_table(connection, query, {"keys": format_id_array(keys)})


def find_stored_listing_ids(connection: Connection, cars: pa.Table, keys: np.ndarray) -> pa.ChunkedArray:
    """Returns the listing_id of the ad that each cleaned row would update, or null."""
    stored = read_ads_by_key(connection, keys, ["listing_id"])
    added = {
        "ad_key": keys,
        "content_hash": np.arange(len(cars), dtype=np.int32),
        "run_id": -1 - np.arange(len(cars), dtype=np.int32),  # the rows are independent queries
        "first_sighted": cars["seen_at"],
        "last_sighted": cars["seen_at"],
    }
    rows = pa.table({name: cars[name] for name in cars.column_names} | added)
    ad_ids = resolve_ads(connection, rows, stored) if len(stored) else np.zeros(len(cars), np.int64)
    indices = find_first_indices(ad_ids, cast_to_int64(stored["ad_id"]))
    return stored["listing_id"].take(pa.array(indices, mask=indices < 0))


def resolve_ads(connection: Connection, rows: pa.Table, stored: pa.Table) -> np.ndarray:
    """Returns the stored ad_id of each row, or a negative number that the rows of one new ad share.

    `stored` is the result of `read_ads_by_key` for the keys of `rows`.
    """
    rows = rows.append_column("ad_id", pa.array(-1 - np.arange(len(rows)))).select(RESOLUTION_COLUMNS)
    members = pa.concat_tables([stored.select(RESOLUTION_COLUMNS).cast(rows.schema), rows])
    groups = cast_to_int64(members["ad_key"]) ^ hash_rows([members["market"]])
    first_indices = find_first_indices(groups, groups)
    ad_ids = cast_to_int64(members["ad_id"])[first_indices]

    indices = np.flatnonzero(_find_disputed(members, first_indices, len(stored)))
    indices = indices[np.lexsort((cast_to_int64(members["last_sighted"])[indices], groups[indices]))]
    disputed = _apply_name_aliases(members.take(indices))
    versions = _read_versions(connection, cast_to_int64(disputed["ad_id"]))
    resolvers: dict[int, _KeyResolver] = defaultdict(_KeyResolver)
    for group, facts in zip(groups[indices].tolist(), _iterate_facts(disputed), strict=True):
        resolvers[group].add(facts, versions.get(facts.ad_id, ()))
    for resolver in resolvers.values():
        for row, ad in resolver.resolve():
            ad_ids[len(stored) - 1 - row.ad_id] = ad.ad_id
    return ad_ids[len(stored) :]


def _find_disputed(members: pa.Table, first_indices: np.ndarray, stored_count: int) -> np.ndarray:
    """Returns a mask of the members of each group that may hold more than one car."""
    if (is_first_member := first_indices == np.arange(len(members))).all():
        return ~is_first_member
    fact_columns = members.select(["url", "vin", "odometer_km", *NAMES, *VARIANT]).columns
    facts = hash_rows(fact_columns)
    # A row that only reports a sale or a new price under the ID states no fact, so it contradicts none.
    has_facts = np.logical_or.reduce([get_presence_mask(column) for column in fact_columns])
    ownerships = hash_rows([members["own"]])
    observations = first_indices + hash_rows([members["run_id"], members["last_sighted"].cast(pa.int64())])
    contents = cast_to_int64(members["content_hash"])
    is_suspect = has_facts & (facts != facts[first_indices])
    is_suspect |= ownerships != ownerships[first_indices]
    is_suspect |= contents != contents[find_first_indices(observations, observations)]
    is_suspect[:stored_count] |= ~is_first_occurrence(first_indices[:stored_count])
    return np.isin(first_indices, first_indices[is_suspect]) & has_identifier(cast_to_int64(members["ad_key"]))


def _apply_name_aliases(members: pa.Table) -> pa.Table:
    """Returns `members` with the user's aliases applied, so that an ad stored before an alias is still the same car."""
    aliases = get_active_aliases()
    if not (len(members) and (aliases.makes or aliases.models)):
        return members
    names = split_names(members.select(["make", "model", "trim"]))
    for name in ("make", "model"):
        members = members.set_column(members.column_names.index(name), name, pc.coalesce(names[name], members[name]))
    return members


def _read_versions(connection: Connection, ad_ids: np.ndarray) -> dict[int, list[_Version]]:
    versions = defaultdict(list)
    if len(stored_ids := ad_ids[ad_ids > 0]):
        query = """
            SELECT ad_id, content_hash, odometer_km, price, run_id, last_sighted::date - date '1970-01-01' AS day
            FROM ad_versions WHERE ad_id = ANY(CAST(:ad_ids AS bigint[]))"""
        columns = read_table(connection, query, {"ad_ids": format_id_array(stored_ids)}).to_pydict().values()
        for ad_id, *values in zip(*columns, strict=True):
            versions[ad_id].append(_Version(*values))
    return versions


def _iterate_facts(members: pa.Table) -> Iterator[AdFacts]:
    columns = [
        cast_to_int64(members[name]).tolist() if name.endswith("_sighted") else members[name].to_pylist()
        for name in FACT_COLUMNS
    ]
    stable_urls = strip_ambiguous_parameters(members["url"].combine_chunks()).to_pylist()
    return (AdFacts(*values) for values in zip(*columns, stable_urls, strict=True))


class _KeyResolver:
    """Resolves the rows of one key and market. Rows have negative ids, and are added in the order of time."""

    def __init__(self) -> None:
        self._rows: list[AdFacts] = []
        self._rows_by_url: dict[str | None, list[AdFacts]] = defaultdict(list)
        self._claims: dict[tuple[int, int, int], int] = {}  # content_hash by ad_id, run_id and day
        self._ads: list[AdFacts] = []
        self._ad_by_content: dict[Content, AdFacts] = {}
        self._index: dict[tuple[object, ...], dict[int, AdFacts]] = {}

    def add(self, facts: AdFacts, versions: Sequence[_Version]) -> None:
        if facts.ad_id < 0:
            self._rows.append(facts)
            self._rows_by_url[facts.url].append(facts)
            return
        self._ads.append(facts)
        for version in versions:
            self._record_version(facts, version)
        self._index_ad(facts, facts)

    def resolve(self) -> Iterator[tuple[AdFacts, AdFacts]]:
        """Yields each row with its ad."""
        shared_urls = {url for url, rows in self._rows_by_url.items() if _is_shared(self._get_ads(("url", url)), rows)}
        is_key_shared = _is_shared(self._ads, self._rows)
        # Unchanged rows claim their ads first, so that a similar car cannot take them.
        for row in sorted(self._rows, key=lambda row: _get_content(row) not in self._ad_by_content):
            is_url_shared = row.url in shared_urls or (row.url is None and is_key_shared)
            ad = self._ad_by_content.get(_get_content(row))
            if ad is None or (is_url_shared and self._is_claimed(ad, row)):
                ad = _select_nearest(self._find_by_key(row, is_key_shared, is_url_shared), row)
            if ad is None:
                candidates = self._find_by_facts(row)
                ad = _select_nearest([ad for ad in candidates if self._is_available(ad, row)], row)
            if ad is None:
                self._ads.append(ad := replace(row))
            else:
                ad.update(row)
            self._index_ad(ad, row)
            yield row, ad

    def _find_by_key(self, row: AdFacts, is_key_shared: bool, is_url_shared: bool) -> list[AdFacts]:
        candidates = self._get_ads(("vin", row.vin)) if row.vin else []
        if not is_url_shared:
            candidates += self._get_ads(("url", row.url))
        if not is_key_shared:
            candidates += [ad for ad in self._ads[-MAX_CANDIDATES:] if not has_other_url(ad, row)]
        return [ad for ad in candidates if is_same_car(ad, row)]

    def _find_by_facts(self, row: AdFacts) -> list[AdFacts]:
        candidates = (ad for fingerprint in _get_fingerprints(row) for ad in self._get_ads(fingerprint))
        return [ad for ad in candidates if is_identical_car(ad, row)]

    def _is_claimed(self, ad: AdFacts, row: AdFacts) -> bool:
        """Whether a different row of the same run and day is of `ad`."""
        return self._claims.get((ad.ad_id, row.run_id, row.day), row.content_hash) != row.content_hash

    def _is_available(self, ad: AdFacts, row: AdFacts) -> bool:
        if not has_other_url(ad, row):
            return not self._is_claimed(ad, row)
        if row.source_id and has_used_odometer(row) and ad.price == row.price:
            return True  # one ad under two URLs
        own_rows = self._rows_by_url.get(ad.url)
        is_still_listed = bool(own_rows and own_rows[-1].day >= row.day)
        return not is_still_listed and not self._is_claimed(ad, row)

    def _get_ads(self, index_key: tuple[object, ...]) -> list[AdFacts]:
        return list(islice(reversed(self._index.get(index_key, {}).values()), MAX_CANDIDATES))

    def _record_version(self, ad: AdFacts, version: AdFacts | _Version) -> None:
        self._ad_by_content[_get_content(version)] = ad
        self._claims[ad.ad_id, version.run_id, version.day] = version.content_hash

    def _index_ad(self, ad: AdFacts, row: AdFacts) -> None:
        self._record_version(ad, row)
        for index_key in (("url", ad.url), ("vin", ad.vin), *_get_fingerprints(ad)):
            self._index.setdefault(index_key, {})[ad.ad_id] = ad


def _get_content(facts: AdFacts | _Version) -> Content:
    return facts.content_hash, facts.odometer_km, facts.price


def _get_fingerprints(facts: AdFacts) -> list[tuple[object, ...]]:
    """The index keys for a change of names, and for a change of price."""
    return [(facts.year, facts.odometer_km, facts.price), (facts.year, facts.odometer_km, facts.model, facts.trim)]


def _select_nearest(ads: list[AdFacts], row: AdFacts) -> AdFacts | None:
    def get_distance(ad: AdFacts) -> tuple[float, ...]:
        odometer_gap = abs((ad.odometer_km or 0) - (row.odometer_km or 0)) if row.odometer_km else 0
        price_gap = abs((ad.price or 0) - (row.price or 0))
        return ad.vin != row.vin, odometer_gap, abs(ad.last_sighted - row.last_sighted), price_gap

    return min(ads, key=get_distance, default=None)


def _is_shared(ads: list[AdFacts], rows: list[AdFacts]) -> bool:
    """Whether these ads and rows of one identifier show several cars at one time, or too many in succession."""
    if len(ads) > MAX_CARS_PER_KEY:
        return True
    for left, right in combinations(ads, 2):
        if left.first_sighted <= right.last_sighted and right.first_sighted <= left.last_sighted:
            return True
    car_changes = [pair for pair in pairwise(rows) if not is_same_car(*pair)]
    if len(car_changes) >= MAX_CARS_PER_KEY or any(is_simultaneous(*pair) for pair in car_changes):
        return True
    prices_by_time = defaultdict(set)
    for row in rows:
        if (row.odometer_km or 0) % ROUND_ODOMETER_STEP == 0:
            prices_by_time[row.last_sighted].add(row.price)
    return any(len(prices) > MAX_SIMULTANEOUS_PRICES for prices in prices_by_time.values())
