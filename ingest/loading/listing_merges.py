"""Merges and splits listings in the database, and maintains `merged_listings`, the listings with several ads."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, text

from carprice.db.bulk_copy import copy_rows, format_id_array, read_table
from carprice.db.schema.ads import CAR_COLUMNS, CONDITION_COLUMNS, COORDINATE_COLUMNS, ENDED_STATUSES, LISTING_COLUMNS
from carprice.db.temporary_tables import create_temporary_table
from carprice.ingest.arrays import cast_to_int64, find_first_indices, get_presence_mask
from carprice.ingest.hashing import hash_column
from carprice.ingest.matching.candidate_queries import read_ads
from carprice.ingest.matching.clustering import GroupsByCorrection, ManualConstraints, cluster_matches
from carprice.ingest.matching.pair_matching import MATCH_SCHEMA, METADATA_TYPES, build_matches, hash_identity_columns

# The primary ad is the first in this order. It supplies the listing's values, and the other ads fill its nulls,
# except in PRIMARY_ONLY_COLUMNS.
PRIMARY_AD_ORDER = "is_current DESC, price IS NULL, seen_at::date DESC, price, seen_at DESC, ad_id"
PRIMARY_ONLY_COLUMNS = ("price", "currency", "price_kind", "vat_included", "source", "seen_at", "market")


def _build_primary_value_sql(column: str) -> str:
    aggregate = "bool_or" if column == "vat_included" else "max"
    return f"{aggregate}({column}) FILTER (WHERE rank = 1)"


COLUMN_AGGREGATES = (
    {
        column: f"coalesce({_build_primary_value_sql(column)}, max({column}))"
        for column in CAR_COLUMNS | CONDITION_COLUMNS
    }
    # Both coordinates are from one ad.
    | {column: f"(array_agg({column}) FILTER (WHERE {column} IS NOT NULL))[1]" for column in COORDINATE_COLUMNS}
    | {column: _build_primary_value_sql(column) for column in PRIMARY_ONLY_COLUMNS}
    | {
        "listing_id": "listing_id",
        # "damaged" sorts first, so one ad that discloses damage decides.
        "condition": "coalesce(min(condition) FILTER (WHERE is_current), min(condition))",
        "own": "bool_or(own)",
        "excluded": "bool_or(excluded)",
        "first_seen": "min(first_seen)",
        "last_seen": "max(last_seen)",
        "active": "bool_or(is_current)",
        "ad_count": "count(*)",
        "status": f"""CASE WHEN bool_or(is_current) THEN max(status) FILTER (WHERE is_current)
            ELSE coalesce(max(status) FILTER (WHERE status IN {ENDED_STATUSES}), max(status)) END""",
        "extras": "coalesce((array_agg(extras) FILTER (WHERE extras IS NOT NULL))[2], '{}') "
        "|| (array_agg(extras) FILTER (WHERE extras IS NOT NULL))[1]",
    }
)
LISTING_FILTER_SQL = "listing_id = ANY(CAST(:listing_ids AS bigint[]))"
# A row without an identifier that returns as sold with another price is a second ad. It supersedes the earlier ads of
# its source, until those are observed again.
IS_CURRENT_SQL = f"""active AND last_seen >= coalesce(
    max(last_seen) FILTER (WHERE status IN {ENDED_STATUSES}) OVER (PARTITION BY listing_id, source), last_seen)"""
# OFFSET 0 keeps the arrays of `sighting_blocks` out of the sort.
REBUILD_LISTINGS_SQL = f"""
    DELETE FROM merged_listings WHERE {LISTING_FILTER_SQL};
    INSERT INTO merged_listings ({", ".join(LISTING_COLUMNS)})
    SELECT {", ".join(COLUMN_AGGREGATES[column] for column in LISTING_COLUMNS)}
    FROM (
        SELECT *, row_number() OVER (PARTITION BY listing_id ORDER BY {PRIMARY_AD_ORDER}) AS rank
        FROM (
            SELECT *, {IS_CURRENT_SQL} AS is_current FROM (SELECT * FROM ads WHERE {LISTING_FILTER_SQL} OFFSET 0) AS ads
        ) AS listing_ads
        ORDER BY listing_id, rank
    ) AS ranked
    GROUP BY listing_id HAVING count(*) > 1"""
MERGED_LISTING_IDS_SQL = """SELECT listing_id FROM merged_listings
    WHERE listing_id IN (SELECT listing_id FROM ad_records WHERE ad_id = ANY(CAST(:ad_ids AS bigint[])))"""
CORRECTION_REASON_PREFIX = "correction "  # followed by its ID, in `ad_matches.reason`
GROUP_MEMBERS_SQL = """
    SELECT correction_id, group_id, ad_id, listing_id, first_value(ad_id) OVER members AS matched_ad_id,
        first_value(listing_id) OVER members AS matched_listing_id
    FROM correction_targets JOIN ad_records USING (ad_id) WHERE group_id IS NOT NULL
    WINDOW members AS (PARTITION BY correction_id, group_id ORDER BY ad_id)"""


def refresh_listings(connection: Connection, ad_ids: np.ndarray) -> None:
    """Recompute the merged listings that contain `ad_ids`. Call it after changing those ads."""
    listing_ids = _read_merged_listing_ids(connection, ad_ids)
    if len(listing_ids):
        connection.execute(text(REBUILD_LISTINGS_SQL), {"listing_ids": format_id_array(listing_ids)})


def merge_listings(
    connection: Connection, matches: pa.Table, run_id: int | None, first_new_id: int
) -> tuple[int, set[str]]:
    """Merge the listings of `matches` and of the user's merges. Return their number, and the affected markets.

    Listing IDs from `first_new_id` on have not been published, so they get no alias.
    """
    constraints = _read_manual_constraints(connection)
    if not len(matches) and not len(constraints.matches):
        return 0, set()
    sides = [table[name] for table in (matches, constraints.matches) for name in ("listing_id", "matched_listing_id")]
    listing_ids = np.concatenate([cast_to_int64(side) for side in sides])
    clusters = cluster_matches(matches, _read_vin_hashes(connection, listing_ids), constraints)
    old_ids, new_ids = np.array(sorted(clusters.representatives.items()), np.int64).reshape(-1, 2).T
    markets = _reassign_ads(connection, old_ids, new_ids)

    applied = clusters.applied_matches
    run_ids = pc.coalesce(applied["run_id"], pa.scalar(run_id, pa.int32()))
    match_rows = applied.select(["ad_id", "matched_ad_id", "odds", "reason"]).append_column("run_id", run_ids)
    copy_rows(connection, "ad_matches", match_rows)
    connection.execute(
        text("INSERT INTO former_listings SELECT unnest(CAST(:listing_ids AS bigint[])) ON CONFLICT DO NOTHING"),
        {"listing_ids": format_id_array(old_ids[old_ids < first_new_id])},
    )
    connection.execute(text(REBUILD_LISTINGS_SQL), {"listing_ids": format_id_array(np.append(old_ids, new_ids))})
    return len(old_ids), markets


@contextmanager
def preserve_listing_aliases(connection: Connection) -> Iterator[None]:
    """Wrap a block that deletes and reloads ads, so that only listing IDs in use before it become aliases."""
    query = "SELECT listing_id AS old_id FROM ad_records UNION SELECT old_id FROM former_listings"
    with create_temporary_table(connection, "used_ids", query) as used_ids:
        yield
        connection.execute(
            text(f"""DELETE FROM former_listings;
            INSERT INTO former_listings
            SELECT old_id FROM {used_ids} JOIN ad_records ON ad_id = old_id AND listing_id <> old_id""")
        )


def find_vin_conflicts(connection: Connection, ad_ids: np.ndarray) -> np.ndarray:
    """Return one ad ID from each listing that contains one of `ad_ids` and has more than one VIN."""
    query = f"""SELECT min(ad_id) AS ad_id FROM ad_records WHERE listing_id IN ({MERGED_LISTING_IDS_SQL})
        GROUP BY listing_id HAVING min(vin) <> max(vin)"""
    return cast_to_int64(read_table(connection, query, {"ad_ids": format_id_array(ad_ids)})["ad_id"])


def split_listings(connection: Connection, ad_ids: np.ndarray) -> pa.Table:
    """Split the listings that contain `ad_ids` into one listing per ad, and return the deleted `ad_matches` rows."""
    parameters = {"listing_ids": format_id_array(_read_merged_listing_ids(connection, ad_ids))}
    match_filter = f"ad_id IN (SELECT ad_id FROM ad_records WHERE {LISTING_FILTER_SQL})"
    match_rows = read_table(connection, f"SELECT * FROM ad_matches WHERE {match_filter}", parameters)
    connection.execute(
        text(f"""DELETE FROM ad_matches WHERE {match_filter};
        DELETE FROM merged_listings WHERE {LISTING_FILTER_SQL};
        UPDATE ad_records SET listing_id = ad_id WHERE {LISTING_FILTER_SQL} AND listing_id <> ad_id"""),
        parameters,
    )
    return match_rows


def get_matched_ad_ids(match_rows: pa.Table) -> np.ndarray:
    """Return the ad IDs on both sides of rows of `ad_matches`."""
    return np.append(cast_to_int64(match_rows["ad_id"]), cast_to_int64(match_rows["matched_ad_id"]))


def restore_matches(connection: Connection, match_rows: pa.Table) -> pa.Table:
    """Convert rows of `ad_matches` to matches for `merge_listings`, without those whose ads were deleted."""
    ads = hash_identity_columns(read_ads(connection, get_matched_ad_ids(match_rows)))
    ad_ids = cast_to_int64(ads["ad_id"])
    newer = find_first_indices(cast_to_int64(match_rows["ad_id"]), ad_ids)
    older = find_first_indices(cast_to_int64(match_rows["matched_ad_id"]), ad_ids)
    both_exist = (newer >= 0) & (older >= 0)
    metadata = {name: match_rows[name].filter(both_exist) for name in METADATA_TYPES}
    return build_matches(ads.take(newer[both_exist]), ads.take(older[both_exist]), **metadata)


def _read_manual_constraints(connection: Connection) -> ManualConstraints:
    """Return the groups of the user's merges and splits, and a match for each ad outside its group's listing."""
    groups: dict[int, GroupsByCorrection] = {}
    matches = []
    for member in connection.execute(text(GROUP_MEMBERS_SQL)).mappings():
        correction_id = member["correction_id"]
        groups.setdefault(member["listing_id"], {}).setdefault(correction_id, set()).add(member["group_id"])
        if member["listing_id"] != member["matched_listing_id"]:
            matches.append({**member, "reason": f"{CORRECTION_REASON_PREFIX}{correction_id}"})
    schema = MATCH_SCHEMA.append(pa.field("correction_id", pa.int64()))
    return ManualConstraints(pa.Table.from_pylist(matches, schema), groups)


def _read_vin_hashes(connection: Connection, listing_ids: np.ndarray) -> dict[int, int]:
    query = f"SELECT listing_id, vin FROM merged_listings WHERE {LISTING_FILTER_SQL}"
    listings = read_table(connection, query, {"listing_ids": format_id_array(listing_ids)})
    listings = listings.filter(get_presence_mask(listings["vin"]))
    return dict(zip(listings["listing_id"].to_pylist(), hash_column(listings["vin"]).tolist(), strict=True))


def _reassign_ads(connection: Connection, old_ids: np.ndarray, new_ids: np.ndarray) -> set[str]:
    """Move the ads of the listings `old_ids`, which are sorted and distinct, to `new_ids`. Return their markets."""
    result = connection.execute(
        text("""WITH moved AS (
            UPDATE ad_records SET listing_id = merge.new_id
            FROM unnest(CAST(:old_ids AS bigint[]), CAST(:new_ids AS bigint[])) AS merge (old_id, new_id)
            WHERE listing_id = merge.old_id AND listing_id = ANY(CAST(:old_ids AS bigint[])) RETURNING market)
        SELECT DISTINCT market FROM moved"""),
        {"old_ids": format_id_array(old_ids), "new_ids": "{" + ",".join(map(str, new_ids.tolist())) + "}"},
    )
    return set(result.scalars())


def _read_merged_listing_ids(connection: Connection, ad_ids: np.ndarray) -> np.ndarray:
    if not len(ad_ids):
        return ad_ids
    return cast_to_int64(
        read_table(connection, MERGED_LISTING_IDS_SQL, {"ad_ids": format_id_array(ad_ids)})["listing_id"]
    )
