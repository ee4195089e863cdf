"""Finds a status marker in a title, as in "*** SOLD *** Ford Focus"."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from carprice.ingest.parsing.lexicon import fold_text, get_lexicon, parse_entries
from carprice.ingest.parsing.regex import PrefilteredPattern
from carprice.ingest.vocabulary import load_vocabulary

_MARKER_STATUSES = ("sold", "removed", "reserved")
_MAX_MARKER_WORDS = 3
_SEPARATOR = "[^a-z0-9]"
_WORD = re.compile(r"(?:[^\W_]|[\u0900-\u0e7f])+")
_DELIMITER = re.compile(r"[^\w\s'’]|_")
_LEADING_DECORATION = re.compile(r"^[^\w(\[]+")
_TRAILING_DECORATION = re.compile(r"(?<![^\w)\]])[^\w)\]]+$")


class TitleMarker(NamedTuple):
    status: str
    title: str  # without the marker


def parse_title_status(title: str) -> str | None:
    """Return "sold", "removed" or "reserved" if `title` has such a marker."""
    marker = find_title_marker(title)
    return marker.status if marker else None


def find_title_marker(title: str) -> TitleMarker | None:
    """Return the first status phrase in `title` that is a label and not part of a sentence."""
    if not _compile_prefilter().search(title):
        return None
    tokens = list(_WORD.finditer(title))
    words = [fold_text(token[0]) for token in tokens]
    for start, end, status in _find_status_phrases(words):
        before = title[: tokens[start].start()]
        after = title[tokens[end - 1].end() :]
        # "DPF removed" describes the car, and a cell that is only "not available" is a placeholder.
        if status == "removed" and not _is_own_segment(before, after):
            continue
        if _is_label(before, after, words[:start], words[end:]):
            remainder = f"{_TRAILING_DECORATION.sub('', before)} {_LEADING_DECORATION.sub('', after)}"
            return TitleMarker(status, remainder.strip())
    return None


@cache
def get_prefilter_pattern() -> str:
    """Return a pattern, valid in `re` and RE2, that matches every title with a marker."""
    statuses = load_vocabulary("values")["status"]
    phrases = "|".join(statuses[status] for status in _MARKER_STATUSES).replace("\n", "").split("|")
    patterns = {"".join(map(_build_character_pattern, phrase)) for phrase in phrases}
    return f"(?i)(?:^|{_SEPARATOR})(?:{'|'.join(sorted(patterns))})"


def _build_character_pattern(character: str) -> str:
    """Return a pattern for every spelling of `character`: an accented letter may have another accent, or none."""
    if character == " ":
        return _SEPARATOR
    folded = fold_text(character)
    return character if character == folded else f"(?:{folded}|[^ -~])"


@cache
def _compile_prefilter() -> PrefilteredPattern:
    return PrefilteredPattern(get_prefilter_pattern())


@cache
def _get_words(name: str) -> frozenset[str]:
    return frozenset(parse_entries(load_vocabulary("title_markers")[name]))


def _find_status_phrases(words: list[str]) -> Iterator[tuple[int, int, str]]:
    """Yield the start index, end index and status of each phrase, including an adverb before it."""
    for start in range(len(words)):
        for end in range(min(start + _MAX_MARKER_WORDS, len(words)), start, -1):
            phrase = " ".join(words[start:end])
            status = get_lexicon("status").find_exact(phrase)
            if status and status in _MARKER_STATUSES and phrase not in _get_words("ambiguous"):
                has_adverb = start > 0 and words[start - 1] in _get_words("adverbs")
                yield start - has_adverb, end, status
                break


def _is_own_segment(before: str, after: str) -> bool:
    """Whether the phrase between `before` and `after` is delimited from the rest of a longer title."""
    neighbors = before.rstrip()[-1:] + after.lstrip()[:1]
    return bool(_WORD.search(before + after)) and not _WORD.search(neighbors)


def _is_label(before: str, after: str, words_before: list[str], words_after: list[str]) -> bool:
    if words_after and words_after[0] in _get_words("continuations"):
        return False
    if not words_before:
        return True
    if _DELIMITER.match(before.rstrip()[-1]):
        return not words_after or _is_own_segment(before, after)
    is_sentence = not _get_words("auxiliaries").isdisjoint(words_before)
    is_negated = bool(get_lexicon("negation").find_first(" ".join(words_before[-2:])))
    return not (words_after or is_sentence or is_negated)
