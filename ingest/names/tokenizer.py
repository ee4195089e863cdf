"""Splits a vehicle name into typed tokens, each with a comparison key and a canonical spelling."""

import re
import unicodedata
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from carprice.ingest.vocabulary import load_vocabulary


def split_entries(comma_separated: str) -> list[str]:
    return [item.strip() for item in comma_separated.split(",") if item.strip()]


_CYRILLIC = "абвгдеёжзиклмнопрстуфхцчшщыэюяіє"
_LATIN = "a b v g d e e zh z i k l m n o p r s t u f h ts ch sh sch y e yu ya i e"
_TRANSLITERATION = str.maketrans(
    dict(zip(_CYRILLIC, _LATIN.split(), strict=True)) | {"ь": "", "ъ": "", "ł": "l", "ı": "i", "ø": "o", "+": "plus"}
)
# "Х5" and "Е-класс" are typed on a Russian keyboard with Cyrillic homoglyphs of Latin letters.
_HOMOGLYPHS = str.maketrans("авсенкмортх", "abcehkmoptx")
_HOMOGLYPH_PREFIX = re.compile(r"^[авсенкмортх]{1,2}(?=[\d-])|^[авсенмх]$")
_ACCENTS = re.compile("[\u0300-\u036f\ufe0f]")
_IGNORED_IN_KEY = re.compile(r"[\s\-'’/&:!#_]+|(?<!\d)\.|\.(?!\d)")


def normalize_key(text: str) -> str:
    """Return `text` case-folded and transliterated, without accents, spaces and punctuation."""
    text = text.casefold()
    if not text.isascii():
        text = _HOMOGLYPH_PREFIX.sub(lambda match: match[0].translate(_HOMOGLYPHS), text)
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return _IGNORED_IN_KEY.sub("", text.translate(_TRANSLITERATION))


NAME_WORDS = load_vocabulary("name_words")


def load_keys(list_name: str) -> frozenset[str]:
    """Return the keys of the entries of `list_name` in name_words.toml."""
    return frozenset(normalize_key(token) for token in split_entries(NAME_WORDS[list_name]))


UNIT_KEYS = load_keys("units")
_NOISE_KEYS = load_keys("noise")
_GENERATION_KEYS = load_keys("generation_words")
_CONTACT_KEYS = load_keys("contact")
TRIM_SPELLINGS = {
    normalize_key(token): token
    for list_name in ("trim_words", "colors", "condition_words")
    for token in split_entries(NAME_WORDS[list_name])
}


class TokenType(Enum):
    NAME = auto()  # may be a make or a model
    NUMBER = auto()
    YEAR = auto()
    TRIM = auto()  # an engine size, a gearbox, a body
    GENERATION = auto()  # "All New" before a model; it stays in the trim
    NOISE = auto()  # promotional words, dates, prices
    SEPARATOR = auto()  # a dash or bar between a name and promotional text
    CONTACT = auto()  # starts the contact details


@dataclass(frozen=True, slots=True)
class Token:
    text: str
    key: str  # for comparison; see normalize_key
    spelling: str  # for output
    type: TokenType
    parts: tuple[str, ...]  # "RX450h" and "VW-Polo" may be several concatenated words


Tokens = tuple[Token, ...]

_YEAR = re.compile(r"19[5-9]\d|20[0-3]\d")
# Dates, prices, odometer readings, ids and phone numbers.
_NUMERIC_NOISE = re.compile(
    r"\d\d?[/.](?:\d\d?[/.])?(?:19|20)\d\d|\d\d?/\d\d|(?:19|20)\d\d[/-]\d+|.*\d[,.'’]\d{3}.*|.*\d{6}.*"
    r"|\d+-\d+-\d+|\d{3}-\d{4}|\d+(?:t?kms?|км|miles|mi)|\d{2,3}(?:k|rb|ribu)|\d{5}\D*|0\d\d+"
    r"|(?:bj|ez|rs|rm|tuv|tuev|yr)\.?\d[\d./]*k?|.*[$€£₹@%].*|www\..*",
    re.IGNORECASE,
)
_ENGINE = re.compile(r"\d{1,2}\.\d.*|\d+(?:cc|ps|hp|bhp|kw|cv|dr|doors?)|\d{1,2}v|v(?:6|8|10|12)", re.IGNORECASE)
_PARTS = re.compile(r"\d+(?:\.\d+)?|[A-Z]?[a-z]{3,}(?=[A-Z])|[^\d\-.+]+|\+")
_BADGE = re.compile(r"(M?\d{3}|\d\d|\d\.\d)(L?[IDEH]|[CXT][ID]|I[ACLSTX]|[SD]D|D[AEX]|TDS?)")
_DRIVE_BADGE = re.compile(r"^([xse]drive)(?=\d)", re.IGNORECASE)


def _normalize_spelling(text: str, key: str) -> str:
    """Return the canonical capitalization of `text`, whose comparison key is `key`."""
    if key in TRIM_SPELLINGS:
        return TRIM_SPELLINGS[key]
    if "-" in text:
        return "-".join(_normalize_spelling(part, normalize_key(part)) for part in text.split("-") if part)
    if text.isalpha():
        return text.capitalize() if len(text) > 3 and re.search("[aeiouy]", key) else text.upper()
    if re.fullmatch(r"\d\.\dl", key):
        return key[:-1]
    if badge := _BADGE.fullmatch(text.upper()):
        return badge[1] + badge[2].lower()
    return re.sub(
        r"[^\W\d]{4,}", lambda letters: _normalize_spelling(letters[0], normalize_key(letters[0])), text.upper()
    )


def _classify_token(text: str, key: str) -> TokenType:
    if _YEAR.fullmatch(text):
        return TokenType.YEAR
    if key in _GENERATION_KEYS:
        return TokenType.GENERATION
    if key in _CONTACT_KEYS:
        return TokenType.CONTACT
    if key in _NOISE_KEYS or text in "àÀ" or "\ufffd\ufffd" in text or _NUMERIC_NOISE.fullmatch(text):
        return TokenType.NOISE
    if key in TRIM_SPELLINGS or _ENGINE.fullmatch(text):
        return TokenType.TRIM
    return TokenType.NUMBER if key.isdigit() else TokenType.NAME


@lru_cache(maxsize=1 << 16)
def create_token(text: str) -> Token:
    key = normalize_key(text)
    unaccented = text if text.isascii() or "й" in text.lower() else _strip_accents(text)
    return Token(
        text, key, _normalize_spelling(unaccented, key), _classify_token(text, key), tuple(_PARTS.findall(text))
    )


def _strip_accents(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))


_SEPARATOR_TOKEN = Token("-", "", "", TokenType.SEPARATOR, ())
_SEPARATORS = frozenset(["-", "--", "–", "—", "|", "||", "•", "·"])
# Letters (with the marks of Indic and Thai scripts), and the symbols that can occur inside a token.
_LETTER = r"[\w\u0300-\u036f\u0900-\u0e7f\ufffd$€£₹@%]"
_TOKEN = re.compile(
    rf"{_LETTER}+(?:(?:[-'’:]|(?<=\d)[.,/](?=\d)|(?<=\b[a-z])[/&](?=[a-z]\b)|(?<=\bid)\.|(?<=www)\.){_LETTER}+)*"
    r"(?:\+(?![^\W\d]))?",
    re.IGNORECASE,
)
_DECIMAL_COMMA = re.compile(r"(?<!\d)(\d),(\d\d?)(?!\d)")
# In slugs "1_6" is 1.6, and "3_2_0" is a Mazda 3 with a 2.0 engine.
_SLUG_DECIMAL = re.compile(r"(?<![^\W_])(?<!\.)([1-3])_(\d)(?!\d|[._]\d(?!\d))")
_GENERATION_PREFIX = re.compile(rf"^((?:{'|'.join(split_entries(NAME_WORDS['generation_prefixes']))}))(?=.)")
_SIZE_THEN_WORD = re.compile(r"^(\d\.\d)-?(?=[^\W\d]{2})")


@lru_cache(maxsize=1 << 17)
def _tokenize_chunk(chunk: str) -> Tokens:
    if chunk in _SEPARATORS:
        return (_SEPARATOR_TOKEN,)
    if "_" in chunk:
        return tokenize(_SLUG_DECIMAL.sub(r"\1.\2", chunk).replace("_", " "))
    chunk = _DECIMAL_COMMA.sub(r"\1.\2", unicodedata.normalize("NFKC", chunk)).removeprefix("w/").removeprefix("W/")
    if not chunk.isascii():
        chunk = _GENERATION_PREFIX.sub(r"\1 ", chunk)
    spaced = (_SIZE_THEN_WORD.sub(r"\1 ", _DRIVE_BADGE.sub(r"\1 ", text)) for text in _TOKEN.findall(chunk))
    tokens = (create_token(text) for texts in spaced for text in texts.split())
    return tuple(token for token in tokens if token.key)  # a lone accent has no key


def tokenize(text: str) -> Tokens:
    """Return the tokens of `text`. Results are cached per whitespace-separated chunk."""
    return tuple([token for chunk in text.split() for token in _tokenize_chunk(chunk)])
