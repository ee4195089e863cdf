"""A trained database whose markets differ in the kinds of their prices."""

from datetime import timedelta

import pytest

from carprice.db.engine import open_database
from carprice.demo.history import generate_auction_results
from carprice.demo.synthetic_market import SyntheticMarket
from carprice.jobs.time_to_sell import update_time_to_sell
from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market
from tests.support.synthetic_history import import_snapshots


@pytest.fixture(scope="session")
def appraisal_settings(settings_factory, tmp_path_factory):
    """US has ended ads, own stock and auction prices, of which Honda's are a year old. CA has only auction prices."""
    settings = settings_factory()
    directory = tmp_path_factory.mktemp("appraisal")
    engine = open_database(settings)
    import_snapshots(engine, directory, count=500)
    import_ads(engine, directory, generate_ads(40, first=5000), source="mine", own=True)
    results = generate_auction_results(SyntheticMarket(DAY), 200, first_id=10_000)
    is_old = results["make"] == "Honda"
    auction_options = {"source": "auction", "price_kind": "auction"}
    import_ads(engine, directory, results[is_old], as_of=DAY - timedelta(days=365), **auction_options)
    import_ads(engine, directory, results[~is_old], **auction_options)
    import_ads(engine, directory, results.assign(vin=None).head(100), market="CA", **auction_options)
    for market in ("US", "CA"):
        retrain_test_market(engine, market)
    update_time_to_sell(engine, "US")
    engine.dispose()
    return settings
