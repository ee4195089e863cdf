"""Finds the model among the tokens that follow a make."""

from typing import NamedTuple

from carprice.ingest.names.catalog import SERIES_NUMBER, Make, ModelName
from carprice.ingest.names.phrase_matcher import PhraseMatch, is_quantity
from carprice.ingest.names.tokenizer import Tokens, TokenType, load_keys, normalize_key, tokenize

_MODEL_PREFIX_KEYS = load_keys("model_prefixes")
_SERIES_KEYS = load_keys("series")
_MAX_SERIES_OFFSET_TOKENS = 4  # a later number is more likely a price
_UNINFORMATIVE_TYPES = (TokenType.NOISE, TokenType.YEAR, TokenType.GENERATION, TokenType.SEPARATOR)


class _Badge(NamedTuple):
    token_index: int
    model: str


class ModelMatch(NamedTuple):
    name: str
    remainder: Tokens  # the input without the model
    is_leading: bool  # the model directly follows the make


def find_first_informative(tokens: Tokens) -> int:
    """Return the index of the first token that is not a year or noise, or `len(tokens)`."""
    for index, token in enumerate(tokens):
        if token.type not in _UNINFORMATIVE_TYPES:
            return index
    return len(tokens)


def find_model(make: Make, tokens: Tokens) -> ModelMatch | None:
    """Return the first unambiguous catalog model of `make` in `tokens`, or else an ambiguous one."""
    badge = None
    if make.badge_rules:
        tokens, badge = _normalize_badges(make, tokens)
    start_index = find_first_informative(tokens)
    fallback = None
    for index in range(len(tokens)):
        phrase = make.model_matcher.match_at(tokens, index)
        is_leading = index <= start_index or bool(fallback and fallback.is_leading)
        # The C of "Classe C 220 d" belongs to both the name and the badge.
        overlaps_badge = badge and index <= badge.token_index < index + (len(phrase.matched) if phrase else 1)
        if badge and overlaps_badge and (not phrase or phrase.value.is_ambiguous or phrase.value.name == badge.model):
            return ModelMatch(badge.model, tokens[:index] + tokens[badge.token_index :], is_leading)
        if phrase is None:
            continue
        first_token = phrase.matched[0]
        # "Peugeot 2008 308" is a 308 of 2008; a "Mini Cooper Countryman" is a Countryman.
        is_ambiguous = (
            phrase.value.is_ambiguous
            or first_token.type is TokenType.YEAR
            or (first_token.type is TokenType.NUMBER and index > start_index)
        )
        min_key_length = 3 if is_ambiguous else 2
        if index > start_index and sum(len(token.key) for token in phrase.matched) < min_key_length:
            continue
        if not is_ambiguous:
            model_match = build_model_match(tokens, index, _prefer_longer_model(make, phrase), is_leading=is_leading)
            return _prefer_numbered_series(make, model_match)
        model_match = build_model_match(tokens, index, phrase, is_leading=is_leading)
        if fallback is None or (tokens[0].type is TokenType.YEAR and first_token.type is TokenType.NUMBER):
            fallback = model_match
    return fallback


def _prefer_longer_model(make: Make, phrase: PhraseMatch[ModelName]) -> PhraseMatch[ModelName]:
    """Return the member that follows the model family `phrase` ("TT TTS", "C4 C4 Picasso"), or `phrase`."""
    member = make.model_matcher.match_at(phrase.following)
    if not member or member.value.is_ambiguous or member.value.name == phrase.value.name:
        return phrase
    if member.value.name == f"{phrase.value.name}+":
        return phrase  # "Ka/Ka+" is one entry for both models
    family_key = normalize_key(phrase.value.name)
    return member if family_key in normalize_key(member.value.name) and not family_key.isdigit() else phrase


def _prefer_numbered_series(make: Make, match: ModelMatch) -> ModelMatch:
    """Return the series of the model `match` if its number is nearby, as in "Sierra Denali 3500HD", or `match`."""
    if series := make.numbered_series.get(match.name):
        for index, token in enumerate(match.remainder[:_MAX_SERIES_OFFSET_TOKENS]):
            number = SERIES_NUMBER.search(token.key)
            if number and number[0] in series and token.type is not TokenType.NOISE:
                remainder = match.remainder[:index] + match.remainder[index + 1 :]
                return match._replace(name=series[number[0]], remainder=remainder)
    return match


def build_model_match(tokens: Tokens, index: int, phrase: PhraseMatch[ModelName], *, is_leading: bool) -> ModelMatch:
    """Return the model of `phrase`, which was matched at `tokens[index]`, with the remaining tokens."""
    model = phrase.value
    trim_tokens = (
        tuple(token for token in phrase.matched if token.key != normalize_key(model.name)) if model.keeps_tokens else ()
    )
    return ModelMatch(model.name, tokens[:index] + trim_tokens + phrase.following, is_leading)


def _normalize_badges(make: Make, tokens: Tokens) -> tuple[Tokens, _Badge | None]:
    """Return `tokens` with badges such as "C220d" in canonical spelling, and the first badge."""
    text = " ".join([token.text if token.text.isascii() else token.key or "-" for token in tokens])
    for rule in make.badge_rules:
        if first_match := rule.pattern.search(text):
            model = make.model_names.get(normalize_key(rule.model.format(*first_match.groups(""))))
            start = text.count(" ", 0, first_match.start())
            normalized = tokens[:start]
            position = start
            for badge in rule.pattern.finditer(text):
                normalized += tokens[position : text.count(" ", 0, badge.start())]
                normalized += tokenize(rule.trim.format(*badge.groups("")))
                position = text.count(" ", 0, badge.end()) + 1
                normalized += tokenize(text[badge.end() :].partition(" ")[0])
            return normalized + tokens[position:], _Badge(start, model.name) if model else None
    return tokens, None


def guess_unlisted_model(tokens: Tokens) -> ModelMatch | None:
    """Return the first name or number in `tokens` as a model, unless it is a quantity or a trim word."""
    skipped_types = (TokenType.YEAR, TokenType.GENERATION)
    index = next(
        (index for index, token in enumerate(tokens) if token.type not in skipped_types and token.key), len(tokens)
    )
    head = tokens[index : index + 2]
    if not head or is_quantity(tokens, index):
        return None
    if len(head) == 2 and (stems := [token for token in head if token.key not in _SERIES_KEYS]) != list(head):
        return ModelMatch(f"{stems[0].spelling} Series", tokens[index + 2 :], is_leading=True) if stems else None
    if len(head) == 2 and head[0].key in _MODEL_PREFIX_KEYS and head[1].type in (TokenType.NAME, TokenType.NUMBER):
        return ModelMatch(f"{head[0].text.capitalize()} {head[1].spelling}", tokens[index + 2 :], is_leading=True)
    if head[0].type not in (TokenType.NAME, TokenType.NUMBER):
        return None
    # "H 200", "H-200" and "H200" are one model.
    if (
        len(head) == 2
        and len(head[0].key) < 3
        and head[1].type is TokenType.NUMBER
        and not is_quantity(tokens, index + 1)
    ):
        return ModelMatch((head[0].key + head[1].key).upper(), tokens[index + 2 :], is_leading=True)
    name = head[0].spelling
    return ModelMatch(
        name if name.replace("-", "").isalpha() else name.replace("-", ""), tokens[index + 1 :], is_leading=True
    )
