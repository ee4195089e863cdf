"""Passes a search's ads to the cleaning layer."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime

from carprice.config.import_options import ImportOptions
from carprice.config.searches import Search
from carprice.core.urls import get_host
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.records import CleanedBatch, Records
from carprice.scraper.crawl.search_urls import infer_url_market
from carprice.scraper.items import Ad


def clean_ads(ads: Sequence[Ad], search: Search, known_models: Mapping[str, Collection[str]]) -> CleanedBatch:
    """Clean `ads` with the options of `search`. Each row's `line` is its 1-based index in `ads`."""
    options = ImportOptions(
        market=search.market or infer_url_market(search.url),
        source=search.source,
        currency=search.currency,
        own=search.own,
    )
    rows = [ad if "url" in ad else {"source": get_host(search.url), **ad} for ad in ads]
    return Cleaner(options, arrived=datetime.now(UTC), known_models=known_models).clean(Records.from_fields(rows))
