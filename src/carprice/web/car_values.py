"""The valuations of typed cars, in the form that the API and the Value page return."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from sqlalchemy import Connection

from carprice.config.import_options import ImportOptions
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.services.ignored_fields import find_ignored_fields, format_ignored_notes
from carprice.services.queries.listings import Listing, read_listings
from carprice.services.typed_cars import TYPED_TEXT_FIELD, join_car_notes
from carprice.services.valuation import ValuationBatch, ValuationResult, ValuationService
from carprice.services.valuation_input import CarFields, ParsedCar

# A car is cleaned and valued the same, whether or not another car of its batch has these fields.
INDEPENDENT_FIELDS = {
    *("year", "price", "price_kind", "fuel", "transmission", "body", "engine", "power", "seats", "owners"),
    *("condition", "drivetrain", "equipment", "seller_type", "region", "city", "vin", TYPED_TEXT_FIELD),
}
# The mere presence of one of these in a batch changes how its other cars are cleaned.
SHARED_FIELDS = {"market", "title", "make", "model", "trim", "odometer"}
RESULT_FIELDS = [field.name for field in fields(ValuationResult)]


@dataclass(frozen=True, kw_only=True)
class CarValue(ValuationResult):
    """A value with its 90% interval, or the `reason` for none. `parts` add up to it.

    `car` is how it was read, and `ignored` has the fields that could not be used.
    """

    car: ParsedCar | None
    ignored: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Valuation(CarValue):
    """A value with its 90% interval, or the `reason` for none; `nearest` are the listings most like the car."""

    nearest: list[Listing]
    notes: list[str]


@dataclass(frozen=True)
class Valuations:
    values: list[CarValue]
    notes: list[str]


def get_batch_key(car: CarFields) -> Hashable | None:
    """Return a key that `car` shares with the cars that it can be valued with, or None if it must be valued alone."""
    names = frozenset(car.keys() - INDEPENDENT_FIELDS)
    return (car.get("market"), names) if names <= SHARED_FIELDS else None


def value_cars(
    connection: Connection,
    service: ValuationService,
    cars: Sequence[CarFields],
    market: str | None,
    drift: float,
    *,
    match_separately: bool = False,
) -> tuple[ValuationBatch, list[CarValue]]:
    """Return the batch, with notes on the ignored fields, and the value of each of `cars`."""
    terms = LeaseTerms(drift_percent=drift)
    batch = service.value_records(connection, cars, ImportOptions(market), terms, match_separately=match_separately)
    ignored_fields = find_ignored_fields(cars, batch.input)
    ignored_notes = format_ignored_notes(ignored_fields, batch.input)
    car_notes = {line: [*batch.input.car_notes.get(line, ()), *notes] for line, notes in ignored_notes.items()}
    rows = zip(batch.results, batch.input.get_parsed_cars(), ignored_fields, strict=True)
    values = [CarValue(**_get_result_fields(result), car=car, ignored=ignored) for result, car, ignored in rows]
    notes = [*batch.notes, *join_car_notes(ignored_notes)]
    return replace(batch, input=replace(batch.input, car_notes=car_notes), notes=notes), values


def build_valuations(
    connection: Connection, service: ValuationService, cars: Sequence[CarFields], drift: float = 0
) -> list[Valuation]:
    """Value the cars of separate requests, each as if it were alone. Several `cars` must have one `get_batch_key`."""
    batch, values = value_cars(connection, service, cars, cars[0].get("market"), drift, match_separately=True)
    comparable_ids = {listing_id for value in values for listing_id in value.comparable_ids}
    listings = {listing.listing_id: listing for listing in read_listings(connection, list(comparable_ids))}
    notes = list(batch.input.car_notes.values()) if len(cars) > 1 else [batch.notes]
    return [
        Valuation(
            **_get_result_fields(value),
            car=value.car,
            ignored=value.ignored,
            nearest=[listings[listing_id] for listing_id in value.comparable_ids if listing_id in listings],
            notes=car_notes,
        )
        for value, car_notes in zip(values, notes, strict=True)
    ]


def _get_result_fields(result: ValuationResult) -> dict[str, Any]:
    return {name: getattr(result, name) for name in RESULT_FIELDS}
