"""Keeps in memory what a valuation needs from each market: its model and the names of its stored cars."""

from collections.abc import Collection
from threading import Lock

from cachetools import LRUCache
from sqlalchemy import Connection

from carprice.core.cache import cache_query
from carprice.ingest.names.api import FrozenModels
from carprice.ingest.names.corrections import StoredTrims
from carprice.ingest.names.stored_names import ModelKey, read_known_models, read_trim_counts
from carprice.services.market_registry import MarketRegistry, ValuedMarket
from carprice.services.model_registry import StoredModel, load_model, open_model

TRIM_CACHE_SIZE = 5_000  # in car models, per market
MAX_UNSAMPLED_SIZE = 200_000  # in listings

TypedTrim = tuple[ModelKey, str]


class _MarketEntry:
    def __init__(self) -> None:
        self.model: StoredModel | None = None
        self.model_lock = Lock()
        self.trims: LRUCache[tuple[ModelKey, bool], StoredTrims] = LRUCache(TRIM_CACHE_SIZE)


class MarketCache:
    """Caches by `ValuedMarket`, so a retrain's entries can be loaded while the previous ones are in use."""

    def __init__(self, *, lazy_models: bool = False) -> None:
        """`lazy_models` reads only the parts of a model that its predictions need. It is for a short-lived process."""
        self._load_model = open_model if lazy_models else load_model
        self._lock = Lock()
        self._entries: dict[ValuedMarket | None, _MarketEntry] = {}
        self._read_known_models = cache_query(
            lambda connection, _markets: FrozenModels(read_known_models(connection)), max_size=2
        )

    def get_model(self, connection: Connection, market: ValuedMarket) -> StoredModel:
        entry = self._get_entry(market)
        with entry.model_lock:
            entry.model = entry.model or self._load_model(connection, market.model_id)
            return entry.model

    def get_known_models(self, connection: Connection, markets: MarketRegistry) -> FrozenModels:
        return self._read_known_models(connection, tuple(markets.with_model.values()))

    def get_trims(
        self, connection: Connection, markets: MarketRegistry, trims: Collection[TypedTrim]
    ) -> dict[TypedTrim, StoredTrims]:
        """Return the stored trims to match each of `trims` with.

        A common model of a large market has too many ads to read for one car, so a sample of them is tried first.
        """
        large_codes = {code for code, market in markets.with_model.items() if market.listings > MAX_UNSAMPLED_SIZE}
        samples = self._read_trims(
            connection, markets, {key for key, _ in trims if key.market in large_codes}, sampled=True
        )
        stored = {(key, trim): samples[key] for key, trim in trims if key in samples and samples[key].has_trim(trim)}
        remaining = [typed_trim for typed_trim in trims if typed_trim not in stored]
        complete = self._read_trims(connection, markets, {key for key, _ in remaining}, sampled=False)
        return stored | {(key, trim): complete[key] for key, trim in remaining}

    def _read_trims(
        self, connection: Connection, markets: MarketRegistry, keys: Collection[ModelKey], *, sampled: bool
    ) -> dict[ModelKey, StoredTrims]:
        """Return the stored trims of each of `keys`. One query reads those that are not cached."""
        caches = {key: self._get_entry(markets.with_model.get(key.market)).trims for key in keys}
        with self._lock:
            trims = {key: cache[key, sampled] for key, cache in caches.items() if (key, sampled) in cache}
        if missing_keys := caches.keys() - trims.keys():
            ad_counts = read_trim_counts(connection, missing_keys, sampled=sampled)
            trims |= {key: StoredTrims(counts) for key, counts in ad_counts.items()}
            with self._lock:
                for key in missing_keys:
                    caches[key][key, sampled] = trims[key]
        return trims

    def list_loaded_markets(self) -> set[str]:
        with self._lock:
            return {market.market for market, entry in self._entries.items() if market and entry.model}

    def retain_markets(self, *registries: MarketRegistry) -> None:
        """Release the entries of every market that is in none of `registries`."""
        markets = [market for registry in registries for market in registry.with_model.values()]
        with self._lock:
            self._entries = {market: self._entries[market] for market in markets if market in self._entries}

    def _get_entry(self, market: ValuedMarket | None) -> _MarketEntry:
        with self._lock:
            if market not in self._entries:
                self._entries[market] = _MarketEntry()
            return self._entries[market]
