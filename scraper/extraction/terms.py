"""Looks up keys, labels and class names in the page vocabulary."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import pairwise

from carprice.ingest.parsing.lexicon import is_unspaced, parse_entries, split_words
from carprice.ingest.vocabulary import load_vocabulary

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_MAX_KEY_CHARACTERS = 200
_MAX_TERM_WORDS = 3
_MAX_HEADER_WORDS = 4
_UNUSED_FIELDS = frozenset(
    ("extras", "source", "market", "dealer", "posted_at", "changed_at", "seen_at", "active_flag")
)
_MIN_PREFIX_LENGTH = 3
KEY_CACHE_SIZE = 50_000


@lru_cache(maxsize=KEY_CACHE_SIZE)
def split_key(key: str) -> tuple[str, ...]:
    """Return the case-folded words of `key`, which may be in camel case."""
    return tuple(split_words(_CAMEL_CASE_BOUNDARY.sub(" ", key[:_MAX_KEY_CHARACTERS])))


def compact_key(key: str) -> str:
    return "".join(split_key(key))


@cache
def get_ranks(table: str, name: str) -> dict[str, int]:
    """Return the position of each entry of a list in page_keys.toml, by its compact form."""
    listed = parse_entries(load_vocabulary("page_keys")[table][name])
    return {"".join(split_words(entry)): rank for rank, entry in enumerate(listed)}


@cache
def _index_terms() -> dict[str, set[str]]:
    index: dict[str, set[str]] = {}
    for name, listed in load_vocabulary("page_keys")["terms"].items():
        for entry in parse_entries(listed):
            term = " ".join(split_words(entry))
            index.setdefault(f"{term}*" if entry.endswith("*") else term, set()).add(name)
    return index


@cache
def _get_unspaced_terms() -> list[str]:
    return [term for term in _index_terms() if is_unspaced(term)]


@lru_cache(maxsize=KEY_CACHE_SIZE)
def find_word_terms(word: str) -> frozenset[str]:
    """Return the names of the term lists that contain `word` or a prefix of it."""
    index = _index_terms()
    terms = [word, *(f"{word[:length]}*" for length in range(_MIN_PREFIX_LENGTH, min(len(word), 12) + 1))]
    if is_unspaced(word):
        terms += [term for term in _get_unspaced_terms() if term in word]
    return frozenset(name for term in terms for name in index.get(term, ()))


@lru_cache(maxsize=KEY_CACHE_SIZE)
def find_terms(text: str) -> frozenset[str]:
    """Return the names of the term lists that have a term in `text`."""
    index = _index_terms()
    words = split_key(text)
    names = set().union(*map(find_word_terms, words))
    for size in range(2, _MAX_TERM_WORDS + 1):
        for start in range(len(words) - size + 1):
            names.update(index.get(" ".join(words[start : start + size]), ()))
    return frozenset(names)


@lru_cache(maxsize=KEY_CACHE_SIZE)
def has_only_terms(text: str, *names: str) -> bool:
    """Return whether every word of `text` is in one of the term lists `names`."""
    return all(not find_word_terms(word).isdisjoint(names) for word in split_key(text))


@cache
def get_page_fields() -> dict[str, str]:
    """Return the field of each compact key in the `fields` table."""
    return {key: field for field in load_vocabulary("page_keys")["fields"] for key in get_ranks("fields", field)}


@cache
def _index_labels() -> dict[str, str]:
    labels = dict(get_page_fields())
    for field, table in load_vocabulary("headers").items():
        if isinstance(table, dict) and field not in ("counter", "contact"):
            for entry in parse_entries(table["high_confidence"]):
                labels.setdefault("".join(split_words(entry)), field)
    return labels


@cache
def _get_header_words() -> frozenset[str]:
    tables = (table for table in load_vocabulary("headers").values() if isinstance(table, dict))
    return frozenset(
        "".join(split_words(entry)) for table in tables for listed in table.values() for entry in parse_entries(listed)
    )


def may_name_field(words: Sequence[str]) -> bool:
    """Return False if parsing `words` as a header, which is slow, is unlikely to find a field that pages give."""
    if len(words) <= 1 or not "".join(words).isascii() or "".join(words) in _get_header_words():
        return bool(words)
    labels = _index_labels()
    fields = {labels[key] for key in (*words, *map("".join, pairwise(words))) if key in labels}
    return len(words) <= _MAX_HEADER_WORDS and not fields <= _UNUSED_FIELDS


@lru_cache(maxsize=KEY_CACHE_SIZE)
def get_label_field(text: str) -> str | None:
    """Return the field that `text` names exactly. This is much faster than parsing it as a header."""
    return _index_labels().get(compact_key(text))
