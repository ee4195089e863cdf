"""Archives the raw bytes of each imported file once, compressed, so that it can be cleaned again."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event
from typing import BinaryIO, NamedTuple

import pyarrow as pa
from sqlalchemy import Connection, exists, select

from carprice.db.bulk_copy import copy_rows
from carprice.db.schema.imports import imports, kept_inputs

CHUNK_BYTES = 16 << 20


class _ChunkSize(NamedTuple):
    raw_bytes: int
    compressed_bytes: int


@dataclass(frozen=True)
class _CompressedFile:
    digest: str  # SHA-256 of the raw bytes
    chunk_sizes: list[_ChunkSize]


class RawFileArchiver:
    """Compresses a file into `spool` on another thread while the file is loaded."""

    def __init__(self, path: Path, spool: BinaryIO, executor: ThreadPoolExecutor) -> None:
        self._spool = spool
        self._cancelled = Event()
        self._compression = executor.submit(_compress_file, path, spool, self._cancelled)

    def save(self, connection: Connection) -> str:
        """Store the compressed file unless it is archived already, and return its digest."""
        compressed = self._compression.result()
        if not _is_archived(connection, compressed.digest):
            self._spool.seek(0)
            for index, size in enumerate(compressed.chunk_sizes):
                content = self._spool.read(size.compressed_bytes)
                row = {"digest": compressed.digest, "part": index, "size": size.raw_bytes, "content": content}
                copy_rows(connection, "kept_inputs", pa.Table.from_pylist([row]))
        return compressed.digest

    def cancel(self) -> None:
        self._cancelled.set()


@contextmanager
def compress_in_background(path: Path) -> Iterator[RawFileArchiver]:
    """Compress `path` while the block runs, and yield the archiver that can save it."""
    with TemporaryFile() as spool, ThreadPoolExecutor(1, "compressor") as executor:
        archiver = RawFileArchiver(path, spool, executor)
        try:
            yield archiver
        finally:
            archiver.cancel()  # so that an error in a large file is reported without waiting for the compression


def restore_raw_file(connection: Connection, digest: str, path: Path) -> None:
    """Write the archived file `digest` to `path`, reading one chunk at a time."""
    chunks = select(kept_inputs.c.part, kept_inputs.c.size).where(kept_inputs.c.digest == digest)
    with path.open("wb") as file:
        for index, size in connection.execute(chunks.order_by(kept_inputs.c.part)).all():
            content_query = chunks.with_only_columns(kept_inputs.c.content).where(kept_inputs.c.part == index)
            file.write(pa.decompress(connection.scalar(content_query), size, "zstd"))


def delete_unreferenced_files(connection: Connection) -> None:
    """Delete the archived files that no import refers to."""
    connection.execute(kept_inputs.delete().where(kept_inputs.c.digest.not_in(select(imports.c.digest))))


def _is_archived(connection: Connection, digest: str) -> bool:
    return bool(connection.scalar(select(exists().where(kept_inputs.c.digest == digest))))


def _compress_file(path: Path, spool: BinaryIO, cancelled: Event) -> _CompressedFile:
    digest = hashlib.sha256()
    chunk_sizes = []
    with path.open("rb") as file:
        while not cancelled.is_set() and (chunk := file.read(CHUNK_BYTES)):
            digest.update(chunk)
            compressed_bytes = spool.write(pa.compress(chunk, "zstd"))
            chunk_sizes.append(_ChunkSize(len(chunk), compressed_bytes))
    return _CompressedFile(digest.hexdigest(), chunk_sizes)
