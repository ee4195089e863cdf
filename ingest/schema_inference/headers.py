"""Parses a column header into candidate fields and a unit."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

from carprice.config.aliases import cache_by_aliases, get_active_aliases
from carprice.core.markets import Market, get_currencies
from carprice.ingest.parsing.lexicon import fold_text, is_unspaced, parse_entries, split_words
from carprice.ingest.parsing.numbers import get_scale_words
from carprice.ingest.parsing.prices import get_currency_symbols, indicates_net_price
from carprice.ingest.parsing.quantities import get_unit_spellings
from carprice.ingest.parsing.statuses import STATUS_FIELDS
from carprice.ingest.parsing.text_column import normalize_cell
from carprice.ingest.vocabulary import load_vocabulary

# Confidence that a header names a field.
HIGH_CONFIDENCE = 3
MEDIUM_CONFIDENCE = 2
LOW_CONFIDENCE = 1

PRICE_FIELDS = ("price", "sold_price", "auction_price")
FIELD_DIMENSIONS = {
    "odometer": "distance",
    "power": "power",
    "engine": "engine",
    "torque": "torque",
    "consumption": "consumption",
}
# Fields that one word in a longer header can name, since their cells will confirm it.
_SUBSTRING_FIELDS = {
    *FIELD_DIMENSIONS,
    "price",
    "year",
    "make",
    "fuel",
    "transmission",
    "body",
    "seats",
    "vin",
    "url",
    "city",
}
# Fields that the last segment of a path may name. Those of _SUBSTRING_FIELDS match anywhere in it.
_NESTED_FIELDS = {"model", "trim", "region", "owners", "seller_type"}
# A column map also accepts the names of the database columns.
_FIELD_ALIASES = {
    "odometer_km": "odometer:km",
    "engine_cc": "engine:cc",
    "power_kw": "power:kw",
    "torque_nm": "torque:nm",
    "consumption_l_per_100km": "consumption:l/100km",
    "registration_month": "month",
    "mileage": "odometer",
    "ignore": "ignored",
}
_THOUSANDS = {"000", "000s", "1000", "1000s", "x1000"}
_MAX_AFFIXES = 3
_INDEX_HEADER = re.compile(r"(?:unnamed0\d?|column1|x1?|c0|1)?")
_MIN_PREFIX_LENGTH = 8  # a known header of this length also matches as the prefix of a longer one
_MAX_HEADER_CHARACTERS = 120
_AFFIX_RANK_PENALTY = 1000
_SIMPLIFIED_RANK_PENALTY = 10_000


class FieldCandidate(NamedTuple):
    """A field that a header may name."""

    field: str
    confidence: int
    rank: int  # among headers of the same confidence, the lowest is the best


# The candidate for each list of ID subjects in headers.toml. They rank below the headers that are listed in full.
_ID_SUBJECTS = {
    "stock_subjects": FieldCandidate("stock_number", HIGH_CONFIDENCE, _AFFIX_RANK_PENALTY),
    "ambiguous_subjects": FieldCandidate("stock_number", MEDIUM_CONFIDENCE, 0),
    "ad_subjects": FieldCandidate("source_id", MEDIUM_CONFIDENCE, 0),
}


class MapTarget(NamedTuple):
    field: str
    unit: str  # as stated after a colon
    implied_unit: str  # by a column name such as odometer_km


class Unit(NamedTuple):
    name: str | None = None  # a currency's code, or a unit of units.toml
    scale: float | None = None
    is_net: bool = False  # excludes VAT


@dataclass(frozen=True)
class Header:
    """A parsed header: its comparison key, its words, and the fields that it may name."""

    key: str
    words: tuple[str, ...]
    candidates: tuple[FieldCandidate, ...]

    @property
    def is_index(self) -> bool:
        """Whether this is what pandas, R or a blank header calls the first column."""
        return bool(_INDEX_HEADER.fullmatch(self.key))

    @property
    def is_unrelated(self) -> bool:
        """Whether the header rules out the standard fields, as "new price" does."""
        return _is_unrelated(self.words) or self.has_candidate("extras")

    @property
    def suggests_ad_id(self) -> bool:
        """Whether the header is an id of something unknown, unlike "dealer_id" and "model no"."""
        for id_word in parse_entries(load_vocabulary("headers")["id_words"]):
            if id_word in (self.words[:1] + self.words[-1:]) or (is_unspaced(self.key) and self.key.endswith(id_word)):
                subject = parse_header(" ".join(self.words).replace(id_word, " "))
                return not (subject.candidates or subject.is_unrelated)
        return False

    @property
    def has_unconfirmed_id(self) -> bool:
        """Whether the header names an ID only if its cells are unique, as "Fahrzeug-Nr" does."""
        return any(
            candidate.field in ("source_id", "stock_number") and candidate.confidence < HIGH_CONFIDENCE
            for candidate in self.candidates
        )

    @property
    def names_status(self) -> bool:
        return any(
            candidate.field in STATUS_FIELDS and candidate.confidence == HIGH_CONFIDENCE
            for candidate in self.candidates
        )

    def has_candidate(self, field: str) -> bool:
        return any(candidate.field == field for candidate in self.candidates)


def _normalize_key(text: str) -> str:
    return "".join(split_words(text))


@cache_by_aliases(max_size=2)
def get_header_aliases() -> dict[str, str]:
    """Return the target, "field" or "field:unit", of each of the user's header aliases, by the header's key."""
    return {_normalize_key(normalize_cell(header)): target for header, target in sorted(get_active_aliases().headers)}


def split_map_target(target: str) -> MapTarget:
    """Split the target of a column map or a header alias, without validating it."""
    name, _, unit = (part.strip() for part in target.partition(":"))
    field, _, implied_unit = _FIELD_ALIASES.get(name.lower(), name.lower()).partition(":")
    return MapTarget(field, unit, implied_unit)


@cache
def _build_candidate_index() -> dict[str, list[FieldCandidate]]:
    candidates: dict[str, list[FieldCandidate]] = {}
    for field, table in load_vocabulary("headers").items():
        for confidence, name in ((HIGH_CONFIDENCE, "high_confidence"), (MEDIUM_CONFIDENCE, "medium_confidence")):
            if isinstance(table, dict) and name in table:
                for rank, key in enumerate(re.sub(r"[ ']", "", entry) for entry in parse_entries(table[name])):
                    candidates.setdefault(key, []).append(FieldCandidate(field, confidence, rank))
    return candidates


@cache
def _get_unrelated_words() -> set[str]:
    return set(parse_entries(load_vocabulary("headers")["unrelated"]))


@cache
def _get_minor_units() -> set[str]:
    return set(parse_entries(load_vocabulary("headers")["minor_units"]))


@cache
def _build_affix_index() -> dict[str, set[str] | None]:
    """Return the fields that each prefix or suffix is valid for. A stop word has None, for all fields."""
    fields_by_affix: dict[str, set[str]] = {}
    spellings = [(get_unit_spellings(dimension), {field}) for field, dimension in FIELD_DIMENSIONS.items()]
    price_affixes = [
        *get_currency_symbols(),
        *_get_minor_units(),
        *parse_entries(load_vocabulary("headers")["price_qualifiers"]),
    ]
    for words, fields in (
        *spellings,
        (price_affixes, {*PRICE_FIELDS, "initial_price"}),
        ([*get_scale_words(None), *_THOUSANDS], {*PRICE_FIELDS, "odometer"}),
    ):
        for word in words:
            fields_by_affix.setdefault(_normalize_key(word), set()).update(fields)
    affixes: dict[str, set[str] | None] = {
        word: fields for word, fields in fields_by_affix.items() if word not in _get_unrelated_words()
    }
    return affixes | dict.fromkeys(parse_entries(load_vocabulary("headers")["stop_words"]))


def _strip_one_affix(key: str, words: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield each known prefix or suffix of `key` with the remaining stem."""
    for index in range(1, len(key)):
        for affix, stem in ((key[:index], key[index:]), (key[index:], key[:index])):
            is_separable = affix in words or not key.isascii() or (len(affix) > 1 and len(stem) > 3)
            if is_separable and affix in _build_affix_index():
                yield affix, stem


def _match_without_affixes(key: str, words: tuple[str, ...]) -> tuple[list[FieldCandidate], tuple[str, ...]]:
    """Strip stop words and units, breadth first, until a known header remains: "car_price_usd" is "price".

    Return its candidates and the stripped affixes.
    """
    level: list[tuple[str, tuple[str, ...]]] = [(key, ())]
    for depth in range(_MAX_AFFIXES + 1):
        matches = [
            (
                FieldCandidate(candidate.field, candidate.confidence, candidate.rank + _AFFIX_RANK_PENALTY * depth),
                affixes,
            )
            for stem, affixes in level
            for candidate in _build_candidate_index().get(stem, ())
            if all((fields := _build_affix_index()[affix]) is None or candidate.field in fields for affix in affixes)
        ]
        if matches:
            return [candidate for candidate, _ in matches], matches[0][1]
        level = [(stem, (*affixes, affix)) for text, affixes in level for affix, stem in _strip_one_affix(text, words)]
    return [], ()


def _is_unrelated(words: tuple[str, ...]) -> bool:
    key = "".join(words)
    if is_unspaced(key):
        return any(word in key for word in _get_unrelated_words() if is_unspaced(word))
    return not _get_unrelated_words().isdisjoint(words)


def _has_listed_word(words: tuple[str, ...], list_name: str) -> bool:
    key = "".join(words)
    return any(
        word in (key if is_unspaced(word) else words) for word in parse_entries(load_vocabulary("headers")[list_name])
    )


def _match_substrings(key: str, words: tuple[str, ...]) -> list[FieldCandidate]:
    """Return the candidates of known headers inside `key`, or with a similar spelling."""
    if _has_listed_word(words, "scrape_words") and _has_listed_word(words, "date_words"):
        return [FieldCandidate("seen_at", MEDIUM_CONFIDENCE, 0)]
    substrings = [
        *words,
        *map("".join, pairwise(words)),
        *(key[:index] for index in range(_MIN_PREFIX_LENGTH, len(key))),
    ]
    if is_unspaced(key):
        substrings += [key[start : start + size] for size in (2, 3, 4) for start in range(len(key))]
    elif len(key) > 5:
        substrings += difflib.get_close_matches(
            key, parse_entries(load_vocabulary("headers")["often_misspelt"]), cutoff=0.85
        )
    candidates = [
        candidate
        for substring in substrings
        for candidate in _build_candidate_index().get(substring, ())
        if candidate.confidence == HIGH_CONFIDENCE
    ]
    if any(candidate.field == "contact" for candidate in candidates):
        return [FieldCandidate("contact", HIGH_CONFIDENCE, 0)]
    fields = dict.fromkeys(candidate.field for candidate in candidates if candidate.field in _SUBSTRING_FIELDS)
    result = [] if _is_unrelated(words) else [FieldCandidate(field, LOW_CONFIDENCE, len(key)) for field in fields]
    # Any other column about a seller may identify them: "seller.profile", "Nom vendeur".
    if any(candidate.field == "seller" for candidate in candidates):
        result.append(FieldCandidate("seller", LOW_CONFIDENCE, 0))
    return result


@cache
def _compile_id_pattern(subject_list: str) -> re.Pattern[str]:
    """Return a pattern for space-separated words that join an ID marker to an entry of `subject_list`."""
    table = load_vocabulary("headers")
    subjects = parse_entries(table[subject_list])
    marker = "|".join(parse_entries(f"{table['id_words']}|{table['id_markers']}"))
    link = "|".join(parse_entries(table["id_links"]))
    # Without a space, a short subject or marker forms other words: "void", "novo", "lagern".
    compound_subject = "|".join(subject for subject in subjects if len(subject) > 2 or is_unspaced(subject))
    subject = "|".join(subjects)
    return re.compile(
        rf"(?:{subject})s? (?:{marker})|(?:{compound_subject})s?(?=..)(?:{marker})"
        rf"|(?:{marker}) (?:(?:{link}) )?(?:{subject})"
    )


def _match_id_header(words: tuple[str, ...], has_number_sign: bool) -> list[FieldCandidate]:
    """Return the candidate of a header that joins a subject to "number" or "ID": "Lager-Nr.", "N° VO", "Unit #"."""
    phrase = " ".join((*words, "no") if has_number_sign else words)
    return [candidate for name, candidate in _ID_SUBJECTS.items() if _compile_id_pattern(name).fullmatch(phrase)]


@cache_by_aliases(max_size=10_000)
def parse_header(text: str) -> Header:
    """Parse the header `text`, in any supported language and naming style."""
    text = normalize_cell(text[:_MAX_HEADER_CHARACTERS])
    words = tuple(split_words(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text)))
    key = "".join(words)
    if target := get_header_aliases().get(key):
        # A negative rank puts it before every header of the vocabulary.
        return Header(key, words, (FieldCandidate(split_map_target(target).field, HIGH_CONFIDENCE, -1),))
    candidates, affixes = _match_without_affixes(key, words)
    # A duplicate's number, as in "mileage2", may follow a known header, and so may a remark, unless it is "(monthly)".
    # A nested key may repeat a word, as in "priceInfo.priceCents".
    before_remark, _, remark = text.replace("[", "(").partition("(")
    for simplified_key in (key.rstrip("0123456789"), _normalize_key(before_remark), "".join(dict.fromkeys(words))):
        if not candidates and simplified_key != key and not _is_unrelated(tuple(split_words(remark))):
            candidates, affixes = _match_without_affixes(simplified_key, words)
            candidates = [
                candidate._replace(rank=candidate.rank + _SIMPLIFIED_RANK_PENALTY) for candidate in candidates
            ]
    if all(candidate.field == "counter" for candidate in candidates):
        candidates = _match_id_header(words, "#" in text) + candidates
    return Header(
        key, (*words, *affixes), tuple(candidates or _match_nested_path(text) + _match_substrings(key, words))
    )


def _match_nested_path(text: str) -> list[FieldCandidate]:
    """Return the candidates of the last segment of a path such as "equipo.Modelo", unless its parent is unrelated."""
    parent, _, segment = text.rpartition(".")
    if not parent or _is_unrelated(tuple(split_words(parent))) or parse_header(parent).candidates:
        return []
    return [
        candidate._replace(confidence=MEDIUM_CONFIDENCE)
        for candidate in parse_header(segment).candidates
        if candidate.confidence == HIGH_CONFIDENCE and candidate.field in _NESTED_FIELDS
    ]


def is_unit(text: str) -> bool:
    """Whether a cell under a header is only a unit: "km", "(EUR)", "£", "years"."""
    key = _normalize_key(text)
    return (
        not key
        or _build_affix_index().get(key) is not None
        or key in parse_entries(load_vocabulary("headers")["other_units"])
    )


@lru_cache(maxsize=1000)
def parse_header_unit(text: str, field: str, market: Market, preferred: tuple[str, ...] = ()) -> Unit:
    """Return the unit of `field` in `text`, which is a header or the unit of a column map entry.

    `preferred` lists the currencies that an ambiguous symbol may mean, and defaults to those of `market`.
    """
    if not text:
        return Unit()
    header = parse_header(text)
    scale = next((get_scale_words(market)[word] for word in header.words if word in get_scale_words(market)), None)
    if not _THOUSANDS.isdisjoint(header.words):
        scale = 1e3
    if field in (*PRICE_FIELDS, "initial_price"):
        if not _get_minor_units().isdisjoint(header.words):
            scale = 0.01
        symbols = get_currency_symbols(preferred or market.currencies)
        tokens = [*re.findall(r"[a-z]{0,2}\$|[^\w\s]", fold_text(text)), *header.words]
        currency_codes = [symbols[token] for token in reversed(tokens) if token in symbols]
        # Capitals mark a code that is otherwise a common word: "price (TRY)", but not "PRICE ALL IN".
        codes = re.findall(r"\(([A-Z]{3})\)" if text.isupper() else r"(?<![A-Z])[A-Z]{3}(?![A-Za-z])", text)
        currency_codes += [code for code in codes if code in get_currencies()]
        return Unit(next(iter(currency_codes), None), scale, indicates_net_price(" ".join(header.words)))
    if field not in FIELD_DIMENSIONS:
        return Unit()
    units = {_normalize_key(word): unit for word, unit in get_unit_spellings(FIELD_DIMENSIONS[field]).items()}
    # The longest spelling first: "l/100km" before "l", "imperial mpg" before "mpg".
    compact = header.key.replace("mileage", "")
    phrases = {*header.words, *map("".join, pairwise(header.words))}
    matching_keys = [key for key in units if key in phrases or (len(key) > 3 and key in compact)]
    name = units[max(matching_keys, key=len)] if matching_keys else None
    if field != "odometer":
        return Unit(name)
    if "mil" in header.words and not (name or scale):
        name = "mil" if market.code in ("SE", "NO") else "mi"
    return Unit("km", 1e3) if name == "tkm" else Unit(name, scale)
