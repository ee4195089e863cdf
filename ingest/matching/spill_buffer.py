"""Buffers a load's new ads for matching, and spills them to temporary files when they outgrow memory."""

from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from carprice.ingest.hashing import hash_rows
from carprice.ingest.matching.block_index import MATCH_COLUMNS

MAX_ADS_IN_MEMORY = 600_000
SPILL_FILE_COUNT = 64


class NewAdBuffer:
    """Holds the MATCH_COLUMNS of new ads, which is faster than reading them back from the database."""

    def __init__(self) -> None:
        self._tables: list[pa.Table] = []
        self._files: list[BinaryIO] = []
        self._ad_count = 0

    def add(self, ads: pa.Table) -> None:
        self._tables.append(ads.select(MATCH_COLUMNS))
        self._ad_count += len(ads)
        if self._ad_count > MAX_ADS_IN_MEMORY:
            self._spill_tables()

    def read_partitions(self) -> Iterator[pa.Table]:
        """Yield the ads in partitions that fit in memory. All ads of one make and year are in one partition."""
        if self._tables:
            yield pa.concat_tables(self._tables)
        partition: list[pa.Table] = []
        for file in self._files:
            size_bytes = file.tell()
            file.seek(0)
            while file.tell() < size_bytes:
                partition.append(pa.ipc.open_stream(file).read_all())
            is_full = sum(map(len, partition)) > MAX_ADS_IN_MEMORY // 2
            if is_full or (partition and file is self._files[-1]):
                yield pa.concat_tables(partition)
                partition = []

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _spill_tables(self) -> None:
        if not self._files:
            self._files = [TemporaryFile() for _ in range(SPILL_FILE_COUNT)]  # noqa: SIM115
        while self._tables:
            ads = self._tables.pop(0).combine_chunks()
            file_index = hash_rows([ads["make"], ads["year"]]) % SPILL_FILE_COUNT
            ads = ads.take(np.argsort(file_index.astype(np.uint8), kind="stable"))
            ends = np.cumsum(np.bincount(file_index))
            for file, start, end in zip(self._files, [0, *ends], ends, strict=False):
                with pa.ipc.new_stream(file, ads.schema) as writer:
                    writer.write_table(ads[start:end])
