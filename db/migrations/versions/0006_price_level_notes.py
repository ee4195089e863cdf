"""Adds the caveats of a model's price index."""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.execute("ALTER TABLE models ADD price_level_notes jsonb")
