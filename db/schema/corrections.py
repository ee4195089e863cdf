"""The user's corrections, and the former names of renamed sources.

A correction overwrites columns of `ad_records` and `price_changes`, so that queries and matching need no join. The
values that it replaces are in those rows' `source_values`. `ad_versions` always has the source's own values.
"""

from collections.abc import Iterable

from sqlalchemy import BigInteger, ForeignKey, Identity, Index, Integer, Table, Text, func
from sqlalchemy.dialects.postgresql import JSONB

from carprice.db.schema.ads import AD_ID_COLUMNS, CAR_COLUMNS, CONDITION_COLUMNS, COORDINATE_COLUMNS
from carprice.db.schema.base import TIMESTAMPTZ, define_column, define_view, get_comments, metadata

# `market`, `own` and `url` are part of an ad's identity.
CORRECTABLE_FIELDS = [
    name for name in CAR_COLUMNS | CONDITION_COLUMNS if name not in ("market", "own", "url", "extras")
]
OVERWRITTEN_COLUMNS = [*CORRECTABLE_FIELDS, *COORDINATE_COLUMNS, "excluded"]

correction_records = Table(
    "correction_records",
    metadata,
    define_column(
        "correction_id",
        Integer,
        "The correction's ID, as `carprice correct revert` takes it. The rows of one command share it.",
        Identity(),
        primary_key=True,
    ),
    define_column("kind", Text, "set, exclude, merge or split.", nullable=False),
    define_column("filter", Text, "The `--where` condition that selected the ads."),
    define_column("created_at", TIMESTAMPTZ, "When it was made.", nullable=False, server_default=func.now()),
    define_column(
        "previous_matches", JSONB(none_as_null=True), "If it affects matching, its ads' earlier rows of `ad_matches`."
    ),
    comment="One row per `carprice correct` command. Query it as `corrections`.",
)

correction_targets = Table(
    "correction_targets",
    metadata,
    define_column("target_id", BigInteger, "The row's ID.", Identity(), primary_key=True),
    define_column(
        "correction_id",
        Integer,
        "The row of `correction_records`.",
        ForeignKey(correction_records.c.correction_id, ondelete="CASCADE"),
        nullable=False,
    ),
    define_column("ad_id", BigInteger, "The corrected ad. NULL while an undo has removed it."),
    define_column("field", Text, "The corrected column. listing_id for a merge or a split.", nullable=False),
    define_column("value", Text, "The value that the correction gave it."),
    define_column("previous_value", Text, "Its value just before the correction."),
    define_column("new_values", JSONB, "The columns to overwrite: `field` and those that depend on it."),
    define_column("applies_while", JSONB, "The values that the source must still state for `new_values` to apply."),
    define_column(
        "group_id", BigInteger, "For a merge or a split: ads share a listing if, and only if, they share this ID."
    ),
    define_column("detached_ad", JSONB, "The last state of the removed ad, by which a later import finds it again."),
    Index(None, "ad_id"),
    Index(None, "correction_id"),
    Index(None, "group_id", postgresql_where="group_id IS NOT NULL"),
    comment="One row per correction, ad and field. Query it as `corrections`.",
)

source_aliases = Table(
    "source_aliases",
    metadata,
    define_column("former_name", Text, "A name that the source had, and that inputs may still give.", primary_key=True),
    define_column("source", Text, "The name under which their ads are stored.", nullable=False),
    comment="The former names of the sources that `carprice source rename` renamed.",
)


def build_source_value_sql(name: str) -> str:
    """Return the SQL for the column `name` of `ad_records` as the source states it, without corrections."""
    if name not in OVERWRITTEN_COLUMNS:
        return name
    saved_value = f"(jsonb_populate_record(CAST(NULL AS ad_records), source_values)).{name}"
    return f"CASE WHEN source_values ? '{name}' THEN {saved_value} ELSE ad_records.{name} END"


def build_source_columns_sql(names: Iterable[str]) -> str:
    """Return a select list of the columns `names` of `ad_records`, without corrections."""
    return ", ".join(f'{build_source_value_sql(name)} AS "{name}"' for name in names)


define_view(
    "corrections",
    "One row per correction, ad and field.",
    {
        **{name: str(correction_records.c[name].comment) for name in ("correction_id", "kind")},
        **get_comments(AD_ID_COLUMNS),
        **{name: str(correction_targets.c[name].comment) for name in ("field", "value", "previous_value")},
        "status": "applied; superseded, by a later correction or a new value from the source; "
        "or detached, while an undo has removed the ad.",
        **{name: str(correction_records.c[name].comment) for name in ("filter", "created_at")},
    },
    """SELECT record.correction_id, record.kind, target.ad_id, ad.listing_id,
        coalesce(ad.source, target.detached_ad ->> 'source') AS source,
        coalesce(ad.source_id, target.detached_ad ->> 'source_id') AS source_id,
        target.field, target.value, target.previous_value,
        CASE WHEN target.ad_id IS NULL THEN 'detached'
            WHEN target.correction_id = (
                SELECT max(correction_id) FROM correction_targets AS other
                WHERE other.ad_id = target.ad_id AND other.field = target.field
                    AND (other.group_id IS NOT NULL OR ad.source_values @> other.applies_while)
            ) THEN 'applied' ELSE 'superseded' END AS status,
        record.filter, record.created_at
    FROM correction_records AS record
    JOIN correction_targets AS target USING (correction_id)
    LEFT JOIN ad_records AS ad USING (ad_id)""",
)
