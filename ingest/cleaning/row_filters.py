"""Rejects the rows that do not describe a car."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.cleaning.batch import Batch
from carprice.ingest.parsing.attributes import parse_body
from carprice.ingest.parsing.lexicon import get_lexicon, parse_entries
from carprice.ingest.parsing.text_column import to_bool_mask
from carprice.ingest.records import RejectCode
from carprice.ingest.schema_inference.column_mapping import IGNORED, NAME_FIELDS
from carprice.ingest.schema_inference.headers import PRICE_FIELDS, parse_header
from carprice.ingest.vocabulary import load_vocabulary


def reject_other_vehicles(batch: Batch) -> None:
    """Reject the rows of other item types. A "type" column that is mapped to `body` may still contain "motorcycle"."""
    for mapping, column in batch.mapped_columns:
        is_vehicle_type = mapping.field == "vehicle_type"
        if is_vehicle_type or (mapping.field != IGNORED and parse_header(mapping.header).has_candidate("vehicle_type")):
            if mapping.field == "body":
                reasons = column.map_values(lambda text: None if parse_body(text) else _get_reject_reason(text))
            else:
                reasons = column.map_values(
                    _get_spider_reject_reason if is_vehicle_type and batch.has_canonical_fields else _get_reject_reason
                )
            if reasons.is_present.any():
                batch.reject(
                    reasons.is_present, reasons.to_arrow().to_numpy(zero_copy_only=False), RejectCode.NOT_A_CAR
                )


def _get_reject_reason(text: str) -> str | None:
    item_type = get_lexicon("not_a_car").find_exact(text)
    return item_type and f"it is {item_type}"


def _get_spider_reject_reason(text: str) -> str | None:
    """Return the reason to reject the vehicle type `text`. Spiders report every car as "car"."""
    return None if text.lower() == "car" else _get_reject_reason(text) or f"it is not a car but listed as {text}"


def reject_headers_and_totals(batch: Batch, lacks_year: np.ndarray) -> None:
    """Reject repeated headers and totals among the rows of `lacks_year`, a mask of shape (n_rows,)."""
    if not lacks_year.any():
        return
    header_cell_counts = np.zeros(batch.row_count, int)
    is_total = np.zeros(batch.row_count, bool)
    for mapping, column in batch.mapped_columns:
        cells = column.select_rows(lacks_year)
        words = pc.utf8_rtrim(pc.utf8_lower(cells.values), ":")
        is_total[lacks_year] |= to_bool_mask(pc.is_in(words, _load_total_words()))[cells.index]
        if mapping.field in (*NAME_FIELDS, *PRICE_FIELDS, "year", "odometer"):
            header_cell_counts[lacks_year] += to_bool_mask(pc.equal(words, mapping.header.lower()))[cells.index]
    batch.reject(header_cell_counts > 1, "it repeats the header", RejectCode.NOT_A_CAR)
    batch.reject(is_total, "it is a row of totals", RejectCode.NOT_A_CAR)


@cache
def _load_total_words() -> pa.Array:
    return pa.array(parse_entries(load_vocabulary("values")["total"]))


def reject_rows_without_car(
    batch: Batch, names: Mapping[str, pa.Array], is_identified: np.ndarray, fact_counts: np.ndarray
) -> None:
    """Reject the rows that have no make, no identifier and too few facts.

    `fact_counts` is how many of year, odometer and price each row has. A row of `is_identified` may update a stored ad.
    Both have shape (n_rows,).
    """
    has_make = to_bool_mask(names["make"].is_valid())
    has_name = (
        to_bool_mask(names["title"].is_valid())
        | to_bool_mask(names["model"].is_valid())
        | (not batch.get_columns(*NAME_FIELDS))
    )
    lacks_car = ~(has_make | is_identified | (fact_counts > np.where(has_name, 1, 2)))
    if vins := batch.get_column("vin"):
        batch.reject(lacks_car & vins.is_present, "it names no car, and its VIN is invalid")
    batch.reject(lacks_car, "it names no car")
