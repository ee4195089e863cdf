"""Detects damage and its negations in text, and parses the cells of condition columns."""

from enum import IntEnum
from functools import cache

import numpy as np
import pyarrow as pa

from carprice.ingest.parsing.phrase_patterns import (
    LETTER,
    SPACE,
    WORD_END,
    WORD_START,
    build_word_pattern,
    match_cell,
    match_pattern,
    translate_expression,
)
from carprice.ingest.parsing.regex import replace_regex
from carprice.ingest.vocabulary import load_vocabulary


class Condition(IntEnum):
    """Where the evidence about one car conflicts, the highest value wins."""

    UNKNOWN = 0
    USED = 1  # also for "accident-free" and "clean title", which do not contradict "new"
    NEW = 2
    DAMAGED = 3


CONDITION_LABELS = (None, "used", "new", "damaged")  # by the value of Condition


def _get_expression(table: str, key: str) -> str:
    return str(load_vocabulary("condition")[table][key])


@cache
def _build_negation_pattern() -> str:
    """Return a pattern for negated damage, such as "no accidents, flood or frame damage" and "damage free"."""
    damage = translate_expression(f"{_get_expression('damage', 'phrases')}|{_get_expression('damage', 'words')}")
    before, fillers, conjunctions, after, joined = (
        translate_expression(_get_expression("negation", key))
        for key in ("before", "fillers", "conjunctions", "after", "joined")
    )
    # A comma continues a negation only in a list that ends with "or": "no rust, salvage title" is damaged.
    item = f"{LETTER}+(?:{SPACE}{LETTER}+)?"
    items = f"(?:{fillers}{SPACE})*{item}(?:, {item})*,? {conjunctions} "
    leading = f"{before}{SPACE}(?:{items})?(?:{fillers},?{SPACE})*"
    return f"{WORD_START}(?:{leading}{damage}s?(?:/{damage}s?)*|{damage}[ _-]*{after}){WORD_END}|{joined}"


def build_damage_pattern(*, is_short: bool) -> str:
    """Return a pattern for damage, negated or not. `is_short` adds the words that are ambiguous in a description."""
    keys = ("phrases", "words") if is_short else ("phrases",)
    return build_word_pattern(*(_get_expression("damage", key) for key in keys))


def build_statement_patterns() -> list[str]:
    """Return the patterns of all statements about the condition, in the order in which to remove them from a text."""
    return [
        build_word_pattern(_get_expression("damage", "exceptions")),
        _build_negation_pattern(),
        build_damage_pattern(is_short=True),
        build_word_pattern(_get_expression("used", "phrases")),
    ]


def detect_conditions(texts: pa.Array, *, is_short: bool) -> np.ndarray:
    """Return the `Condition` that each of the lower-case `texts` states, with shape (n_texts,)."""
    is_undamaged = match_pattern(texts, build_word_pattern(_get_expression("used", "phrases")))
    conditions = np.where(is_undamaged, Condition.USED, Condition.UNKNOWN)
    damage_pattern = build_damage_pattern(is_short=is_short)
    candidates = np.flatnonzero(match_pattern(texts, damage_pattern))
    if len(candidates):
        exception_pattern, negation_pattern, *_ = build_statement_patterns()
        # A match consumes its boundaries, so the replacement restores one on each side.
        affirmed = replace_regex(texts.take(candidates), negation_pattern, " ; ")
        affirmed = replace_regex(affirmed, exception_pattern, " ; ")
        conditions[candidates] = np.where(match_pattern(affirmed, damage_pattern), Condition.DAMAGED, Condition.USED)
    return conditions


def parse_condition_cell(cell: str, column_type: str) -> Condition:
    """Return the condition that the whole `cell` states. `column_type` is a key of [headers] in condition.toml."""
    if column_type != "condition":
        is_binary = column_type != "accident_flag"
        if match_cell(cell, _get_expression("flags", "yes")) or (is_binary and cell in ("1", "1.0")):
            return Condition.USED if column_type == "undamaged_flag" else Condition.DAMAGED
        if match_cell(cell, _get_expression("flags", "no")) or cell in ("0", "0.0"):
            return Condition.UNKNOWN if column_type == "undamaged_flag" else Condition.USED
    for table, condition in (("damage", Condition.DAMAGED), ("new", Condition.NEW), ("used", Condition.USED)):
        if match_cell(cell, _get_expression(table, "cells")):
            return condition
    return Condition.UNKNOWN
