"""Writes the user's corrected values over those of the source, and restores those."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sqlalchemy import Connection, exists, select, text

from carprice.db.bulk_copy import format_id_array, read_table
from carprice.db.schema.ads import ad_records, price_changes
from carprice.db.schema.base import quote_column_names
from carprice.db.schema.corrections import OVERWRITTEN_COLUMNS, correction_targets
from carprice.ingest.arrays import cast_to_int64

AD_FILTER_SQL = "ad_id = ANY(CAST(:ad_ids AS bigint[]))"
COLUMNS_BY_TABLE = {
    table.name: quote_column_names(name for name in OVERWRITTEN_COLUMNS if name in table.c)
    for table in (ad_records, price_changes)
}
RESTORE_SQL = f"""
    UPDATE {{table}} AS stored SET source_values = NULL,
        ({{columns}}) = (SELECT {{columns}} FROM jsonb_populate_record(stored, stored.source_values))
    WHERE {AD_FILTER_SQL} AND source_values IS NOT NULL"""
# Of several values for one key, jsonb_object_agg keeps the last.
APPLY_SQL = f"""
    UPDATE {{table}} AS stored SET ({{columns}}, source_values) = (
        SELECT {{columns}}, replaced_values FROM (
            SELECT jsonb_object_agg(entry.key, entry.value ORDER BY target_id) AS corrected_values,
                jsonb_object_agg(entry.key, row_values -> entry.key) AS replaced_values
            FROM to_jsonb(stored) AS row_values, correction_targets AS target, jsonb_each(new_values) AS entry
            WHERE target.ad_id = stored.ad_id AND row_values @> applies_while AND row_values ? entry.key
        ) AS changes, jsonb_populate_record(stored, coalesce(corrected_values, jsonb_build_object())))
    WHERE {AD_FILTER_SQL}"""


def find_corrected_ad_ids(connection: Connection, ad_ids: np.ndarray) -> np.ndarray:
    """Return those of `ad_ids` that have a correction. Without any correction, `ad_ids` is not sent to the server."""
    if not len(ad_ids) or not connection.scalar(select(exists().select_from(correction_targets))):
        return ad_ids[:0]
    query = f"SELECT DISTINCT ad_id FROM correction_targets WHERE {AD_FILTER_SQL}"
    return cast_to_int64(read_table(connection, query, {"ad_ids": format_id_array(ad_ids)})["ad_id"])


def apply_corrections(connection: Connection, ad_ids: np.ndarray) -> None:
    """Recompute the corrected values of `ad_ids` from the source's values and their current corrections."""
    _execute_on_tables(connection, RESTORE_SQL, ad_ids)
    _execute_on_tables(connection, APPLY_SQL, ad_ids)


@contextmanager
def suspend_corrections(connection: Connection, ad_ids: np.ndarray) -> Iterator[None]:
    """Wrap a block that writes the content of `ad_ids`: it sees the source's values, and corrections follow it."""
    corrected_ad_ids = find_corrected_ad_ids(connection, ad_ids)
    _execute_on_tables(connection, RESTORE_SQL, corrected_ad_ids)
    yield
    _execute_on_tables(connection, APPLY_SQL, corrected_ad_ids)


def _execute_on_tables(connection: Connection, template: str, ad_ids: np.ndarray) -> None:
    if len(ad_ids):
        for table, columns in COLUMNS_BY_TABLE.items():
            connection.execute(text(template.format(table=table, columns=columns)), {"ad_ids": format_id_array(ad_ids)})
