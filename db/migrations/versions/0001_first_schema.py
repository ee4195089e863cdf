"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "ad_matches",
        sa.Column("ad_id", sa.BigInteger(), nullable=False),
        sa.Column("matched_ad_id", sa.BigInteger(), nullable=False),
        sa.Column("odds", sa.REAL()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Integer()),
        schema="carprice",
    )
    op.create_index("ad_matches_ad_id_idx", "ad_matches", ["ad_id"], schema="carprice")
    op.create_table(
        "ad_records",
        sa.Column("ad_id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("ad_key", sa.BigInteger(), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True)),
        sa.Column("first_seen", sa.DateTime(timezone=True)),
        sa.Column("last_seen", sa.DateTime(timezone=True)),
        sa.Column("content_hash", sa.Integer()),
        sa.Column("first_sighted", sa.DateTime(timezone=True)),
        sa.Column("last_sighted", sa.DateTime(timezone=True)),
        sa.Column("first_run_id", sa.Integer()),
        sa.Column("run_id", sa.Integer()),
        sa.Column("crawled", sa.Boolean()),
        sa.Column("listing_id", sa.BigInteger()),
        sa.Column("source", sa.Text()),
        sa.Column("source_id", sa.Text()),
        sa.Column("market", sa.Text()),
        sa.Column("make", sa.Text()),
        sa.Column("model", sa.Text(collation="C")),
        sa.Column("trim", sa.Text()),
        sa.Column("title", sa.Text()),
        sa.Column("year", sa.SmallInteger()),
        sa.Column("registration_month", sa.SmallInteger()),
        sa.Column("odometer_km", sa.Integer()),
        sa.Column("price", sa.Numeric()),
        sa.Column("currency", sa.Text()),
        sa.Column("price_kind", sa.Text()),
        sa.Column("vat_included", sa.Boolean()),
        sa.Column("own", sa.Boolean()),
        sa.Column("fuel", sa.Text()),
        sa.Column("transmission", sa.Text()),
        sa.Column("body", sa.Text()),
        sa.Column("engine_cc", sa.Integer()),
        sa.Column("power_kw", sa.REAL()),
        sa.Column("torque_nm", sa.REAL()),
        sa.Column("torque_rpm", sa.Integer()),
        sa.Column("consumption_l_per_100km", sa.REAL()),
        sa.Column("seats", sa.SmallInteger()),
        sa.Column("owners", sa.SmallInteger()),
        sa.Column("seller_type", sa.Text()),
        sa.Column("region", sa.Text()),
        sa.Column("city", sa.Text()),
        sa.Column("vin", sa.Text(collation="C")),
        sa.Column("url", sa.Text()),
        sa.Column("extras", postgresql.JSONB()),
        sa.Column("dropped_values", postgresql.JSONB()),
        sa.Column("versioned", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("missed", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("retired_at", sa.DateTime(timezone=True)),
        sa.Column("retired_reason", sa.Text()),
        sa.PrimaryKeyConstraint("ad_id", name="ad_records_pkey"),
        schema="carprice",
    )
    op.create_index("ad_records_ad_key_idx", "ad_records", ["ad_key"], schema="carprice")
    op.create_index("ad_records_listing_id_idx", "ad_records", ["listing_id"], schema="carprice")
    op.create_index(
        "ad_records_model_year_odometer_km_idx", "ad_records", ["model", "year", "odometer_km"], schema="carprice"
    )
    op.create_index(
        "ad_records_vin_idx", "ad_records", ["vin"], schema="carprice", postgresql_where=sa.text("vin IS NOT NULL")
    )
    op.create_table(
        "ad_versions",
        sa.Column("ad_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("content_hash", sa.Integer()),
        sa.Column("first_sighted", sa.DateTime(timezone=True)),
        sa.Column("last_sighted", sa.DateTime(timezone=True)),
        sa.Column("first_run_id", sa.Integer()),
        sa.Column("run_id", sa.Integer()),
        sa.Column("crawled", sa.Boolean()),
        sa.Column("first_seen", sa.DateTime(timezone=True)),
        sa.Column("last_seen", sa.DateTime(timezone=True)),
        sa.Column("source_id", sa.Text()),
        sa.Column("market", sa.Text()),
        sa.Column("make", sa.Text()),
        sa.Column("model", sa.Text(collation="C")),
        sa.Column("trim", sa.Text()),
        sa.Column("title", sa.Text()),
        sa.Column("year", sa.SmallInteger()),
        sa.Column("registration_month", sa.SmallInteger()),
        sa.Column("odometer_km", sa.Integer()),
        sa.Column("price", sa.Numeric()),
        sa.Column("currency", sa.Text()),
        sa.Column("price_kind", sa.Text()),
        sa.Column("vat_included", sa.Boolean()),
        sa.Column("own", sa.Boolean()),
        sa.Column("fuel", sa.Text()),
        sa.Column("transmission", sa.Text()),
        sa.Column("body", sa.Text()),
        sa.Column("engine_cc", sa.Integer()),
        sa.Column("power_kw", sa.REAL()),
        sa.Column("torque_nm", sa.REAL()),
        sa.Column("torque_rpm", sa.Integer()),
        sa.Column("consumption_l_per_100km", sa.REAL()),
        sa.Column("seats", sa.SmallInteger()),
        sa.Column("owners", sa.SmallInteger()),
        sa.Column("seller_type", sa.Text()),
        sa.Column("region", sa.Text()),
        sa.Column("city", sa.Text()),
        sa.Column("vin", sa.Text(collation="C")),
        sa.Column("url", sa.Text()),
        sa.Column("extras", postgresql.JSONB()),
        sa.Column("dropped_values", postgresql.JSONB()),
        sa.PrimaryKeyConstraint("ad_id", "position", name="ad_versions_pkey"),
        schema="carprice",
    )
    op.create_table(
        "alert_filters",
        sa.Column("conditions", sa.Text(), nullable=False),
        sa.Column("since", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("conditions", name="alert_filters_pkey"),
        schema="carprice",
    )
    op.create_table(
        "alerted_cars",
        sa.Column("listing_id", sa.BigInteger(), nullable=False),
        sa.Column("news", sa.Text(), nullable=False),
        sa.Column("price", sa.Numeric(), nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        schema="carprice",
    )
    op.create_index("alerted_cars_listing_id_idx", "alerted_cars", ["listing_id"], schema="carprice")
    op.create_table(
        "former_listings",
        sa.Column("old_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("old_id", name="former_listings_pkey"),
        schema="carprice",
    )
    op.create_table(
        "import_sightings",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("sources", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        schema="carprice",
    )
    op.create_index("import_sightings_run_id_idx", "import_sightings", ["run_id"], schema="carprice")
    op.create_table(
        "imports",
        sa.Column("run_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("file_name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("options", postgresql.JSONB(), nullable=False),
        sa.Column("arrived", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("run_id", name="imports_pkey"),
        schema="carprice",
    )
    op.create_index("imports_digest_idx", "imports", ["digest"], schema="carprice")
    op.create_table(
        "kept_inputs",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("part", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("digest", "part", name="kept_inputs_pkey"),
        schema="carprice",
    )
    op.create_table(
        "listing_values",
        sa.Column("listing_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("market", sa.Text(), nullable=False),
        sa.Column("value", sa.Numeric()),
        sa.Column("low", sa.Numeric()),
        sa.Column("high", sa.Numeric()),
        sa.Column("value_kind", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("rated_price", sa.Numeric()),
        sa.Column("deal", sa.Text()),
        sa.Column("deal_bounds", postgresql.ARRAY(sa.Double())),
        sa.Column("discount", sa.REAL()),
        sa.Column("comparables", sa.Integer()),
        sa.Column("comparable_ids", postgresql.ARRAY(sa.BigInteger())),
        sa.Column("parts", postgresql.ARRAY(sa.BigInteger())),
        sa.Column("recorded_value", sa.Numeric()),
        sa.PrimaryKeyConstraint("listing_id", "market", name="listing_values_pkey"),
        schema="carprice",
    )
    op.create_index("listing_values_market_discount_idx", "listing_values", ["market", "discount"], schema="carprice")
    op.create_table(
        "market_revisions",
        sa.Column("market", sa.Text(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("changed_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("market", name="market_revisions_pkey"),
        schema="carprice",
    )
    op.create_table(
        "merged_listings",
        sa.Column("listing_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("market", sa.Text()),
        sa.Column("make", sa.Text()),
        sa.Column("model", sa.Text(collation="C")),
        sa.Column("trim", sa.Text()),
        sa.Column("title", sa.Text()),
        sa.Column("year", sa.SmallInteger()),
        sa.Column("registration_month", sa.SmallInteger()),
        sa.Column("odometer_km", sa.Integer()),
        sa.Column("price", sa.Numeric()),
        sa.Column("currency", sa.Text()),
        sa.Column("price_kind", sa.Text()),
        sa.Column("vat_included", sa.Boolean()),
        sa.Column("own", sa.Boolean()),
        sa.Column("fuel", sa.Text()),
        sa.Column("transmission", sa.Text()),
        sa.Column("body", sa.Text()),
        sa.Column("engine_cc", sa.Integer()),
        sa.Column("power_kw", sa.REAL()),
        sa.Column("torque_nm", sa.REAL()),
        sa.Column("torque_rpm", sa.Integer()),
        sa.Column("consumption_l_per_100km", sa.REAL()),
        sa.Column("seats", sa.SmallInteger()),
        sa.Column("owners", sa.SmallInteger()),
        sa.Column("seller_type", sa.Text()),
        sa.Column("region", sa.Text()),
        sa.Column("city", sa.Text()),
        sa.Column("vin", sa.Text(collation="C")),
        sa.Column("url", sa.Text()),
        sa.Column("extras", postgresql.JSONB()),
        sa.Column("source", sa.Text()),
        sa.Column("seen_at", sa.DateTime(timezone=True)),
        sa.Column("first_seen", sa.DateTime(timezone=True)),
        sa.Column("last_seen", sa.DateTime(timezone=True)),
        sa.Column("active", sa.Boolean()),
        sa.Column("ad_count", sa.Integer()),
        sa.PrimaryKeyConstraint("listing_id", name="merged_listings_pkey"),
        schema="carprice",
    )
    op.create_index("merged_listings_model_year_idx", "merged_listings", ["model", "year"], schema="carprice")
    op.create_index(
        "merged_listings_vin_idx",
        "merged_listings",
        ["vin"],
        schema="carprice",
        postgresql_where=sa.text("vin IS NOT NULL"),
    )
    op.create_table(
        "models",
        sa.Column("model_id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("market", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("trained_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("as_of", sa.Date(), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("trained_on", sa.Integer(), nullable=False),
        sa.Column("error", sa.Double()),
        sa.Column("coverage", sa.Double()),
        sa.Column("scores", postgresql.JSONB(), nullable=False),
        sa.Column("parts", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("price_levels", postgresql.JSONB(), nullable=False),
        sa.PrimaryKeyConstraint("model_id", name="models_pkey"),
        schema="carprice",
    )
    op.create_index(
        "models_market_idx", "models", ["market"], unique=True, schema="carprice", postgresql_where="status = 'current'"
    )
    op.create_table(
        "price_changes",
        sa.Column("ad_id", sa.BigInteger()),
        sa.Column("observed_at", sa.DateTime(timezone=True)),
        sa.Column("price", sa.Numeric()),
        sa.Column("currency", sa.Text()),
        sa.Column("odometer_km", sa.Integer()),
        sa.Column("run_id", sa.Integer()),
        schema="carprice",
    )
    op.create_index("price_changes_ad_id_idx", "price_changes", ["ad_id"], schema="carprice")
    op.create_table(
        "rejected_records",
        sa.Column("source", sa.Text()),
        sa.Column("line", sa.BigInteger()),
        sa.Column("reason", sa.Text()),
        sa.Column("record", postgresql.JSONB()),
        sa.Column("run_id", sa.Integer()),
        schema="carprice",
    )
    op.create_index("rejected_records_run_id_idx", "rejected_records", ["run_id"], schema="carprice")
    op.create_table(
        "runs",
        sa.Column("run_id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text()),
        sa.Column("started_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("status", sa.Text(), server_default="running", nullable=False),
        sa.Column("message", sa.Text()),
        sa.Column("details", postgresql.JSONB(none_as_null=True)),
        sa.PrimaryKeyConstraint("run_id", name="runs_pkey"),
        schema="carprice",
    )
    op.create_index("runs_kind_subject_started_at_idx", "runs", ["kind", "subject", "started_at"], schema="carprice")
    op.create_table(
        "snapshots",
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("cut_off", sa.Boolean(), nullable=False),
        sa.Column("accepted", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("held", sa.Integer(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("source", "run_id", name="snapshots_pkey"),
        schema="carprice",
    )
    op.create_table(
        "valuation_history",
        sa.Column("listing_id", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.Numeric(), nullable=False),
        sa.Column("low", sa.Numeric(), nullable=False),
        sa.Column("high", sa.Numeric(), nullable=False),
        sa.Column("as_of", sa.Date(), nullable=False),
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("valued_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        schema="carprice",
    )
    op.create_index("valuation_history_listing_id_idx", "valuation_history", ["listing_id"], schema="carprice")
    op.create_table(
        "valued_markets",
        sa.Column("market", sa.Text(), nullable=False),
        sa.Column("revision", sa.BigInteger()),
        sa.Column("model_id", sa.Integer()),
        sa.Column("valued_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("listings", sa.Integer(), nullable=False),
        sa.Column("note", sa.Text()),
        sa.PrimaryKeyConstraint("market", name="valued_markets_pkey"),
        schema="carprice",
    )
    op.create_table(
        "watched_files",
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("modified_ns", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("path", name="watched_files_pkey"),
        schema="carprice",
    )
    op.create_table(
        "model_files",
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("piece", sa.Integer(), nullable=False),
        sa.Column("bytes", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["model_id"], ["carprice.models.model_id"], name="model_files_model_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("model_id", "piece", name="model_files_pkey"),
        schema="carprice",
    )
    op.create_table(
        "search_ads",
        sa.Column("search_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("ad_id", sa.BigInteger()),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("fingerprint", sa.BigInteger()),
        sa.Column("filled", sa.SmallInteger(), nullable=False),
        sa.Column("price", sa.Double()),
        sa.ForeignKeyConstraint(
            ["ad_id"], ["carprice.ad_records.ad_id"], name="search_ads_ad_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("search_id", "key", name="search_ads_pkey"),
        schema="carprice",
    )
    op.create_index("search_ads_ad_id_idx", "search_ads", ["ad_id"], schema="carprice")
    op.create_table(
        "searches",
        sa.Column("search_id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("name", sa.Text()),
        sa.Column("crawled_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("run_id", sa.Integer()),
        sa.Column("completed_at", sa.DateTime(timezone=True)),
        sa.Column("ad_count", sa.Integer()),
        sa.Column("fill_rates", postgresql.JSONB(none_as_null=True)),
        sa.Column("held_run_id", sa.Integer()),
        sa.ForeignKeyConstraint(["held_run_id"], ["carprice.runs.run_id"], name="searches_held_run_id_fkey"),
        sa.ForeignKeyConstraint(["run_id"], ["carprice.runs.run_id"], name="searches_run_id_fkey"),
        sa.PrimaryKeyConstraint("search_id", name="searches_pkey"),
        schema="carprice",
    )
