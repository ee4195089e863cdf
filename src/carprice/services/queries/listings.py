"""Reads stored listings with their values and price history. Every query uses an index."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy import Connection, text

from carprice.db.schema.exchange_rates import build_converted_price_sql
from carprice.services.queries.rows import fetch_prepared_rows, fetch_rows

MAX_SAME_MODEL_COUNT = 150
LISTINGS_SQL = f"""
    SELECT listing_id, l.market, l.make, l.model, l."trim", l.title, l.year, l.odometer_km, l.fuel, l.transmission,
           l.seller_type, l.region, l.city, l.price::float8, l.currency, l.price_kind, l.source, l.url, l.active,
           l.last_seen::date, l.last_seen::date - l.first_seen::date AS days_on_market,
           {build_converted_price_sql("l", "m.currency")}::float8 AS converted_price
    FROM listings l LEFT JOIN models m ON m.market = l.market AND m.status = 'current'
    WHERE listing_id = ANY(CAST($1 AS bigint[]))
"""
SAME_MODEL_SQL = f"""
    SELECT listing_id FROM listings
    WHERE market = :market AND make = :make AND model = :model AND price > 0 AND NOT own AND NOT excluded
      AND (CAST(:year AS integer) IS NULL OR year BETWEEN :year - 1 AND :year + 1)
    ORDER BY seen_at DESC, hashint8(listing_id) LIMIT {MAX_SAME_MODEL_COUNT}
"""
VALUES_SQL = """
    SELECT listing_id, value::bigint, low::bigint, high::bigint, value_currency, deal, reason, value_note, as_of, own
    FROM valuations WHERE listing_id = ANY(:ids)
"""
PRICES_SQL = """
    SELECT h.listing_id, h.observed_at, h.price::float8, h.currency, h.ad_id, a.source
    FROM price_history h JOIN ads a USING (ad_id) WHERE h.listing_id = ANY(:ids) ORDER BY h.observed_at, h.run_id
"""


@dataclass(frozen=True)
class Listing:
    """`url` is http or https, or null."""

    listing_id: int
    market: str
    make: str | None
    model: str | None
    trim: str | None
    title: str | None
    year: int | None
    odometer_km: int | None
    fuel: str | None
    transmission: str | None
    seller_type: str | None
    region: str | None
    city: str | None
    price: float | None
    currency: str | None
    price_kind: str
    source: str
    url: str | None
    active: bool
    last_seen: date
    days_on_market: int
    converted_price: float | None = None  # `price` in the market's currency


@dataclass(frozen=True)
class PriceObservation:
    observed_at: datetime
    price: float
    currency: str
    ad_id: int
    source: str


@dataclass(frozen=True)
class ValuedListing(Listing):
    """A listing with its value from the last retrain, and each price that its ads have had."""

    value: int | None = None
    low: int | None = None
    high: int | None = None
    value_currency: str | None = None
    deal: str | None = None
    reason: str | None = None
    value_note: str | None = None
    as_of: date | None = None
    own: bool | None = None
    price_history: list[PriceObservation] = field(default_factory=list)

    @property
    def first_price(self) -> float | None:
        """The first price of its source in the current currency. Another source's price is not an earlier one."""
        prices = (row.price for row in self.price_history if (row.source, row.currency) == (self.source, self.currency))
        return next(prices, None)


@dataclass(frozen=True)
class ListingDetail:
    listing: ValuedListing
    parts: dict[str, int]
    nearest: list[Listing]


def read_listings(connection: Connection, ids: Sequence[int]) -> list[Listing]:
    """Return the listings in the order of `ids`, omitting those that no longer exist."""
    rows = fetch_prepared_rows(connection, "read_listings", LISTINGS_SQL, list(ids))
    rows_by_id: dict[int, dict[str, Any]] = {row["listing_id"]: row | {"url": sanitize_url(row["url"])} for row in rows}
    return [Listing(**rows_by_id[listing_id]) for listing_id in ids if listing_id in rows_by_id]


def read_valued_listings(connection: Connection, ids: Sequence[int]) -> list[ValuedListing]:
    values = {row["listing_id"]: row for row in fetch_rows(connection, VALUES_SQL, ids=list(ids))}
    prices: dict[int, list[PriceObservation]] = {}
    for row in fetch_rows(connection, PRICES_SQL, ids=list(ids)):
        prices.setdefault(row.pop("listing_id"), []).append(PriceObservation(**row))
    return [
        ValuedListing(
            **vars(listing) | values.get(listing.listing_id, {}), price_history=prices.get(listing.listing_id, [])
        )
        for listing in read_listings(connection, ids)
    ]


def read_listing_detail(connection: Connection, listing_id: int) -> ListingDetail | None:
    """Return one listing with its attributions and comparables. An id retired by a merge resolves to its successor."""
    alias_sql = "SELECT listing_id FROM listing_aliases WHERE old_id = :id"
    parameters = {"id": connection.scalar(text(alias_sql), {"id": listing_id}) or listing_id}
    listings = read_valued_listings(connection, [parameters["id"]])
    if not listings:
        return None
    parts = connection.execute(
        text("SELECT part, amount::bigint FROM valuation_parts WHERE listing_id = :id"), parameters
    )
    comparables_query = text("SELECT comparable_id FROM valuation_comparables WHERE listing_id = :id ORDER BY rank")
    ids = connection.scalars(comparables_query, parameters).all()
    return ListingDetail(listings[0], {row.part: row.amount for row in parts}, read_listings(connection, ids))


def find_same_model_listings(
    connection: Connection, market: str, make: str | None, model: str | None, year: int | None
) -> list[Listing]:
    """Return the newest priced listings of a model, built within a year of `year`."""
    parameters = {"market": market, "make": make, "model": model, "year": year}
    return read_listings(connection, connection.scalars(text(SAME_MODEL_SQL), parameters).all())


def sanitize_url(url: str | None) -> str | None:
    """Return `url` if it is HTTP or HTTPS. Other programs may write to the database, so output is checked too."""
    if not url:
        return None
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return parts.geturl() if parts.scheme in ("http", "https") and parts.netloc else None
