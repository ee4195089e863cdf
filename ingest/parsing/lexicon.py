"""Matches vocabulary phrases in text, ignoring case and accents."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache

from carprice.ingest.vocabulary import load_vocabulary

_ACCENTS = re.compile("[\u0300-\u036f]")
_UNACCENTED = str.maketrans("łøđıæ’ʼ‘´`", "lodia'''''")
# The case-folded letters of scripts that separate words with spaces: Latin, Greek and Cyrillic, Hebrew and Arabic.
_LETTER = "[a-z\u0370-\u052f\u05d0-\u064a]"
_WORD = re.compile(r"(?:[^\W_]|[\u0900-\u0e7f])+")
_INFLECTED_TABLES = ("fuel", "transmission", "body")
_MIN_STEM_LENGTH = 5


def fold_text(text: str) -> str:
    """Return `text` case-folded and without accents."""
    if text.isascii():
        return text.lower()
    unaccented = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return unicodedata.normalize("NFC", unaccented).translate(_UNACCENTED)


def split_words(text: str) -> list[str]:
    """Return the case-folded words of `text`."""
    return _WORD.findall(fold_text(text))


def is_unspaced(text: str) -> bool:
    """Whether `text` uses a script without spaces between words: Thai, Chinese, Japanese or Korean."""
    return max(text, default="") >= "\u0e00"


def parse_entries(pipe_separated: str) -> list[str]:
    """Return the case-folded entries of a vocabulary value such as "a|b|c"."""
    return fold_text(pipe_separated.replace("\n", "")).split("|")


def invert_table(table: Mapping[str, str]) -> dict[str, str]:
    """Return the label for each spelling in `table`, which lists spellings by label. The first label wins."""
    return {
        entry: label
        for label, pipe_separated in reversed(list(table.items()))
        for entry in parse_entries(pipe_separated)
    }


def build_alternation(spellings: Iterable[str]) -> str:
    """Return a pattern for the longest of `spellings` that is not part of a longer word. Digits may be adjacent."""
    ordered = sorted(spellings, key=lambda spelling: (-len(spelling), spelling))
    # A boundary is needed only between two letters, so symbols such as "€" and "万" match anywhere.
    boundary = f"(?:(?<!{_LETTER})|(?!{_LETTER}))"
    return f"{boundary}(?:{'|'.join(map(re.escape, ordered))}){boundary}"


class Lexicon:
    """Maps the phrases of one vocabulary table to their labels."""

    def __init__(self, table: Mapping[str, str], suffixes: Iterable[str] = ()) -> None:
        """`table` lists spellings by label. Its words also match with one of `suffixes`."""
        self._label_order = list(table)
        self._labels = {" ".join(split_words(phrase)): label for phrase, label in invert_table(table).items()}
        self._unspaced = [phrase for phrase in self._labels if is_unspaced(phrase)]
        self._words = {word for phrase in self._labels for word in phrase.split()}
        self._stems = {
            word + suffix: word
            for suffix in sorted(suffixes, key=len, reverse=True)  # the longest stem is written last
            for word in self._words
            if len(word) >= _MIN_STEM_LENGTH and word + suffix not in self._words
        }

    def _split_stems(self, text: str) -> list[str]:
        return [self._stems.get(word, word) for word in split_words(text)]

    def find_exact(self, text: str) -> str | None:
        """Return the label of the phrase that equals the whole of `text`, or None."""
        return self._labels.get(" ".join(self._split_stems(text)))

    def has_all_words(self, text: str) -> bool:
        return self._words.issuperset(self._split_stems(text))

    def find_all(self, text: str) -> list[str]:
        """Return the labels of all phrases in `text`, in table order."""
        words = self._split_stems(text)
        phrases = [
            " ".join(words[start : start + length]) for length in (1, 2, 3) for start in range(len(words) - length + 1)
        ]
        if not text.isascii():
            phrases += [phrase for phrase in self._unspaced if phrase in text]
        matched = {self._labels.get(phrase) for phrase in phrases}
        return [label for label in self._label_order if label in matched]

    def find_first(self, text: str) -> str | None:
        """Return the first label, in table order, that has a phrase in `text`."""
        return next(iter(self.find_all(text)), None)


@cache
def get_lexicon(name: str) -> Lexicon:
    """Return the lexicon for the table `name` of values.toml."""
    table = load_vocabulary("values")[name]
    suffixes = parse_entries(load_vocabulary("values")["inflections"]) if name in _INFLECTED_TABLES else ()
    return Lexicon({name: table} if isinstance(table, str) else table, suffixes)
