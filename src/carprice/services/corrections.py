"""Selects the ads of a correction, and builds the commands that correct a listing."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import psycopg2
from sqlalchemy import Connection, Engine, text

from carprice.core.errors import CarpriceError
from carprice.db.errors import format_error
from carprice.db.read_only_query import execute_read_only_query

MAX_ID = 2**63 - 1
CORRECTIONS_SQL = "SELECT * FROM corrections ORDER BY correction_id, ad_id, field"
# A listing's ID is that of one of its ads, so an ID that a merge retired is found too.
LISTING_IDS_SQL = "SELECT ad_id, listing_id FROM ad_records WHERE ad_id = ANY(CAST(:ids AS bigint[]))"


@dataclass(frozen=True)
class AdSelection:
    """The ads to correct. Exactly one field is set."""

    ad_ids: Sequence[int] = ()
    listing_ids: Sequence[int] = ()  # all ads of these listings
    where: str | None = None  # a SQL condition on the view `ads`


class CorrectionCommand(NamedTuple):
    label: str
    command: str  # quoted for a POSIX shell


def select_ad_ids(engine: Engine, selection: AdSelection) -> list[int]:
    """Return the IDs of the ads of `selection`. Raise `CarpriceError` for an unknown ID or if there is no ad."""
    if sum(map(bool, (selection.ad_ids, selection.listing_ids, selection.where))) != 1:
        raise CarpriceError("Select the ads in exactly one way: by ad IDs, by listing IDs, or by a where condition.")
    if selection.where:
        return _filter_ad_ids(engine, selection.where)
    with engine.connect() as connection:
        if selection.ad_ids:
            return sorted(read_listing_ids(connection, selection.ad_ids, "ad"))
        listing_ids = read_listing_ids(connection, selection.listing_ids, "listing")
        query = text("SELECT ad_id FROM ad_records WHERE listing_id = ANY(:listing_ids) ORDER BY ad_id")
        return list(connection.scalars(query, {"listing_ids": list(listing_ids.values())}))


def read_listing_ids(connection: Connection, ids: Sequence[int], entity: str) -> dict[int, int]:
    """Return the current listing of each of `ids`. `entity` is "ad" or "listing", for the error about an unknown ID."""
    valid_ids = [int(value) for value in ids if 0 < value <= MAX_ID]
    listing_ids = {row.ad_id: row.listing_id for row in connection.execute(text(LISTING_IDS_SQL), {"ids": valid_ids})}
    for value in ids:
        if value not in listing_ids:
            raise CarpriceError(f"There is no {entity} {value}.")
    return listing_ids


def build_correction_commands(connection: Connection, listing_id: int) -> list[CorrectionCommand]:
    """Return the commands that correct the listing `listing_id`, or none if it does not exist."""
    parameters = {"listing_id": listing_id}
    listing = connection.execute(
        text("SELECT odometer_km, ad_count, excluded FROM listings WHERE listing_id = :listing_id"), parameters
    ).first()
    if listing is None:
        return []
    odometer_km = "" if listing.odometer_km is None else listing.odometer_km
    arguments: dict[str, list[object]] = {
        "Correct a field": ["set", "--listing", listing_id, f"odometer_km={odometer_km}"],
        "Merge it with another listing": ["merge", listing_id, "OTHER_LISTING_ID"],
    }
    if listing.ad_count > 1:
        arguments["Split it into its ads"] = ["split", listing_id]
    if not listing.excluded:
        arguments["Exclude it from training and deals"] = ["exclude", "--listing", listing_id]
    query = text("SELECT DISTINCT correction_id FROM corrections WHERE listing_id = :listing_id ORDER BY 1")
    for correction_id in connection.scalars(query, parameters):
        arguments[f"Revert correction {correction_id}"] = ["revert", correction_id]
    return [
        CorrectionCommand(label, shlex.join(["carprice", "correct", *map(str, words)]))
        for label, words in arguments.items()
    ]


def _filter_ad_ids(engine: Engine, condition: str) -> list[int]:
    """Return the IDs of the ads that satisfy `condition`, which runs as one query in a read-only transaction."""
    # Only a single expression parses in both positions, so the text cannot end the condition and add a query to it.
    query = f"SELECT ad_id FROM ads WHERE (\n{condition}\n) ORDER BY ad_id"
    check_query = f"SELECT CASE WHEN\n{condition}\nTHEN 1 END FROM ads LIMIT 0"
    try:
        _read_first_column(engine, check_query)
        ad_ids = _read_first_column(engine, query)
    except (psycopg2.Error, ValueError) as error:
        raise CarpriceError(f"Invalid where: expected a SQL condition on ads. {format_error(error)}.") from None
    except CarpriceError:
        raise CarpriceError("Invalid where: expected a single SQL condition that writes nothing.") from None
    if not ad_ids:
        raise CarpriceError(f"No ad satisfies the where condition {condition}.")
    return ad_ids


def _read_first_column(engine: Engine, query: str) -> list[int]:
    with execute_read_only_query(engine, query) as (_, rows):
        return [row[0] for row in rows]
