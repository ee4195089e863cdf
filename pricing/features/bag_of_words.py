"""Tokenizers, and a sparse binary bag-of-words matrix."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse

from carprice.pricing.input_frame import factorize_strings
from carprice.pricing.sparse_entries import build_csr, take_rows

MAX_TEXT_LENGTH = 400
MAX_WORDS = 40
SINGLE_ROW_CACHE_SIZE = 4_096

_WORD = re.compile(r"\d[.,]\d(?!\d)|[^\W\d_]+|\d+")
# Matches prices, which would leak the target, and years and odometer readings, which have their own columns.
_AMOUNT = re.compile(
    r"(?:[$€£₹]|\b(?:rs|chf|eur|usd|vb|vhb)\b)\.? ?\d[\d.,'’]*k?"
    r"|\d[\d.,'’]* ?(?:[$€£₹]|[.,]-|(?:euro?|chf|usd|lakhs?|vb|vhb|obo)\b)"
    r"|\b\d{1,3}(?:[.,'’]\d{2,3})*[.,'’]\d{3}\b|\d{5,}|\b(?:19[5-9]|20[0-4])\d\b"
)


@dataclass(frozen=True)
class BagOfWords:
    """The tokens of one field. Row `i` has those of `distinct_rows[codes[i]]`; a category has at most one."""

    distinct_rows: sparse.csr_array  # (n_codes, n_tokens)
    tokens: list[str]
    codes: np.ndarray

    @staticmethod
    def from_token_lists(token_lists: Iterable[Iterable[str]], codes: np.ndarray) -> "BagOfWords":
        """Build the matrix in which row `i` has the tokens `token_lists[codes[i]]`."""
        if len(codes) == 1:
            return _get_single_row_bag(tuple(list(token_lists)[codes[0]]))
        return _build_bag(token_lists, codes)

    @staticmethod
    def from_strings(values: np.ndarray, tokenize: Callable[[str], Iterable[str]]) -> "BagOfWords":
        codes, distinct = factorize_strings(values)
        return BagOfWords.from_token_lists(map(tokenize, distinct), codes)

    def build_matrix(self) -> sparse.csr_array:
        """Return the tokens of each row, of shape (n_rows, n_tokens)."""
        return take_rows(self.distinct_rows, self.codes)

    def count_by_token(self) -> np.ndarray:
        """Return the number of rows that have each token."""
        return np.bincount(self.codes, minlength=self.distinct_rows.shape[0]) @ self.distinct_rows

    def count_by_row(self) -> np.ndarray:
        """Return the number of tokens of each row."""
        offsets = self.distinct_rows.indptr
        return (offsets[1:] - offsets[:-1])[self.codes]

    def take(self, rows: np.ndarray) -> "BagOfWords":
        return BagOfWords(self.distinct_rows, self.tokens, self.codes[rows])

    def clear_rows(self, mask: np.ndarray) -> "BagOfWords":
        """Return this bag with no tokens in the rows of `mask`."""
        empty_code = self.distinct_rows.shape[0]
        distinct_rows = self.distinct_rows.copy()
        distinct_rows.resize(empty_code + 1, len(self.tokens))
        return BagOfWords(distinct_rows, self.tokens, np.where(mask, empty_code, self.codes))


def _build_bag(token_lists: Iterable[Iterable[str]], codes: np.ndarray) -> BagOfWords:
    columns: dict[str, int] = {}
    indices: list[int] = []
    row_sizes = []
    for tokens in token_lists:
        row = [columns.setdefault(token, len(columns)) for token in dict.fromkeys(tokens)]
        indices.extend(row)
        row_sizes.append(len(row))
    matrix = build_csr(np.ones(len(indices), np.int8), np.array(indices, np.int32), np.array(row_sizes), len(columns))
    return BagOfWords(matrix, list(columns), codes.astype(np.int32, copy=False))


@lru_cache(SINGLE_ROW_CACHE_SIZE)
def _get_single_row_bag(tokens: tuple[str, ...]) -> BagOfWords:
    """One car has about 30 fields, most of them empty or with a common value."""
    return _build_bag([tokens], np.zeros(1, np.int32))


def tokenize_category(text: str) -> list[str]:
    return [text.casefold()] if text else []


def tokenize_words(text: str) -> list[str]:
    """Return the case-folded words of `text`, without prices, years and odometer readings."""
    normalized = _AMOUNT.sub(" ", text[:MAX_TEXT_LENGTH].casefold().replace("_", " "))
    return [word.replace(",", ".") for word in _WORD.findall(normalized)[:MAX_WORDS]]


def tokenize_list(text: str) -> list[str]:
    """Return the items of a comma-separated list."""
    return text.split(",") if text else []
