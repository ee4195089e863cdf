"""Reconciles crawled items with their stated status and with the stored ads of their keys."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, bindparam, text

from carprice.db.locks import Lock, acquire_transaction_lock
from carprice.db.schema.ads import ad_records
from carprice.db.schema.corrections import build_source_columns_sql
from carprice.ingest.matching.ad_keys import compute_ad_keys
from carprice.ingest.matching.source_aliases import read_source_aliases, replace_source_names
from carprice.ingest.parsing.statuses import parse_status
from carprice.ingest.parsing.title_status import get_prefilter_pattern, parse_title_status
from carprice.scraper.items import ENDED_STATUSES, Ad, AdObservation

Row = Mapping[str, Any]

NAME_FIELDS = ("title", "make", "model", "trim")
IDENTIFIER_FIELDS = ("vin", "source_id")
FACT_FIELDS = ("make", "model", "year", "odometer_km")
STORED_COLUMNS = ("ad_id", *NAME_FIELDS, *IDENTIFIER_FIELDS, "url", "year", "odometer_km", "price")
# Without the user's corrections, since the ads are compared with what the site says.
SELECT_ADS = text(f"""
    SELECT {build_source_columns_sql(STORED_COLUMNS)}, (SELECT active FROM ads WHERE ad_id = ad_records.ad_id) AS active
    FROM ad_records WHERE ad_id = ANY(:ad_ids)
""")
REPLACE_IDENTIFIERS = (
    ad_records.update()
    .where(ad_records.c.ad_id == bindparam("target_ad_id"), ad_records.c.crawled)
    .values(ad_key=bindparam("new_ad_key"), source_id=bindparam("new_source_id"), url=bindparam("new_url"))
)
ASSIGN_IDENTIFIERS = REPLACE_IDENTIFIERS.where(
    ad_records.c.source_id.is_(None), ad_records.c.url.is_(None) | (ad_records.c.url == bindparam("new_url"))
)


def read_statuses(observations: Sequence[AdObservation]) -> dict[int, str]:
    """Return "sold", "removed" or "reserved" by index, where a status, title or price of the ad's pages says so."""
    ads = [(index, ad) for index, item in enumerate(observations) for ad in (item.result_item, item.ad) if ad]
    texts = [(index, ad["title"]) for index, ad in ads if "title" in ad]
    texts += [(index, ad["price"]) for index, ad in ads if "price" in ad and not ad["price"][0].isdigit()]
    # RE2 applies the prefilter many times faster than `re`.
    is_candidate = pc.match_substring_regex(pa.array([text for _, text in texts], pa.string()), get_prefilter_pattern())
    found = {(index, parse_title_status(text)) for index, text in compress(texts, is_candidate.to_pylist())}
    found |= {(index, parse_status(ad["status"])) for index, ad in ads if "status" in ad}
    by_ascending_precedence = ("reserved", *reversed(ENDED_STATUSES))
    return {index: status for status in by_ascending_precedence for index, parsed in found if parsed == status}


def read_stored_ads(connection: Connection, ad_ids: Collection[int]) -> dict[int, Row]:
    return {row["ad_id"]: dict(row) for row in connection.execute(SELECT_ADS, {"ad_ids": list(ad_ids)}).mappings()}


def assign_identifiers(
    connection: Connection, ad_ids: Sequence[int], cars: pa.Table, *, overwrite: bool = False
) -> None:
    """Give each stored ad the ID and URL of its row in `cars`, so that the loader finds it.

    Without `overwrite`, an ad that has an ID or another URL is left unchanged.
    """
    acquire_transaction_lock(connection, Lock.ADS)
    columns = {
        "target_ad_id": ad_ids,
        "new_ad_key": compute_ad_keys(replace_source_names(cars, read_source_aliases(connection))),
        "new_source_id": cars["source_id"],
        "new_url": cars["url"],
    }
    connection.execute(REPLACE_IDENTIFIERS if overwrite else ASSIGN_IDENTIFIERS, pa.table(columns).to_pylist())


def is_stored_car(car: Row, stored: Row) -> bool:
    """Return whether a cleaned row, read through a redirect, describes the `stored` ad's car."""
    for name in IDENTIFIER_FIELDS:
        if car[name] and stored[name]:
            return bool(car[name] == stored[name])
    return all(car[name] == stored[name] for name in FACT_FIELDS)


def contradicts_stored_car(car: Row, stored: Row) -> bool:
    """Return whether the cleaned row `car` and the `stored` ad have different values for a fact."""
    return any(None not in (car[name], stored[name]) and car[name] != stored[name] for name in FACT_FIELDS)


def restore_names(result_item: Ad, car: Row | None, stored: Row) -> Ad:
    """Return `result_item` with the names of the `stored` ad, unless the cleaned `car` has another make."""
    is_other_car = car is not None and car["make"] not in (None, stored["make"])
    if is_other_car or not stored["active"]:
        return result_item
    return result_item | {name: stored[name] for name in NAME_FIELDS if stored[name]}
