"""The makes and models that a market has."""

from dataclasses import dataclass

from sqlalchemy import Connection, text

from carprice.ingest.names.tokenizer import normalize_key
from carprice.pricing.depreciation.curve import MIN_ROW_COUNT
from carprice.services.curve_cache import IS_CURVE_SAMPLE_SQL
from carprice.services.market_registry import ValuedMarket

MIN_LISTING_COUNT = 3  # a name that one or two ads use is more often a typo than a model
# A curve is fitted on one kind of price, and needs cars of several years.
CAR_MODELS_SQL = f"""
    SELECT make, model, sum(listing_count)::integer, min(first_year), max(last_year),
           bool_or(sample_count >= {MIN_ROW_COUNT} AND first_year < last_year)
    FROM (
        SELECT make, model, count(*) AS listing_count, min(year) AS first_year, max(year) AS last_year,
               count(year) FILTER (WHERE {IS_CURVE_SAMPLE_SQL}) AS sample_count
        FROM listings WHERE market = :market AND make IS NOT NULL AND model IS NOT NULL
        GROUP BY make, model, price_kind
    ) AS by_price_kind
    GROUP BY make, model HAVING sum(listing_count) >= {MIN_LISTING_COUNT} ORDER BY lower(make), lower(model)
"""


@dataclass(frozen=True)
class CarModel:
    """`has_curve` is whether it has enough priced listings for a depreciation curve."""

    make: str
    model: str
    listings: int
    first_year: int | None
    last_year: int | None
    has_curve: bool


def read_car_models(connection: Connection, market: ValuedMarket) -> list[CarModel]:
    """Return the models with at least MIN_LISTING_COUNT listings. This scans the market, so cache the result."""
    rows = connection.execute(text(CAR_MODELS_SQL), {"market": market.market, "currency": market.currency})
    return [CarModel(*row) for row in rows]


def find_catalog_name(catalog: list[CarModel], make: str, model: str) -> tuple[str, str]:
    """Return `make` and `model` in the catalog's spelling, or as they are if it lacks them."""
    keys = normalize_key(make), normalize_key(model)
    names = ((car.make, car.model) for car in catalog if (normalize_key(car.make), normalize_key(car.model)) == keys)
    return next(names, (make, model))
