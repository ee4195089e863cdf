"""Reads the condition, drivetrain and equipment of a batch from its columns, names and descriptions."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.cleaning.batch import Batch
from carprice.ingest.cleaning.description_terms import hash_description_terms
from carprice.ingest.parsing.condition import CONDITION_LABELS, Condition, detect_conditions, parse_condition_cell
from carprice.ingest.parsing.equipment import detect_terms, format_drivetrains, format_equipment, get_terms
from carprice.ingest.parsing.phrase_patterns import match_header
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.schema_inference.column_mapping import EXTRAS
from carprice.ingest.schema_inference.headers import parse_header
from carprice.ingest.vocabulary import load_vocabulary

# Sellers also choose "new" for a used car in good condition.
_MAX_NEW_CAR_KM = 1000
_MAX_NEW_CAR_AGE_YEARS = 3


def read_condition_columns(
    batch: Batch, texts: list[TextColumn], ages: np.ndarray, odometers_km: np.ndarray
) -> dict[str, pa.Array]:
    """Return the columns `condition`, `drivetrain` and `equipment`, and add the description's terms to the extras.

    `texts` are the titles and other short texts. `ages`, in years, and `odometers_km` have shape (n_rows,).
    """
    texts = _convert_to_lower_case(texts)
    descriptions = _convert_to_lower_case(column for _, column in batch.get_columns("description"))
    if descriptions:
        batch.description_terms = hash_description_terms(_join_columns(descriptions))
    conditions = _read_conditions(batch, texts, descriptions)
    is_driven = (odometers_km > _MAX_NEW_CAR_KM) | (ages > _MAX_NEW_CAR_AGE_YEARS)
    conditions[(conditions == Condition.NEW) & is_driven] = Condition.USED
    equipment_columns = _find_columns(batch, "equipment", get_terms("headers")["equipment"])
    equipment = _detect_in_columns(
        [*equipment_columns, *texts, *descriptions], partial(detect_terms, table="equipment")
    )
    return {
        "condition": pa.array(CONDITION_LABELS, pa.string()).take(conditions),
        "drivetrain": format_drivetrains(_read_drivetrains(batch, texts, descriptions)),
        "equipment": format_equipment(np.bitwise_or.reduce([np.zeros(batch.row_count, np.int64), *equipment])),
    }


def _read_conditions(batch: Batch, texts: list[TextColumn], descriptions: list[TextColumn]) -> np.ndarray:
    evidence = [np.zeros(batch.row_count, np.int64)]
    unparsed_columns = []
    for column_type, expression in load_vocabulary("condition")["headers"].items():
        for column in _find_columns(batch, column_type, expression):
            parsed = np.array([parse_condition_cell(cell or "", column_type) for cell in column.texts], np.int64)
            evidence.append(parsed[column.index])
            if column_type != "undamaged_flag":
                unparsed_columns.append(column.with_values(pc.if_else(parsed == 0, column.values, None)))
    evidence += _detect_in_columns([*unparsed_columns, *texts], partial(detect_conditions, is_short=True))
    evidence += _detect_in_columns(descriptions, partial(detect_conditions, is_short=False))
    return np.max(evidence, axis=0)


def _read_drivetrains(batch: Batch, texts: list[TextColumn], descriptions: list[TextColumn]) -> np.ndarray:
    """Return the bit set of drivetrains from the most reliable column that names one, with shape (n_rows,)."""
    columns = _find_columns(batch, "drivetrain", get_terms("headers")["drivetrain"])
    detected = _detect_in_columns([*columns, *texts, *descriptions], partial(detect_terms, table="drivetrain"))
    detected[len(columns) : len(columns)] = _detect_in_columns(columns, partial(detect_terms, table="drivetrain_cells"))
    bit_sets = np.zeros(batch.row_count, np.int64)
    for column_bit_sets in detected:
        bit_sets = np.where(bit_sets > 0, bit_sets, column_bit_sets)
    return bit_sets


def _find_columns(batch: Batch, field: str, header_expression: str) -> list[TextColumn]:
    """Return, in lower case, the columns mapped to `field` and the extras whose header matches."""
    return _convert_to_lower_case(
        column
        for mapping, column in batch.get_columns(field, EXTRAS)
        if mapping.field == field or match_header(parse_header(mapping.header).key, header_expression)
    )


def _convert_to_lower_case(columns: Iterable[TextColumn]) -> list[TextColumn]:
    return [column.with_values(pc.utf8_lower(column.values)) for column in columns]


def _join_columns(columns: list[TextColumn]) -> TextColumn:
    if len(columns) == 1:
        return columns[0]
    cells = (column.to_arrow() for column in columns)
    return TextColumn.from_raw_cells(pc.binary_join_element_wise(*cells, " ", null_handling="replace"))


def _detect_in_columns(columns: list[TextColumn], detect: Callable[[pa.Array], np.ndarray]) -> list[np.ndarray]:
    """Return the result of `detect` by row for each of `columns`. It is called once, so its patterns compile once."""
    if not columns:
        return []
    results = detect(pa.concat_arrays([column.values for column in columns]))
    starts = accumulate((len(column.values) for column in columns), initial=0)
    return [results[start + column.index] for start, column in zip(starts, columns, strict=False)]
