"""Reads each row's latitude and longitude from its own columns, or from its town."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.cleaning.batch import Batch
from carprice.ingest.geocoding.gazetteer import load_gazetteer
from carprice.ingest.parsing.lexicon import parse_entries, split_words
from carprice.ingest.parsing.text_column import TextColumn, to_bool_mask
from carprice.ingest.schema_inference.column_mapping import EXTRAS
from carprice.ingest.vocabulary import load_vocabulary

MAX_DEGREES = {"latitude": 90, "longitude": 180}
TOWN_DECIMALS = 1  # about 11 km, which identifies no address
_DECIMAL_DEGREES = r"^[-+]?\d{1,3}(?:[.,]\d+)?$"


def read_coordinates(batch: Batch, specifications: Mapping[str, pa.Array], *, use_towns: bool) -> dict[str, np.ndarray]:
    """Return `latitude` and `longitude`, each of shape (n_rows,). Only a dealer's are more precise than a town."""
    points = np.full((batch.row_count, 2), np.nan)
    columns = {get_coordinate_axis(mapping.header): column for mapping, column in batch.get_columns(EXTRAS)}
    if columns.keys() >= MAX_DEGREES.keys():
        points = np.column_stack([_parse_degrees(columns[axis]) for axis in MAX_DEGREES])
        # Feeds write 0, 0 for an unknown location.
        is_valid = (np.abs(points) <= list(MAX_DEGREES.values())).all(axis=1) & points.any(axis=1)
        points[~is_valid] = np.nan
        is_dealer = to_bool_mask(pc.equal(specifications["seller_type"], "dealer"))
        points[~is_dealer] = points[~is_dealer].round(TOWN_DECIMALS)
    needs_town = np.isnan(points[:, 0]) & to_bool_mask(specifications["city"].is_valid())
    if use_towns and needs_town.any():
        cities, regions = (specifications[name].filter(needs_town) for name in ("city", "region"))
        points[needs_town] = _geocode_towns(cities, regions, batch.market.code)
    return dict(zip(MAX_DEGREES, points.T, strict=True))


@cache
def get_coordinate_axis(header: str) -> str | None:
    """Return "latitude" or "longitude" if `header` names one."""
    headers = load_vocabulary("locations")["headers"]
    name = " ".join(word for word in split_words(header) if word not in parse_entries(headers["qualifiers"]))
    return next((axis for axis in MAX_DEGREES if name in parse_entries(headers[axis])), None)


def round_private_coordinates(column: TextColumn, seller_types: pa.Array) -> TextColumn:
    """Return the coordinate `column` with the cells of private sellers rounded to TOWN_DECIMALS."""
    is_private = to_bool_mask(pc.equal(seller_types, "private"))
    if not is_private.any():
        return column
    rounded = pa.array(_parse_degrees(column).round(TOWN_DECIMALS), from_pandas=True).cast(pa.string())
    return TextColumn.from_raw_cells(pc.if_else(is_private, rounded, column.to_arrow()))


def _parse_degrees(column: TextColumn) -> np.ndarray:
    numbers = pc.if_else(pc.match_substring_regex(column.values, _DECIMAL_DEGREES), column.values, None)
    degrees: np.ndarray = pc.replace_substring(numbers, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    return degrees[column.index]


def _geocode_towns(cities: pa.Array, regions: pa.Array, market: str) -> np.ndarray:
    """Return the coordinates of each row's town, of shape (n_rows, 2). NaN if it is unknown or has namesakes."""
    locations = pc.dictionary_encode(pc.binary_join_element_wise(cities, regions.fill_null(""), "\t"))
    gazetteer = load_gazetteer(market)
    matches = (gazetteer.find_towns(*location.split("\t", 1)) for location in locations.dictionary.to_pylist())
    points = np.array([towns[0][:2] if len(towns) == 1 else (np.nan, np.nan) for towns in matches])
    return points[locations.indices.to_numpy()]
