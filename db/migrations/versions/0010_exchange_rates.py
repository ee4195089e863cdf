"""Adds exchange rates, and the currency of each row of the valuation history."""

from alembic import op

revision = "0010"
down_revision = "0009"

UPGRADE_SQL = """
    CREATE TABLE exchange_rates (
        currency text,
        to_currency text,
        first_day date NOT NULL,
        last_day date,
        rate double precision NOT NULL,
        rate_date date,
        PRIMARY KEY (currency, to_currency, last_day)
    );
    ALTER TABLE valued_markets ADD rates_digest text;
    ALTER TABLE valuation_history ADD value_currency text;
    UPDATE valuation_history SET value_currency = models.currency
    FROM models WHERE models.model_id = valuation_history.model_id"""
# No digest equals this one, so the next nightly run retrains these markets and writes their rates.
MARK_OUTDATED_SQL = """
    UPDATE valued_markets SET rates_digest = 'outdated'
    WHERE (SELECT min(currency) <> max(currency) FROM ad_records WHERE price IS NOT NULL)"""


def upgrade() -> None:
    op.execute(UPGRADE_SQL)
    op.execute(MARK_OUTDATED_SQL)
