"""The state of each crawled search, and the ads that it found."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    SmallInteger,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import JSONB

from carprice.db.schema.ads import ad_records
from carprice.db.schema.base import TIMESTAMPTZ, define_column, metadata
from carprice.db.schema.runs import runs

searches = Table(
    "searches",
    metadata,
    define_column("search_id", Integer, "The search's ID.", Identity(), primary_key=True),
    define_column("url", Text, "Its URL, as configured.", nullable=False),
    define_column("name", Text, "Its name in carprice.toml."),
    define_column("crawled_at", TIMESTAMPTZ, "When its last crawl started.", nullable=False),
    define_column("run_id", Integer, "The run of its last crawl.", ForeignKey(runs.c.run_id)),
    define_column("completed_at", TIMESTAMPTZ, "When a crawl last completed without an anomaly."),
    define_column("ad_count", Integer, "The number of ads in its last crawl without an anomaly."),
    define_column("fill_rates", JSONB(none_as_null=True), "For each main field, the share of those ads that had it."),
    define_column("held_run_id", Integer, "The crawl pending `carprice accept`.", ForeignKey(runs.c.run_id)),
    define_column(
        "result_pages",
        JSONB(none_as_null=True),
        "The result pages of its last complete crawl, by URL, where the site gives no total.",
    ),
    define_column(
        "layouts",
        JSONB(none_as_null=True),
        "Where its result and detail pages hold each field, as learned for a site that has no parser.",
    ),
    comment="One row per search that was ever crawled, with its health.",
)

search_ads = Table(
    "search_ads",
    metadata,
    define_column("search_id", Integer, "The search that found the ad.", primary_key=True),
    define_column("key", Text, "The ad's key in this search: the site's ID, or else the URL.", primary_key=True),
    define_column(
        "ad_id",
        BigInteger,
        "The ad. NULL for a rejected result item, or a page without a car.",
        ForeignKey(ad_records.c.ad_id, ondelete="CASCADE"),
    ),
    define_column("held", Boolean, "Whether its retirement is pending `carprice accept`.", nullable=False),
    define_column(
        "fingerprint", BigInteger, "A hash of its result item. The detail page is fetched only when it changes."
    ),
    define_column("filled", SmallInteger, "A bit mask of the main fields that were present.", nullable=False),
    define_column("price", Double, "The price that this search last read for it."),
    define_column(
        "ended",
        Boolean,
        "Whether its result item or detail page marked it as sold or removed.",
        nullable=False,
        server_default="false",
    ),
    Index(None, "ad_id"),
    comment="Which search found which ad. A complete crawl deletes missing ads; an ad with no row is retired.",
)
