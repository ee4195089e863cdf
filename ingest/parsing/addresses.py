"""Patterns for street addresses and IBANs, built from vocabulary/addresses.toml."""

import re
from functools import cache, lru_cache

from carprice.ingest.parsing.lexicon import is_unspaced, parse_entries, split_words
from carprice.ingest.parsing.regex import PrefilteredPattern
from carprice.ingest.vocabulary import load_vocabulary

_CAPITAL = "A-ZÀ-ÞĄ-ŽА-ЯІЄ"
_WORD = r"[^\W\d_]{1,40}(?:['’.-][^\W\d_]+){0,4}\.?"
_PROPER_NOUN = rf"(?=[{_CAPITAL}]){_WORD}"
_PARTICLE = r"(?:(?:de|du|des|la|le|les|del|della|dei|di|da|do|dos|das|los|las|el|san) |[dl]['’])"
_STREET_NAME = rf"{_PARTICLE}{{0,2}}{_PROPER_NOUN}(?: {_PARTICLE}{{0,2}}{_PROPER_NOUN}){{0,3}}"
_NOT_A_YEAR = r"(?!(?:19|20)\d\d\b)"
_NOT_A_QUANTITY = r"(?![.,]\d|[ ']\d{3}\b| ?(?i:km|kw|ps|hp|cv|cc|€|%))"
_NUMBER_PREFIX = r"(?:(?i:n[ro°º]\.?:?|д\.|дом) ?)?"
_HOUSE_NUMBER = rf"{_NOT_A_YEAR}\d{{1,4}}[a-zA-Z]?(?:[/-]\d{{1,3}}[a-zA-Z]?)?\b"
_TRAILING_NUMBER = rf",? ?{_NUMBER_PREFIX}{_HOUSE_NUMBER}{_NOT_A_QUANTITY}"
_CLAUSE_START = r"(?:^|(?<=[,;:@(|-] )|(?<=\bat )|(?<=\())"


def _join_words(name: str) -> str:
    """Return an alternation, valid in both `re` and RE2, of the street words under `name`."""
    words = load_vocabulary("addresses")["street"][name].replace("\n", "").split("|")
    return f"(?:{'|'.join(word.replace('.', '[.]') for word in sorted(words, key=len, reverse=True))})"


def _build_english_pattern(street_types: str) -> str:
    name_word = rf"(?!(?i:{_join_words('not_names')})\b)(?:{_PROPER_NOUN}|\d{{1,3}}(?:st|nd|rd|th))"
    # In capitals, ST is a trim.
    street_type = rf"(?!ST\b)(?i:{street_types})\b(?!-)\.?"
    unit = r"(?: [NSEW]{1,2}\b)?(?:,? (?:Suite|Ste|Apt|Unit)\.? ?#?\w{1,4}\b)?"
    return rf"\d{{1,5}}[a-zA-Z]?,? (?:{name_word} ){{1,3}}{street_type}{unit}"


def _build_iban_pattern(countries: list[str], length: int) -> str:
    account = rf"(?=.{{0,14}}\d{{4}})(?: ?[a-z\d]){{{length - 4}}}"
    # Part of a UUID or a URL may have the same format.
    return rf"(?<![\w/=-])(?i:(?:iban:? ?)?(?:{'|'.join(countries)})\d\d{account})(?![\w/-])"


@cache
def compile_address_pattern() -> PrefilteredPattern:
    street_type = f"(?i:{_join_words('before_number')})"
    english = _build_english_pattern(_join_words("after_name"))
    ambiguous_english = _build_english_pattern(_join_words("ambiguous_after_name"))
    name_before_type = rf"(?:{_PROPER_NOUN} |(?:[^\W\d_]|-){{2,40}})"
    name_after_type = rf"(?:{_STREET_NAME}|{_PARTICLE}{{1,2}}{_WORD})"
    patterns = [
        rf"\b(?!(?i:{_join_words('not_streets')})){name_before_type}{street_type}{_TRAILING_NUMBER}",
        rf"(?<![\w.,-]){_NOT_A_YEAR}{english}",
        rf"{_CLAUSE_START}{_NOT_A_YEAR}{ambiguous_english}(?=$|[,.;)])",
        # "2005 Buick Park Avenue" is a car, so a house number like a year needs more evidence.
        rf"(?<=\bat ){english}|\b{english}(?=, [A-Za-z ]{{3,30}}, [A-Z]{{2}}\b)",
        rf"(?<![\w.]){_HOUSE_NUMBER}(?: bis| ter)?,? (?i:{_join_words('after_number')}) {name_after_type}",
        rf"\b{_join_words('before_name')}(?:(?<=[./]) ?| )(?![A-Z] ?\d){_STREET_NAME}{_TRAILING_NUMBER}",
        r"\b(?i:p\.? ?o\.? box|postfach|postbus) \d+",
        *(
            _build_iban_pattern(countries.split(), int(length))
            for length, countries in load_vocabulary("addresses")["iban_lengths"].items()
        ),
        r"\bIBAN:? ?[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?\d{1,3})?\b",
    ]
    return PrefilteredPattern("|".join(patterns))


@cache
def build_address_prefilter() -> str:
    """Return an RE2 pattern for the cells in which `compile_address_pattern()` may match."""
    english_types = f"(?:{_join_words('after_name')}|{_join_words('ambiguous_after_name')})"
    patterns = [
        rf"(?i:{_join_words('before_number')},? ?(?:\d|n[ro°º]))",
        rf"\d[a-zA-Z]?,? [^,]*(?i: {english_types})\b",
        rf"(?i:\d[a-z]?(?: bis| ter)?,? {_join_words('after_number')} )",
        rf"(?:^|[ ,(:]){_join_words('before_name')} ?[^\d]+\d",
        r"(?i:box \d|postfach|postbus|\b[a-z]{2}\d\d ?[a-z\d]{4} ?[a-z\d]{4} ?[a-z\d]{3})",
    ]
    return "|".join(patterns)


@lru_cache(maxsize=10_000)
def is_address_header(header: str) -> bool:
    """Whether `header` names a street address or a bank account, as "dealerAddress1" and "IBAN" do."""
    words = split_words(re.sub(r"(?<=[a-z])(?=[A-Z])|\d+", " ", header))
    phrase = f" {' '.join(words)} "

    def has_term(name: str) -> bool:
        terms = parse_entries(load_vocabulary("addresses")["headers"][name])
        return any((term if is_unspaced(term) else f" {term} ") in phrase for term in terms)

    return has_term("private") and not has_term("public")
