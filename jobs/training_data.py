"""Reads the price model's input from the database."""

import pandas as pd
from sqlalchemy import Connection

from carprice.db.bulk_copy import read_frame
from carprice.db.schema.ads import LISTING_COLUMNS
from carprice.pricing.input_frame import add_missing_columns

COLUMNS = [name for name in LISTING_COLUMNS if name not in ("url", "latitude", "longitude")]


def read_training_listings(connection: Connection, market: str, *, own_only: bool = False) -> pd.DataFrame:
    """Return a market's listings in the columns that `pricing` takes."""
    query = f"SELECT {', '.join(COLUMNS)} FROM listings WHERE market = :market"
    if own_only:
        query += " AND listing_id IN (SELECT listing_id FROM ad_records WHERE own)"
    listings = read_frame(connection, query, {"market": market})
    # The model treats an excluded listing as it does own stock: it is valued, but never trained on nor a comparable.
    listings["own"] = listings["own"].mask(listings["excluded"].astype(bool), True)
    return add_missing_columns(listings.sort_values("listing_id", ignore_index=True))
