"""Opens gzip streams and zip members, within the limits on decompressed size."""

import gzip
import io
import zipfile
from pathlib import PurePath
from typing import IO, cast

from carprice.core.errors import CarpriceError
from carprice.ingest.readers import limits
from carprice.ingest.readers.encoding import Opener

DELIMITED_SUFFIXES = {".csv", ".tsv", ".tab", ".psv"}
_FEED_SUFFIXES = {".json", ".jsonl", ".ndjson", ".jl", ".xml", ".rss", ".atom"}
_DATA_SUFFIXES = {*DELIMITED_SUFFIXES, *_FEED_SUFFIXES, ".txt", ".xlsx", ".xls", ".xlsm", ".ods", ".parquet", ".gz"}
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_RATIO_EXEMPT_BYTES = 10 * limits.MB  # a file that decompresses to this size or less may have any ratio
_ENCRYPTED_FLAG = 0x1


class _SizeLimitedGzipFile(gzip.GzipFile):
    """Checks the decompressed size while reading, because the size in a gzip trailer is unreliable."""

    def __init__(self, compressed_stream: IO[bytes], file_size: int) -> None:
        super().__init__(fileobj=compressed_stream)
        self._compressed_stream = compressed_stream
        self._file_size = file_size

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(limits.MAX_WORKBOOK_BYTES if size is None or size < 0 else size)
        compressed_size = min(self._file_size, self._compressed_stream.tell())
        _check_decompressed_size(self.tell(), compressed_size, limits.MAX_DECOMPRESSED_BYTES)
        return content

    def read1(self, size: int = -1) -> bytes:
        return self.read(size if size > 0 else io.DEFAULT_BUFFER_SIZE)

    def close(self) -> None:
        super().close()
        self._compressed_stream.close()


def open_gzip(open_bytes: Opener, file_size: int) -> IO[bytes]:
    """Open a gzip stream for reading. `file_size` is the size of the outermost file."""
    return cast(IO[bytes], _SizeLimitedGzipFile(open_bytes(), file_size))


def list_zip_members(open_bytes: Opener, file_size: int) -> list[zipfile.ZipInfo] | None:
    """Return the data files of a zip archive in name order, or None if the archive is a workbook."""
    with open_bytes() as stream, zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
    is_workbook = any(member.filename in _WORKBOOK_MEMBERS for member in members)
    max_size = limits.MAX_WORKBOOK_BYTES if is_workbook else limits.MAX_DECOMPRESSED_BYTES
    _check_decompressed_size(sum(member.file_size for member in members), file_size, max_size)
    if is_workbook:
        return None
    data_members = sorted(filter(_is_data_member, members), key=lambda member: member.filename)
    if not data_members:
        raise CarpriceError("the archive contains no CSV, spreadsheet, JSON, XML, Parquet or text file.")
    return data_members


def open_zip_member(open_bytes: Opener, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise CarpriceError(f"{member.filename} has a password. Extract it first.")
    return zipfile.ZipFile(open_bytes()).open(member)


def _is_data_member(member: zipfile.ZipInfo) -> bool:
    path = PurePath(member.filename.lower())
    is_metadata = path.name.startswith((".", "readme", "licen")) or "__macosx" in path.parts
    return path.suffix in _DATA_SUFFIXES and member.file_size > 0 and not is_metadata


def _check_decompressed_size(size: int, compressed_size: int, max_size: int) -> None:
    if size > max_size:
        raise limits.build_size_error("its decompressed size", max_size, "Split it, or save it as CSV.")
    if size > max(limits.MAX_COMPRESSION_RATIO * compressed_size, _RATIO_EXEMPT_BYTES):
        raise CarpriceError(
            f"it decompresses to over {limits.MAX_COMPRESSION_RATIO} times its size. If you trust it, extract it first."
        )
