"""The run log."""

from sqlalchemy import Identity, Index, Integer, Table, Text, func
from sqlalchemy.dialects.postgresql import JSONB

from carprice.db.schema.base import TIMESTAMPTZ, define_column, metadata

runs = Table(
    "runs",
    metadata,
    define_column("run_id", Integer, "The run's ID, as `carprice undo` takes it.", Identity(), primary_key=True),
    define_column(
        "kind", Text, "The run type, such as import, crawl, retrain or night (a nightly run).", nullable=False
    ),
    define_column("subject", Text, "Its input: a file, a search or a market."),
    define_column("started_at", TIMESTAMPTZ, "When it started.", nullable=False, server_default=func.now()),
    define_column("finished_at", TIMESTAMPTZ, "When it ended."),
    define_column(
        "status",
        Text,
        "running, ok, incomplete (its partial results are stored), failed, interrupted or undone.",
        nullable=False,
        server_default="running",
    ),
    define_column("message", Text, "A one-line summary, or the error message."),
    define_column("details", JSONB(none_as_null=True), "Its options, counts and metrics."),
    Index(None, "kind", "subject", "started_at"),
    comment="One row per import, crawl, retrain or other step.",
)
