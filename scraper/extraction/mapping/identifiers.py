"""Finds the columns of the ad's URL and id."""

import re
from collections.abc import Sequence

from carprice.ingest.schema_inference.headers import HIGH_CONFIDENCE
from carprice.scraper.extraction.dom.rows import LINK_TYPE
from carprice.scraper.extraction.layout import FieldSource
from carprice.scraper.extraction.mapping.columns import URL_PATTERN, PageColumn, create_sources, select_complementary
from carprice.scraper.extraction.mapping.names import mentions_catalog_name

_MIN_LINKED_SHARE = 0.45
_MAX_COMPARED_LINKS = 10
_MIN_LINKED_ID_CHARACTERS = 4
_MEDIA_URL = re.compile(r"\.(?:jpe?g|png|webp|gif|avif|svg|pdf|mp4)\b", re.IGNORECASE)
_IDENTIFIER = re.compile(r"[\w.:=+/-]{1,120}")
_URL_PATH = re.compile(r"(?:(?:\w+:)?//[^/]*)?([^?]*)")


def map_identifiers(columns: Sequence[PageColumn], row_count: int) -> dict[str, list[FieldSource]]:
    ids = [column for column in columns if _holds_ids(column, row_count)]
    links = [column for column in columns if _holds_ad_links(column, row_count)]
    if len({index for column in links for index in column.cells}) < _MIN_LINKED_SHARE * row_count:
        links = []
    links = select_complementary(sorted(links, key=lambda column: _rank_links(column, links, ids, row_count)))
    ids.sort(key=lambda column: _rank_ids(column, links))
    return {"url": create_sources(links), "source_id": create_sources(ids[:1])}


def _holds_ids(column: PageColumn, row_count: int) -> bool:
    key = column.key
    if key.depth or HIGH_CONFIDENCE not in (key.get_confidence("source_id"), key.get_confidence("stock_number")):
        return False
    is_complete = len(column.cells) >= row_count / 2 and column.compute_share(_IDENTIFIER.fullmatch) > 0.9
    return is_complete and column.is_unique and not _is_position(column)


def _is_position(column: PageColumn) -> bool:
    """Return whether the values count the rows from 0 or 1."""
    texts = list(column.cells.values())
    return len(texts) > 1 and any(texts == [str(start + index) for index in range(len(texts))] for start in (0, 1))


def _holds_ad_links(column: PageColumn, row_count: int) -> bool:
    key = column.key
    is_named = key.get_confidence("url") == HIGH_CONFIDENCE
    if key.value_type != LINK_TYPE:
        # With one row, a link that is the same for all ads cannot be recognized, so its key must be certain.
        is_candidate = key.get_confidence("url") and key.depth <= 1 if row_count > 1 else is_named and not key.depth
        if not is_candidate or column.compute_share(URL_PATTERN.fullmatch) <= 0.9:
            return False
    is_other_link = not is_named and not key.terms.isdisjoint(("other_entity", "recommended"))
    return column.is_unique and not is_other_link and not column.compute_share(_MEDIA_URL.search)


def _is_in_links(ids: PageColumn, links: PageColumn) -> bool:
    texts = ((text, links.cells.get(index, "")) for index, text in ids.cells.items())
    return any(len(text) >= _MIN_LINKED_ID_CHARACTERS and text in url for text, url in texts)


def _has_name_in_path(url: str) -> bool:
    path = _URL_PATH.match(url)
    return path is not None and mentions_catalog_name(path[1])


def _rank_links(
    column: PageColumn, links: Sequence[PageColumn], ids: Sequence[PageColumn], row_count: int
) -> tuple[int, ...]:
    others = links[:_MAX_COMPARED_LINKS]
    repetition_count = sum(url == other.cells.get(index) for other in others for index, url in column.cells.items())
    return (
        -round(2 * len(column.cells) / row_count),
        not any(_is_in_links(other, column) for other in ids),
        column.key.get_confidence("url") < HIGH_CONFIDENCE,
        column.key.depth,
        column.compute_share(_has_name_in_path) <= 0.5,
        -repetition_count,
    )


def _rank_ids(column: PageColumn, links: Sequence[PageColumn]) -> tuple[int, ...]:
    is_linked = any(_is_in_links(column, other) for other in links)
    return not is_linked, not column.key.get_confidence("source_id"), -len(column.cells), len(column.path)
