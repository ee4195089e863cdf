"""Resolves words whose meaning depends on the language of a file, such as "nafta" and "solar"."""

from functools import lru_cache

from carprice.core.markets import Market
from carprice.ingest.parsing.lexicon import invert_table, parse_entries, split_words
from carprice.ingest.vocabulary import load_vocabulary

# Pairs of a word and its meaning. A tuple, so that cached parsers can take it.
LocalWords = tuple[tuple[str, str], ...]


@lru_cache(maxsize=256)
def get_local_words(table: str, market: Market, texts: frozenset[str] = frozenset()) -> LocalWords:
    """Return the words that the dialects of values.toml add to `table`.

    `texts` are headers and cells of the file. A dialect that they indicate overrides the dialect of `market`.
    """
    words = {word for text in texts for word in split_words(text)}
    dialects = [dialect for dialect in load_vocabulary("values")["dialect"] if table in dialect]
    by_market = [dialect for dialect in dialects if market.code in dialect["markets"]]
    by_language = [dialect for dialect in dialects if not words.isdisjoint(parse_entries(dialect["markers"]))]
    local_words: dict[str, str] = {}
    for dialect in (*by_market, *by_language):
        local_words |= invert_table(dialect[table])
    return tuple(local_words.items())
