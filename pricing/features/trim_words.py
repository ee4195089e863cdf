"""Reduces a trim to the set of its words that a market knows, so that order, typos and unknown words have no effect."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from carprice.pricing.features.bag_of_words import tokenize_words
from carprice.pricing.features.collector_priors import load_badge_premiums
from carprice.pricing.input_frame import factorize_tuples, get_strings

MIN_WORD_COUNT = 2
MIN_CORRECTED_WORD_LENGTH = 6  # shorter words that differ by one letter are usually different words


@dataclass(frozen=True)
class TrimVocabulary:
    words: list[str]  # most frequent first

    @classmethod
    def fit(cls, cars: pd.DataFrame) -> Self:
        codes, word_sets = _tokenize_trims(cars)
        counts: Counter[str] = Counter()
        for words, row_count in zip(word_sets, np.bincount(codes).tolist(), strict=True):
            for word in words:
                counts[word] += row_count
        frequent = [word for word, count in counts.items() if count >= MIN_WORD_COUNT]
        return cls(sorted(frequent, key=lambda word: (-counts[word], word)))

    def transform(self, cars: pd.DataFrame) -> tuple[np.ndarray, list[list[str]]]:
        """Return a code for each car, and each code's known words in alphabetical order."""
        codes, word_sets = _tokenize_trims(cars)
        known_words = {word: self._find_known_word(word) for word in set().union(*word_sets)}
        return codes, [sorted({known_words[word] for word in words} - {""}) for words in word_sets]

    def _find_known_word(self, word: str) -> str:
        """Return `word` if it is known, else the most frequent known word that is one typo away, else ""."""
        if word in self._word_set:
            return word
        if len(word) < MIN_CORRECTED_WORD_LENGTH or not word.isalpha():
            return ""
        ranks = [self._ranks_by_deletion.get(variant) for variant in _list_deletions(word)]
        known_ranks = [rank for rank in ranks if rank is not None]
        return self.words[min(known_ranks)] if known_ranks else ""

    @cached_property
    def _word_set(self) -> frozenset[str]:
        return frozenset([*self.words, *load_badge_premiums()])

    @cached_property
    def _ranks_by_deletion(self) -> dict[str, int]:
        """A symmetric-delete index: two words are one typo apart if they share a deletion."""
        ranks: dict[str, int] = {}
        for rank, word in enumerate(self.words):
            if len(word) >= MIN_CORRECTED_WORD_LENGTH and word.isalpha():
                for variant in _list_deletions(word):
                    ranks.setdefault(variant, rank)
        return ranks


def _list_deletions(word: str) -> list[str]:
    """Return `word`, and `word` without each of its letters but the first."""
    return [word[:index] + word[index + 1 :] for index in range(1, len(word) + 1)]


def _tokenize_trims(cars: pd.DataFrame) -> tuple[np.ndarray, list[set[str]]]:
    """Return a code for each distinct name and trim, and each code's words without those of the make and model."""
    model = get_strings(cars, "model")
    # The title is only wording of the parsed fields, unless no model was parsed from it.
    title = np.where(model == "", get_strings(cars, "title"), "")
    codes, distinct = factorize_tuples(get_strings(cars, "make"), model, get_strings(cars, "trim"), title)
    return codes, [
        set(tokenize_words(f"{trim} {title}")) - set(tokenize_words(f"{make}\t{model}"))
        for make, model, trim, title in distinct
    ]
