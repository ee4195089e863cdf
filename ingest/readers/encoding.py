"""Detects a file's character encoding, and opens it as text."""

import io
from collections.abc import Callable
from typing import IO

from carprice.core.errors import CarpriceError
from carprice.core.markets import find_market, get_markets
from carprice.ingest.readers import limits

Opener = Callable[[], IO[bytes]]

_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def _get_code_pages(market_code: str | None) -> tuple[str, ...]:
    if market := find_market(market_code or ""):
        return market.code_pages
    return ("cp1252", *(code_page for market in get_markets().values() for code_page in market.code_pages))


def open_text(open_bytes: Opener, market_code: str | None) -> io.TextIOWrapper:
    """Open Unicode text, or text in one of the market's code pages, with universal newlines."""
    import chardet  # slow to import, and typed cars need no file

    code_pages = _get_code_pages(market_code)
    with open_bytes() as stream:
        encoding = chardet.detect(
            stream.read(limits.MAX_ENCODING_DETECTION_BYTES),
            max_bytes=limits.MAX_ENCODING_DETECTION_BYTES,
            include_encodings={*_UNICODE_ENCODINGS, *code_pages},
            no_match_encoding=code_pages[0],
        )["encoding"]
    if encoding is None:
        raise CarpriceError("it is not text, nor a spreadsheet, Parquet, gzip or zip file. Save it as CSV.")
    return io.TextIOWrapper(open_bytes(), "utf-8" if encoding == "ascii" else encoding, errors="replace")
