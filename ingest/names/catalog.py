"""The makes and models of vocabulary/makes.toml and of the user's aliases, with lazily built indexes."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from carprice.config.aliases import Aliases, cache_by_aliases, get_active_aliases
from carprice.ingest.names.phrase_matcher import PhraseMatcher
from carprice.ingest.names.tokenizer import (
    NAME_WORDS,
    UNIT_KEYS,
    load_keys,
    normalize_key,
    split_entries,
)
from carprice.ingest.vocabulary import load_vocabulary

SERIES_NUMBER = re.compile(r"(?<!\d)\d{4}(?!\d)")


class ModelName(NamedTuple):
    name: str
    is_ambiguous: bool = False  # also a badge or a common word
    keeps_tokens: bool = False  # the alias is more specific than the model, so it stays in the trim


class BadgeRule(NamedTuple):
    """Maps an engine badge such as "320d" to a model. `model` and `trim` are templates for the pattern's groups."""

    pattern: re.Pattern[str]
    model: str
    trim: str


@dataclass(eq=False)
class Make:
    """One table of makes.toml, whose header comment describes the fields."""

    name: str
    aliases: str = ""
    models: str = ""
    motorcycles: str = ""
    related_makes: str = ""
    markets: str = ""
    sold_as: dict[str, str] = field(default_factory=dict)
    is_common_word: bool = False
    number_is_badge: bool = False
    non_car_type: str | None = None
    user_aliases: list[str] = field(default_factory=list)
    user_model_aliases: dict[str, str] = field(default_factory=dict)

    @cached_property
    def model_names(self) -> dict[str, ModelName]:
        """The model for the key of each name, alias and family spelling."""
        names = {normalize_key(spelling): model for spelling, model in _parse_model_entries(self.models)}
        return _add_user_aliases(dict(_generate_family_spellings(names)) | names, self.user_model_aliases)

    @cached_property
    def model_matcher(self) -> PhraseMatcher[ModelName]:
        return PhraseMatcher(self.model_names)

    @cached_property
    def numbered_series(self) -> dict[str, dict[str, str]]:
        """For a model such as Silverado, its series by number: {"2500": "Silverado 2500"}."""
        series: dict[str, dict[str, str]] = {}
        for model in self.model_names.values():
            family, _, number = model.name.rpartition(" ")
            if family and SERIES_NUMBER.fullmatch(number):
                series.setdefault(family, {})[number] = model.name
        return series

    @cached_property
    def motorcycle_matcher(self) -> PhraseMatcher[str]:
        return PhraseMatcher({normalize_key(name): name for name in split_entries(self.motorcycles)})

    @cached_property
    def related(self) -> list["Make"]:
        return [load_makes()[name] for name in split_entries(self.related_makes)]

    @cached_property
    def badge_rules(self) -> list[BadgeRule]:
        unit_pattern = "|".join(unit for unit in sorted(UNIT_KEYS) if len(unit) > 1)
        template = r"(?<!\S)(?:{})(?![^\s-])(?! (?:000|" + unit_pattern + r")\b)"
        return [
            BadgeRule(re.compile(template.format(rule["pattern"]), re.IGNORECASE), rule["model"], rule["trim"])
            for rule in NAME_WORDS["designations"]
            if rule["make"] == self.name
        ]


class MakeName(NamedTuple):
    make: Make
    is_ambiguous: bool = False  # also a common word
    keeps_tokens: bool = False  # the alias also starts the model name: "Range Rover"


def _parse_model_entries(models: str) -> Iterator[tuple[str, ModelName]]:
    """Yield each spelling in a `models` entry of makes.toml, with its model."""
    for entry in split_entries(models):
        first, _, aliases = entry.partition("=")
        name = first.lstrip("~")
        yield name, ModelName(name, is_ambiguous=first != name)
        for alias in filter(None, aliases.split("|")):
            yield (
                alias.lstrip("~+"),
                ModelName(name, is_ambiguous=first != name or alias[0] == "~", keeps_tokens="+" in alias[:2]),
            )


def _add_user_aliases(names: dict[str, ModelName], aliases: dict[str, str]) -> dict[str, ModelName]:
    """Return `names` with `aliases`. An alias that is a model's own name also takes that model's other spellings."""
    if not aliases:
        return names
    names = {normalize_key(model): ModelName(model) for model in aliases.values()} | names
    targets = {normalize_key(alias): ModelName(names[normalize_key(model)].name) for alias, model in aliases.items()}
    return {key: targets.get(normalize_key(model.name), model) for key, model in names.items()} | targets


def _generate_family_spellings(names: dict[str, ModelName]) -> Iterator[tuple[str, ModelName]]:
    """Yield keys for translations such as "Classe C" and "3er", and for forms such as "GLC-Class"."""
    has_classes = any(model.name.endswith("-Class") for model in names.values())
    for key, model in names.items():
        if model.name.endswith((" Series", "-Series")) and key.endswith("series"):
            family = "series"
        elif has_classes and (key.endswith("class") or (key.isalpha() and 1 < len(key) <= 3)):
            family = "class"
        else:
            if key.isalpha() and len(key) <= 3:
                yield key + "series", model
            continue
        stem = key.removesuffix(family)
        for family_key in _get_family_keys(family):
            yield stem + family_key, ModelName(model.name)
            yield family_key + stem, ModelName(model.name)


_get_family_keys = cache(load_keys)


@cache_by_aliases(max_size=2)
def load_makes() -> dict[str, Make]:
    """Return every make by its canonical name."""
    makes = {name: Make(name, **entry) for name, entry in load_vocabulary("makes").items()}
    aliases = get_active_aliases()
    if aliases.makes or aliases.models:
        _assign_user_aliases(makes, aliases)
    return makes


def _assign_user_aliases(makes: dict[str, Make], aliases: Aliases) -> None:
    """Add `aliases` to their makes. A make that `makes` lacks is added to it."""
    index = _index_makes(makes.values())

    def find_make(name: str) -> Make:
        make = index.setdefault(normalize_key(name), MakeName(Make(name))).make
        return makes.setdefault(make.name, make)

    for alias, make_name in sorted(aliases.makes):
        find_make(make_name).user_aliases.append(alias)
    index = _index_makes(makes.values())
    for make_name, alias, model in sorted(aliases.models):
        find_make(make_name).user_model_aliases[alias] = model


@cache_by_aliases(max_size=1 << 16)
def is_catalog_model(make: str, model: str) -> bool:
    """Return whether makes.toml lists `model` for `make` or for a related make."""
    entry = load_makes().get(make)
    return entry is not None and any(normalize_key(model) in other.model_names for other in (entry, *entry.related))


@cache_by_aliases(max_size=2)
def build_make_index() -> dict[str, MakeName]:
    """Return the make for the key of each make name and alias."""
    return _index_makes(load_makes().values())


def _index_makes(makes: Collection[Make]) -> dict[str, MakeName]:
    names = {}
    for make in makes:
        names[normalize_key(make.name)] = MakeName(make, is_ambiguous=make.is_common_word)
        for alias in split_entries(make.aliases):
            names.setdefault(
                normalize_key(alias.lstrip("~+")),
                MakeName(make, is_ambiguous=alias[0] == "~", keeps_tokens=alias[0] == "+"),
            )
    return names | {normalize_key(alias): MakeName(make) for make in makes for alias in make.user_aliases}


@cache
def find_year_like_models() -> list[str]:
    """Return the numbers in model names that are also years, such as "2008"."""
    model_entries = ",".join(make.models for make in load_makes().values())
    return re.findall(r"\b(?:19[5-9]|20[0-3])\d\b", model_entries)


@cache_by_aliases(max_size=2)
def build_model_index() -> dict[str, tuple[Make, ...]]:
    """Return the makes for each model key that is distinctive enough to imply a make."""
    makes_by_model: dict[str, tuple[Make, ...]] = {}
    for make in load_makes().values():
        for key, model in make.model_names.items():
            if len(key) > 1 and not (model.is_ambiguous or key.isdigit() or make.non_car_type):
                makes_by_model[key] = (*makes_by_model.get(key, ()), make)
    return makes_by_model
