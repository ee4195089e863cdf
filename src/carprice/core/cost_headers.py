"""Recognizes the columns of a dealer's own costs, which are neither a price nor a model input."""

import re
import tomllib
import unicodedata
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

from carprice.core.markets import get_currencies


class CostHeader(NamedTuple):
    field: str  # "cost" or "reconditioning"
    is_net: bool  # excludes VAT


@lru_cache(maxsize=10_000)
def parse_cost_header(header: str) -> CostHeader | None:
    """Return the cost that `header` names, or None. `header` may also be a key of `extras`."""
    words = _split_words(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", header))
    net_words = _get_words("net_words")
    key = _build_key([word for word in words if word not in net_words])
    field = _get_fields_by_key().get(key)
    return CostHeader(field, not net_words.isdisjoint(words)) if field else None


def _split_words(text: str) -> list[str]:
    decomposed = unicodedata.normalize("NFKD", text.casefold().replace("ı", "i"))
    return re.findall(r"[^\W_]+", "".join(char for char in decomposed if not unicodedata.combining(char)))


def _build_key(words: list[str]) -> str:
    stop_words = _get_words("stop_words")
    return "".join(word for word in words if word not in stop_words and word.upper() not in get_currencies())


@cache
def _load_vocabulary() -> dict[str, Any]:
    return tomllib.loads(files("carprice.core").joinpath("data/cost_headers.toml").read_text(encoding="utf-8"))


@cache
def _get_words(list_name: str) -> frozenset[str]:
    return frozenset(_split_words(_load_vocabulary()[list_name]))


@cache
def _get_fields_by_key() -> dict[str, str]:
    return {
        _build_key(_split_words(entry)): field
        for field, entries in _load_vocabulary()["fields"].items()
        for entry in entries.split("|")
    }
