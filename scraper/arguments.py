"""Selects the searches to crawl from carprice.toml and the spider arguments (`-a name=value`)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from carprice.config.searches import Search, parse_search
from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError, OptionHint

ARGUMENT_NAMES = ("url", "name", "site", "market", "source", "currency", "render")
BOOLEANS = {"true": True, "false": False}
NO_SEARCH_MESSAGE = (
    "There is no search to crawl. Run a search on a car site in your browser, and add its URL to carprice.toml as "
    '[[search]] with url = "https://...", or pass -a url=https://...'
)


def select_searches(settings: Settings, arguments: Mapping[str, str]) -> list[Search]:
    """Return the searches that `url` or `name` in `arguments` selects, or all, with `arguments` as overrides."""
    if unknown_names := sorted(set(arguments) - set(ARGUMENT_NAMES)):
        raise CarpriceError(f'Unknown crawl argument "{unknown_names[0]}": expected {", ".join(ARGUMENT_NAMES)}.')
    searches: Sequence[Search] = settings.searches
    if "url" in arguments:
        searches = [search for search in searches if search.url == arguments["url"]] or [_parse_arguments(arguments)]
    elif "name" in arguments:
        searches = [search for search in searches if search.name == arguments["name"]]
        if not searches:
            raise CarpriceError(f'carprice.toml has no search with name = "{arguments["name"]}".')
    if not searches:
        raise CarpriceError(NO_SEARCH_MESSAGE)
    return [_apply_arguments(search, arguments) for search in searches]


def format_search_hint(hint: OptionHint) -> str:
    """Return `hint` as a sentence that names the `[[search]]` key and the spider argument."""
    if hint.option not in ARGUMENT_NAMES:  # an import option with no equivalent for a search
        return "Check the search's site or selectors in carprice.toml."
    value = hint.example or "VALUE"
    return f'Set {hint.option} in [[search]], for example {hint.option} = "{value}", or pass -a {hint.option}={value}.'


def _parse_arguments(arguments: Mapping[str, str]) -> Search:
    render = arguments.get("render", "false")
    if render.lower() not in BOOLEANS:
        raise CarpriceError(f'Invalid crawl argument render="{render}": expected true or false.')
    return parse_search({**arguments, "render": BOOLEANS[render.lower()]})


def _apply_arguments(search: Search, arguments: Mapping[str, str]) -> Search:
    overrides = _parse_arguments({**arguments, "url": search.url})
    return replace(search, **{name: getattr(overrides, name) for name in arguments})
