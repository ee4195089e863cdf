"""A fixed-size random sample of a file's rows, collected while its batches are read."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from carprice.ingest.records import Records

SAMPLE_ROW_COUNT = 4_000
_FORCED_KEY = -1.0


@dataclass
class _TableSample:
    records: Records
    keys: np.ndarray  # one random number for each row; the sample is the rows with the smallest
    batch_count: int = 0


class FileSample:
    """Samples each sheet or archive member separately. The same file always gives the same sample."""

    def __init__(self) -> None:
        self._tables: dict[str | None, _TableSample] = {}
        self._random = np.random.default_rng(0)

    def add_batch(self, records: Records, forced_rows: np.ndarray | None = None) -> None:
        """Sample `records`. The rows at the indices `forced_rows` are always kept."""
        if not (records.cells.num_rows and records.cells.num_columns):
            return
        keys = self._random.random(len(records.lines))
        if forced_rows is not None:
            keys[forced_rows] = _FORCED_KEY
        empty = replace(records, cells=pa.table({}), lines=np.empty(0, np.int64), unreadable=[])
        sample = self._tables.setdefault(records.table_name, _TableSample(empty, np.empty(0)))

        all_keys = np.concatenate([sample.keys, keys])
        kept_count = min(SAMPLE_ROW_COUNT + np.sum(all_keys == _FORCED_KEY), len(all_keys))
        max_key = np.partition(all_keys, kept_count - 1)[kept_count - 1]
        old_rows = sample.keys <= max_key
        new_rows = keys <= max_key
        cells = [records.cells.filter(new_rows)]
        if old_rows.any():
            cells.insert(0, sample.records.cells.filter(old_rows))
        sample.records = replace(
            sample.records,
            cells=pa.concat_tables(cells, promote_options="default").combine_chunks(),
            lines=np.concatenate([sample.records.lines[old_rows], records.lines[new_rows]]),
        )
        sample.keys = all_keys[all_keys <= max_key]
        sample.batch_count += 1

    def get_samples(self) -> list[Records]:
        """Return the samples of the tables that have several batches."""
        return [sample.records for sample in self._tables.values() if sample.batch_count > 1]
