"""The state that alerts keep between nightly runs."""

from sqlalchemy import BigInteger, Index, Numeric, Table, Text, func

from carprice.db.schema.base import TIMESTAMPTZ, define_column, metadata

alert_filters = Table(
    "alert_filters",
    metadata,
    define_column("conditions", Text, "The filter's conditions, as JSON.", primary_key=True),
    define_column(
        "since", TIMESTAMPTZ, "When a nightly run first applied it.", nullable=False, server_default=func.now()
    ),
    comment="The saved filters in use. Each one reports only on runs that started after `since`.",
)

alert_addresses = Table(
    "alert_addresses",
    metadata,
    define_column("url_hash", Text, "A one-way hash of the Apprise URL.", primary_key=True),
    define_column("since", TIMESTAMPTZ, "When a nightly run first used it.", nullable=False, server_default=func.now()),
    comment="The addresses of alerts. None receives an alert that another received before its `since`.",
)

alerted_cars = Table(
    "alerted_cars",
    metadata,
    define_column("listing_id", BigInteger, "The car's listing_id at the time.", nullable=False),
    define_column("news", Text, "The alert type: deal or price cut.", nullable=False),
    define_column("price", Numeric, "The car's price at the time.", nullable=False),
    define_column("sent_at", TIMESTAMPTZ, "When it was sent.", nullable=False, server_default=func.now()),
    define_column("url_hash", Text, "The address that received it. NULL stands for every address."),
    Index(None, "listing_id"),
    comment="The alerts sent, so that nothing is sent twice.",
)
