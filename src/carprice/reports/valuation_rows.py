"""Converts a valuation batch to the rows that `carprice value` prints."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from carprice.core.amounts import format_distance
from carprice.reports.table_writers import Rows, deduplicate_names
from carprice.services.lease_book import COMPARISON_COLUMNS, build_comparison_rows, has_contract_amounts
from carprice.services.residual_values import ResidualValue
from carprice.services.valuation import ValuationBatch
from carprice.services.valuation_input import ParsedCar

RESULT_COLUMNS = ["value", "low", "high", "value_currency", "reason", "value_kind", "as_of", "deal", "comparables"]
# These follow the result, so that the earlier columns keep their indices in CSV output.
TRAILING_CAR_COLUMNS = ["condition", "drivetrain", "unrecognized"]
CONVERSION_COLUMNS = ["converted_price", "rate_date"]
RESTATEMENT_COLUMNS = ["local_value", "local_currency", "value_rate_date"]
RESIDUAL_COLUMNS = [field.name for field in fields(ResidualValue)]


def build_file_rows(batch: ValuationBatch) -> tuple[list[str], Rows]:
    """Return the column names and rows: each input row's own cells, then its result."""
    cells = batch.input.get_raw_cells()
    result_names = _get_result_column_names(batch)
    input_rows = cells.to_numpy(dtype=object, na_value=None).tolist()
    rows = (
        [*input_cells, *result] for input_cells, result in zip(input_rows, _iterate_result_cells(batch), strict=True)
    )
    return [*deduplicate_names(cells.columns, reserved_names=result_names), *result_names], rows


def build_result_rows(batch: ValuationBatch) -> tuple[list[str], Rows]:
    """Return the column names and rows of the results alone."""
    return _get_result_column_names(batch), _iterate_result_cells(batch)


def build_text_rows(batch: ValuationBatch, texts: list[str], *, compact: bool) -> tuple[list[str], Rows]:
    """Return each parsed car and its result.

    `compact` omits null columns, gives distances in the market's unit, and transposes a single car.
    """
    car_names = [field.name for field in fields(ParsedCar) if field.name not in TRAILING_CAR_COLUMNS]
    names = [*car_names, *_get_result_column_names(batch), *TRAILING_CAR_COLUMNS]
    rows = [
        [*(getattr(car, name, None) for name in car_names), *result]
        + [getattr(car, name, None) for name in TRAILING_CAR_COLUMNS]
        for car, result in zip(batch.input.get_parsed_cars(), _iterate_result_cells(batch), strict=True)
    ]
    if compact:
        names, rows = _convert_distances(names, rows)
    if compact and len(texts) == 1:
        return ["car", *texts], [
            [name, str(cell)] for name, cell in zip(names, rows[0], strict=True) if cell is not None
        ]
    indices = [index for index in range(len(names)) if not compact or any(row[index] is not None for row in rows)]
    return ["car", *(names[index] for index in indices)], [
        [text, *(row[index] for index in indices)] for text, row in zip(texts, rows, strict=True)
    ]


def _convert_distances(names: list[str], rows: list[list[Any]]) -> tuple[list[str], list[list[Any]]]:
    """Replace each odometer column with text in the unit of the row's market."""
    market_index = names.index("market")
    is_distance = [name.endswith("odometer_km") for name in names]
    return [name.removesuffix("_km") for name in names], [
        [
            format_distance(cell, row[market_index]) if is_converted and cell is not None else cell
            for cell, is_converted in zip(row, is_distance, strict=True)
        ]
        for row in rows
    ]


def _get_result_column_names(batch: ValuationBatch) -> list[str]:
    residual_names = [f"residual_{name}".removesuffix("_value") for name in RESIDUAL_COLUMNS]
    comparison_names = COMPARISON_COLUMNS if has_contract_amounts(batch) else []
    return [
        *RESULT_COLUMNS,
        *(residual_names if batch.input.has_leases else []),
        *_get_note_column_names(batch),
        *comparison_names,
    ]


def _get_note_column_names(batch: ValuationBatch) -> list[str]:
    """Return `value_note`, and the columns about currencies that any result fills."""
    names = ["value_note"]
    if any(result.rate_date for result in batch.results):
        names += CONVERSION_COLUMNS
    if any(result.local_currency for result in batch.results):
        names += RESTATEMENT_COLUMNS
    return names


def _iterate_result_cells(batch: ValuationBatch) -> Iterator[list[Any]]:
    residual_names = RESIDUAL_COLUMNS if batch.input.has_leases else []
    note_names = _get_note_column_names(batch)
    comparisons = build_comparison_rows(batch) if has_contract_amounts(batch) else [[]] * len(batch.results)
    for result, comparison in zip(batch.results, comparisons, strict=True):
        residual_cells = [getattr(result.residual, name, None) for name in residual_names]
        yield [
            *(getattr(result, name) for name in RESULT_COLUMNS),
            *residual_cells,
            *(getattr(result, name) for name in note_names),
            *comparison,
        ]
