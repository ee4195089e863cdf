"""The user's aliases for makes, models and headers, from the `[aliases]` table of carprice.toml.

They extend the vocabulary files, which every parser of a process shares, so they are process-wide too.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from carprice.core.errors import CarpriceError

P = ParamSpec("P")
T = TypeVar("T")


class Aliases(NamedTuple):
    makes: frozenset[tuple[str, str]] = frozenset()  # alias, make
    models: frozenset[tuple[str, str, str]] = frozenset()  # make, alias, model
    headers: frozenset[tuple[str, str]] = frozenset()  # header, and its target as in a column map


_active_aliases = Aliases()


def parse_aliases(table: Mapping[str, Any]) -> Aliases:
    """Convert the validated `[aliases]` table. Raise `CarpriceError` for a name without a letter or a digit."""
    models = table.get("models", {})
    aliases = Aliases(
        makes=frozenset(table.get("makes", {}).items()),
        models=frozenset((make, *entry) for make, entries in models.items() for entry in entries.items()),
        headers=frozenset(table.get("headers", {}).items()),
    )
    for name in (name for entries in aliases for entry in entries for name in entry):
        if not any(map(str.isalnum, name)):
            raise CarpriceError(f'Invalid name "{name}" in [aliases]: expected at least one letter or digit.')
    return aliases


def activate_aliases(aliases: Aliases) -> None:
    """Make `aliases` apply to everything that this process parses from now on."""
    global _active_aliases
    _active_aliases = aliases


def get_active_aliases() -> Aliases:
    return _active_aliases


def cache_by_aliases(max_size: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Like `lru_cache`, for a function of positional arguments whose result depends on the active aliases."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @lru_cache(max_size)
        def call_function(_aliases: Aliases, *arguments: Any) -> T:
            return cast(Callable[..., T], function)(*arguments)

        @wraps(function)
        def get_result(*arguments: Any) -> T:
            return call_function(_active_aliases, *arguments)

        return cast(Callable[P, T], get_result)

    return decorate
