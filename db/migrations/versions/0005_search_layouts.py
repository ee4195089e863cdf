"""Adds the page layouts that were learned for a search."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.execute("ALTER TABLE searches ADD layouts jsonb")
