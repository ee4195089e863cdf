"""Adds a car's condition, drivetrain and equipment. They are NULL until an ad is observed again."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for table_name in ("ad_records", "ad_versions", "merged_listings"):
        op.execute(f"ALTER TABLE {table_name} ADD condition text, ADD drivetrain text, ADD equipment text[]")
