"""Numbers by token, stored under hashes so that a model loads no strings for them."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

import numpy as np


@dataclass(frozen=True)
class TokenTable:
    hashes: np.ndarray  # (n_tokens,), ascending
    values: np.ndarray  # (n_tokens, n_columns)

    @classmethod
    def build(cls, tokens: Iterable[str], values: np.ndarray) -> Self:
        hashes = _hash_tokens(tokens)
        order = np.argsort(hashes)
        return cls(hashes[order], values[order].astype(np.float32))

    def get_values(self, tokens: Iterable[str], default: float) -> np.ndarray:
        """Return an array (n_tokens, n_columns), with `default` for each of `tokens` that the table lacks."""
        hashes = _hash_tokens(tokens)
        if not len(self.hashes):
            return np.full((len(hashes), self.values.shape[1]), default)
        indices = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return np.where((self.hashes[indices] == hashes)[:, None], self.values[indices], default)


def _hash_tokens(tokens: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(blake2b(token.encode(), digest_size=8).digest() for token in tokens), "<u8")
