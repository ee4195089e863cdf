"""Recognizes the columns of `listings` and `ads`, as an export or a query returns them."""

from carprice.ingest.records import Records

# Both relations have had these columns since the first release. No other source has them all.
SIGNATURE_COLUMNS = frozenset(
    ["listing_id", "market", "odometer_km", "price", "price_kind", "vat_included", "own", "extras", "seen_at", "active"]
)


def is_listing_export(records: Records) -> bool:
    return SIGNATURE_COLUMNS.issubset(records.cells.column_names)
