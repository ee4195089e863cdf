"""Parses the make and the catalog model in one token sequence."""

from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from carprice.ingest.names.abbreviations import find_abbreviated_makes, find_truncated_make
from carprice.ingest.names.catalog import Make, MakeName, ModelName, build_make_index, build_model_index, load_makes
from carprice.ingest.names.model_matcher import (
    ModelMatch,
    build_model_match,
    find_first_informative,
    find_model,
    guess_unlisted_model,
)
from carprice.ingest.names.phrase_matcher import PhraseMatch, PhraseMatcher, is_quantity
from carprice.ingest.names.tokenizer import Tokens, TokenType, normalize_key, tokenize

# In a text without a make, the model must start within this many tokens: "Stunning red Corolla".
_MAX_MODEL_OFFSET_TOKENS = 4
_MIN_OFFSET_MODEL_LENGTH = 5


class ParseResult(NamedTuple):
    make: Make | None
    model: str | None  # only a catalog model
    remainder: Tokens  # the input without the make and the model
    has_explicit_make: bool = False  # false if inferred from the model or the file name
    is_leading: bool = False  # the model directly follows the make; without a model, the make starts the text
    not_a_car: str | None = None  # the reject reason, such as "a motorcycle"


class NameParser:
    """Parses names with the catalog, the makes in `file_name`, and the database's `known_models` by make."""

    def __init__(self, file_name: str | None, market: str | None, known_models: Mapping[str, Collection[str]]) -> None:
        self._market = market
        self._stored_models = {
            make: {normalize_key(name): name for name in known_models[make]} for make in known_models
        }
        self._get_stored_model_matcher = lru_cache(maxsize=None)(
            lambda make: PhraseMatcher(self._stored_models.get(make, {}))
        )
        # A stored make that is not in the catalog may be an invalid value from a make column.
        stored_makes = {normalize_key(name): MakeName(Make(name), is_ambiguous=True) for name in known_models}
        self.make_matcher = PhraseMatcher(stored_makes | build_make_index())
        file_tokens = tokenize((file_name or "").replace("-", " "))
        self._file_name_makes = [
            phrase.value
            for index in range(len(file_tokens))
            if (phrase := self.make_matcher.match_at(file_tokens, index))
        ]

    def parse(self, tokens: Tokens, make: Make | None = None) -> ParseResult:
        """Return the make and model in `tokens`. `make` is the default make, from another column."""
        explicit = self._parse_explicit_make(tokens)
        if explicit and explicit.model:
            return explicit
        if make:
            if explicit and explicit.make is make:
                return explicit if explicit.is_leading else parse_model(make, tokens)
            return parse_model(make, tokens)
        inferred = self._parse_leading_model(tokens)
        # "Land" alone is a truncated Land Rover, but "Land Cruiser" is a Toyota.
        if (
            explicit
            and explicit.is_leading
            and not (inferred and inferred.model and len(inferred.remainder) < len(explicit.remainder))
        ):
            return explicit
        return inferred or explicit or self._parse_with_file_make(tokens) or self._parse_with_fallbacks(tokens)

    def parse_unknown_make(self, make_tokens: Tokens, remainder: Tokens) -> ParseResult:
        """Parse a row whose make column, `make_tokens`, matches no known make exactly."""
        if result := _parse_abbreviated_make(make_tokens + remainder):
            return result
        if len(make_tokens) == 1 and (truncated := find_truncated_make(make_tokens[0])):
            return parse_model(truncated, remainder)._replace(has_explicit_make=True)
        if typo_match := self.make_matcher.match_with_typo(make_tokens):
            return parse_model(typo_match.value.make, typo_match.following + remainder)._replace(has_explicit_make=True)
        if make_tokens[0].type is not TokenType.NAME or len(make_tokens[0].key) < 2:
            return self.parse(remainder)
        make = Make(" ".join(token.spelling for token in make_tokens[:3] if token.type is TokenType.NAME))
        return ParseResult(make, None, remainder, is_leading=True)

    def find_unlisted_model(self, make: Make | None, tokens: Tokens) -> ModelMatch | None:
        """Return a model that is not in the catalog, in its stored spelling if it has one."""
        first_index = find_first_informative(tokens)
        if make and make.number_is_badge and first_index < len(tokens) and tokens[first_index].key[:3].isdigit():
            return None
        phrase = self._get_stored_model_matcher(make.name).match_at(tokens, first_index) if make else None
        return ModelMatch(phrase.value, phrase.following, is_leading=True) if phrase else guess_unlisted_model(tokens)

    def _parse_explicit_make(self, tokens: Tokens) -> ParseResult | None:
        """Return the result for the first reliable make name in `tokens`, or None."""
        start_index = find_first_informative(tokens)
        fallback = None
        for index in range(len(tokens)):
            phrase = self.make_matcher.match_at(tokens, index)
            if phrase is None:
                continue
            make, is_ambiguous, _ = phrase.value
            result = self._parse_after_make(tokens[:index], phrase)
            if result.model and (result.is_leading or not is_ambiguous or index <= start_index):
                return result
            if not (is_ambiguous or make.non_car_type):
                return fallback if fallback and fallback.not_a_car else result._replace(is_leading=index <= start_index)
            if index <= start_index:
                fallback = result._replace(is_leading=True)
        return fallback

    def _parse_after_make(self, before: Tokens, phrase: PhraseMatch[MakeName]) -> ParseResult:
        """Parse the model around the make matched by `phrase`. `before` holds the preceding tokens."""
        make = phrase.value.make
        after = _get_tokens_after_make(phrase)
        next_make = self.make_matcher.match_at(after)
        if next_make and next_make.value.make is make:
            after = _get_tokens_after_make(next_make)
        elif next_make and next_make.value.make in make.related:
            related = parse_model(next_make.value.make, _get_tokens_after_make(next_make))
            if related.model and related.is_leading:
                return related._replace(has_explicit_make=True)
        result = parse_model(make, after)
        before = tuple([token for token in before if token.type is not TokenType.YEAR])
        if before and not result.model and (model_match := find_model(make, before)):
            return ParseResult(make, model_match.name, model_match.remainder + after, has_explicit_make=True)
        # Before the make, only tokens such as "Turbo" describe the car.
        descriptors = tuple([token for token in before if token.type in (TokenType.TRIM, TokenType.GENERATION)])
        return result._replace(remainder=result.remainder + descriptors, has_explicit_make=True)

    def _parse_leading_model(self, tokens: Tokens) -> ParseResult | None:
        """Infer the make from a model or badge at the start of `tokens`."""
        for make, _, _ in self._file_name_makes:
            result = parse_model(make, tokens)
            if result.model and result.is_leading:
                return result
        start_index = find_first_informative(tokens)
        for index in range(start_index + 1):
            if phrase := self._model_matcher.match_at(tokens, index):
                return parse_model(self._select_market_make(phrase.value), tokens[index:])._replace(is_leading=True)
        return _parse_badge(tokens[start_index:])

    def _parse_with_file_make(self, tokens: Tokens) -> ParseResult | None:
        """Parse `tokens` with the make in the file name, if there is exactly one."""
        file_makes = {name.make for name in self._file_name_makes if not (name.is_ambiguous or name.make.non_car_type)}
        return parse_model(file_makes.pop(), tokens) if len(file_makes) == 1 else None

    def _parse_with_fallbacks(self, tokens: Tokens) -> ParseResult:
        """Try an abbreviated make, a misspelled make, and then a model later in `tokens`."""
        informative = tokens[find_first_informative(tokens) :]
        if abbreviated := _parse_abbreviated_make(informative):
            return abbreviated
        typo_match = self.make_matcher.match_with_typo(informative)
        if typo_match and (result := parse_model(typo_match.value.make, typo_match.following)).model:
            return result._replace(has_explicit_make=True)
        for index in range(1, min(len(informative), _MAX_MODEL_OFFSET_TOKENS)):
            phrase = self._model_matcher.match_at(informative, index)
            if phrase and sum(len(token.key) for token in phrase.matched) >= _MIN_OFFSET_MODEL_LENGTH:
                return parse_model(self._select_market_make(phrase.value), informative[index:])._replace(
                    is_leading=False
                )
        return ParseResult(None, None, tokens)

    def _select_market_make(self, candidates: tuple[Make, ...]) -> Make:
        """Return the candidate that is preferred in the parser's market, or else the first."""
        return next((make for make in candidates if self._market and self._market in make.markets), candidates[0])

    @cached_property
    def _model_matcher(self) -> PhraseMatcher[tuple[Make, ...]]:
        stored_models = {
            key: (self.make_matcher.values_by_key[normalize_key(make)].make,)
            for make, models in self._stored_models.items()
            for key in models
            if len(key) > 3 and not key.isdigit()
        }
        return PhraseMatcher(stored_models | build_model_index())


def parse_model(make: Make, tokens: Tokens) -> ParseResult:
    """Return the model of `make` or of a related make in `tokens`, or the reason that it is not a car."""
    model_match = find_model(make, tokens)
    if model_match and model_match.is_leading:
        return ParseResult(make, model_match.name, model_match.remainder, is_leading=True)
    informative = tokens[find_first_informative(tokens) :]
    # A chassis code can look like a motorcycle ("Honda CB3 Accord"), and a motorcycle like a badge ("BMW F 650").
    if make.motorcycle_matcher.match_at(informative) and not (model_match and len(model_match.remainder) < len(tokens)):
        return ParseResult(make, None, tokens, not_a_car="a motorcycle")
    if model_match:
        return ParseResult(make, model_match.name, model_match.remainder)
    for related in make.related:
        phrase = related.model_matcher.match_at(informative)
        if phrase and not phrase.value.is_ambiguous and len(phrase.value.name) > 2:
            return ParseResult(
                related,
                phrase.value.name,
                build_model_match(informative, 0, phrase, is_leading=True).remainder,
                is_leading=True,
            )
    if typo_match := _match_inexact_model(make, informative):
        return ParseResult(make, typo_match.value.name, typo_match.following, is_leading=True)
    return ParseResult(make, None, tokens, not_a_car=make.non_car_type)


def parse_unlisted_name(tokens: Tokens) -> ParseResult | None:
    """Parse a title such as "Zenvo ST1", which has the pattern of a make and a model code."""
    tokens = tokens[find_first_informative(tokens) :]
    if (
        len(tokens) < 2
        or tokens[0].type is not TokenType.NAME
        or not (tokens[0].key.isalpha() and tokens[0].text[0].isupper())
    ):
        return None
    is_code = (
        tokens[1].type in (TokenType.NAME, TokenType.NUMBER) and not tokens[1].key.isalpha() and len(tokens[1].key) > 1
    )
    if len(tokens[0].key) < 3 or not is_code or is_quantity(tokens, 1):
        return None
    return ParseResult(Make(tokens[0].spelling), None, tokens[1:], is_leading=True)


def _parse_abbreviated_make(tokens: Tokens) -> ParseResult | None:
    """Parse "LEXS RX350". The model that follows confirms the make, since other words also abbreviate one."""
    for make in find_abbreviated_makes(tokens[0]) if tokens else ():
        model_match = find_model(make, tokens[1:])
        if (
            model_match
            and model_match.is_leading
            and not make.model_names[normalize_key(model_match.name)].is_ambiguous
        ):
            return ParseResult(make, model_match.name, model_match.remainder, has_explicit_make=True, is_leading=True)
    return None


def _get_tokens_after_make(phrase: PhraseMatch[MakeName]) -> Tokens:
    return phrase.matched + phrase.following if phrase.value.keeps_tokens else phrase.following


def _match_inexact_model(make: Make, tokens: Tokens) -> PhraseMatch[ModelName] | None:
    matcher = make.model_matcher
    typo_match = (
        matcher.match_after_prefix(tokens) or matcher.match_with_typo(tokens) or matcher.match_with_suffix(tokens)
    )
    return (
        typo_match
        if typo_match and not typo_match.value.is_ambiguous and tokens[0].key not in build_model_index()
        else None
    )


def _parse_badge(tokens: Tokens) -> ParseResult | None:
    """Infer the make from a leading badge such as "320d". A bare number such as "320" is ambiguous."""
    if tokens and not tokens[0].key.isdigit():
        text = " ".join([token.text for token in tokens[:3]])
        for make in load_makes().values():
            if any(rule.pattern.match(text) for rule in make.badge_rules):
                return parse_model(make, tokens)
    return None
