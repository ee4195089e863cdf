"""Ads, the listings that group them, and their prices.

A new ad writes one wide row in `ad_records` and nothing else. Only an ad that has changed has rows in `ad_versions`
and `price_changes`, and only a listing with several ads has one in `merged_listings`. An import that
observes an ad again unchanged writes only its dates, to `sighting_blocks`. The views hide these differences.
"""

from collections.abc import Iterable

from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    Identity,
    Index,
    Integer,
    Numeric,
    SmallInteger,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from carprice.db.schema.base import (
    TIMESTAMPTZ,
    ColumnGroup,
    define_column,
    define_columns,
    define_view,
    get_comments,
    metadata,
    repeatable_statements,
    select_columns,
)

INDEXED_TEXT = Text(collation="C")  # compared as bytes, which is several times faster to index

CAR_COLUMNS: ColumnGroup = {
    "market": (Text, "The country where the car is offered, as an ISO code."),
    "make": (Text, "The make, in its canonical spelling."),
    "model": (INDEXED_TEXT, "The model, in its canonical spelling."),
    "trim": (Text, "The version or equipment line."),
    "title": (Text, "The ad's headline, without contact details."),
    "year": (SmallInteger, "The model year, or the year of first registration."),
    "registration_month": (SmallInteger, "The month of first registration, 1 to 12."),
    "odometer_km": (Integer, "The distance driven, in kilometers."),
    "price": (Numeric, "In whole units of `currency`. NULL: on request, a monthly rate or a placeholder."),
    "currency": (Text, "The price's currency, as an ISO code."),
    "price_kind": (Text, "asking, sold or auction."),
    "vat_included": (Boolean, "False where the price is stated without VAT."),
    "own": (Boolean, "Your own stock, imported with --own: valued, but never trained on."),
    "fuel": (Text, "petrol, diesel, electric, hybrid, plugin_hybrid, cng, lpg or other."),
    "transmission": (Text, "manual or automatic."),
    "body": (Text, "The body style."),
    "engine_cc": (Integer, "The engine displacement, in cubic centimeters."),
    "power_kw": (REAL, "Power, in kilowatts."),
    "torque_nm": (REAL, "Torque, in newton meters."),
    "torque_rpm": (Integer, "The engine speed of that torque; for a range, its midpoint."),
    "consumption_l_per_100km": (REAL, "Fuel consumption, in liters per 100 km."),
    "seats": (SmallInteger, "The number of seats."),
    "owners": (SmallInteger, "The number of owners that the car has had."),
    "seller_type": (Text, "private or dealer."),
    "region": (Text, "The state, canton or other region of the car."),
    "city": (Text, "The town of the car."),
    "vin": (INDEXED_TEXT, "The vehicle identification number, in upper case."),
    "url": (Text, "The ad's URL."),
    "extras": (JSONB, "The source's other fields, under the source's own names."),
}
CONDITION_COLUMNS: ColumnGroup = {
    "condition": (Text, "new, used or damaged. Damaged includes salvage titles, cars for parts and engine failure."),
    "drivetrain": (Text, "fwd, rwd or awd, which includes 4x4."),
    "equipment": (ARRAY(Text), "The equipment that the ad names, as normalized terms such as navigation or sunroof."),
}
COORDINATE_COLUMNS: ColumnGroup = {
    "latitude": (REAL, "Degrees north, from the ad or its town (GeoNames). Only a dealer's is finer than a town."),
    "longitude": (REAL, "Degrees east, from the same source as `latitude`."),
}
EXCLUSION_COLUMNS: ColumnGroup = {
    "excluded": (Boolean, "Whether `carprice correct exclude` keeps it out of training, comparables and deals.")
}
SOURCE_VALUE_COLUMNS: ColumnGroup = {
    "source_values": (JSONB, "The source's own values of the columns that a correction has overwritten.")
}
STATUS_COLUMNS: ColumnGroup = {
    "status": (Text, "sold, removed or reserved, if the source's latest row or page says so.")
}
ENDED_STATUSES = ("sold", "removed")
DROPPED_VALUE_COLUMNS: ColumnGroup = {
    "dropped_values": (JSONB, "The reason for each implausible value that was replaced with NULL.")
}
SEEN_COLUMNS: ColumnGroup = {
    "seen_at": (TIMESTAMPTZ, "When the current price was last seen."),
    "first_seen": (TIMESTAMPTZ, "Since when the car is known to have been on offer."),
    "last_seen": (TIMESTAMPTZ, "When it was last known to be on offer, or first reported as sold or removed."),
}
OBSERVATION_COLUMNS: ColumnGroup = {
    "content_hash": (Integer, "A hash of the latest content, which detects an unchanged ad."),
    "first_sighted": (TIMESTAMPTZ, "The timestamp of the first observation: a row or a page."),
    "last_sighted": (TIMESTAMPTZ, "The timestamp of the last observation."),
    "first_run_id": (Integer, "The first run that observed it."),
    "run_id": (Integer, "The last run that observed it on the day of `last_seen`."),
    "crawled": (Boolean, "Whether the last observation was from a crawl rather than an import."),
}
AD_ID_COLUMNS: ColumnGroup = {
    "ad_id": (BigInteger, "The ad's ID."),
    "listing_id": (BigInteger, "The listing's ID, which is the `ad_id` of its oldest ad."),
    "source": (Text, "The site, dealer or file that the ad is from."),
    "source_id": (Text, "The source's own ID or stock number for the ad."),
}
LISTING_COLUMNS: ColumnGroup = {
    "listing_id": AD_ID_COLUMNS["listing_id"],
    **CAR_COLUMNS,
    "source": (Text, "The source of the ad that gives the price: the newest active one, the lowest on a tie."),
    **SEEN_COLUMNS,
    "active": (
        Boolean,
        "Whether any of its ads is active, unless that ad's source has since marked the car as sold or removed.",
    ),
    "ad_count": (Integer, "The number of ads for this car, active or not."),
    "status": (Text, "reserved if any active ad is; with no active ad, sold or removed if a source says so."),
    **CONDITION_COLUMNS,
    **COORDINATE_COLUMNS,
    **EXCLUSION_COLUMNS,
}
PRICE_COLUMNS: ColumnGroup = {
    "observed_at": (TIMESTAMPTZ, "When the ad was first seen at this price."),
    "price": (Numeric, "In whole units of `currency`."),
    "currency": CAR_COLUMNS["currency"],
    "odometer_km": (Integer, "The distance driven at that time, in kilometers."),
    "run_id": (Integer, "The run that observed this price. It orders two prices with the same `observed_at`."),
}


ad_records = Table(
    "ad_records",
    metadata,
    define_column("ad_id", *AD_ID_COLUMNS["ad_id"], Identity(), primary_key=True),
    define_column(
        "ad_key",
        BigInteger,
        "A hash of the source and the ad's identifier; not unique. 0: to be recomputed.",
        nullable=False,
    ),
    *define_columns(
        SEEN_COLUMNS,
        OBSERVATION_COLUMNS,
        select_columns(AD_ID_COLUMNS, "listing_id", "source", "source_id"),
        CAR_COLUMNS,
        DROPPED_VALUE_COLUMNS,
        STATUS_COLUMNS,
        CONDITION_COLUMNS,
        COORDINATE_COLUMNS,
    ),
    define_column(
        "versioned", Boolean, "Whether it has rows in `ad_versions`.", nullable=False, server_default="false"
    ),
    define_column("missed", Boolean, "Whether a later snapshot lacks it.", nullable=False, server_default="false"),
    define_column(
        "has_legacy_key",
        Boolean,
        "Whether `ad_key` is from schema 0001 and no row has confirmed it since.",
        nullable=False,
        server_default="false",
    ),
    define_column("retired_at", TIMESTAMPTZ, "When crawls found it missing."),
    define_column("retired_reason", Text, "Why crawls retired it."),
    define_column("excluded", *EXCLUSION_COLUMNS["excluded"], nullable=False, server_default="false"),
    *define_columns(SOURCE_VALUE_COLUMNS),
    Index(None, "ad_key"),
    Index(None, "listing_id"),
    Index(None, "source", postgresql_where=text("has_legacy_key")),
    Index(None, "market", postgresql_where=text("own")),
    Index(None, "model", "year", "odometer_km"),
    Index(None, "vin", postgresql_where=text("vin IS NOT NULL")),
    comment="The current state of each ad, apart from its dates in `sighting_blocks`. Query it as `ads`.",
)

# Free space on each page allows HOT updates of a night's changed ads, which write no index entries.
repeatable_statements.append("ALTER TABLE ad_records SET (fillfactor = 85)")

SIGHTING_BLOCK_SIZE = 64  # a row of this many slots stays below the size at which PostgreSQL compresses it
SIGHTING_COLUMNS = ("last_sighted", "last_seen", "run_id")

sighting_blocks = Table(
    "sighting_blocks",
    metadata,
    define_column(
        "block_id",
        BigInteger,
        f"`ad_id / {SIGHTING_BLOCK_SIZE}`. The remainder selects the ad's slot in each array.",
        primary_key=True,
        autoincrement=False,
    ),
    define_column("last_sighted", ARRAY(TIMESTAMPTZ), "The ads' `last_sighted`.", nullable=False),
    define_column("last_seen", ARRAY(TIMESTAMPTZ), "The ads' `last_seen`.", nullable=False),
    define_column("run_id", ARRAY(Integer), "The ads' `run_id`. 0: the slot is empty.", nullable=False),
    comment="The dates of the ads that an import observed again unchanged, which override those in `ad_records`.",
)

# The planner needs only the arrays' width, so a minimal sample keeps ANALYZE quick.
repeatable_statements.extend(
    f"ALTER TABLE sighting_blocks ALTER {name} SET STATISTICS 1" for name in ("block_id", *SIGHTING_COLUMNS)
)

ad_versions = Table(
    "ad_versions",
    metadata,
    *define_columns(select_columns(AD_ID_COLUMNS, "ad_id"), primary_key="ad_id"),
    define_column(
        "position", Integer, "The order of the ad's versions, oldest first.", primary_key=True, autoincrement=False
    ),
    *define_columns(
        OBSERVATION_COLUMNS,
        select_columns(SEEN_COLUMNS, "first_seen", "last_seen"),
        select_columns(AD_ID_COLUMNS, "source_id"),
        CAR_COLUMNS,
        DROPPED_VALUE_COLUMNS,
        STATUS_COLUMNS,
        CONDITION_COLUMNS,
        COORDINATE_COLUMNS,
    ),
    comment="Each version of an ad's content, for the ads that have more than one.",
)

price_changes = Table(
    "price_changes",
    metadata,
    *define_columns(select_columns(AD_ID_COLUMNS, "ad_id"), PRICE_COLUMNS, SOURCE_VALUE_COLUMNS),
    Index(None, "ad_id"),
    comment="The prices of the ads that have versions. Query it as `price_history`.",
)

merged_listings = Table(
    "merged_listings",
    metadata,
    *define_columns(LISTING_COLUMNS, primary_key="listing_id"),
    Index(None, "model", "year"),
    Index(None, "vin", postgresql_where=text("vin IS NOT NULL")),
    comment="The listings that have several ads. Query it as `listings`.",
)

# An import moves the dates of nearly every merged listing, as HOT updates.
repeatable_statements.append("ALTER TABLE merged_listings SET (fillfactor = 49)")

ad_matches = Table(
    "ad_matches",
    metadata,
    define_column("ad_id", BigInteger, "The newer ad.", nullable=False),
    define_column("matched_ad_id", BigInteger, "The older ad of the same car.", nullable=False),
    define_column("odds", REAL, "The match odds. NULL for a match by VIN, by identical rows or by a correction."),
    define_column("reason", Text, "What the two ads share, and where they differ.", nullable=False),
    define_column("run_id", Integer, "The import or crawl that matched them. NULL: an undo or a correction did."),
    Index(None, "ad_id"),
    comment="Why two ads were matched as one car. A listing of n ads has n - 1 rows here.",
)

former_listings = Table(
    "former_listings",
    metadata,
    define_column("old_id", BigInteger, "A listing_id that was once in use.", primary_key=True, autoincrement=False),
    comment="Listing IDs that a merge retired. Query it as `listing_aliases`.",
)

market_revisions = Table(
    "market_revisions",
    metadata,
    define_column("market", *CAR_COLUMNS["market"], primary_key=True),
    define_column(
        "revision", BigInteger, "Incremented whenever a listing is added, changed or removed.", nullable=False
    ),
    define_column("changed_at", TIMESTAMPTZ, "When it was last incremented.", nullable=False),
    comment="Determines whether a market needs a retrain. An ad that is observed again unchanged is not a change.",
)

# The haversine formula, on a sphere with the Earth's mean diameter.
repeatable_statements.append("""
    CREATE OR REPLACE FUNCTION distance_km(latitude_1 float8, longitude_1 float8, latitude_2 float8, longitude_2 float8)
    RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN 12742 * asin(least(1, sqrt(sind((latitude_2 - latitude_1) / 2) ^ 2
        + cosd(latitude_1) * cosd(latitude_2) * sind((longitude_2 - longitude_1) / 2) ^ 2)))""")

INACTIVE_REASON_SQL = f"""CASE WHEN price_kind IN ('sold', 'auction') THEN 'sold'
    WHEN status IN {ENDED_STATUSES} THEN status
    WHEN missed THEN 'missing from a snapshot' WHEN retired_at >= last_seen THEN retired_reason END"""
# The same as `INACTIVE_REASON_SQL IS NULL`, which the planner would take to hold for one ad in 200.
IS_ACTIVE_SQL = f"""((price_kind IN ('sold', 'auction') OR status IN {ENDED_STATUSES} OR missed
    OR retired_at >= last_seen AND retired_reason IS NOT NULL) IS NOT TRUE)"""

SIGHTING_JOIN_SQL = f"""LEFT JOIN sighting_blocks AS block (block_id, last_sighted_slots, last_seen_slots, run_id_slots)
    ON block_id = ad_id / {SIGHTING_BLOCK_SIZE}"""
SLOT_SQL = f"[CAST(ad_id % {SIGHTING_BLOCK_SIZE} AS integer) + 1]"
SIGHTED_VALUES_SQL = {
    "seen_at": f"greatest(seen_at, last_sighted_slots{SLOT_SQL})",
    "last_sighted": f"greatest(last_sighted, last_sighted_slots{SLOT_SQL})",
    "last_seen": f"greatest(last_seen, last_seen_slots{SLOT_SQL})",
    "run_id": f"greatest(run_id, run_id_slots{SLOT_SQL})",
}


def _build_sighted_columns_sql(names: Iterable[str]) -> str:
    """Return a select list of `names` for a query with SIGHTING_JOIN_SQL, which is planned away if no date is read."""
    return ", ".join(f"{SIGHTED_VALUES_SQL.get(name, name)} AS {name}" for name in names)


define_view(
    "ad_states",
    "The rows of `ad_records`, with their dates from `sighting_blocks`.",
    {
        "has_sighting": "Whether `sighting_blocks` has its dates.",
        **{column.name: str(column.comment) for column in ad_records.columns},
    },
    f"""SELECT coalesce(run_id_slots{SLOT_SQL} > 0, false) AS has_sighting,
        {_build_sighted_columns_sql(ad_records.columns.keys())}
    FROM ad_records {SIGHTING_JOIN_SQL}""",
)

# A retired ad has no sighting, so INACTIVE_REASON_SQL can read `last_seen` from `ad_records`.
define_view(
    "ads",
    "One row per advertisement of one source.",
    {
        **get_comments(AD_ID_COLUMNS, CAR_COLUMNS, DROPPED_VALUE_COLUMNS, SEEN_COLUMNS),
        "run_id": "The import or crawl that first observed the ad.",
        "active": "Whether the car is still offered in this ad.",
        "inactive_reason": "Why it is inactive: sold, removed, missing from a snapshot, or the reason from a crawl.",
        **get_comments(STATUS_COLUMNS, CONDITION_COLUMNS, COORDINATE_COLUMNS, EXCLUSION_COLUMNS),
    },
    f"""SELECT {_build_sighted_columns_sql([*AD_ID_COLUMNS, *CAR_COLUMNS, *DROPPED_VALUE_COLUMNS, *SEEN_COLUMNS])},
        first_run_id AS run_id,
        {IS_ACTIVE_SQL} AS active, {INACTIVE_REASON_SQL} AS inactive_reason, status,
        {", ".join(CONDITION_COLUMNS)}, latitude, longitude, excluded
    FROM ad_records {SIGHTING_JOIN_SQL}""",
)

# The join and the filter are outside the UNION, because PostgreSQL uses a branch's indexes only if it has neither.
define_view(
    "listings",
    "One row per car, however often it is advertised.",
    get_comments(LISTING_COLUMNS),
    f"""SELECT {_build_sighted_columns_sql(LISTING_COLUMNS)}
    FROM (
        SELECT ad_id AS listing_id, {", ".join([*CAR_COLUMNS, "source", *SEEN_COLUMNS])},
            {IS_ACTIVE_SQL} AS active, 1 AS ad_count, status, {", ".join(CONDITION_COLUMNS)},
            latitude, longitude, excluded, listing_id AS part_of, ad_id
        FROM ad_records
        UNION ALL
        SELECT {", ".join(LISTING_COLUMNS)}, NULL::bigint, NULL::bigint FROM merged_listings
    ) AS cars {SIGHTING_JOIN_SQL}
    WHERE NOT EXISTS (SELECT FROM merged_listings WHERE merged_listings.listing_id = cars.part_of)""",
)

define_view(
    "price_history",
    "One row per price that an ad has had.",
    get_comments(select_columns(AD_ID_COLUMNS, "ad_id", "listing_id"), PRICE_COLUMNS),
    """SELECT ad.ad_id, ad.listing_id,
        coalesce(change.observed_at, ad.first_sighted) AS observed_at,
        CASE WHEN change.ad_id IS NULL THEN ad.price ELSE change.price END AS price,
        CASE WHEN change.ad_id IS NULL THEN ad.currency ELSE change.currency END AS currency,
        CASE WHEN change.ad_id IS NULL THEN ad.odometer_km ELSE change.odometer_km END AS odometer_km,
        coalesce(change.run_id, ad.first_run_id) AS run_id
    FROM ad_records AS ad LEFT JOIN price_changes AS change USING (ad_id)
    WHERE CASE WHEN change.ad_id IS NULL THEN ad.price ELSE change.price END IS NOT NULL""",
)

define_view(
    "listing_aliases",
    "One row per listing ID that a merge retired.",
    {"old_id": "The retired ID.", "listing_id": "The listing that the car has now."},
    "SELECT old_id, listing_id FROM former_listings JOIN ad_records ON ad_id = old_id WHERE listing_id <> old_id",
)
