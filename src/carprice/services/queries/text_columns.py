"""Dictionary-encoded text columns, which match their distinct values instead of their rows."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.names.tokenizer import normalize_key

MIN_PREFIX_LENGTH = 3  # a shorter word, such as the trim "LE", must match a whole word
_WORD_SEPARATOR = re.compile(r"[\s,;()/-]+")


class TextColumn:
    """Compares texts without regard to case, accents, spaces and punctuation."""

    def __init__(self, texts: pa.ChunkedArray, rows: np.ndarray) -> None:
        """The column has the elements of `texts` at the indices `rows`, of shape (n_rows,)."""
        encoded = texts.combine_chunks().dictionary_encode()
        self._values: list[str] = encoded.dictionary.cast(pa.string()).to_pylist()
        codes = encoded.indices.fill_null(len(self._values)).to_numpy()  # the last code is NULL
        self._codes = codes.astype(np.min_scalar_type(len(self._values)))[rows]
        keys = list(map(normalize_key, self._values))
        self._keys = pa.array(keys, pa.string())
        self._words = pa.array(map(_format_words, self._values, keys), pa.string(), size=len(keys))

    def match_keys(self, keys: Collection[str]) -> np.ndarray:
        """Return the mask of the rows whose normalized text is one of `keys`."""
        return self._expand_matches(pc.is_in(self._keys, pa.array(list(keys), pa.string())))

    def match_word(self, key: str) -> np.ndarray:
        """Return the mask of the rows with a word that starts with `key`. A number must match a whole word."""
        is_prefix = len(key) >= MIN_PREFIX_LENGTH and not key.isdigit()
        return self._expand_matches(pc.match_substring(self._words, f" {key}" if is_prefix else f" {key} "))

    def count_values(self, mask: np.ndarray) -> dict[str, int]:
        """Return the row count of each text within `mask`, in alphabetical order."""
        counts = np.bincount(self._codes[mask], minlength=len(self._values) + 1)[:-1]
        pairs = [(self._values[code], int(counts[code])) for code in np.flatnonzero(counts)]
        return dict(sorted(pairs, key=lambda pair: pair[0].casefold()))

    def _expand_matches(self, is_value_matched: pa.Array) -> np.ndarray:
        lookup = np.append(is_value_matched.to_numpy(zero_copy_only=False), False)
        return lookup.take(self._codes) if lookup.any() else np.zeros(len(self._codes), bool)


def split_search_words(text: str) -> list[str]:
    """Return the distinct normalized words of a search."""
    return list(dict.fromkeys(filter(None, map(normalize_key, text.replace(",", " ").split()))))


def matches_search(cells: Iterable[object], search: str) -> bool:
    """Return whether each word of `search` is in one of `cells`. It is meant for short lists."""
    keys = " ".join(normalize_key(str(cell)) for cell in cells if cell is not None)
    return all(word in keys for word in split_search_words(search))


def _format_words(text: str, key: str) -> str:
    """Return the normalized words of `text` between spaces. "CR-V Sport" is found by cr, crv and crvsport."""
    words = dict.fromkeys([*_WORD_SEPARATOR.split(text), *text.split()])
    return f" {key} {' '.join(map(normalize_key, words))} " if len(words) > 1 else f" {key} "
