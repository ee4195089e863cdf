"""Converts between a query's values and pandas."""

import json
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from carprice.db.arrow_query import ArrowQuery

# Nullable types, so that a column's dtype does not depend on whether this result has a NULL.
PANDAS_DTYPES = {
    pa.int16(): pd.Int64Dtype(),
    pa.int32(): pd.Int64Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.bool_(): pd.BooleanDtype(),
    pa.string(): pd.StringDtype(na_value=np.nan),
}


def read_query_frame(query: ArrowQuery) -> pd.DataFrame:
    """Return all rows of `query`, with JSON and arrays as Python objects."""
    batches = [query.schema.empty_table()]
    query.stream_batches(batches.append)
    table = pa.concat_tables(batches)
    columns = [
        _parse_json(cells) if column.is_json else cells.to_pandas(date_as_object=False, types_mapper=PANDAS_DTYPES.get)
        for column, cells in zip(query.columns, table.columns, strict=True)
    ]
    return pd.concat(columns, axis="columns").set_axis(table.column_names, axis="columns")


def convert_parameters(parameters: Mapping[str, object]) -> dict[str, object]:
    """Return `parameters` with the values of NumPy and pandas as Python's own, and missing values as None."""
    return {name: _convert_parameter(value) for name, value in parameters.items()}


def _convert_parameter(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_convert_parameter, value))
    if isinstance(value, Mapping | pd.DataFrame):
        return value
    if pd.api.types.is_list_like(value):
        return [_convert_parameter(item) for item in value]  # type: ignore[attr-defined]
    if pd.isna(value):
        return None
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    return value.item() if isinstance(value, np.generic) else value


def _parse_json(cells: pa.ChunkedArray) -> pd.Series:
    values = json.loads(f"[{','.join(cells.fill_null('null').to_pylist())}]")
    return pd.Series(np.fromiter(values, object, len(values)), dtype=object)
