"""Finds the columns of the title, the make and the model."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, pairwise

from carprice.ingest.names import classify_name, split_name
from carprice.ingest.names.catalog import build_make_index, build_model_index
from carprice.ingest.names.tokenizer import normalize_key
from carprice.ingest.parsing.lexicon import is_unspaced, split_words
from carprice.ingest.schema_inference.headers import HIGH_CONFIDENCE, LOW_CONFIDENCE
from carprice.scraper.extraction.dom.rows import CAPTION_SELECTOR
from carprice.scraper.extraction.layout import FieldSource
from carprice.scraper.extraction.mapping.columns import PageColumn, create_sources, select_complementary
from carprice.scraper.extraction.state.flattening import LIST_KEY
from carprice.scraper.extraction.terms import KEY_CACHE_SIZE
from carprice.scraper.extraction.value_types import ValueType

_FULL_NAME_SCORE = 1
_PARTIAL_NAME_SCORE = 0.5
_MIN_TITLE_SCORE = 0.3
_MAX_TITLE_CHARACTERS = 200
_MAX_NAME_POSITION = 8  # in words
_PROBE_SIZE = 3
_HEADING_LEVEL = re.compile(r"(?:^| )h([1-6])\b")
_NO_HEADING_LEVEL = 7


def mentions_catalog_name(text: str) -> bool:
    """Return whether a leading word is spelled like a make or model. This avoids the parser's search for typos."""
    words = split_words(text)[:_MAX_NAME_POSITION]
    if is_unspaced("".join(words)):
        return True
    keys = [*words, *map("".join, pairwise(words))]
    if not text.isascii():
        keys = list(map(normalize_key, keys))
    return not (build_make_index().keys().isdisjoint(keys) and build_model_index().keys().isdisjoint(keys))


@lru_cache(maxsize=KEY_CACHE_SIZE)
def score_title(text: str) -> float:
    """Return 1 for a known make and model, 0.5 for a text that starts with one of the two, and otherwise 0."""
    if len(text) > _MAX_TITLE_CHARACTERS or text.startswith(("http", "/")) or not mentions_catalog_name(text):
        return 0
    name = split_name(text)
    if name.is_certain:
        return _FULL_NAME_SCORE
    return _PARTIAL_NAME_SCORE if name.make and (name.not_a_car or classify_name(text)) else 0


def map_names(columns: Sequence[PageColumn], row_count: int) -> dict[str, list[FieldSource]]:
    columns = [column for column in columns if column.path[-1] != LIST_KEY]
    texts = [column for column in columns if column.key.value_type in (None, ValueType.TEXT) and column.has_words]
    named = [column for column in texts if any(map(score_title, column.sample[:_PROBE_SIZE]))]
    makes = [column for column in named if _holds_makes(column, row_count)]
    makes.sort(key=lambda column: _rank_name_column(column, "make"))
    models = [column for column in columns if column not in makes and _holds_models(column, has_make=bool(makes))]
    models.sort(key=lambda column: (-_score_models(column, makes), *_rank_name_column(column, "model")))

    titles = [column for column in named if column not in (*makes, *models[:1]) and _holds_titles(column)]
    titles = [column for column in titles if column.path[0] != CAPTION_SELECTOR] or titles
    if makes and models:
        # Other values in the state that name the car would only add noise.
        titles = [column for column in titles if column.key.get_confidence("title") or column.key.value_type]
    elif makes and not titles:
        titles = [column for column in texts if column.key.get_confidence("title") and not column.key.depth]
    titles.sort(key=lambda column: _rank_title(column, row_count))
    candidates = {"title": titles, "make": makes, "model": models}
    return {field: create_sources(select_complementary(ranked)) for field, ranked in candidates.items()}


def _is_make(text: str) -> bool:
    return score_title(text) == _PARTIAL_NAME_SCORE and classify_name(text) == "make"


def _holds_makes(column: PageColumn, row_count: int) -> bool:
    if column.key.get_confidence("make"):
        return column.compute_share(_is_make) >= 0.3
    return row_count > 1 and column.compute_share(_is_make) >= 0.9


def _holds_models(column: PageColumn, *, has_make: bool) -> bool:
    confidence = column.key.get_confidence("model")
    if confidence != HIGH_CONFIDENCE and not (confidence == LOW_CONFIDENCE and has_make):
        return False
    is_code = column.compute_share(str.isdecimal) > 0.8 and max(map(len, column.sample)) > 4
    return not is_code and column.fits("model")


def _holds_titles(column: PageColumn) -> bool:
    is_slug = column.compute_share(lambda text: " " not in text and text.count("-") > 2) > 0.5
    return not is_slug and _score_titles(column) >= _MIN_TITLE_SCORE


def _score_titles(column: PageColumn) -> float:
    return sum(map(score_title, column.sample)) / len(column.sample)


def _score_models(column: PageColumn, makes: Sequence[PageColumn]) -> int:
    """Return the share of models that are in the catalog, in halves. It tells a model's name from its code."""
    make_cells = makes[0].cells if makes else {}
    names = [f"{make_cells.get(index, '')} {text}" for index, text in islice(column.cells.items(), 2 * _PROBE_SIZE)]
    return round(2 * sum(score_title(name) == _FULL_NAME_SCORE for name in names) / len(names))


def _rank_name_column(column: PageColumn, field: str) -> tuple[int, ...]:
    is_slug = column.sample[0].islower()
    return -column.key.get_confidence(field), -len(column.cells), column.key.depth, is_slug


def _rank_title(column: PageColumn, row_count: int) -> tuple[float, ...]:
    selector = column.path[0] if column.key.value_type else ""
    heading_level = min(map(int, _HEADING_LEVEL.findall(selector)), default=_NO_HEADING_LEVEL)
    coverage = _score_titles(column) * len(column.cells) / row_count
    return -round(coverage * 2), -column.key.get_confidence("title"), heading_level, column.key.depth, -coverage
