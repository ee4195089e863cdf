"""What the path of a column says about its field: its keys in state, its label and class names in HTML."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from carprice.core.markets import get_currencies
from carprice.ingest.parsing.lexicon import parse_entries
from carprice.ingest.schema_inference.headers import HIGH_CONFIDENCE, LOW_CONFIDENCE, MEDIUM_CONFIDENCE, parse_header
from carprice.ingest.vocabulary import load_vocabulary
from carprice.scraper.extraction.dom.rows import ATTRIBUTE_TYPE, LINK_TYPE
from carprice.scraper.extraction.layout import ColumnPath, Representation
from carprice.scraper.extraction.state.flattening import ALIAS_SEPARATOR, LIST_KEY, ONLY_ITEM_KEY, TYPE_PREFIX
from carprice.scraper.extraction.terms import (
    KEY_CACHE_SIZE,
    compact_key,
    find_terms,
    find_word_terms,
    get_label_field,
    get_page_fields,
    has_only_terms,
    may_name_field,
    split_key,
)
from carprice.scraper.extraction.value_types import ValueType

_NEUTRAL_TERMS = frozenset(("price", "wrapper", "container", "noise", "currency"))
_CLASS_MODIFIER = re.compile(r"\.(?:has|with|no|is)-[\w-]*")
_MIN_CLASS_WORD_CHARACTERS = 5
_MAX_SELECTOR_CHARACTERS = 200
_NEGATIVE_TERMS = frozenset(("not_year", "not_odometer"))
_CLASS_FIELDS = frozenset(("odometer", "year", "make", "model", "trim", "city", "description"))
_CORE_FIELDS = frozenset(("title", "make", "year", "odometer", "status", "sold_flag", "reserved_flag"))
_CORE_TYPES = frozenset(
    (ValueType.MONEY, ValueType.DISTANCE, ValueType.SHORT_DISTANCE, ValueType.YEAR, ValueType.STATUS)
)


class PriceRank(IntEnum):
    EXCLUDED = 0
    NET = 1  # a visible amount that is labeled as excluding VAT
    UNNAMED = 2  # nothing in the path is about prices
    UNKNOWN = 3  # a price with a qualifier that is not in the vocabulary
    SECONDARY = 4
    PLAIN = 5
    GROSS = 6
    REDUCED = 7


@dataclass(frozen=True)
class ColumnKey:
    path: ColumnPath
    header: str  # for the column classifier
    confidences: dict[str, int]  # by field
    terms: frozenset[str]  # of the whole path
    price_rank: PriceRank
    value_type: str | None = None  # if the column was formed by the type of its values
    is_foreign: bool = False  # it is under another entity, such as the seller
    depth: int = 0  # the number of enclosing keys that are not mere containers

    def get_confidence(self, field: str) -> int:
        return self.confidences.get(field, 0)

    @property
    def is_core_candidate(self) -> bool:
        """Whether a layout that has not examined this column may lack a value because of it."""
        if self.value_type in _CORE_TYPES or self.price_rank > PriceRank.UNNAMED:
            return True
        return not self.is_foreign and not _CORE_FIELDS.isdisjoint(self.confidences)


@lru_cache(maxsize=KEY_CACHE_SIZE)
def parse_column_key(path: ColumnPath, representation: Representation) -> ColumnKey:
    return _parse_state_key(path) if representation is Representation.STATE else _parse_html_key(path)


@lru_cache(maxsize=KEY_CACHE_SIZE)
def _parse_name(name: str) -> tuple[str, dict[str, int]]:
    """Return the header for a key or label, and the confidence of its candidate to each field."""
    header = ""
    confidences: dict[str, int] = {}
    for alias in name.split(ALIAS_SEPARATOR):
        text = " ".join(word for word in split_key(alias) if "noise" not in find_word_terms(word))
        candidates = (
            [(candidate.field, candidate.confidence) for candidate in parse_header(text).candidates]
            if may_name_field(text.split())
            else []
        )
        if page_field := get_page_fields().get(compact_key(text)):
            candidates.append((page_field, HIGH_CONFIDENCE))
        if not header or max((confidence for _, confidence in candidates), default=0) > max(
            confidences.values(), default=0
        ):
            header = text
        for field, confidence in candidates:
            confidences[field] = max(confidence, confidences.get(field, 0))
    return header, confidences


def _is_container(key: str) -> bool:
    return has_only_terms(key, "container", "noise")


def _parse_state_key(path: ColumnPath) -> ColumnKey:
    keys = [key for key in path if key not in (ONLY_ITEM_KEY, LIST_KEY)] or [""]
    value_type = keys.pop()[1:].partition(" ")[0] if keys[-1].startswith(TYPE_PREFIX) and len(keys) > 1 else None
    index = len(keys) - 1
    while index and has_only_terms(keys[index], "wrapper", "noise") and not _is_container(keys[index - 1]):
        index -= 1
    header, confidences = _parse_name(keys[index])
    context = [key for key in keys[:index] if not _is_container(key)]
    if context and HIGH_CONFIDENCE not in confidences.values():
        joined_header, joined_confidences = _parse_name(f"{context[-1]} {keys[index]}")
        if HIGH_CONFIDENCE in joined_confidences.values():
            header = joined_header
            confidences = joined_confidences
    terms = frozenset().union(*map(find_terms, keys))
    is_foreign = any("other_entity" in find_terms(key) for key in context)
    rank = PriceRank.EXCLUDED if is_foreign else _rank_price_keys(keys, confidences)
    return ColumnKey(path, header, {} if value_type else confidences, terms, rank, value_type, is_foreign, len(context))


def _rank_price_keys(keys: list[str], confidences: dict[str, int]) -> PriceRank:
    named = [index for index, key in enumerate(keys) if "price" in find_terms(key) or get_label_field(key) == "price"]
    first = named[0] if named else len(keys) - 1
    if any("not_price" in find_terms(key) for key in keys) or any(
        "price_context" in find_terms(key) for key in keys[:first]
    ):
        return PriceRank.EXCLUDED
    if any("not_price_key" in find_terms(key) for key in keys[first:]):
        return PriceRank.EXCLUDED
    if not named and confidences.get("price", 0) < MEDIUM_CONFIDENCE:
        return PriceRank.UNNAMED
    return _rank_qualifiers([word for key in keys[first:] for word in split_key(key)], confidences)


def _rank_qualifiers(words: list[str], confidences: dict[str, int]) -> PriceRank:
    minor_units = parse_entries(load_vocabulary("headers")["minor_units"])
    qualifiers = [
        find_word_terms(word)
        for word in words
        if _NEUTRAL_TERMS.isdisjoint(find_word_terms(word))
        and word.upper() not in get_currencies()
        and word not in (*minor_units, "in")
    ]
    if not qualifiers:
        return PriceRank.PLAIN
    for name, rank in (
        ("secondary_price", PriceRank.SECONDARY),
        ("reduced_price", PriceRank.REDUCED),
        ("gross_price", PriceRank.GROSS),
    ):
        if any(name in terms for terms in qualifiers):
            is_known = all(terms for terms in qualifiers) or confidences.get("price") == HIGH_CONFIDENCE
            return rank if is_known else PriceRank.UNKNOWN
    return PriceRank.PLAIN if confidences.get("price") == HIGH_CONFIDENCE else PriceRank.UNKNOWN


def _parse_html_key(path: ColumnPath) -> ColumnKey:
    selector, label, value_type, _ = path
    if value_type == LINK_TYPE:
        return ColumnKey(path, "url", {}, find_terms(selector), PriceRank.EXCLUDED, value_type)
    header, label_confidences = _parse_name(label)
    if value_type == ATTRIBUTE_TYPE:
        return ColumnKey(
            path, header, label_confidences, find_terms(label), _rank_price_keys([label], label_confidences)
        )
    class_names = _CLASS_MODIFIER.sub("", selector)[-_MAX_SELECTOR_CHARACTERS:]
    class_terms = find_terms(class_names)
    confidences = dict(label_confidences)
    if not confidences:
        own_words = split_key(class_names.rpartition(" ")[2].partition(".")[2])
        class_fields = [
            field for word in own_words if len(word) > 2 and (field := get_label_field(word)) in _CLASS_FIELDS
        ]
        confidences = dict.fromkeys(class_fields, LOW_CONFIDENCE)
    if value_type not in (ValueType.MONEY, ValueType.NUMBER) or "not_price" in class_terms:
        rank = PriceRank.EXCLUDED
    else:
        rank = _rank_html_price(label, label_confidences, is_class_named="price" in class_terms)
    # Short words, such as those of "max-w-full", are utility classes and say nothing about a year or a distance.
    long_words = [
        word for word in split_key(class_names) if len(word) >= _MIN_CLASS_WORD_CHARACTERS and word != "start"
    ]
    terms = find_terms(label) | (class_terms - _NEGATIVE_TERMS) | find_terms(" ".join(long_words))
    return ColumnKey(path, header, confidences, terms, rank, value_type)


def _rank_html_price(label: str, confidences: dict[str, int], *, is_class_named: bool) -> PriceRank:
    rank = _rank_price_keys([label], confidences) if label else PriceRank.UNNAMED
    if rank is not PriceRank.EXCLUDED and "net_price" in find_terms(label):
        return PriceRank.NET
    if rank is PriceRank.UNNAMED and "reduced_price" in find_terms(label):
        return PriceRank.REDUCED
    if rank in (PriceRank.UNNAMED, PriceRank.UNKNOWN) and is_class_named:
        return PriceRank.PLAIN
    return rank
