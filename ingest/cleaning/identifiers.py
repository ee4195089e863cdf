"""Reads the identifiers of each row's ad: its ID and URL, or else a hash of its cells."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.cleaning.ad_status import split_title_markers
from carprice.ingest.cleaning.batch import Batch, coalesce
from carprice.ingest.hashing import hash_rows
from carprice.ingest.parsing.statuses import STATUS_FIELDS
from carprice.ingest.parsing.text_column import TextColumn, to_bool_mask, transform_where
from carprice.ingest.schema_inference.column_mapping import EXTRAS, IGNORED, NAME_FIELDS, ColumnMapping
from carprice.ingest.schema_inference.headers import parse_header
from carprice.ingest.url_columns import normalize_urls

# These change from one export to the next while the ad stays the same.
_VOLATILE_FIELDS = (
    "seen_at",
    "changed_at",
    "first_seen",
    "last_seen",
    "posted_at",
    "days_listed",
    "ended_at",
    *STATUS_FIELDS,
)
# A spreadsheet turns a long ID into 7.30931E+09, which many ads then share.
_INVALID_ID_PATTERN = r"^(?:0|-1|\d(?:[.,]\d{1,5})?[eE]\+\d+)$"


def strip_zero_decimals(cells: pa.Array) -> pa.Array:
    """Rewrite cells such as 2005.0 as 2005, because pandas and spreadsheets write either."""
    if not pc.ends_with(cells, ".0").true_count:
        return cells
    stem = pc.binary_replace_slice(cells, -2, 2**30, "")
    return pc.if_else(pc.and_(pc.ends_with(cells, ".0"), pc.ascii_is_decimal(stem)), stem, cells)


def read_urls(column: TextColumn) -> TextColumn:
    """Return the absolute URLs of `column` without tracking parameters, and null for other cells."""
    urls = column.values
    urls = transform_where(urls, pc.invert(pc.starts_with(urls, "http")), _make_absolute_url)
    return column.with_values(normalize_urls(urls))


def _make_absolute_url(text: str) -> str | None:
    if text.lower().startswith(("http://", "https://")):
        return text[:5].lower() + text[5:]
    return f"https://{text.lstrip('/')}" if re.match(r"(?://)?[\w-]+(?:\.[\w-]+)+/|www\.", text) else None


def extract_hosts(urls: TextColumn) -> TextColumn:
    """Return the host of each URL, without a "www." or "m." prefix."""
    with_slashes = pc.binary_join_element_wise(urls.values, "//", "")
    authorities = TextColumn.from_raw_cells(
        pc.list_element(pc.split_pattern(with_slashes, "/", max_splits=3), 2)
    ).map_values(_normalize_host)
    return TextColumn(authorities.values, authorities.index[urls.index])


@lru_cache(maxsize=10_000)
def _normalize_host(authority: str) -> str | None:
    return re.sub(r"^.*@|[:?#].*", "", authority.lower()).removeprefix("www.").removeprefix("m.") or None


def read_ids(batch: Batch, urls: TextColumn | None) -> pa.Array:
    """Return each row's stock number or source ID, or else its relative URL, or null."""
    ids = batch.make_constant_array(None)
    if column := batch.get_column("stock_number", "source_id"):
        values = strip_zero_decimals(column.values)
        ids = column.with_values(
            transform_where(values, pc.match_substring_regex(values, _INVALID_ID_PATTERN), lambda _: None)
        ).to_arrow()
    # A relative URL is not stored as a URL, but it still identifies the ad.
    if urls and (raw_urls := batch.get_column("url")) and urls.values.null_count > raw_urls.values.null_count:
        ids = coalesce(ids, raw_urls.map_values(lambda url: url if url.startswith("/") else None).to_arrow())
    return ids


def hash_cells(batch: Batch, rows: np.ndarray, *, has_title_markers: bool) -> pa.Array:
    """Return a hash of the identifying cells of `rows`, a mask of shape (n_rows,), and null for other rows.

    It does not depend on the column order, on empty columns, or on the status of the ad, which may be a marker such as
    "SOLD" in a name. The database stores it, so the formula must not change.
    """
    if batch.is_typed:  # never stored
        return pa.array(np.zeros(batch.row_count, np.int64))
    hash_sums = np.zeros(rows.sum(), np.int64)
    for mapping, column in batch.mapped_columns if len(hash_sums) else ():
        if _is_identifying(mapping):
            column = column if rows.all() else column.select_rows(rows)
            if has_title_markers and mapping.field in NAME_FIELDS:
                stripped, _ = split_title_markers({mapping.field: column})
                column = stripped[mapping.field]
            hash_sums += _hash_values(strip_zero_decimals(column.values), parse_header(mapping.header).key)[
                column.index
            ]
    hashes = np.zeros(batch.row_count, np.int64)
    hashes[rows] = hash_sums
    return pa.array(hashes, mask=~rows)


def _is_identifying(mapping: ColumnMapping) -> bool:
    is_unmapped_volatile = mapping.field == EXTRAS and any(
        map(parse_header(mapping.header).has_candidate, _VOLATILE_FIELDS)
    )
    return mapping.field not in ("counter", IGNORED, *_VOLATILE_FIELDS) and not is_unmapped_volatile


def _hash_values(cells: pa.Array, key: str) -> np.ndarray:
    """Return a hash of `key` and each cell, or 0 for an empty cell."""
    return np.where(to_bool_mask(cells.is_valid()), hash_rows([pa.array([key]), cells]), 0)
