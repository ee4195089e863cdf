from carprice.ingest.names import stored_names
from carprice.ingest.names.stored_names import ModelKey, read_trim_counts
from carprice.services import market_cache
from carprice.services.market_cache import MarketCache
from carprice.services.market_registry import read_market_registry

CAMRY = ModelKey("US", "Toyota", "Camry")


def test_sample_of_a_small_model_has_all_its_trims(trained_connection):
    counts = read_trim_counts(trained_connection, [CAMRY])

    assert read_trim_counts(trained_connection, [CAMRY], sampled=True) == counts
    assert counts[CAMRY]["LE"] > 0


def test_trim_outside_the_sample_is_found_among_all_ads(trained_connection, monkeypatch):
    only_le_sql = stored_names.SAMPLED_TRIM_COUNTS_SQL + """ WHERE "trim" = 'LE'"""
    monkeypatch.setattr(stored_names, "SAMPLED_TRIM_COUNTS_SQL", only_le_sql)
    monkeypatch.setattr(market_cache, "MAX_UNSAMPLED_SIZE", 0)
    markets = read_market_registry(trained_connection)

    trims = MarketCache().get_trims(trained_connection, markets, [(CAMRY, "le"), (CAMRY, "se")])

    assert not trims[CAMRY, "le"].has_trim("se")
    assert trims[CAMRY, "se"].normalize_trim("se") == ("SE", [])


def test_replaced_model_is_released(trained_connection):
    markets = read_market_registry(trained_connection)
    cache = MarketCache()
    cache.get_model(trained_connection, markets.get_market("US"))

    cache.retain_markets(markets)
    assert cache.list_loaded_markets() == {"US"}
    cache.retain_markets()
    assert cache.list_loaded_markets() == set()
