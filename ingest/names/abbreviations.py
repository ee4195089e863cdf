"""Expands the codes and truncations that vehicle registries write for makes and models."""

from carprice.config.aliases import cache_by_aliases
from carprice.ingest.names.catalog import Make, ModelName, load_makes
from carprice.ingest.names.tokenizer import Token, TokenType, normalize_key

_MIN_CODE_LENGTH = 4
_MAX_CODE_LENGTH = 7


def _is_code(token: Token) -> bool:
    is_latin_word = token.key.isascii() and token.key.isalpha()
    return token.type is TokenType.NAME and is_latin_word and _MIN_CODE_LENGTH <= len(token.key) <= _MAX_CODE_LENGTH


@cache_by_aliases(max_size=1)
def _get_car_makes() -> list[tuple[str, Make]]:
    return [(normalize_key(make.name), make) for make in load_makes().values() if not make.non_car_type]


def _is_abbreviation(code: str, name: str) -> bool:
    letters = iter(name)
    return code[0] == name[0] and all(letter in letters for letter in code)


@cache_by_aliases(max_size=1 << 14)
def find_abbreviated_makes(token: Token) -> tuple[Make, ...]:
    """Return the makes whose name has the letters of `word` in order, as Toyota has those of "TOYT"."""
    if not _is_code(token):
        return ()
    return tuple(make for key, make in _get_car_makes() if _is_abbreviation(token.key, key))


def find_truncated_make(token: Token) -> Make | None:
    """Return the only make whose name starts with `word`."""
    matches = [make for make in find_abbreviated_makes(token) if normalize_key(make.name).startswith(token.key)]
    return matches[0] if len(matches) == 1 else None


def find_truncated_model(make: Make, token: Token) -> ModelName | None:
    """Return the model that starts with `word`, if every other such model is a longer name of its family."""
    if not _is_code(token):
        return None
    keys = [key for key in make.model_names if key.startswith(token.key)]
    shortest = min(keys, key=len, default=None)
    if shortest is None or not all(key.startswith(shortest) for key in keys):
        return None
    return make.model_names[shortest]
