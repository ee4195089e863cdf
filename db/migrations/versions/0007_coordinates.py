"""Adds the coordinates of ads. They are NULL until an ad changes or its import is cleaned again."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for table_name in ("ad_records", "ad_versions", "merged_listings"):
        op.execute(f"ALTER TABLE {table_name} ADD latitude real, ADD longitude real")
