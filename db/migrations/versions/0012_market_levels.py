"""Stores valuations relative to a market level, and adds the cache of the deals."""

from alembic import op

revision = "0012"
down_revision = "0011"

# A view blocks a change to the columns that it reads, and users' own views keep it from being dropped. So each is
# replaced by NULLs of the same types. The upgrade then recreates it, in the same transaction.
DETACH_VIEWS_SQL = """
    DO $$
    DECLARE
        statement text;
    BEGIN
        FOR statement IN
            SELECT 'CREATE OR REPLACE VIEW ' || attrelid::regclass || ' AS SELECT ' || string_agg(
                concat('CAST(NULL AS ', format_type(atttypid, atttypmod), ')',
                       ' COLLATE ' || nullif(attcollation, 0)::regcollation, ' AS ', quote_ident(attname)),
                ', ' ORDER BY attnum)
            FROM pg_attribute
            WHERE attrelid IN (to_regclass('valuations'), to_regclass('ad_valuations'), to_regclass('valuation_parts'))
            GROUP BY attrelid
        LOOP
            EXECUTE statement;
        END LOOP;
    END $$"""
UPGRADE_SQL = """
    ALTER TABLE listing_values
        DROP rated_price,
        DROP discount,
        ALTER value TYPE double precision,
        ALTER low TYPE double precision,
        ALTER high TYPE double precision,
        ALTER recorded_value TYPE double precision,
        ADD level double precision NOT NULL DEFAULT 1,
        ADD is_interim boolean NOT NULL DEFAULT false;
    ALTER TABLE valued_markets
        ADD level double precision NOT NULL DEFAULT 1,
        ADD deals_cached_at timestamptz,
        ADD deals_revision bigint;
    ALTER TABLE hazard_models ADD as_of date;
    CREATE TABLE cached_deals (
        listing_id bigint,
        market text,
        make text,
        model text COLLATE "C",
        "trim" text,
        year smallint,
        odometer_km integer,
        price numeric,
        currency text,
        price_kind text,
        url text,
        active boolean,
        own boolean,
        last_seen timestamptz,
        value numeric,
        low numeric,
        high numeric,
        value_currency text,
        value_kind text,
        reason text,
        deal text,
        discount real,
        comparables integer,
        as_of date,
        model_id integer,
        valued_at timestamptz,
        status text,
        value_note text,
        converted_price numeric,
        exchange_rate double precision,
        rate_date date
    );
    CREATE INDEX cached_deals_discount_idx ON cached_deals (discount)"""


def upgrade() -> None:
    op.execute(DETACH_VIEWS_SQL)
    op.execute(UPGRADE_SQL)
