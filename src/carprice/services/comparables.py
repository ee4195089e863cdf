"""Finds the priced listings that are most like a car."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import date

from sqlalchemy import Connection, text

from carprice.core.errors import CarpriceError
from carprice.db.schema.exchange_rates import build_converted_price_sql
from carprice.pricing.models.training_index import MAX_SIMILAR_YEAR_DIFFERENCE
from carprice.services.queries.listings import Listing, read_listings
from carprice.services.valuation import ValuationBatch
from carprice.services.valuation_input import ParsedCar

MAX_LISTED_COUNT = 100
SUFFICIENT_COUNT = 200
# The largest differences in years and kilometers, narrowest first. Ranking every listing of a common model is slow.
SEARCH_BANDS = ((0, 5_000), (1, 30_000), (MAX_SIMILAR_YEAR_DIFFERENCE, None))

# After `nearest_ids`, listings are ranked by a distance whose unit is one year of age.
COMPARABLES_SQL = f"""
    SELECT listing_id, count(*) OVER () AS total_count, max(last_seen::date) OVER () AS newest_day
    FROM listings l JOIN listing_values v USING (listing_id, market)
    WHERE market = :market AND make = :make AND model = :model AND listing_id IS DISTINCT FROM :listing_id
        AND (:year IS NULL OR year BETWEEN :year - :max_years AND :year + :max_years)
        AND (:min_km IS NULL OR odometer_km BETWEEN :min_km AND :max_km)
        AND price_kind = :price_kind AND {build_converted_price_sql("l", ":value_currency")} > 0
        AND vat_included IS NOT FALSE
        AND own IS NOT TRUE AND NOT excluded AND v.deal IS DISTINCT FROM 'suspect'
        AND (condition IS NOT DISTINCT FROM 'damaged') = (:condition IS NOT DISTINCT FROM 'damaged')
        AND (:max_age_days IS NULL OR abs(last_seen::date - :day) <= :max_age_days)
    ORDER BY array_position(CAST(:nearest_ids AS bigint[]), listing_id),
        coalesce(abs(year - :year), 2)
        + coalesce(abs(odometer_km - :odometer_km) / 20000::float8, 3)
        + coalesce(abs(engine_cc - :engine_cc) / 500::float8, 0.5)
        + coalesce(0.5 * ("trim" <> :trim)::int, 0.5)
        + coalesce(1.5 * (split_part("trim", ' ', 1) <> split_part(:trim, ' ', 1))::int, 1)
        + coalesce((drivetrain <> :drivetrain)::int, 0.5)
        + coalesce(3 * (fuel <> :fuel)::int, 0.5)
        + coalesce((transmission <> :transmission)::int, 0.5)
        + abs(last_seen::date - :day) / 180::float8,
        listing_id
    LIMIT :limit"""


@dataclass(frozen=True)
class ComparableQuery:
    """The prices to compare with a car's value on `day`."""

    car: ParsedCar
    price_kind: str
    value_currency: str
    day: date
    nearest_ids: Sequence[int] = ()  # the listings to rank first
    max_age_days: int | None = None  # the most days between `day` and a listing's last sighting


@dataclass(frozen=True)
class Comparables:
    total_count: int = 0
    newest_day: date | None = None
    nearest: list[Listing] = field(default_factory=list)


def find_comparables(connection: Connection, query: ComparableQuery, limit: int) -> Comparables:
    """Count the listings of the car's model and about its year, and return the `limit` nearest.

    It omits the car itself, own stock, excluded listings, suspect prices and listings newer than the last retrain.
    """
    parameters = asdict(query.car) | vars(query) | {"nearest_ids": list(query.nearest_ids), "limit": limit}
    for max_years, km_difference in SEARCH_BANDS:
        band = {"max_years": max_years, "min_km": None, "max_km": None}
        if km_difference and (odometer_km := query.car.odometer_km) is not None:
            band |= {"min_km": odometer_km - km_difference, "max_km": odometer_km + km_difference}
        rows = connection.execute(text(COMPARABLES_SQL), parameters | band).all()
        if rows and rows[0].total_count >= SUFFICIENT_COUNT:
            break
    if not rows:
        return Comparables()
    nearest = read_listings(connection, [row.listing_id for row in rows])
    return Comparables(rows[0].total_count, rows[0].newest_day, nearest)


def find_batch_comparables(connection: Connection, batch: ValuationBatch, limit: int) -> list[list[Listing]]:
    """Return up to `limit` comparables for each result of `batch`. A car without a value has none."""
    if not 1 <= limit <= MAX_LISTED_COUNT:
        raise CarpriceError(f"Invalid comparables {limit}: expected a number from 1 to {MAX_LISTED_COUNT}.")
    listings = []
    for car, result in zip(batch.input.get_parsed_cars(), batch.results, strict=True):
        if car and result.value_kind and result.value_currency and result.as_of:
            query = ComparableQuery(car, result.value_kind, result.value_currency, result.as_of, result.comparable_ids)
            listings.append(find_comparables(connection, query, limit).nearest)
        else:
            listings.append([])
    return listings
