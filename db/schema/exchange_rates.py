"""The exchange rates that SQL converts prices with."""

from sqlalchemy import Date, Double, Table, Text

from carprice.db.schema.base import SCHEMA, define_column, metadata, repeatable_statements

exchange_rates = Table(
    "exchange_rates",
    metadata,
    define_column("currency", Text, "The currency to convert from.", primary_key=True),
    define_column("to_currency", Text, "The currency to convert to.", primary_key=True),
    define_column("first_day", Date, "The first day on which the rate applies.", nullable=False),
    define_column("last_day", Date, "The last day on which it applies.", primary_key=True),
    define_column("rate", Double, "The units of `to_currency` per unit of `currency`.", nullable=False),
    define_column("rate_date", Date, "The day of the quotation. NULL for a rate that is fixed for the whole period."),
    comment="One row per currency pair in use and period with one rate. Each retrain writes those of its market.",
)

# PL/pgSQL is opaque to the planner. A subquery in the views would raise their estimated cost and prevent parallel
# scans, also where no price needs a conversion.
repeatable_statements.append(f"""
    CREATE OR REPLACE FUNCTION find_exchange_rate(
        from_code text, to_code text, price_day date, OUT rate float8, OUT rate_date date)
    LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE COST 1 AS $$
    BEGIN
        SELECT period.rate, coalesce(period.rate_date, price_day) INTO rate, rate_date FROM (
            SELECT * FROM {SCHEMA}.exchange_rates
            WHERE currency = from_code AND to_currency = to_code AND last_day >= price_day ORDER BY last_day LIMIT 1
        ) AS period WHERE period.first_day <= price_day;
    END $$""")
repeatable_statements.append("""
    CREATE OR REPLACE FUNCTION convert_price(amount numeric, from_code text, to_code text, price_day date)
    RETURNS numeric STABLE PARALLEL SAFE
    RETURN CASE WHEN from_code = to_code THEN amount
                ELSE round(amount::float8 * (find_exchange_rate(from_code, to_code, price_day)).rate)::numeric END""")


def build_price_day_sql(alias: str) -> str:
    """Return the day of the current price of the listing or ad `alias`, which selects its exchange rate."""
    return f"({alias}.seen_at AT TIME ZONE 'UTC')::date"


def build_converted_price_sql(alias: str, to_currency_sql: str) -> str:
    """Return the price of the listing or ad `alias` in `to_currency_sql`, which is NULL if no rate is known."""
    return f"convert_price({alias}.price, {alias}.currency, {to_currency_sql}, {build_price_day_sql(alias)})"
