"""Detects a file's format from its content, and dispatches to the reader of that format."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import IO

import pyarrow as pa

from carprice.core.errors import CarpriceError, locate_errors
from carprice.ingest.readers import limits
from carprice.ingest.readers.archives import DELIMITED_SUFFIXES, list_zip_members, open_gzip, open_zip_member
from carprice.ingest.readers.batches import NoTableError, SourceTable
from carprice.ingest.readers.delimited import detect_dialect, read_delimited
from carprice.ingest.readers.encoding import Opener, open_text
from carprice.ingest.readers.fixed_width import detect_fixed_width_header, read_fixed_width
from carprice.ingest.readers.json_records import detect_json_format, read_json, read_json_lines
from carprice.ingest.readers.nested_cells import expand_nested_cells
from carprice.ingest.readers.xml_records import read_xml
from carprice.ingest.records import Records
from carprice.ingest.schema_inference.headers import PRICE_FIELDS, parse_header

_GZIP_SIGNATURE = b"\x1f\x8b"
_ZIP_SIGNATURE = b"PK\x03\x04"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_PARQUET_SIGNATURE = b"PAR1"
_WEB_PAGE_OR_PDF = re.compile(r"\s*(?:%PDF|(?:<[?!][^>]*>\s*)*<(?:!doctype html|html|body|div)[\s>])", re.IGNORECASE)
_SAMPLE_CHARACTERS = 300_000
_CORRUPTION_ERRORS = (EOFError, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile, pa.ArrowException, RecursionError)


class _TableContent(IntEnum):
    """What a table's column names describe, in increasing order of relevance."""

    OTHER = 0  # notes, a data dictionary or a summary
    UNPRICED_CARS = 1
    PRICED_CARS = 2


def read_file(path: Path, name: str | None = None, market: str | None = None) -> Iterator[Records]:
    """Stream the rows of the file at `path` as batches of text.

    `name` is the original file name if `path` is an archived copy. The code `market` selects legacy code pages.
    """
    name = name or path.name
    with locate_errors(name):
        try:
            tables = _read_tables(lambda: path.open("rb"), name, market, path.stat().st_size)
            yield from _concatenate_tables(_select_car_tables(tables))
        except _CORRUPTION_ERRORS as error:
            reason = str(error).partition("\n")[0][:100]
            raise CarpriceError(f"it is damaged or truncated ({reason}). Export or download it again.") from None
        except OSError as error:
            raise CarpriceError(f"{error.strerror or error}. Check the path, and that it is a file.") from None


def _concatenate_tables(tables: Iterable[SourceTable]) -> Iterator[Records]:
    """Yield the batches of `tables`, with line numbers that continue across tables so that each is unique."""
    line_offset = 0
    for table in tables:
        last_line = line_offset
        for records in table.batches:
            rejects = [replace(reject, line=reject.line + line_offset) for reject in records.unreadable]
            lines = records.lines + line_offset
            last_line = max([last_line, *lines[-1:].tolist(), *(reject.line for reject in rejects)])
            yield replace(records, lines=lines, unreadable=rejects, table_name=table.name)
        line_offset = last_line


def _select_car_tables(tables: Iterable[SourceTable]) -> Iterator[SourceTable]:
    """Yield every table of priced cars. If there is none, yield the most relevant table for the cleaner to validate."""
    best_table: SourceTable | None = None
    best_content = _TableContent.OTHER
    for table in tables:
        batches = (expand_nested_cells(batch) for batch in table.batches if len(batch.lines) or batch.unreadable)
        try:
            first_batch = next(batches, None)
        except NoTableError:
            if table.name is None:
                raise
            continue
        if first_batch is None:
            continue
        content = _classify_table(first_batch)
        nonempty_table = SourceTable(table.name, chain([first_batch], batches))
        if best_table is None or content > best_content:
            best_table = nonempty_table
            best_content = content
        if content is _TableContent.PRICED_CARS:
            yield nonempty_table
    if best_table is None:
        raise CarpriceError("it has no rows of cars. Check that the export or download finished.")
    if best_content is not _TableContent.PRICED_CARS:
        yield best_table


def _classify_table(records: Records) -> _TableContent:
    fields = {candidate.field for name in records.cells.column_names for candidate in parse_header(name).candidates}
    if fields.isdisjoint({"title", "make", "model"}) or fields.isdisjoint({"year", "age", "odometer", "vin"}):
        return _TableContent.OTHER
    return _TableContent.UNPRICED_CARS if fields.isdisjoint(PRICE_FIELDS) else _TableContent.PRICED_CARS


def _read_tables(
    open_bytes: Opener, name: str, market_code: str | None, file_size: int, depth: int = 0
) -> Iterator[SourceTable]:
    """Yield the tables of a file or an archive member. `depth` counts the archives that enclose it."""
    with open_bytes() as stream:
        signature = stream.read(4)
    if not signature:
        raise CarpriceError("it is empty. Check that the export or download finished.")
    if signature.startswith((_GZIP_SIGNATURE, _ZIP_SIGNATURE)) and depth >= limits.MAX_ARCHIVE_DEPTH:
        raise CarpriceError(f"its archives are nested over {limits.MAX_ARCHIVE_DEPTH} deep. Extract it first.")
    if signature.startswith(_GZIP_SIGNATURE):
        open_content = partial(open_gzip, open_bytes, file_size)
        yield from _read_tables(open_content, name.lower().removesuffix(".gz"), market_code, file_size, depth + 1)
    elif signature == _ZIP_SIGNATURE:
        yield from _read_zip_tables(open_bytes, market_code, file_size, depth)
    elif signature == _XLS_SIGNATURE:
        yield from _read_sheets(open_bytes)
    elif signature == _PARQUET_SIGNATURE:
        from carprice.ingest.readers.parquet import read_parquet  # the import takes 0.1 s

        yield SourceTable(None, read_parquet(open_bytes))
    else:
        yield SourceTable(None, _read_text(open_bytes, name, market_code))


def _read_zip_tables(open_bytes: Opener, market_code: str | None, file_size: int, depth: int) -> Iterator[SourceTable]:
    members = list_zip_members(open_bytes, file_size)
    if members is None:
        yield from _read_sheets(open_bytes)
        return
    for member in members:
        name = PurePath(member.filename).name
        open_member = partial(open_zip_member, open_bytes, member)
        for table in _read_tables(open_member, name, market_code, file_size, depth + 1):
            yield SourceTable(f"{table.name} {name}" if table.name else name, table.batches)


def _read_sheets(open_bytes: Opener) -> Iterator[SourceTable]:
    from carprice.ingest.readers.spreadsheets import read_workbook

    with open_bytes() as stream:
        yield from read_workbook(stream)


def _read_text(open_bytes: Opener, name: str, market_code: str | None) -> Iterator[Records]:
    with open_text(open_bytes, market_code) as stream:
        sample = stream.read(_SAMPLE_CHARACTERS)
        stream.seek(0)
        if json_format := detect_json_format(sample):
            yield from read_json_lines(stream) if json_format == "lines" else read_json(stream, market_code)
        elif _WEB_PAGE_OR_PDF.match(sample):
            raise CarpriceError("it is a web page or PDF with no listings in a known layout. Save it as CSV.")
        elif sample.lstrip().startswith("<"):
            yield from read_xml(stream, market_code)
        else:
            yield from _read_table_or_classifieds(stream, sample, PurePath(name).suffix.lower() in DELIMITED_SUFFIXES)


def _read_table_or_classifieds(stream: IO[str], sample: str, has_delimited_suffix: bool) -> Iterator[Records]:
    """Read `stream` as a delimited table, a fixed-width table or classified ads, whichever fits `sample`."""
    dialect = detect_dialect(sample)
    has_borders = dialect.delimiter == "|" and "---" in sample[:5000]
    if dialect.header.is_recognized and not has_borders:
        return read_delimited(stream, dialect)
    header, split_line = detect_fixed_width_header(sample)
    if header.is_recognized:
        return read_fixed_width(_read_all_text(stream), header, split_line)
    is_likely_delimited = has_delimited_suffix or (dialect.is_regular and dialect.delimiter == "\t")
    if is_likely_delimited and dialect.is_regular and len(dialect.header.names) > 2 and not dialect.has_initial_spaces:
        return read_delimited(stream, dialect)

    from carprice.ingest.readers.classifieds import read_classified_ads

    ads = read_classified_ads(sample)
    ad_count_threshold = len(ads.unreadable) if is_likely_delimited else 0
    if len(ads.lines) > ad_count_threshold:
        return iter([ads if len(sample) < _SAMPLE_CHARACTERS else read_classified_ads(_read_all_text(stream))])
    if is_likely_delimited:
        return read_delimited(stream, dialect)
    raise NoTableError("it contains neither a table with a header nor classified ads for cars.")


def _read_all_text(stream: IO[str]) -> str:
    text = stream.read(limits.MAX_TEXT_CHARACTERS + 1)
    if len(text) > limits.MAX_TEXT_CHARACTERS:
        raise limits.build_size_error("this text", limits.MAX_TEXT_CHARACTERS, "Split it, or save it as CSV.")
    return text
