"""An in-memory index of one market's listings, for filtering, searching and sorting.

Any combination of filters would need a scan of the ads in SQL, and more indexes on that table would slow every import.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, text

from carprice.db.bulk_copy import read_table
from carprice.db.schema.exchange_rates import build_converted_price_sql
from carprice.ingest.geocoding.areas import Area
from carprice.ingest.names.api import split_name
from carprice.ingest.names.tokenizer import normalize_key
from carprice.services.competitors import read_stock_competitors
from carprice.services.market_registry import ValuedMarket
from carprice.services.queries.text_columns import TextColumn, split_search_words

SortOrder = Literal["newest", "oldest", "price", "price_desc", "year_desc", "distance", "discount"]

FACETS = ("make", "model", "fuel", "transmission", "seller_type", "source", "availability")
SEARCHED_COLUMNS = ("make", "model", "trim", "title", "year", "fuel", "city", "region", "source")
NUMBER_TYPES = {**dict.fromkeys(("year", "odometer_km", "latitude", "longitude"), np.float32), "price": np.float64}
VIN_LENGTH = 17
# The titles of cars with a model mostly repeat its name, and would be the largest column.
LISTINGS_SQL = f"""
    SELECT listing_id, make, model, "trim", CASE WHEN model IS NULL THEN title END AS title, year, odometer_km,
           {build_converted_price_sql("listings", ":currency")}::float8 AS price,
           fuel, transmission, seller_type, source,
           city, region, latitude, longitude, date_part('epoch', first_seen) AS first_seen,
           CASE WHEN active THEN 'active' ELSE 'ended' END AS availability
    FROM listings WHERE market = :market"""
DEALS_SQL = "SELECT listing_id, discount::float8 FROM deals WHERE market = :market"
VIN_SQL = "SELECT listing_id FROM listings WHERE vin = :vin"


@dataclass(frozen=True)
class ListingFilter:
    """Conditions on a listing. None accepts any value."""

    search: str | None = None
    make: str | None = None
    model: str | None = None
    fuel: str | None = None
    transmission: str | None = None
    seller_type: str | None = None
    source: str | None = None
    availability: str | None = None
    min_year: int | None = None
    max_year: int | None = None
    min_price: float | None = None
    max_price: float | None = None
    max_km: int | None = None
    area: Area | None = None
    deals_only: bool = False


class ListingIndex:
    """Every array has shape (n_listings,), in the order of `listing_ids`."""

    def __init__(self, connection: Connection, market: ValuedMarket) -> None:
        parameters = {"market": market.market, "currency": market.currency}
        table = read_table(connection, LISTINGS_SQL, parameters)
        # Columns are sorted one at a time, so that the table is not held twice.
        rows = pc.sort_indices(table["listing_id"]).to_numpy()
        self.listing_ids = table["listing_id"].to_numpy()[rows]
        self.texts = {name: TextColumn(table[name], rows) for name in {*FACETS, *SEARCHED_COLUMNS}}
        self.numbers = {
            name: table[name].cast(pa.float64()).to_numpy().astype(dtype)[rows] for name, dtype in NUMBER_TYPES.items()
        }
        first_seen = table["first_seen"].to_numpy()[rows]
        del table
        discounts = read_table(connection, DEALS_SQL, parameters).to_pandas().set_index("listing_id")["discount"]
        discount = discounts.reindex(self.listing_ids).to_numpy(float)
        self.is_deal = ~np.isnan(discount)
        sort_keys: dict[SortOrder, np.ndarray] = {
            "newest": -first_seen,
            "oldest": first_seen,
            "price": self.numbers["price"],
            "price_desc": -self.numbers["price"],
            "year_desc": -self.numbers["year"],
            "distance": self.numbers["odometer_km"],
            "discount": -discount,
        }
        # NaN sorts last, and ties keep the order of the IDs.
        self.orders = {name: keys.argsort(kind="stable").astype(np.int32) for name, keys in sort_keys.items()}
        coordinates = pd.DataFrame({name: self.numbers[name] for name in ("latitude", "longitude")}, self.listing_ids)
        self._competitors = read_stock_competitors(connection, market.market).join(coordinates, on="listing_id")
        pa.default_memory_pool().release_unused()  # otherwise the allocator keeps the size of the whole result

    def find_competitors(self, area: Area) -> pd.DataFrame:
        """Return the competitors of the own stock within `area`."""
        cars = self._competitors
        return cars[area.contains_points(cars["latitude"].to_numpy(), cars["longitude"].to_numpy())]


class ListingMatches:
    """The listings of an index that match a filter."""

    def __init__(self, connection: Connection, index: ListingIndex, listing_filter: ListingFilter) -> None:
        self._index = index
        self._base_mask = _match_ranges(index, listing_filter)
        if listing_filter.search:
            self._base_mask &= _match_search(connection, index, listing_filter.search)
        if listing_filter.area:
            rows = np.flatnonzero(self._base_mask)
            coordinates = index.numbers["latitude"][rows], index.numbers["longitude"][rows]
            self._base_mask[rows] = listing_filter.area.contains_points(*coordinates)
        self._facet_masks = {
            name: index.texts[name].match_keys(_list_keys(value) if name == "make" else [normalize_key(value)])
            for name in FACETS
            if (value := getattr(listing_filter, name))
        }
        self._mask = self._combine_masks()
        self.count = int(self._mask.sum())

    def get_ids(self, sort_order: SortOrder, limit: int, offset: int) -> list[int]:
        order = self._index.orders[sort_order]
        rows = order[self._mask.take(order)][offset : offset + limit]
        return self._index.listing_ids[rows].tolist()

    def count_options(self, facet: str) -> dict[str, int]:
        """Return the match count of each value of `facet`, under the other filters. A new make resets the model."""
        ignored_facets = ("make", "model") if facet == "make" else (facet,)
        return self._index.texts[facet].count_values(self._combine_masks(*ignored_facets))

    def _combine_masks(self, *ignored_facets: str) -> np.ndarray:
        masks = (mask for name, mask in self._facet_masks.items() if name not in ignored_facets)
        return reduce(np.logical_and, masks, self._base_mask)


def _match_ranges(index: ListingIndex, listing_filter: ListingFilter) -> np.ndarray:
    mask = index.is_deal.copy() if listing_filter.deals_only else np.ones(len(index.listing_ids), bool)
    bounds = {
        "year": (listing_filter.min_year, listing_filter.max_year),
        "price": (listing_filter.min_price, listing_filter.max_price),
        "odometer_km": (None, listing_filter.max_km),
    }
    for name, (minimum, maximum) in bounds.items():
        if minimum is not None:
            mask &= index.numbers[name] >= minimum
        if maximum is not None:
            mask &= index.numbers[name] <= maximum
    return mask


def _match_search(connection: Connection, index: ListingIndex, search: str) -> np.ndarray:
    mask = np.ones(len(index.listing_ids), bool)
    for word in split_search_words(search):
        word_mask = index.texts["make"].match_keys(_list_keys(word))
        for name in SEARCHED_COLUMNS:
            word_mask |= index.texts[name].match_word(word)
        if len(word) == VIN_LENGTH:
            word_mask |= np.isin(index.listing_ids, connection.scalars(text(VIN_SQL), {"vin": word.upper()}).all())
        mask &= word_mask
    return mask


def _list_keys(make: str) -> list[str]:
    """Return the key of `make`, and that of its canonical spelling if it is an alias such as "VW"."""
    name = split_name(make)
    return [normalize_key(make), *([normalize_key(name.make)] if name.make and not name.model else [])]
