"""Records which version of which ad each import observed, and when, so that imports can be undone."""

from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.parquet as parquet
from sqlalchemy import Connection, select

from carprice.db.schema.imports import import_sightings

DELTA_ENCODED_COLUMNS = ["line", "ad_id", "last_sighted", "first_seen", "last_seen"]


def encode_observations(rows: pa.Table) -> dict[str, object]:
    """Return the values of a row of `import_sightings`, except `run_id`, with `rows` encoded as Parquet."""
    content = pa.BufferOutputStream()
    parquet.write_table(
        rows.select([*DELTA_ENCODED_COLUMNS, "content_hash"]),
        content,
        compression="zstd",
        use_dictionary=False,
        column_encoding=dict.fromkeys(DELTA_ENCODED_COLUMNS, "DELTA_BINARY_PACKED"),
    )
    return {"sources": rows["source"].unique().to_pylist(), "content": content.getvalue().to_pybytes()}


def read_observations(connection: Connection, run_ids: Collection[int]) -> Iterator[pa.Table]:
    """Yield the observations of `run_ids` in batches: line, ad ID, content hash, timestamps and run IDs."""
    for run_id in sorted(run_ids):
        query = select(import_sightings.c.content).where(import_sightings.c.run_id == run_id)
        for content in connection.scalars(query).all():
            observations = parquet.ParquetFile(pa.BufferReader(content)).read()
            run_ids = pa.repeat(pa.scalar(run_id, pa.int32()), len(observations))
            observations = observations.append_column("first_sighted", observations["last_sighted"])
            yield observations.append_column("first_run_id", run_ids).append_column("run_id", run_ids)
