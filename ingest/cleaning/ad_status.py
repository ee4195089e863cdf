"""Reads whether each row's ad is sold, removed or reserved."""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.cleaning.batch import Batch, coalesce
from carprice.ingest.parsing.regex import match_regex
from carprice.ingest.parsing.statuses import STATUS_FIELDS, parse_status
from carprice.ingest.parsing.text_column import TextColumn, to_bool_mask, transform_where
from carprice.ingest.parsing.title_status import find_title_marker, get_prefilter_pattern, parse_title_status
from carprice.ingest.schema_inference.headers import PRICE_FIELDS

# Where a row's cells disagree, the later status wins.
_STATUSES = pa.array([None, "reserved", "removed", "sold"], pa.string())


def split_title_markers(name_columns: Mapping[str, TextColumn]) -> tuple[dict[str, TextColumn], list[TextColumn]]:
    """Return `name_columns` without their sold and reserved markers, and columns of the markers' statuses."""
    stripped = dict(name_columns)
    statuses = []
    for field, column in name_columns.items():
        candidates = match_regex(column.values, get_prefilter_pattern())
        if candidates.true_count:
            marked_values = pc.if_else(candidates, column.values, None)
            statuses.append(column.with_values(marked_values).map_values(parse_title_status))
            stripped[field] = column.with_values(transform_where(column.values, candidates, _strip_marker))
    return stripped, statuses


def read_statuses(
    batch: Batch, title_statuses: list[TextColumn], *, has_ended: np.ndarray, is_sold: np.ndarray, prices: np.ndarray
) -> pa.Array:
    """Return each row's status. `has_ended` and `is_sold` mark the rows with an end date and a sale date."""
    status_columns = _read_status_columns(batch)
    ranks = np.where(is_sold, _get_rank("sold"), 0)
    for column in (*status_columns, *title_statuses):
        ranks = np.maximum(ranks, _get_ranks(column))

    # A relisted ad may keep its former end date.
    for column in status_columns:
        has_ended = has_ended & ~to_bool_mask(pc.equal(column.values, "active"))[column.index]
    ranks = np.maximum(ranks, np.where(has_ended, _get_rank("removed"), 0))

    # Sites print "SOLD" in place of the price.
    lacks_price = np.isnan(prices)
    if lacks_price.any() and (price_column := batch.get_column(*PRICE_FIELDS)):
        price_statuses = price_column.select_rows(lacks_price).map_values(parse_title_status)
        ranks[lacks_price] = np.maximum(ranks[lacks_price], _get_ranks(price_statuses))
    return _STATUSES.take(ranks)


def _read_status_columns(batch: Batch) -> list[TextColumn]:
    """Parse the status and flag columns. A cell that is not a status, such as "In prep", is kept in the extras."""
    statuses = []
    unparsed = []
    for mapping, column in batch.get_columns(*STATUS_FIELDS):
        parsed = column.map_values(partial(parse_status, field=mapping.field))
        statuses.append(parsed)
        if parsed.values.null_count > column.values.null_count and not batch.has_canonical_fields:
            unparsed.append(column.with_values(pc.if_else(parsed.values.is_null(), column.values, None)).to_arrow())
    if unparsed:
        batch.extras["status"] = TextColumn.from_raw_cells(coalesce(*unparsed))
    return statuses


def _strip_marker(title: str) -> str | None:
    while marker := find_title_marker(title):
        title = marker.title
    return title or None


@cache
def _get_rank(status: str) -> int:
    return int(_STATUSES.index(status).as_py())


def _get_ranks(statuses: TextColumn) -> np.ndarray:
    return np.asarray(pc.index_in(statuses.values, _STATUSES).fill_null(0).to_numpy()[statuses.index])
