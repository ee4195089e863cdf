"""Writes comparable listings beside the cars that they were found for."""

from collections.abc import Sequence

from carprice.core.amounts import format_distance, format_money
from carprice.reports.table_writers import Format, Rows, deduplicate_names, write_rows
from carprice.services.queries.listings import Listing
from carprice.services.valuation_input import ParsedCar

COMPARABLE_COLUMNS = ("Car", "Odometer", "Location", "Last seen", "Price")
CSV_FIELDS = ("listing_id", "year", "trim", "odometer_km", "price", "last_seen", "url")


def format_car_name(car: ParsedCar | Listing) -> str:
    return " ".join(str(part) for part in (car.year, car.make, car.model, car.trim) if part) or "Unnamed car"


def format_comparable(listing: Listing) -> list[str]:
    """Return the cells of COMPARABLE_COLUMNS."""
    return [
        format_car_name(listing),
        "" if listing.odometer_km is None else format_distance(listing.odometer_km, listing.market),
        listing.city or listing.region or "",
        str(listing.last_seen),
        format_money(listing.price, listing.currency),
    ]


def write_with_comparables(
    names: Sequence[str], rows: Rows, comparables: Sequence[list[Listing]], output_format: Format
) -> None:
    """Write the valuation `rows` and each car's `comparables`. CSV and JSON keep one row per car."""
    if output_format is Format.table:
        write_rows(names, rows)
        _write_comparable_table(comparables)
        return
    if output_format is Format.json:
        added_names = ["nearest"]
        added_rows: Rows = ([list(map(vars, listings))] for listings in comparables)
    else:
        count = max(map(len, comparables))
        added_names = [f"comparable_{rank}_{name}" for rank in range(1, count + 1) for name in CSV_FIELDS]
        added_rows = (
            [getattr(listing, name, None) for listing in [*listings, *[None] * count][:count] for name in CSV_FIELDS]
            for listings in comparables
        )
    joined_rows = ([*row, *added] for row, added in zip(rows, added_rows, strict=True))
    write_rows([*deduplicate_names(names, added_names), *added_names], joined_rows, output_format)


def _write_comparable_table(comparables: Sequence[list[Listing]]) -> None:
    rows = [
        [row_number, listing.listing_id, *format_comparable(listing)]
        for row_number, listings in enumerate(comparables, start=1)
        for listing in listings
    ]
    print("\nComparables" if rows else "\nThere are no comparables.")
    if rows:
        write_rows(["Row", "Listing", *COMPARABLE_COLUMNS], rows)
