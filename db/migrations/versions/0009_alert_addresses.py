"""Tracks the delivery of alerts per address."""

from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE alert_addresses (url_hash text PRIMARY KEY, since timestamptz NOT NULL DEFAULT now());
        ALTER TABLE alerted_cars ADD url_hash text""")
