"""Opens a user's input file, for an import or a valuation."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from carprice.config.searches import Search
from carprice.core.errors import CarpriceError
from carprice.ingest.readers import read_file
from carprice.ingest.records import Records

SAVED_PAGE_EXTENSIONS = {".html", ".htm", ".xhtml", ".mhtml", ".mht"}
MAX_PAGE_BYTES = 32 << 20  # a larger JSON file is a table, not a site's API response
URL_PREFIXES = ("http://", "https://")
FILE_NAME_PATTERN = re.compile(
    r"^[./~]|\.(?:[ct]sv|txt|xls[xmb]?|ods|jsonl?|ndjson|parquet|gz|zip|m?html?)$|^\S+\.[a-z]+$", re.I
)


def read_records(
    path: Path,
    name: str | None = None,
    searches: Sequence[Search] = (),
    market: str | None = None,
    *,
    is_table: bool = False,
) -> Iterator[Records]:
    """Return the batches of the table, classified ads or saved web page at `path`.

    `name` is the original file name, by default that of `path`. Its extension identifies a saved page, which the CSS
    selectors of `searches` may apply to. `market` determines the candidate text encodings. With `is_table`, a JSON
    file is read by its own keys unless a site's parser recognizes it.
    """
    validate_input_path(path)
    name = name or path.name
    extension = Path(name).suffix.lower()
    is_within_page_limit = path.stat().st_size <= MAX_PAGE_BYTES
    if extension in SAVED_PAGE_EXTENSIONS or (extension == ".json" and is_within_page_limit):
        from carprice.scraper.parsing.saved_pages import read_saved_page  # its parsers are slow to import

        if not is_within_page_limit:
            raise CarpriceError(f"{name} is over {MAX_PAGE_BYTES >> 20} MB, too large for a saved page.")
        if (page := read_saved_page(path.read_bytes(), name, searches, market, is_table=is_table)) is not None:
            return iter([page])
    return read_file(path, name, market)


def is_file_name(text: str) -> bool:
    """Return whether `text` names a file, which may be absent, rather than describing a car."""
    return os.path.exists(text) or bool(FILE_NAME_PATTERN.search(text))  # noqa: PTH110 (Path.exists raises on a long name)


def validate_input_path(path: Path) -> None:
    """Raise `CarpriceError` unless `path` is a regular file that is not empty."""
    if path.is_dir():
        raise CarpriceError(f"{path} is a directory. Name the files in it, such as {path / '*.csv'}.")
    if not path.exists():
        raise CarpriceError(f"{path}: no such file.")
    if not path.is_file():
        raise CarpriceError(f"{path} is a pipe or a device. Save it as a file first.")
    if not path.stat().st_size:
        raise CarpriceError(f"{path} is empty.")
