"""Corrects the misspelled names and the trims of typed cars, with the catalog and the stored ads."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from carprice.ingest.names.api import split_name
from carprice.ingest.names.catalog import load_makes
from carprice.ingest.names.resolver import ResolvedName
from carprice.ingest.names.tokenizer import TokenType, create_token, load_keys, normalize_key

KnownModels = Mapping[str, Collection[str]]

_MIN_CORRECTION_SIMILARITY = 0.8
_MIN_SUGGESTION_SIMILARITY = 0.6
_MIN_CORRECTED_LENGTH = 4
_MAX_NAME_WORDS = 4
_MIN_TRIM_WORD_AD_COUNT = 2
_MAX_TRIM_CODE_LENGTH = 3
_COLOR_KEYS = load_keys("colors")
_COLOR_TRIM_KEYS = load_keys("color_trim_words")


class NameCorrection(NamedTuple):
    text: str
    notes: list[str]


def correct_name(text: str, known_models: KnownModels, market: str | None) -> NameCorrection:
    """Return `text` with a near miss of a make or model replaced. A more distant model is only suggested."""
    name = split_name(text, market=market, known_models=known_models)
    words = text.split()
    notes = []
    if name.make not in load_makes() and name.make not in known_models and not _is_known_model(name, known_models):
        notes += _replace_near_miss(words, load_makes())
        name = split_name(" ".join(words), market=market, known_models=known_models)
    if name.not_a_car or _is_known_model(name, known_models):
        return NameCorrection(" ".join(words), notes)
    models = _list_models(name.make, known_models) if name.make else set().union(*known_models.values())
    corrections = _replace_near_miss(words, models, only_word=name.model)
    if not corrections and name.model and (similar := _find_similar(name.model, models, _MIN_SUGGESTION_SIMILARITY)):
        notes.append(f'"{name.model}" is not a known model. Did you mean {" or ".join(similar)}?')
    return NameCorrection(" ".join(words), notes + corrections)


def _list_models(make: str, known_models: KnownModels) -> set[str]:
    catalog_models = load_makes()[make].model_names.values() if make in load_makes() else ()
    return {model.name for model in catalog_models} | set(known_models.get(make, ()))


def _is_known_model(name: ResolvedName, known_models: KnownModels) -> bool:
    return name.is_certain or bool(name.make and name.model in _list_models(name.make, known_models))


def _find_similar(word: str, names: Iterable[str], min_similarity: float) -> list[str]:
    """Return at most two of `names` that resemble `word`, the most similar first."""
    names_by_key = {normalize_key(name): name for name in sorted(names)}
    keys = difflib.get_close_matches(normalize_key(word), names_by_key, n=2, cutoff=min_similarity)
    return [names_by_key[key] for key in keys]


def _find_correction(word: str, names: Iterable[str]) -> str | None:
    """Return the only one of `names` that `word` misspells. Other digits make another name: CX-4 is not CX-5."""
    if len(word) < _MIN_CORRECTED_LENGTH or create_token(word).type is not TokenType.NAME:
        return None
    similar = _find_similar(word, names, _MIN_CORRECTION_SIMILARITY)
    return similar[0] if len(similar) == 1 and re.findall(r"\d", similar[0]) == re.findall(r"\d", word) else None


def _replace_near_miss(words: list[str], names: Collection[str], only_word: str | None = None) -> list[str]:
    """Replace, in place, the first of `words` that misspells one of `names`, and return a note if there is one."""
    name_words = [(index, word) for index, word in enumerate(words) if create_token(word).type is TokenType.NAME]
    for index, word in name_words[:_MAX_NAME_WORDS]:
        is_eligible = only_word is None or normalize_key(word) == normalize_key(only_word)
        if is_eligible and (correction := _find_correction(word, names)):
            words[index] = correction
            return [f'"{word}" is read as {correction}.']
    return []


class StoredTrims:
    """The trims of one model's stored ads. `ad_counts` has the number of ads by trim."""

    def __init__(self, ad_counts: Mapping[str, int]) -> None:
        self._trims_by_keys: dict[frozenset[str], str] = {}
        self._spellings: dict[str, str] = {}
        word_counts: Counter[str] = Counter()
        indices = defaultdict(list)
        for trim in sorted(ad_counts, key=lambda trim: (-ad_counts[trim], trim)):
            words = {normalize_key(word): word for word in trim.split()}
            self._trims_by_keys.setdefault(frozenset(words), trim)
            for index, (key, word) in enumerate(words.items()):
                self._spellings.setdefault(key, word)
                word_counts[key] += ad_counts[trim]
                indices[key].append(index)
        self._mean_indices = {
            key: fmean(indices[key]) for key, count in word_counts.items() if count >= _MIN_TRIM_WORD_AD_COUNT
        }

    def has_trim(self, trim: str) -> bool:
        """Return whether a stored trim has exactly the words of `trim`, none of which may be a paint color."""
        keys = frozenset(map(normalize_key, trim.split()))
        return keys.isdisjoint(_COLOR_KEYS) and keys in self._trims_by_keys

    def normalize_trim(self, trim: str) -> tuple[str | None, list[str]]:
        """Return the known words of `trim` in the stored ads' order and spelling, and its other words."""
        words = trim.split()
        keys = [normalize_key(word) for word in words]
        if self.has_trim(trim):
            return self._trims_by_keys[frozenset(keys)], []
        known_words = {}
        unknown_words = []
        for word, key, next_key in zip(words, keys, [*keys[1:], ""], strict=True):
            is_paint_color = key in _COLOR_KEYS and next_key not in _COLOR_TRIM_KEYS
            if not is_paint_color and (known_word := self._find_known_word(word)):
                known_words[normalize_key(known_word)] = known_word
            else:
                unknown_words.append(word)
        ordered_keys = list(known_words)
        if self._mean_indices:
            ordered_keys.sort(key=lambda key: (self._mean_indices.get(key, len(self._spellings)), key))
        ordered = " ".join(known_words[key] for key in ordered_keys)
        return self._trims_by_keys.get(frozenset(known_words), ordered) or None, unknown_words

    def _find_known_word(self, word: str) -> str | None:
        token = create_token(word)
        if token.key in self._mean_indices:
            return self._spellings[token.key]
        # Without stored trims to compare with, a word that looks like a code is taken for one.
        is_code = word.isascii() and (len(token.key) <= _MAX_TRIM_CODE_LENGTH or not token.key.isalpha())
        if token.type is TokenType.TRIM or (is_code and not self._mean_indices):
            return word
        return _find_correction(word, [self._spellings[key] for key in self._mean_indices])
