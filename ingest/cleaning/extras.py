"""Builds `extras` from the unmapped columns, and redacts the cells of rejected rows."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.core.markets import Market
from carprice.ingest.cleaning.batch import Batch, build_json_objects
from carprice.ingest.cleaning.coordinates import get_coordinate_axis, round_private_coordinates
from carprice.ingest.cleaning.identifiers import strip_zero_decimals
from carprice.ingest.cleaning.unit_inference import detect_decimal_mark
from carprice.ingest.parsing.addresses import is_address_header
from carprice.ingest.parsing.condition import CONDITION_LABELS
from carprice.ingest.parsing.equipment import get_terms
from carprice.ingest.parsing.lexicon import fold_text, get_lexicon
from carprice.ingest.parsing.numbers import NUMBER_PATTERN, get_scale_words, to_float
from carprice.ingest.parsing.regex import match_regex
from carprice.ingest.parsing.text_column import (
    MAX_TEXT_CHARACTERS,
    TextColumn,
    normalize_cell,
    to_bool_mask,
    transform_where,
)
from carprice.ingest.pii import redact_cells, redact_text
from carprice.ingest.schema_inference.column_mapping import (
    CONDITION_FIELDS,
    EXTRAS,
    IGNORED,
    PRIVATE_FIELDS,
    ColumnMapping,
    TableMapping,
    infer_private_field,
)

_SELLER_FIELDS = ("seller", "dealer")
_WITHHELD_FIELDS = (*PRIVATE_FIELDS, IGNORED)
# One number, with at most a sign before it and a short unit after it, that has a separator or may have a scale word.
_FORMATTED_NUMBER = (
    r"^(?:[^\pL\d]{1,2}|[A-Za-z]{2,3}\.? )?"
    r"(?:(?:[1-9]\d{0,2}(?:[,. ']\d{2,3})*[,. ']\d{3}(?:[.,]\d\d?)?|\d+,\d+)(?:[^\d]{1,12})?"
    r"|\d+(?:\.\d+)?(?: ?(?i:k|lakhs?|lacs?|cr|crores?|millions?|mio)\.?| ?[万萬億만억]))$"
)
_UNAMBIGUOUS_DECIMAL = r"^-?\d+\.(?:\d\d?|\d{4,})$"
_UNIT_SYMBOLS = ("m", "l", "w", "mil")  # also scale words, but in an unknown column more likely units


def _to_json_key(header: str) -> str:
    return re.sub(r"[\W_]+", "_", normalize_cell(header).lower()).strip("_") or "column"


def read_extras(batch: Batch, seller_types: pa.Array) -> pa.Array:
    """Return each row's unmapped cells as a JSON object, without personal data."""
    members = dict(batch.extras)
    extra_columns = [(mapping.header, column) for mapping, column in batch.get_columns(EXTRAS, "market")]
    extra_columns += [
        (mapping.header, _keep_business_names(mapping, column, seller_types))
        for mapping, column in batch.get_columns(*_SELLER_FIELDS)
    ]
    extra_columns += [
        (mapping.header, column.map_values(_drop_canonical_label) if batch.has_canonical_fields else column)
        for mapping, column in batch.get_columns(*CONDITION_FIELDS)
    ]
    for header, column in sorted(extra_columns, key=lambda pair: pair[0]):
        if not (batch.has_canonical_fields and header == "market") and not is_address_header(header):
            key = _to_json_key(header)
            if get_coordinate_axis(header):
                column = round_private_coordinates(column, seller_types)
            members[f"{key}_{len(members)}" if key in members else key] = column
    members = {key: _normalize_column(column, batch) for key, column in members.items() if column.is_present.any()}
    if batch.description_terms:
        members["description_terms"] = batch.description_terms
    return build_json_objects(members, batch.row_count)


def _drop_canonical_label(cell: str) -> str | None:
    """Return `cell` if it says more than the stored label does: "like new", but not "used"."""
    is_canonical = cell in CONDITION_LABELS or cell in get_terms("drivetrain") or cell.startswith("{")
    return None if is_canonical else cell


def _normalize_column(column: TextColumn, batch: Batch) -> TextColumn:
    column = column.with_values(redact_cells(strip_zero_decimals(column.values)))
    return column.with_values(_normalize_numbers(column, batch))


def _normalize_numbers(column: TextColumn, batch: Batch) -> pa.Array:
    """Rewrite numbers such as 7,05,000, 20.500, 5,59 and 8.5 lakh in plain decimal format, keeping a sign or unit."""
    is_formatted = match_regex(column.values, _FORMATTED_NUMBER)
    if not is_formatted.true_count:
        return column.values
    decimal = detect_decimal_mark(column)
    is_small_decimal = match_regex(column.values, _UNAMBIGUOUS_DECIMAL)
    # Without other evidence, 1.598 has a decimal point where the market writes one.
    if not decimal and (batch.market.decimal_separator == "." or is_small_decimal.true_count):
        decimal = "."
    return transform_where(
        column.values, is_formatted, partial(_normalize_number, market=batch.market, decimal=decimal)
    )


def _normalize_number(text: str, market: Market, decimal: str | None) -> str:
    match = NUMBER_PATTERN.search(text)
    if not match:
        return text
    prefix = text[: match.start()]
    suffix = text[match.end() :]
    if any(map(str.isdigit, suffix)):
        return text
    scale_word = fold_text(suffix).strip(" .")
    scale = None if scale_word in _UNIT_SYMBOLS else get_scale_words(market).get(scale_word)
    value = to_float(match[0], decimal or (market.decimal_separator if scale else None))
    if value is None:
        return text
    return f"{prefix}{value * scale:.15g}" if scale else f"{prefix}{value:.15g}{suffix}"


def _keep_business_names(mapping: ColumnMapping, sellers: TextColumn, seller_types: pa.Array) -> TextColumn:
    """Return `sellers` with null wherever the seller is not known to be a business."""
    is_private = to_bool_mask(pc.equal(seller_types, "private"))
    is_dealer = to_bool_mask(pc.equal(seller_types, "dealer"))
    is_business = (
        ~is_private
        if mapping.field == "dealer"
        else is_dealer | (sellers.compute_mask(get_lexicon("business").find_first) & ~is_private)
    )
    values = pa.concat_arrays([sellers.values, pa.nulls(1, pa.string())])
    return TextColumn(values, np.where(is_business, sellers.index, len(sellers.values)))


def redact_record(
    cells: Mapping[str, str | None], table_mapping: TableMapping, *, is_misaligned: bool = False
) -> dict[str, str]:
    """Return the non-empty `cells` of a rejected row without personal data.

    If the row `is_misaligned`, every cell from the first private column on is omitted, as any may be the private one.
    """
    record = {}
    for header, cell in cells.items():
        field = (
            table_mapping.mappings[header].field if header in table_mapping.mappings else infer_private_field(header)
        )
        is_withheld = field in _WITHHELD_FIELDS or (
            field == EXTRAS and (is_address_header(header) or get_coordinate_axis(header))
        )
        if is_withheld and is_misaligned:
            break
        text = normalize_cell((cell or "")[:MAX_TEXT_CHARACTERS])
        is_number = field in ("price", "odometer", "source_id") and not is_misaligned and re.fullmatch(r"[\d.,]+", text)
        if is_withheld:
            continue
        if not is_number:
            text = redact_text(text) or ""
        if text:
            record[normalize_cell(header)] = text
    return record
