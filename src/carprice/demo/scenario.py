"""The demo's data: a small synthetic market, divided among a site and the files of several sources."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from carprice.config.import_options import ImportOptions
from carprice.demo import sample_files
from carprice.demo.history import generate_ad_log, generate_auction_results, generate_own_stock
from carprice.demo.http_server import serve_ads
from carprice.demo.synthetic_market import MARKET, SyntheticMarket

_AD_COUNT = 1400
_ADS_PER_PAGE = 80
_CLASSIFIED_AD_COUNT = 12
_INVENTORY_ONLY_AD_COUNT = 200
_INVENTORY_AND_ONLINE_AD_COUNT = 60
_LOGGED_AD_COUNT = 1000
_AUCTION_RESULT_COUNT = 400
_OWN_CAR_COUNT = 40
_HISTORY_DAY_COUNT = 150
_MONTHLY_DRIFT = 0.008
_IDS_PER_SOURCE = 10_000


@dataclass(frozen=True)
class DemoSources:
    search_url: str
    market: str
    files: dict[Path, ImportOptions]


@contextmanager
def open_demo_sources(output_directory: Path) -> Iterator[DemoSources]:
    """Write the demo's files into `output_directory`, and serve its site until the block exits."""
    today = datetime.now(UTC).date()
    market = SyntheticMarket(today)
    ads = market.generate_ads(_AD_COUNT)
    dealer_ads = ads[ads["seller_type"] == "Dealer"]
    private_ads = ads[ads["seller_type"] == "Private"]
    inventory_ads = dealer_ads.head(_INVENTORY_ONLY_AD_COUNT + _INVENTORY_AND_ONLINE_AD_COUNT)
    classified_ads = private_ads.head(_CLASSIFIED_AD_COUNT)
    online_ads = ads.drop(pd.concat([inventory_ads.head(_INVENTORY_ONLY_AD_COUNT), classified_ads]).index)
    past_market = replace(market, day_count=_HISTORY_DAY_COUNT, monthly_drift=_MONTHLY_DRIFT, repost_share=0)
    ad_log = generate_ad_log(past_market, _LOGGED_AD_COUNT, _IDS_PER_SOURCE)
    auction_results = generate_auction_results(past_market, _AUCTION_RESULT_COUNT, 2 * _IDS_PER_SOURCE)
    own_stock = generate_own_stock(market, _OWN_CAR_COUNT, 3 * _IDS_PER_SOURCE)

    options = ImportOptions(market=MARKET)
    tables = {
        "marketplace": (sample_files.build_log_export(ad_log), options),
        "auction": (sample_files.build_auction_export(auction_results), replace(options, price_kind="auction")),
        "dealer": (sample_files.build_dealer_export(inventory_ads), options),
        "own-stock": (sample_files.build_stock_export(own_stock), replace(options, own=True, snapshot=True)),
    }
    files = {}
    for name, (table, table_options) in tables.items():
        path = output_directory / f"synthetic-{name}-{today}.csv"
        table.to_csv(path, index=False)
        files[path] = table_options
    classifieds_path = output_directory / f"synthetic-newspaper-{today}.txt"
    classifieds_path.write_text(sample_files.format_classified_ads(classified_ads), encoding="utf-8")
    files[classifieds_path] = options
    with serve_ads(online_ads, _ADS_PER_PAGE) as search_url:
        yield DemoSources(search_url, MARKET, files)
