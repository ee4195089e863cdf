"""Cleans exported listings, so that they import again unchanged.

Their columns are renamed to fields and get their units, so nothing is inferred and a cell that a user has edited is
still cleaned. The values that cleaning cannot reproduce are then copied from the export.
"""

import json
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.cleaning.batch import coalesce
from carprice.ingest.parsing.equipment import get_terms
from carprice.ingest.parsing.text_column import TextColumn, transform_where
from carprice.ingest.pii import redact_cells
from carprice.ingest.readers.export_layout import is_listing_export
from carprice.ingest.records import CARS_SCHEMA, CleanedBatch, Records

# The field and the unit suffix of each numeric column.
NUMERIC_FIELDS = {
    "price": ("price", ""),
    "registration_month": ("month", ""),
    "odometer_km": ("odometer", " km"),
    "engine_cc": ("engine", " cc"),
    "power_kw": ("power", " kW"),
    "torque_nm": ("torque", " Nm"),
    "consumption_l_per_100km": ("consumption", " l/100km"),
}
# The largest absolute value of each number that is copied.
COPIED_NUMBERS = {"torque_rpm": 10_000, "latitude": 90, "longitude": 180}
# These are copied, or belong to the database that wrote the export.
UNCLEANED_COLUMNS = frozenset(
    [
        *COPIED_NUMBERS, "trim", "own", "extras", "equipment", "active", "inactive_reason", "excluded",
        "listing_id", "ad_id", "ad_count", "run_id", "dropped_values",
    ]
)  # fmt: skip
# The cleaner fills these from the names, which the first import may have seen in another form.
INFERRED_COLUMNS = (
    "model", "trim", "year", "odometer_km", "fuel", "transmission", "engine_cc", "power_kw", "owners",
    "condition", "drivetrain", "equipment",
)  # fmt: skip
_NUMBER = r"^-?\d+(?:\.\d+)?(?:[eE][-+]?\d{1,2})?$"
_ESCAPED_FORMULA = r"^'(\s*[-+=@\t])"


def convert_listing_export(records: Records) -> Records:
    """Return an export's `records` with field names and explicit units. Other records are returned unchanged."""
    if not is_listing_export(records):
        return records
    fields = {}
    for name in records.cells.column_names:
        if name in NUMERIC_FIELDS:
            field, unit = NUMERIC_FIELDS[name]
            fields[field] = _append_unit(_read_cells(records, name), unit)
        elif name not in UNCLEANED_COLUMNS:
            fields[name] = _read_cells(records, name)
    # An ID keeps two listings with equal cells apart. The prefix keeps it apart from the source's own IDs.
    id_column = _select_id_column(records)
    export_ids = pc.binary_join_element_wise(id_column.removesuffix("_id"), _read_cells(records, id_column), "-")
    lacks_key = pc.and_(_read_cells(records, "url").is_null(), _read_cells(records, "vin").is_null())
    fields["source_id"] = coalesce(_read_cells(records, "source_id"), pc.if_else(lacks_key, export_ids, None))
    # A sale is inactive without a status.
    is_missing = pc.and_(_match_cells(records, "active", "false|f|0"), _match_cells(records, "price_kind", "asking"))
    has_ended = _match_cells(records, "status", "sold|removed")
    fields["status"] = pc.if_else(pc.and_not(is_missing, has_ended), "removed", _read_cells(records, "status"))
    return replace(records, cells=pa.table(fields), has_canonical_fields=True)


def restore_exported_values(cleaned: CleanedBatch, records: Records) -> CleanedBatch:
    """Return `cleaned` with the values that only the export's original `records` have."""
    cars = cleaned.cars
    rows = np.searchsorted(records.lines, cars["line"].to_numpy())
    records = replace(records, cells=records.cells.take(rows))
    columns = {name: cars[name].combine_chunks() for name in cars.column_names}
    for name, max_value in COPIED_NUMBERS.items():
        numbers = _parse_numbers(_read_cells(records, name))
        numbers = pc.if_else(pc.less_equal(pc.abs(numbers), max_value), numbers, None)
        columns[name] = coalesce(numbers.cast(columns[name].type, safe=False), columns[name])
    columns["own"] = pc.or_(columns["own"], _match_cells(records, "own", "true|t|1"))
    equipment = TextColumn.from_raw_cells(_read_cells(records, "equipment")).map_values(_format_equipment)
    columns["equipment"] = coalesce(equipment.to_arrow(), columns["equipment"])
    columns["extras"] = _merge_extras(_read_cells(records, "extras"), columns["extras"])
    trims = TextColumn.from_cells(_read_cells(records, "trim"))
    columns["trim"] = coalesce(trims.with_values(redact_cells(trims.values)).to_arrow(), columns["trim"])
    columns["model"] = _restore_models(records, columns["make"], columns["model"])

    id_column = _select_id_column(records)
    ids = pc.if_else(_match_cells(records, id_column, r"\d{1,18}"), _read_cells(records, id_column), None)
    for name in INFERRED_COLUMNS:
        # A row that a user has added has no ID.
        columns[name] = pc.if_else(pc.and_(ids.is_valid(), _read_cells(records, name).is_null()), None, columns[name])
    exported_ids = pa.table({id_column: ids.cast(pa.int64()), "last_seen": columns["last_seen"]})
    return replace(cleaned, cars=pa.table(columns, schema=CARS_SCHEMA), exported_ids=exported_ids)


def _select_id_column(records: Records) -> str:
    return "ad_id" if "ad_id" in records.cells.column_names else "listing_id"


def _restore_models(records: Records, makes: pa.Array, models: pa.Array) -> pa.Array:
    """Return the exported model where the name parser has read more words into it, and otherwise `models`."""
    exported = _read_cells(records, "model")
    prefixes = pc.binary_join_element_wise(exported, " ", "")
    differs = pc.and_(pc.not_equal(exported, models), pc.equal(_read_cells(records, "make"), makes)).fill_null(False)
    pairs = zip(models.filter(differs).to_pylist(), prefixes.filter(differs).to_pylist(), strict=True)
    restored = [prefix.rstrip() if model.startswith(prefix) else model for model, prefix in pairs]
    return pc.replace_with_mask(models, differs, pa.array(restored, pa.string()))


def _read_cells(records: Records, name: str) -> pa.Array:
    """Return the column `name` without the apostrophes that escape formulas. Empty and absent cells are null."""
    if name not in records.cells.column_names:
        return pa.nulls(len(records.cells), pa.string())
    cells = records.cells[name].combine_chunks()
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    return (
        pc.replace_substring_regex(cells, _ESCAPED_FORMULA, r"\1") if pc.starts_with(cells, "'").true_count else cells
    )


def _match_cells(records: Records, name: str, pattern: str) -> pa.Array:
    return pc.match_substring_regex(_read_cells(records, name), f"^(?:{pattern})$", ignore_case=True).fill_null(False)


def _parse_numbers(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None).cast(pa.float64())


def _append_unit(cells: pa.Array, unit: str) -> pa.Array:
    """Return each bare number in positional notation with `unit`, and other cells unchanged."""
    is_number = pc.match_substring_regex(cells, _NUMBER)
    # Three decimals would be read as a group of thousands in some markets.
    is_ambiguous = pc.and_(is_number, pc.match_substring_regex(cells, r"[eE]|\.\d{3}$"))
    cells = transform_where(cells, is_ambiguous, lambda text: f"{float(text):.4f}".removesuffix(".0000"))
    return pc.if_else(is_number, pc.binary_join_element_wise(cells, unit, ""), cells)


def _format_equipment(text: str) -> str | None:
    words = set(re.findall(r"\w+", text))
    terms = [term for term in get_terms("equipment") if term in words]
    return "{" + ",".join(terms) + "}" if terms else None


def _merge_extras(exported: pa.Array, cleaned: pa.Array) -> pa.Array:
    """Return the `exported` JSON objects, redacted, with the members of `cleaned` that come from added columns."""
    pairs = TextColumn.from_raw_cells(pc.binary_join_element_wise(cleaned.fill_null(""), exported.fill_null(""), "\n"))
    objects = []
    for pair in pairs.texts:
        cleaned_text, _, exported_text = (pair or "").partition("\n")
        objects.append(_parse_object(cleaned_text) | _parse_object(exported_text))
    values = pa.array([value for members in objects for value in members.values()], pa.string())
    redacted = iter(redact_cells(values).to_pylist())
    objects = [{key: value for key in members if (value := next(redacted))} for members in objects]
    texts = [json.dumps(members, ensure_ascii=False, separators=(",", ":")) if members else None for members in objects]
    return pa.array(texts, pa.string()).take(pairs.index)


def _parse_object(text: str) -> dict[str, str]:
    """Return the members of the JSON object in `text`. A cell that is no such object has none."""
    try:
        members = json.loads(text.replace("\\u0000", ""))
        json.dumps(members, ensure_ascii=False).encode()  # rejects a lone surrogate
    except (ValueError, RecursionError):
        return {}
    return {key: str(value) for key, value in members.items() if value is not None} if isinstance(members, dict) else {}
