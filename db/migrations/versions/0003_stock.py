"""Adds the survival models, market supply, and the advice on own stock."""

from alembic import op

revision = "0003"
down_revision = "0002"

CREATE_TABLES_SQL = """
    CREATE TABLE hazard_models (
        market text PRIMARY KEY,
        trained_at timestamptz NOT NULL DEFAULT now(),
        ended_count integer,
        reason text,
        booster text,
        coefficients double precision[],
        group_rates jsonb
    );
    CREATE TABLE market_supply (
        market text,
        make text,
        model text COLLATE "C",
        active_count integer NOT NULL,
        ended_count integer NOT NULL,
        market_days_supply double precision,
        median_days_on_market double precision,
        reason text,
        PRIMARY KEY (market, make, model)
    );
    CREATE TABLE stock_advice (
        ad_id bigint PRIMARY KEY,
        market text NOT NULL,
        cost numeric,
        reconditioning numeric,
        price_rank integer,
        competitor_count integer,
        expected_days_to_sell integer,
        advised_price numeric,
        advised_value numeric,
        candidate_prices bigint[],
        candidate_days bigint[],
        reason text
    );
    CREATE INDEX ad_records_market_idx ON ad_records (market) WHERE own"""


def upgrade() -> None:
    op.execute(CREATE_TABLES_SQL)
