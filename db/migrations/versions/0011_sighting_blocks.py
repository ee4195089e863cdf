"""Adds the table for the dates of ads that an import observed again unchanged."""

from alembic import op

revision = "0011"
down_revision = "0010"

UPGRADE_SQL = """
    CREATE TABLE sighting_blocks (
        block_id bigint PRIMARY KEY,
        last_sighted timestamptz[] NOT NULL,
        last_seen timestamptz[] NOT NULL,
        run_id integer[] NOT NULL
    )"""


def upgrade() -> None:
    op.execute(UPGRADE_SQL)
