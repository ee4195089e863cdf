"""Keys that distinguish the result items of one search, also where different cars share a stock number or URL."""

import json
from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b

from carprice.scraper.items import Ad

DESCRIPTION_FIELDS = ("title", "make", "model", "year", "odometer")
DISTINGUISHING_FIELDS = ("make", "model", "year", "odometer", "price")
# Field values are whitespace-normalized, so no base key contains a tab.
SUFFIX_SEPARATOR = "\t"


def get_base_key(item: Ad) -> str:
    """Return the item's first identifier, or its description. The database stores it, so the format is fixed."""
    return item.get("source_id") or item.get("url") or item.get("vin") or _encode_description(item)


def get_fallback_keys(item: Ad) -> list[str]:
    """Return the keys that the item had if an earlier crawl saw it without its first identifiers."""
    identifiers = [item[name] for name in ("source_id", "url", "vin") if name in item]
    return [*identifiers, _encode_description(item)][1:]


def is_same_car(item: Ad, other: Ad) -> bool:
    """Return whether two items with one base key agree on every distinguishing field that both have."""
    if "vin" in item and "vin" in other:
        return item["vin"] == other["vin"]
    if "url" in item and "url" in other and _strip_query(item) != _strip_query(other):
        return False
    if any(item[name] != other[name] for name in DISTINGUISHING_FIELDS if name in item and name in other):
        return False
    if "odometer" in item or "odometer" in other:
        return True
    # Only the titles are left to compare, and one layout may truncate them.
    shorter, longer = sorted((ad.get("title", "").rstrip(".… ") for ad in (item, other)), key=len)
    return longer.startswith(shorter)


class ItemKeys:
    """Assigns each car of a crawl its own key: the base key if that is free, else one with a suffix.

    The loader decides which ad a item is. Two keys for one ad are harmless, but one key for two cars would lose one.
    """

    def __init__(self, stored_keys: Iterable[str] = ()) -> None:
        self._items: dict[str, Ad] = {}
        self._key_counts_by_url: Counter[str | None] = Counter()
        self._stored_suffixed_keys = {key for key in stored_keys if SUFFIX_SEPARATOR in key}

    def assign_key(self, item: Ad) -> str:
        key = get_base_key(item)
        if key in self._items and is_same_car(item, self._items[key]):
            return key
        if key in self._items or self._stored_suffixed_keys:
            suffixed_key = self._build_suffixed_key(key, item)
            if key in self._items or suffixed_key in self._stored_suffixed_keys:
                key = suffixed_key
        if key not in self._items:
            self._items[key] = item
            self._key_counts_by_url[item.get("url")] += 1
        return key

    def has_shared_url(self, item: Ad) -> bool:
        """Return whether several cars have the URL of `item`, which is then not its detail page."""
        return self._key_counts_by_url[item.get("url")] > 1

    def _build_suffixed_key(self, base_key: str, item: Ad) -> str:
        description = [_encode_description(item), _strip_query(item), item.get("vin", "")]
        key = _append_digest(base_key, description)
        if not is_same_car(item, self._items.get(key, item)):
            key = _append_digest(base_key, [*description, item.get("price", "")])
        return key


def merge_repeated_items(items: Iterable[Ad]) -> list[Ad]:
    """Merge the items that show one car. The values of the item with more fields take precedence."""
    item_keys = ItemKeys()
    merged: dict[str, Ad] = {}
    for item in items:
        key = item_keys.assign_key(item)
        other = merged.get(key, {})
        merged[key] = other | item if len(item) > len(other) else item | other
    return list(merged.values())


def _encode_description(item: Ad) -> str:
    return json.dumps([item.get(name) for name in DESCRIPTION_FIELDS])


def _strip_query(item: Ad) -> str:
    return item.get("url", "").partition("?")[0]


def _append_digest(base_key: str, values: list[str]) -> str:
    digest = blake2b("\0".join(values).encode(), digest_size=8).hexdigest()
    return f"{base_key}{SUFFIX_SEPARATOR}{digest}"
