from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from carprice.db.engine import create_database_engine, open_database
from carprice.db.schema.declared import metadata

PUBLIC_COLUMNS = {
    "listings": "listing_id market make model trim title year odometer_km price currency price_kind vat_included own "
    "fuel transmission body engine_cc power_kw torque_nm torque_rpm consumption_l_per_100km seats owners seller_type "
    "region city vin url first_seen last_seen active ad_count extras",
    "ads": "ad_id listing_id source source_id url price currency price_kind first_seen last_seen active "
    "inactive_reason",
    "price_history": "ad_id listing_id observed_at price currency odometer_km",
    "valuations": "listing_id market make model trim year odometer_km price currency price_kind url active value low "
    "high value_currency reason deal comparables as_of model_id valued_at",
    "ad_valuations": "source source_id listing_id price value low high deal days_on_market",
    "valuation_history": "listing_id value low high as_of model_id valued_at",
    "valuation_comparables": "listing_id comparable_id rank",
    "valuation_parts": "listing_id part amount",
    "price_index": "market month level",
    "listing_aliases": "old_id listing_id",
    "rejects": "source line reason record",
}
COUNT_EXTERNAL_OBJECTS_SQL = """
    SELECT (SELECT count(*) FROM pg_class WHERE relnamespace::regnamespace::text NOT IN ('carprice', 'pg_toast')),
           (SELECT count(*) FROM pg_proc WHERE pronamespace::regnamespace::text <> 'carprice'),
           (SELECT count(*) FROM pg_extension), (SELECT count(*) FROM pg_roles),
           (SELECT count(*) FROM pg_db_role_setting), (SELECT count(*) FROM public.listings)
"""


def test_relations_have_their_public_columns(query):
    for relation, columns in PUBLIC_COLUMNS.items():
        assert query(f"SELECT {', '.join(columns.split())} FROM carprice.{relation}") == []


def test_every_relation_and_column_has_a_comment(query):
    assert not query("""
        SELECT relname, attname FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        WHERE relnamespace = 'carprice'::regnamespace AND relkind IN ('r', 'v') AND attnum > 0 AND NOT attisdropped
          AND (col_description(c.oid, attnum) IS NULL OR obj_description(c.oid, 'pg_class') IS NULL)
    """)


def test_migrations_produce_the_declared_schema(settings):
    engine = create_database_engine(settings.database_url)
    with engine.connect() as connection:
        # With carprice on the search path, Alembic would treat it as the unnamed default schema.
        connection.exec_driver_sql("SET search_path = public")
        connection.dialect.default_schema_name = "public"
        options = {"include_schemas": True, "version_table_schema": "carprice", "compare_server_default": True}
        assert compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []


def test_creating_the_schema_changes_nothing_outside_it(settings_factory):
    settings = settings_factory(schema=False)
    with create_database_engine(settings.database_url).connect() as connection:
        connection.exec_driver_sql("CREATE TABLE public.listings AS SELECT 1 AS user_data")
        connection.exec_driver_sql("CREATE TABLE public.alembic_version AS SELECT 'user_data' AS version_num")
        expected_counts = connection.exec_driver_sql(COUNT_EXTERNAL_OBJECTS_SQL).one()
        connection.commit()

        open_database(settings)

        assert connection.exec_driver_sql(COUNT_EXTERNAL_OBJECTS_SQL).one() == expected_counts
        assert connection.exec_driver_sql("SELECT count(listing_id) FROM listings").scalar() == 0
