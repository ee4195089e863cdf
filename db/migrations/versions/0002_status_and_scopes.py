"""Adds the status that a source states for an ad, scopes snapshots, and marks outdated ad keys."""

import pyarrow as pa
from alembic import op
from pyarrow import parquet
from sqlalchemy import Connection, text

revision = "0002"
down_revision = "0001"

ADD_COLUMNS_SQL = """
    ALTER TABLE ad_records ADD status text, ADD has_legacy_key boolean NOT NULL DEFAULT false;
    ALTER TABLE ad_versions ADD status text;
    ALTER TABLE merged_listings ADD status text;
    ALTER TABLE rejected_records ADD code text;
    ALTER TABLE searches ADD result_pages jsonb;
    ALTER TABLE search_ads ADD ended boolean NOT NULL DEFAULT false;
    ALTER TABLE snapshots DROP CONSTRAINT snapshots_pkey, ADD market text, ADD own boolean NOT NULL DEFAULT false;
    CREATE INDEX snapshots_source_run_id_idx ON snapshots (source, run_id)"""

# Schema 0001 computed other keys for ads that share an identifier, and normalized URLs differently.
# The next load recomputes each key that is 0, as `db` cannot import the hash function.
RESET_AD_KEYS_SQL = """
    UPDATE ad_records SET ad_key = 0 WHERE ad_id IN (
        SELECT ad_id FROM (
            SELECT ad_id, ad_key, source_id, url,
                count(*) OVER (PARTITION BY source, coalesce(source_id, url)) AS ad_count
            FROM ad_records WHERE coalesce(source_id, url) IS NOT NULL
        ) AS identified
        WHERE ad_count > 1 OR ad_key & 1 = 1 OR url ~ '[?#]')"""

# Without an id, the key depends on which columns are recognized, and that has changed.
MARK_LEGACY_KEYS_SQL = """
    UPDATE ad_records SET has_legacy_key = true WHERE source_id IS NULL;
    CREATE INDEX ad_records_source_idx ON ad_records (source) WHERE has_legacy_key"""

# Schema 0001 could store rows of two markets as one ad, so the market is that of the version that the run observed.
REPLACE_UNSCOPED_SNAPSHOTS_SQL = """
    WITH unscoped AS (
        DELETE FROM snapshots WHERE run_id = :run_id RETURNING *
    ), scopes AS (
        SELECT DISTINCT ad.source, coalesce(version.market, ad.market) AS market,
            coalesce(version.own, ad.own, false) AS own
        FROM unnest(CAST(:ad_ids AS bigint[]), CAST(:content_hashes AS integer[])) AS observed (ad_id, content_hash)
        JOIN ad_records AS ad USING (ad_id)
        LEFT JOIN ad_versions AS version ON version.ad_id = ad.ad_id AND version.content_hash = observed.content_hash
    )
    INSERT INTO snapshots (source, market, own, run_id, day, cut_off, accepted, held)
    SELECT source, scopes.market, scopes.own, run_id, day, cut_off, accepted, held
    FROM unscoped JOIN scopes USING (source)"""


def upgrade() -> None:
    op.execute(ADD_COLUMNS_SQL)
    op.execute(RESET_AD_KEYS_SQL)
    op.execute(MARK_LEGACY_KEYS_SQL)
    connection = op.get_bind()
    for run_id in connection.scalars(text("SELECT DISTINCT run_id FROM snapshots")).all():
        _scope_snapshot(connection, run_id)


def _scope_snapshot(connection: Connection, run_id: int) -> None:
    query = text("SELECT content FROM import_sightings WHERE run_id = :run_id")
    contents = connection.scalars(query, {"run_id": run_id})
    observations = pa.concat_tables(parquet.ParquetFile(pa.BufferReader(content)).read() for content in contents)
    parameters = {
        "run_id": run_id,
        "ad_ids": _format_array(observations["ad_id"]),
        "content_hashes": _format_array(observations["content_hash"]),
    }
    connection.execute(text(REPLACE_UNSCOPED_SNAPSHOTS_SQL), parameters)


def _format_array(integers: pa.ChunkedArray) -> str:
    return "{" + ",".join(map(str, integers.to_pylist())) + "}"
