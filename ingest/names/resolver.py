"""Resolves one make, model and trim from the parse results of a row's name columns, title and URL."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from carprice.ingest.names.abbreviations import find_truncated_model
from carprice.ingest.names.catalog import Make
from carprice.ingest.names.model_matcher import ModelMatch
from carprice.ingest.names.parser import NameParser, ParseResult, parse_unlisted_name
from carprice.ingest.names.tokenizer import Tokens, load_keys, normalize_key, tokenize
from carprice.ingest.names.trims import build_trim

# The name is at the start of a cell, so a long description is truncated.
MAX_NAME_CHARACTERS = 300
_MAX_PLACEHOLDER_TOKENS = 3
_PLACEHOLDER_KEYS = load_keys("placeholders")
_WANTED_AD_KEYS = load_keys("wanted")
_EMPTY_RESULT = ParseResult(None, None, ())


class ResolvedName(NamedTuple):
    make: str | None
    model: str | None
    trim: str | None
    not_a_car: str | None  # the reject reason, such as "a motorcycle"
    is_certain: bool  # the make is explicit and the model is in the catalog


class NameResolver:
    """Resolves and caches the names of rows. The arguments are those of `NameParser`."""

    def __init__(self, file_name: str | None, market: str | None, known_models: Mapping[str, Collection[str]]) -> None:
        self._market = market or ""
        self.parser = NameParser(file_name, market, known_models)
        self._parse_columns_cached = lru_cache(maxsize=1 << 16)(self._parse_columns)
        self.resolve = lru_cache(maxsize=1 << 18)(self._resolve)

    def _resolve(
        self, title: str | None, make: str | None, model: str | None, trim: str | None, slug: str | None
    ) -> ResolvedName:
        """Return the name of one row. `slug` holds the words of its URL path."""
        from_columns, unlisted_model = self._parse_columns_cached(make, model, trim)
        title_tokens = tokenize_cell(title)
        column_make = from_columns.make if from_columns.has_explicit_make else None
        from_title = self.parser.parse(title_tokens, column_make) if title_tokens else _EMPTY_RESULT
        if not (from_title.make or from_columns.make or unlisted_model):
            from_title = parse_unlisted_name(title_tokens) or from_title
        best = from_title if _should_prefer_title(from_columns, from_title) else from_columns
        if slug:
            best = _merge_url_result(best, self.parser.parse(tokenize(slug)))
        model_name = best.model
        column_remainder = from_columns.remainder
        title_remainder = from_title.remainder
        # A token that was parsed as another make's model belongs to the trim: "Spirit 1.0".
        if _is_inferred_make_overridden(from_columns, best):
            column_remainder = tokenize_cell(model) + tokenize_cell(trim)
        if _is_inferred_make_overridden(from_title, best):
            title_remainder = title_tokens
        if model_name is None and not best.not_a_car:
            if unlisted_model:
                model_name, column_remainder, _ = unlisted_model
            elif from_title.is_leading and (model_match := self.parser.find_unlisted_model(best.make, title_remainder)):
                model_name, title_remainder, _ = model_match
        # A trim column is authoritative, and the title would only add noise.
        if tokenize_cell(trim) and (best is from_columns or not best.model):
            title_remainder = ()
        make_name = best.make.sold_as.get(self._market, best.make.name) if best.make else None
        reason = "a wanted ad" if self._is_wanted_ad(title_tokens) else best.not_a_car
        is_certain = best.has_explicit_make and best.model is not None
        return ResolvedName(
            make_name,
            model_name,
            build_trim(make_name, model_name, column_remainder, title_remainder),
            reason,
            is_certain,
        )

    def _parse_columns(
        self, make: str | None, model: str | None, trim: str | None
    ) -> tuple[ParseResult, ModelMatch | None]:
        """Return the parse result of the three columns, and any model that is not in the catalog.

        They are parsed as one text, because sources often split a name at the wrong word: "Land", "Rover Defender".
        """
        make_tokens = tokenize_cell(make)
        model_tokens = tokenize_cell(model)
        trim_tokens = tokenize_cell(trim)
        if not make_tokens and not model_tokens:
            return ParseResult(None, None, trim_tokens), None
        result = self.parser.parse(make_tokens + model_tokens + trim_tokens)
        if make_tokens and not result.has_explicit_make and not (result.model and self.parser.parse(make_tokens).model):
            result = self.parser.parse_unknown_make(make_tokens, model_tokens + trim_tokens)
        if result.make and not result.model and len(model_tokens) == 1:
            truncated = find_truncated_model(result.make, model_tokens[0])
            if truncated and not (truncated.is_ambiguous or result.not_a_car):
                return result._replace(model=truncated.name, remainder=trim_tokens, is_leading=True), None
        if result.model or len(result.remainder) <= len(trim_tokens):
            return result, None
        return result, self.parser.find_unlisted_model(result.make, result.remainder)

    def _is_wanted_ad(self, tokens: Tokens) -> bool:
        """Whether a buyer's keyword precedes a make: "Suche VW Golf", but not "Suche neuen Besitzer"."""
        return (
            bool(tokens)
            and tokens[0].key in _WANTED_AD_KEYS
            and self.parser.make_matcher.match_at(tokens, 1) is not None
        )


def tokenize_cell(cell: str | None) -> Tokens:
    """Return the tokens of `cell`, or no tokens if it is blank or a placeholder such as "Other"."""
    if not cell:
        return ()
    tokens = tokenize(cell[:MAX_NAME_CHARACTERS])
    if len(tokens) <= _MAX_PLACEHOLDER_TOKENS and "".join([token.key for token in tokens]) in _PLACEHOLDER_KEYS:
        return ()
    return tokens


def _is_inferred_make_overridden(result: ParseResult, best: ParseResult) -> bool:
    """Whether `result` inferred its make from a model, and `best` has another make and model."""
    if not result.model or result.has_explicit_make:
        return False
    return result.model != best.model and result.make is not best.make


def _should_prefer_title(from_columns: ParseResult, from_title: ParseResult) -> bool:
    """Whether the title identifies the car more specifically or reliably than the columns."""
    if from_columns.make is None or from_title.make is None:
        return from_title.make is not None
    if from_columns.model is None:
        if from_title.not_a_car:
            return from_title.make is from_columns.make or not from_columns.has_explicit_make
        return from_title.model is not None or (from_title.has_explicit_make and not from_columns.has_explicit_make)
    if not from_columns.has_explicit_make:
        return from_title.has_explicit_make and (
            from_title.model is not None or normalize_key(from_columns.model) in from_title.make.model_names
        )
    # Sites with a short model list store a "Golf Plus" as Golf, so the title can be more specific.
    if not (
        from_title.has_explicit_make
        and from_title.is_leading
        and from_title.model
        and from_title.make is from_columns.make
    ):
        return False
    column_model_key = normalize_key(from_columns.model)
    if _is_ambiguous_model(from_columns.make, column_model_key) or _is_ambiguous_model(
        from_columns.make, normalize_key(from_title.model)
    ):
        return not _is_ambiguous_model(from_columns.make, normalize_key(from_title.model))
    return normalize_key(from_title.model) not in column_model_key and all(
        token.key != column_model_key for token in from_title.remainder
    )


def _is_ambiguous_model(make: Make, model_key: str) -> bool:
    return make.model_names[model_key].is_ambiguous


def _merge_url_result(best: ParseResult, from_url: ParseResult) -> ParseResult:
    """Return `from_url` if it adds a make or model without contradicting `best`, and otherwise `best`."""
    if (
        not from_url.has_explicit_make
        or from_url.not_a_car
        or best.not_a_car
        or (best.has_explicit_make and best.make is not from_url.make)
    ):
        return best
    return from_url if from_url.model or not best.make else best
