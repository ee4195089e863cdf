"""Detects drivetrains and equipment in lower-case text, as the terms of equipment.toml."""

from functools import cache

import numpy as np
import pyarrow as pa

from carprice.ingest.parsing.phrase_patterns import (
    SPACE,
    WORD_END,
    WORD_START,
    build_word_pattern,
    match_pattern,
    translate_expression,
)
from carprice.ingest.parsing.regex import replace_regex
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.vocabulary import load_vocabulary


def get_terms(table: str) -> dict[str, str]:
    """Return the expression of each term of `table` in equipment.toml."""
    return dict(load_vocabulary("equipment")[table])


@cache
def build_negated_term_pattern(table: str) -> str:
    """Return a pattern for a negated term of `table`, such as "no sunroof"."""
    negation = translate_expression(load_vocabulary("equipment")["negation"])
    return f"{WORD_START}{negation}{SPACE}{translate_expression('|'.join(get_terms(table).values()))}{WORD_END}"


def detect_terms(texts: pa.Array, table: str) -> np.ndarray:
    """Return a bit set of the terms of `table` in each of `texts`, with shape (n_texts,). Bit 0 is the first term."""
    expressions = get_terms(table)
    bit_sets = np.zeros(len(texts), np.int64)
    rows = np.flatnonzero(match_pattern(texts, build_word_pattern(*expressions.values())))
    if len(rows):
        candidates = texts.take(rows)
        affirmed = replace_regex(candidates, build_negated_term_pattern(table), " ; ")
        for bit, (term, expression) in enumerate(expressions.items()):
            is_match = match_pattern(candidates if term.startswith("no_") else affirmed, build_word_pattern(expression))
            bit_sets[rows] |= is_match.astype(np.int64) << bit
    return bit_sets


def format_equipment(bit_sets: np.ndarray) -> pa.Array:
    """Return each of `bit_sets`, of shape (n_rows,), as a PostgreSQL array literal of terms, or null if it is empty."""
    if not bit_sets.any():
        return pa.nulls(len(bit_sets), pa.string())
    terms = list(get_terms("equipment"))
    encoded = TextColumn.from_raw_cells(pa.array(bit_sets))
    literals = [
        "{" + ",".join(term for bit, term in enumerate(terms) if bit_set >> bit & 1) + "}" if bit_set else None
        for bit_set in encoded.values.to_pylist()
    ]
    return pa.array(literals, pa.string()).take(encoded.index)


def format_drivetrains(bit_sets: np.ndarray) -> pa.Array:
    """Return the first drivetrain of each of `bit_sets`, of shape (n_rows,), or null if it is empty."""
    if not bit_sets.any():
        return pa.nulls(len(bit_sets), pa.string())
    terms = list(get_terms("drivetrain"))
    labels = [
        next((term for bit, term in enumerate(terms) if bit_set >> bit & 1), None) for bit_set in range(1 << len(terms))
    ]
    return pa.array(labels, pa.string()).take(bit_sets)
