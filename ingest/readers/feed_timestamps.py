"""Finds the timestamp in a JSON envelope or a feed header."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache, lru_cache

import pyarrow as pa

from carprice.core.markets import find_market
from carprice.ingest.parsing.dates import DateColumn
from carprice.ingest.parsing.lexicon import parse_entries, split_words
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.readers.nested_records import remove_surrogates
from carprice.ingest.vocabulary import load_vocabulary


def _normalize_name(name: str) -> str:
    return "".join(split_words(name))


@cache
def _get_terms(term_list: str) -> list[str]:
    return [_normalize_name(entry) for entry in parse_entries(load_vocabulary("feeds")[term_list])]


@lru_cache(maxsize=10_000)
def is_feed_term(name: str, term_list: str) -> bool:
    """Return whether `name` is in the list `term_list` of vocabulary/feeds.toml."""
    return _normalize_name(name) in _get_terms(term_list)


def find_feed_timestamp(metadata: Iterable[tuple[str, str]], market_code: str | None) -> datetime | None:
    """Return the timestamp under the best-ranked name among the (name, text) pairs of `metadata`."""
    candidates = [(_normalize_name(name), text) for name, text in metadata if is_feed_term(name, "timestamps")]
    candidates.sort(key=lambda candidate: _get_terms("timestamps").index(candidate[0]))
    return next(filter(None, (_parse_timestamp(text, market_code) for _, text in candidates)), None)


def _parse_timestamp(text: str, market_code: str | None) -> datetime | None:
    dates = DateColumn(TextColumn.from_cells(pa.array([remove_surrogates(text)], pa.string())))
    order = dates.infer_order() or "dmy"
    if order == "unclear":
        market = find_market(market_code or "")
        if market is None:
            return None
        order = market.date_order
    [seconds] = dates.to_timestamps(order, today=math.nan)
    return None if math.isnan(seconds) else datetime.fromtimestamp(seconds, UTC)
