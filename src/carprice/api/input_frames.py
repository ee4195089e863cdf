"""Converts a DataFrame to the text cells that a reader extracts from a file."""

import json
import re
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from carprice.core.errors import CarpriceError
from carprice.ingest.readers.batches import build_records
from carprice.ingest.readers.header_detection import make_unique_names
from carprice.ingest.readers.nested_cells import expand_nested_cells
from carprice.ingest.records import Records

# In place of a file name. It has no date and no make, which the cleaner would take as evidence.
FRAME_NAME = "DataFrame"
EMPTY_ROW_REASON = "it is empty"
MAX_EXACT_INTEGER = 2**53
_THREE_DECIMALS = r"^([1-9]\d{0,2}\.\d{3})$"


def convert_frame(frame: pd.DataFrame) -> pa.Table:
    """Return `frame` as a table of strings with unique names. A named index level is a column, too."""
    if not isinstance(frame, pd.DataFrame):
        raise CarpriceError(f"Expected a pandas DataFrame with named columns, got {type(frame).__name__}.")
    names = [format_label(label) for label in frame.columns]
    columns = [frame.iloc[:, index] for index in range(len(names))]
    for level, label in enumerate(frame.index.names):
        if label is not None and format_label(label) not in names:
            names.append(format_label(label))
            columns.append(pd.Series(frame.index.get_level_values(level)))
    if not columns:
        raise CarpriceError("The DataFrame has no columns.")
    return pa.table([convert_column(column) for column in columns], names=make_unique_names(names))


def build_frame_records(cells: pa.Table) -> Records:
    """Return the non-empty rows of `cells` as one batch, whose line numbers count rows from 1."""
    return expand_nested_cells(build_records(cells, np.arange(1, len(cells) + 1), []))


def format_label(label: Hashable) -> str:
    """Return a column label as a header. The levels of a MultiIndex are joined with spaces."""
    return " ".join(map(str, label)).strip() if isinstance(label, tuple) else str(label)


def convert_column(column: pd.Series) -> pa.Array:
    """Return the cells of `column` as strings, with null for NaN, None, NA, NaT and infinity."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        return convert_column(pd.Series(dtype.categories)).take(pa.array(codes, mask=codes < 0))
    if isinstance(dtype, pd.SparseDtype):
        return convert_column(column.sparse.to_dense())
    if dtype.kind in "biufM" or isinstance(dtype, pd.StringDtype):
        values = pa.chunked_array([pa.array(column, from_pandas=True)]).combine_chunks()
        return _convert_floats(values) if dtype.kind == "f" else values.cast(pa.string())
    return pa.array([_format_cell(cell) for cell in column.tolist()], pa.string())


def _convert_floats(values: pa.Array) -> pa.Array:
    """Write whole numbers as integers: one missing value turns a column of years or IDs into floats."""
    if pa.types.is_float16(values.type):
        values = values.cast(pa.float32())
    values = pc.if_else(pc.is_finite(values), values, None)
    is_integer = pc.and_(pc.equal(values, pc.floor(values)), pc.less(pc.abs(values), float(MAX_EXACT_INTEGER)))
    integers = pc.if_else(is_integer, values, None).cast(pa.int64())
    return pc.coalesce(integers.cast(pa.string()), _mark_decimals(values.cast(pa.string())))


def _mark_decimals(texts: pa.Array) -> pa.Array:
    """Append a zero to each float such as 123.456, which some markets would read as 123,456."""
    return pc.replace_substring_regex(texts, _THREE_DECIMALS, r"\10")


def _format_cell(cell: object) -> str | None:
    if isinstance(cell, str):
        return cell if cell.isascii() else cell.encode(errors="replace").decode()  # a lone surrogate is not UTF-8
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, Mapping | list | tuple | set | np.ndarray):
        return json.dumps(_convert_nested_value(cell), ensure_ascii=False)
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float | np.floating):
        text = np.format_float_positional(cell, trim="-")
        return re.sub(_THREE_DECIMALS, r"\g<1>0", text) if np.isfinite(cell) else None
    return None if pd.isna(cell) is True else str(cell)


def _convert_nested_value(value: object) -> object:
    """Return `value` with JSON's containers, and with text for each scalar."""
    if isinstance(value, Mapping):
        return {str(key): _convert_nested_value(item) for key, item in value.items()}
    if isinstance(value, set):
        return _convert_nested_value(sorted(value, key=str))
    if isinstance(value, list | tuple | np.ndarray):
        return [_convert_nested_value(item) for item in value]
    return _format_cell(value)
