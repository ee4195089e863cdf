"""Basis functions and dummy variables for the depreciation regression."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

MIN_CATEGORY_COUNT = 8
MAX_TRIM_WORDS = 3


@dataclass(frozen=True)
class PiecewiseLinearBasis:
    """One decreasing ramp per segment between knots. Non-negative coefficients give a non-increasing function."""

    knots: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, min_length: float, min_count: int) -> Self:
        """Place as many knots as possible, with at least `min_length` and `min_count` values in each segment."""
        ordered = np.sort(values).tolist()
        if not ordered or ordered[-1] - ordered[0] < min_length:
            return cls(np.array(ordered[:1]))
        knots = [ordered[0]]
        while True:
            start = bisect_right(ordered, knots[-1])
            index = max(start + min_count - 1, bisect_left(ordered, knots[-1] + min_length))
            if (
                index >= len(ordered)
                or len(ordered) - bisect_right(ordered, ordered[index]) < min_count
                or ordered[-1] - ordered[index] < min_length
            ):
                return cls(np.array([*knots, ordered[-1]]))
            knots.append(ordered[index])

    def __len__(self) -> int:
        return max(len(self.knots) - 1, 0)

    def clip(self, values: np.ndarray) -> np.ndarray:
        return values.clip(self.knots[0], self.knots[-1]) if len(self.knots) else values

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return the basis, of shape (n_rows, n_segments).

        Extrapolation uses the mean slope of the nearer half of the range, because the last segment alone is noisy.
        """
        if not len(self):
            return np.zeros((len(values), 0))
        basis = self._evaluate_segments(values)
        first, last = self.knots[0], self.knots[-1]
        if len(rows := np.flatnonzero((values < first) | (values > last))):
            start, middle, end = self._evaluate_segments(np.array([first, (first + last) / 2, last]))
            overshoot = (values[rows] - self.clip(values[rows]))[:, None] / ((last - first) / 2)
            basis[rows] += overshoot * np.where(overshoot > 0, end - middle, middle - start)
        return basis

    @cached_property
    def _segment_lengths(self) -> np.ndarray:
        return np.diff(self.knots)

    def _evaluate_segments(self, values: np.ndarray) -> np.ndarray:
        return -((values[:, None] - self.knots[:-1]) / self._segment_lengths).clip(0, 1)


def select_frequent_categories(labels: Iterable[str | None], max_count: int) -> list[str]:
    """Return up to `max_count` labels that occur at least MIN_CATEGORY_COUNT times, most frequent first."""
    counts = Counter(np.asarray(labels, object).tolist())
    counts = Counter({label: count for label, count in counts.items() if isinstance(label, str)})
    return [label for label in _sort_by_frequency(counts) if counts[label] >= MIN_CATEGORY_COUNT][:max_count]


def encode_dummies(labels: Iterable[str | None], levels: list[str]) -> np.ndarray:
    """Return a dummy column for each level except the first (the reference), and one for all other labels."""
    level_indices = {level: index for index, level in enumerate(levels)}
    codes = np.array([level_indices.get(label, -1) for label in np.asarray(labels, object).tolist()], int)
    return codes[:, None] == np.array([*range(1, len(levels)), -1] if levels else [], int)


def normalize_trims(trims: Iterable[str | None]) -> list[str | None]:
    """Truncate each trim to its longest frequent prefix, which removes the words that sellers append."""
    texts = [text if isinstance(text, str) else "" for text in np.asarray(trims, object).tolist()]
    unresolved = Counter(texts)
    min_count = max(MIN_CATEGORY_COUNT, len(texts) // 150)
    names: dict[str, str] = {}
    for length in range(MAX_TRIM_WORDS, 0, -1):
        prefixes = {text: " ".join(words[:length]) for text in unresolved if len(words := text.split()) >= length}
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for text, prefix in prefixes.items():
            spellings[prefix.casefold()][prefix] += unresolved[text]
        canonical = {
            folded: _sort_by_frequency(counts)[0] for folded, counts in spellings.items() if counts.total() >= min_count
        }
        for text, prefix in prefixes.items():
            if prefix.casefold() in canonical:
                names[text] = canonical[prefix.casefold()]
                del unresolved[text]
    return [names.get(text) for text in texts]


def _sort_by_frequency(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda label: (-counts[label], label))
