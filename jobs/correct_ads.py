"""Records and reverts the user's corrections to fields and matches, each in one transaction."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, Engine, Row, select, text

from carprice.core.errors import CarpriceError
from carprice.db.bulk_copy import format_id_array, read_table
from carprice.db.schema.corrections import correction_records, correction_targets
from carprice.ingest.arrays import cast_to_int64
from carprice.ingest.cleaning.typed_values import AdContext, ColumnValues, get_column_name, parse_assignments
from carprice.ingest.loading import read_known_models
from carprice.ingest.loading.change_set import ChangeSet, lock_ads
from carprice.ingest.loading.corrected_values import AD_FILTER_SQL, apply_corrections
from carprice.ingest.loading.listing_merges import CORRECTION_REASON_PREFIX, get_matched_ad_ids, split_listings
from carprice.ingest.loading.stale_keys import recompute_stale_keys
from carprice.ingest.matching import MATCH_KEY_COLUMNS
from carprice.jobs.refresh_stock import refresh_stock
from carprice.services.corrections import MAX_ID, AdSelection, read_listing_ids, select_ad_ids

# These change during an ad's life, so a correction of one applies only while the source states the corrected value.
VOLATILE_FIELDS = ("price", "currency", "vat_included", "price_kind", "odometer_km")
RETRAIN_NOTE = "The next retrain updates the values."
CONTEXT_COLUMNS_SQL = ", ".join(AdContext._fields)
CONTEXTS_SQL = f"""SELECT {CONTEXT_COLUMNS_SQL}, array_agg(ad_id) FROM ad_records WHERE {AD_FILTER_SQL}
    GROUP BY {CONTEXT_COLUMNS_SQL}"""
INSERT_FIELD_TARGETS_SQL = f"""
    INSERT INTO correction_targets (correction_id, ad_id, field, value, previous_value, new_values, applies_while)
    SELECT :correction_id, ad_id, :field, new_values ->> :field, ad_values ->> :field, new_values,
        CASE WHEN :is_volatile THEN jsonb_build_object(:field, coalesce(source_values -> :field, ad_values -> :field))
            ELSE jsonb_build_object() END
    FROM ad_records, to_jsonb(ad_records) AS ad_values, CAST(:new_values AS jsonb) AS new_values
    WHERE {AD_FILTER_SQL}"""
SIBLING_COUNT_SQL = f"""SELECT count(*) FROM ad_records
    WHERE listing_id IN (SELECT listing_id FROM ad_records WHERE {AD_FILTER_SQL}) AND NOT {AD_FILTER_SQL}"""
MATCHES_SQL = f"SELECT * FROM ad_matches WHERE {AD_FILTER_SQL} OR matched_{AD_FILTER_SQL}"


@dataclass(frozen=True)
class CorrectionResult:
    correction_id: int
    ad_count: int
    message: str


def set_fields(engine: Engine, selection: AdSelection, assignments: Mapping[str, str]) -> CorrectionResult:
    """Set the fields `assignments`, whose values are text as a user types it, on the ads of `selection`."""
    columns = list(map(get_column_name, assignments))
    if not columns:
        raise CarpriceError("No field to set: expected FIELD=VALUE, such as year=2016.")
    selected_ad_ids = select_ad_ids(engine, selection)
    with _change_ads(engine) as (connection, changes):
        ad_ids = _require_ads(connection, selected_ad_ids)
        changes_match_key = not set(columns).isdisjoint(MATCH_KEY_COLUMNS)
        matches = _read_matches(connection, ad_ids) if changes_match_key else None
        correction_id = _insert_record(connection, "set", filter=selection.where, previous_matches=matches)
        parsed_values: set[str] = set()
        for context_ad_ids, values_by_column in _parse_for_ads(connection, ad_ids, assignments):
            for column, values in values_by_column.items():
                _insert_field_targets(connection, correction_id, context_ad_ids, column, values)
                parsed_values.add(f"{column} = {json.dumps(values[column], ensure_ascii=False)}")
        apply_corrections(connection, ad_ids)
        summary = f"set {', '.join(sorted(parsed_values))} on {format_ad_count(len(ad_ids))}."
        if sibling_count := connection.scalar(text(SIBLING_COUNT_SQL), {"ad_ids": format_id_array(ad_ids)}):
            summary += f" It does not apply to {format_ad_count(sibling_count)} of the same listings."
        _mark_changed(connection, changes, ad_ids)
        if changes_match_key:
            changes.rematch_ad_ids.append(ad_ids)
    return _build_result(correction_id, ad_ids, summary)


def exclude_ads(engine: Engine, selection: AdSelection) -> CorrectionResult:
    """Keep the listings of the ads of `selection` out of training, comparables, curves and deals."""
    selected_ad_ids = select_ad_ids(engine, selection)
    with _change_ads(engine) as (connection, changes):
        ad_ids = _require_ads(connection, selected_ad_ids)
        correction_id = _insert_record(connection, "exclude", filter=selection.where)
        _insert_field_targets(connection, correction_id, ad_ids, "excluded", {"excluded": True})
        apply_corrections(connection, ad_ids)
        _mark_changed(connection, changes, ad_ids)
    return _build_result(correction_id, ad_ids, f"excluded {format_ad_count(len(ad_ids))} from training and deals.")


def merge_listings(engine: Engine, listing_ids: Sequence[int]) -> CorrectionResult:
    """Make one listing of `listing_ids`. The lowest ID survives."""
    with _change_ads(engine) as (connection, changes):
        current_ids = sorted(set(read_listing_ids(connection, listing_ids, "listing").values()))
        if len(current_ids) < 2:
            raise CarpriceError(f"A merge needs two different listings, but the IDs name {len(current_ids)}.")
        ads = _read_listing_ads(connection, current_ids)
        for column, label in (("market", "markets"), ("vin", "VINs")):
            if len(values := sorted({getattr(ad, column) for ad in ads} - {None})) > 1:
                raise CarpriceError(f"Cannot merge listings with different {label}: {' and '.join(values)}.")
        correction_id = _insert_groups(connection, "merge", ads, {ad.ad_id: current_ids[0] for ad in ads})
        ad_ids = np.array([ad.ad_id for ad in ads])
        _mark_changed(connection, changes, ad_ids)
    merged_ids = " and ".join(map(str, current_ids[1:]))
    return _build_result(correction_id, ad_ids, f"merged listing {merged_ids} into listing {current_ids[0]}.")


def split_listing(engine: Engine, listing_id: int, ad_ids: Sequence[int] = ()) -> CorrectionResult:
    """Move `ad_ids` of the listing `listing_id` to a listing of their own. Without `ad_ids`, separate all its ads."""
    with _change_ads(engine) as (connection, changes):
        listing_id = read_listing_ids(connection, [listing_id], "listing")[listing_id]
        ads = _read_listing_ads(connection, [listing_id])
        group_ids = _assign_split_groups(listing_id, [ad.ad_id for ad in ads], set(ad_ids))
        correction_id = _insert_groups(connection, "split", ads, group_ids)
        listing_ad_ids = np.array(list(group_ids))
        changes.split_matches.append(split_listings(connection, listing_ad_ids))
        _mark_changed(connection, changes, listing_ad_ids)
    new_ids = ", ".join(map(str, sorted(set(group_ids.values()))))
    return _build_result(correction_id, listing_ad_ids, f"split listing {listing_id} into the listings {new_ids}.")


def revert_correction(engine: Engine, correction_id: int) -> CorrectionResult:
    """Delete a correction. Its ads take the source's current values, with any other corrections applied."""
    with _change_ads(engine) as (connection, changes):
        is_requested = correction_records.c.correction_id == min(correction_id, MAX_ID)
        record = connection.execute(select(correction_records).where(is_requested)).first()
        if record is None:
            raise CarpriceError(f"There is no correction {correction_id}. `carprice correct list` lists them.")
        query = "SELECT ad_id FROM correction_targets WHERE correction_id = :id AND ad_id IS NOT NULL"
        targets = read_table(connection, query, {"id": record.correction_id})
        ad_ids = np.unique(cast_to_int64(targets["ad_id"]))
        connection.execute(correction_records.delete().where(is_requested))
        apply_corrections(connection, ad_ids)
        _mark_changed(connection, changes, ad_ids)
        if record.previous_matches is not None:
            _revert_matches(connection, changes, record, ad_ids)
    return _build_result(correction_id, ad_ids, f"reverted on {format_ad_count(len(ad_ids))}.")


def format_ad_count(ad_count: int) -> str:
    return f"{ad_count:,} ad" if ad_count == 1 else f"{ad_count:,} ads"


@contextmanager
def _change_ads(engine: Engine) -> Iterator[tuple[Connection, ChangeSet]]:
    """Yield a transaction that holds the lock on ads, and update the listings of its changes before the commit."""
    changes = ChangeSet()
    with engine.begin() as connection:
        lock_ads(connection)
        recompute_stale_keys(connection)  # before a correction changes a VIN, which a key may hash
        yield connection, changes
        changes.split_false_merges(connection)
        changes.finalize(connection, [], run_id=None, first_new_id=MAX_ID)
        sources = connection.scalars(
            text(f"SELECT DISTINCT source FROM ad_records WHERE {AD_FILTER_SQL} AND own"),
            {"ad_ids": format_id_array(np.concatenate(changes.touched_ad_ids))},
        ).all()
    if sources:
        refresh_stock(engine, sources)


def _mark_changed(connection: Connection, changes: ChangeSet, ad_ids: np.ndarray) -> None:
    """Have the listings of `ad_ids` recomputed, and their markets retrained."""
    query = text(f"SELECT DISTINCT market FROM ad_records WHERE {AD_FILTER_SQL}")
    changes.markets.update(connection.scalars(query, {"ad_ids": format_id_array(ad_ids)}))
    changes.touched_ad_ids.append(ad_ids)


def _require_ads(connection: Connection, ad_ids: Sequence[int]) -> np.ndarray:
    """Return `ad_ids` as an array, after checking under the lock that no concurrent undo has deleted one."""
    return np.array(sorted(read_listing_ids(connection, ad_ids, "ad")), np.int64)


def _build_result(correction_id: int, ad_ids: np.ndarray, summary: str) -> CorrectionResult:
    return CorrectionResult(correction_id, len(ad_ids), f"Correction {correction_id}: {summary} {RETRAIN_NOTE}")


def _insert_record(connection: Connection, kind: str, **values: object) -> int:
    statement = correction_records.insert().values(kind=kind, **values).returning(correction_records.c.correction_id)
    return int(connection.execute(statement).scalar_one())


def _read_matches(connection: Connection, ad_ids: np.ndarray) -> list[dict[str, Any]]:
    return list(read_table(connection, MATCHES_SQL, {"ad_ids": format_id_array(ad_ids)}).to_pylist())


def _parse_for_ads(
    connection: Connection, ad_ids: np.ndarray, assignments: Mapping[str, str]
) -> Iterator[tuple[np.ndarray, dict[str, ColumnValues]]]:
    """Yield the groups of `ad_ids` for which `assignments` have the same meaning, each with the parsed values."""
    known_models = read_known_models(connection)
    ad_ids_by_context: dict[AdContext, list[int]] = {}
    for *values, context_ad_ids in connection.execute(text(CONTEXTS_SQL), {"ad_ids": format_id_array(ad_ids)}):
        context = AdContext(*values).select_relevant_values(assignments)
        ad_ids_by_context.setdefault(context, []).extend(context_ad_ids)
    for context, context_ad_ids in ad_ids_by_context.items():
        yield np.array(context_ad_ids), parse_assignments(assignments, context, known_models)


def _insert_field_targets(
    connection: Connection, correction_id: int, ad_ids: np.ndarray, column: str, values: ColumnValues
) -> None:
    parameters = {
        "correction_id": correction_id,
        "ad_ids": format_id_array(ad_ids),
        "field": column,
        "new_values": json.dumps(values),
        "is_volatile": column in VOLATILE_FIELDS,
    }
    connection.execute(text(INSERT_FIELD_TARGETS_SQL), parameters)


def _read_listing_ads(connection: Connection, listing_ids: list[int]) -> Sequence[Row[Any]]:
    query = text("SELECT ad_id, listing_id, market, vin FROM ad_records WHERE listing_id = ANY(:ids) ORDER BY ad_id")
    return connection.execute(query, {"ids": listing_ids}).all()


def _assign_split_groups(listing_id: int, ad_ids: list[int], moved_ad_ids: set[int]) -> dict[int, int]:
    """Return the listing that each of `ad_ids`, the ads of `listing_id`, has after the split."""
    if len(ad_ids) == 1:
        raise CarpriceError(f"Listing {listing_id} has only one ad, so it cannot be split.")
    if not moved_ad_ids:
        return {ad_id: ad_id for ad_id in ad_ids}
    if not moved_ad_ids < set(ad_ids):
        raise CarpriceError(
            f"Invalid ads {', '.join(map(str, sorted(moved_ad_ids)))}: "
            f"expected some, but not all, of the ads of listing {listing_id}: {', '.join(map(str, ad_ids))}."
        )
    groups = (moved_ad_ids, set(ad_ids) - moved_ad_ids)
    return {int(ad_id): int(min(group)) for group in groups for ad_id in group}


def _insert_groups(connection: Connection, kind: str, ads: Sequence[Row[Any]], group_ids: Mapping[int, int]) -> int:
    """Record a merge or a split that moves each of `ads` to its listing in `group_ids`, and return its ID."""
    matches = _read_matches(connection, np.array(list(group_ids)))
    correction_id = _insert_record(connection, kind, previous_matches=matches)
    rows = [
        {
            "ad_id": ad.ad_id,
            "group_id": group_ids[ad.ad_id],
            "value": str(group_ids[ad.ad_id]),
            "previous_value": str(ad.listing_id),
        }
        for ad in ads
    ]
    connection.execute(correction_targets.insert().values(correction_id=correction_id, field="listing_id"), rows)
    return correction_id


def _revert_matches(connection: Connection, changes: ChangeSet, record: Row[Any], ad_ids: np.ndarray) -> None:
    """Match `ad_ids` again. Their matches from before the correction `record` stay; later ones may depend on it."""
    match_rows = split_listings(connection, ad_ids)
    corrected_ad_ids = set(ad_ids.tolist())
    previous_pairs = set(map(_get_ad_pair, record.previous_matches))
    matches = [
        match
        for match in match_rows.to_pylist()
        if _get_ad_pair(match) in previous_pairs or corrected_ad_ids.isdisjoint(_get_ad_pair(match))
    ]
    if record.kind != "set":
        # A score depends on the ads that are matched together, so a second match might not repeat it.
        matches += [
            match
            for match in record.previous_matches
            if match["odds"] is not None and corrected_ad_ids.issuperset(_get_ad_pair(match))
        ]
    # The remaining merges and splits supply their own matches again.
    automatic_matches = [match for match in matches if not match["reason"].startswith(CORRECTION_REASON_PREFIX)]
    changes.split_matches.append(pa.Table.from_pylist(automatic_matches, match_rows.schema))
    changes.rematch_ad_ids += [ad_ids, get_matched_ad_ids(match_rows)]


def _get_ad_pair(match: Mapping[str, Any]) -> tuple[int, int]:
    return match["ad_id"], match["matched_ad_id"]
