"""Derives terms for the price model from descriptions, whose text is never stored.

Each word is hashed to one of BUCKET_COUNT terms, so that a term stands for very many words and identifies no name.
The terms are sorted and distinct, which discards the sentences. A word with a digit or an inner symbol, as in a
price, a phone number or an email address, gives no term.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.hashing import hash_column
from carprice.ingest.parsing.text_column import TextColumn, to_bool_mask

BUCKET_COUNT = 4096
_PUNCTUATION = ".,;:!?()[]\"'*-+/•…"


def hash_description_terms(descriptions: TextColumn) -> TextColumn:
    """Return the space-separated terms of each of the lower-case `descriptions`, or null where it has none."""
    word_lists = pc.ascii_split_whitespace(descriptions.values)
    words = TextColumn.from_raw_cells(pc.list_flatten(word_lists))
    trimmed = pc.utf8_trim(words.values, _PUNCTUATION)
    is_word = to_bool_mask(pc.utf8_is_alpha(trimmed))[words.index]
    buckets = (hash_column(trimmed) % BUCKET_COUNT)[words.index]
    keys = np.sort((pc.list_parent_indices(word_lists).to_numpy() * BUCKET_COUNT + buckets)[is_word])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    offsets = np.searchsorted(keys, np.arange(len(word_lists) + 1) * BUCKET_COUNT).astype(np.int32)
    spellings = pa.array([f"t{bucket:03x}" for bucket in range(BUCKET_COUNT)])
    terms = pc.binary_join(pa.ListArray.from_arrays(offsets, spellings.take(keys % BUCKET_COUNT)), " ")
    return descriptions.with_values(pc.if_else(np.diff(offsets) > 0, terms, None))
