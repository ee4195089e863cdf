"""The records of each import, from which it can be undone or cleaned again."""

from sqlalchemy import BigInteger, Boolean, Date, Index, Integer, LargeBinary, Table, Text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from carprice.db.schema.base import (
    TIMESTAMPTZ,
    ColumnGroup,
    define_column,
    define_columns,
    define_view,
    get_comments,
    metadata,
    repeatable_statements,
)

imports = Table(
    "imports",
    metadata,
    define_column("run_id", Integer, "The import's run.", primary_key=True, autoincrement=False),
    define_column("file_name", Text, "The file's name, without its directory.", nullable=False),
    define_column("digest", Text, "The SHA-256 of its bytes.", nullable=False),
    define_column("options", JSONB, "The options that it was imported with.", nullable=False),
    define_column("arrived", TIMESTAMPTZ, "When it arrived, for a snapshot, a saved page or a watched directory."),
    define_column("removed_sources", ARRAY(Text), "The names of its sources that were removed, which reclean skips."),
    Index(None, "digest"),
    comment="One row per imported file, unless the import was undone.",
)

kept_inputs = Table(
    "kept_inputs",
    metadata,
    define_column("digest", Text, "The SHA-256 of the whole file.", primary_key=True),
    define_column("part", Integer, "The chunk's index in the file.", primary_key=True, autoincrement=False),
    define_column("size", Integer, "The chunk's length in bytes, uncompressed.", nullable=False),
    define_column("content", LargeBinary, "The chunk, compressed with Zstandard.", nullable=False),
    comment="The archived raw files. They may contain contact details, so only the table's owner can read any row.",
)

import_sightings = Table(
    "import_sightings",
    metadata,
    define_column("run_id", Integer, "The import's run.", nullable=False),
    define_column("sources", ARRAY(Text), "The sources of these ads.", nullable=False),
    define_column("content", LargeBinary, "As Parquet: each row's ad, content hash and dates.", nullable=False),
    Index(None, "run_id"),
    comment="The observation log, which undo replays: the version of each ad that an import observed, and when.",
)

snapshots = Table(
    "snapshots",
    metadata,
    define_column("source", Text, "The source whose whole stock the file lists.", nullable=False),
    define_column("market", Text, "The market of that stock."),
    define_column("own", Boolean, "Whether it was imported with --own.", nullable=False, server_default="false"),
    define_column("run_id", Integer, "The import's run.", nullable=False),
    define_column("day", Date, "The date of that stock.", nullable=False),
    define_column("cut_off", Boolean, "Whether the file is truncated in the middle of a row.", nullable=False),
    define_column(
        "accepted", Boolean, "Whether `carprice accept` confirmed it.", nullable=False, server_default="false"
    ),
    define_column("held", Integer, "The retirements pending confirmation.", nullable=False, server_default="0"),
    Index(None, "source", "run_id"),
    comment="One row per source and market in a file imported with --snapshot.",
)

watched_files = Table(
    "watched_files",
    metadata,
    define_column("path", Text, "The file's path, in a watched directory.", primary_key=True),
    define_column("size", BigInteger, "Its size in bytes when it was imported.", nullable=False),
    define_column("modified_ns", BigInteger, "Its modification time then, in nanoseconds since 1970.", nullable=False),
    comment="The imported files of watched directories. A file is imported again only after it changes.",
)

REJECT_COLUMNS: ColumnGroup = {
    "source": (Text, "The source of the file or page."),
    "line": (BigInteger, "The record's line or position in it."),
    "reason": (Text, "Why it was rejected."),
    "record": (JSONB, "Its cells, without contact details."),
    "run_id": (Integer, "The import or crawl that rejected it."),
}

rejected_records = Table(
    "rejected_records",
    metadata,
    *define_columns(REJECT_COLUMNS),
    define_column("code", Text, "truncated, malformed, invalid or not_a_car. NULL: rejected before schema 0002."),
    Index(None, "run_id"),
    comment="The records that each run rejected. Query it as `rejects`.",
)

define_view(
    "rejects",
    "One row per rejected record. For a file imported several times, only the last import's are listed.",
    get_comments(REJECT_COLUMNS),
    f"""SELECT {", ".join(REJECT_COLUMNS)} FROM rejected_records
    WHERE NOT EXISTS (
        SELECT FROM imports AS this JOIN imports AS later USING (digest, file_name)
        WHERE this.run_id = rejected_records.run_id AND later.run_id > this.run_id)""",
)

repeatable_statements += [
    # With no policy, a role that was granted SELECT on every table still sees no row.
    "ALTER TABLE kept_inputs ENABLE ROW LEVEL SECURITY",
    # Both are compressed already.
    "ALTER TABLE kept_inputs ALTER content SET STORAGE EXTERNAL",
    "ALTER TABLE import_sightings ALTER content SET STORAGE EXTERNAL",
]
