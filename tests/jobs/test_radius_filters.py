from datetime import timedelta

import numpy as np
import pytest

from carprice.config.alerts import parse_alerts
from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.db.engine import open_database
from carprice.demo.sample_files import build_dealer_export
from carprice.jobs.import_file import import_file
from carprice.jobs.nightly import alerts
from carprice.services.competitors import rank_stock_within_radius
from carprice.services.market_registry import read_market_registry
from carprice.services.queries.listing_index import ListingIndex, ListingMatches
from carprice.services.queries.stock import list_stock
from carprice.web.list_queries import DealQuery
from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market
from tests.support.mock_webhook import serve_webhook

AD_COUNT = 400


def import_located_ads(engine, directory, ads, day=DAY):
    """Import `ads` alternately in Austin and in Dallas, which are 182 miles apart."""
    cars = build_dealer_export(ads).assign(City=np.resize(["Austin", "Dallas"], len(ads)), State="TX")
    cars.to_csv(directory / "cars.csv", index=False)
    import_file(engine, directory / "cars.csv", ImportOptions(market="US", as_of=day))


@pytest.fixture(scope="module")
def located_engine(settings_factory, tmp_path_factory):
    engine = open_database(settings_factory())
    directory = tmp_path_factory.mktemp("files")
    import_located_ads(engine, directory, generate_ads(AD_COUNT))
    retrain_test_market(engine)
    import_ads(engine, directory, generate_ads(20, first=5_000), own=True)
    yield engine
    engine.dispose()


def test_deals_within_a_radius_in_miles(located_engine):
    with located_engine.connect() as connection:
        market = read_market_registry(connection).get_market("US")
        index = ListingIndex(connection, market)

        def find_ids(**fields):
            matches = ListingMatches(connection, index, DealQuery(**fields).to_filter(market))
            return set(matches.get_ids("discount", AD_COUNT, 0))

        austin_ids = set(connection.exec_driver_sql("SELECT listing_id FROM listings WHERE city = 'Austin'").scalars())
        assert set() < find_ids(near="austin, tx", radius=175) == find_ids() & austin_ids < find_ids()
        assert find_ids(near="30.27, -97.74", radius=190) == find_ids()


def test_competitors_within_a_radius(located_engine):
    with located_engine.connect() as connection:
        rows = list_stock(connection)

        def count_competitors(near, radius):
            return sum(row["competitor_count"] or 0 for row in rank_stock_within_radius(connection, rows, near, radius))

        total_count = count_competitors("Austin, TX", 190)
        assert rank_stock_within_radius(connection, rows, "Austin, TX", 190) == [dict(row) for row in rows]
        assert (
            0 < count_competitors("Austin, TX", 50) == total_count - count_competitors("Dallas, TX", 50) < total_count
        )
        assert count_competitors("Seattle", 50) == 0


def test_alert_within_a_radius(engine, tmp_path):
    car_filter = {"name": "Local", "market": "us", "near": "Dallas, TX", "radius_km": 50}
    ads = generate_ads(2)
    with serve_webhook() as webhook:
        settings = parse_alerts({"to": webhook.url, "cars": [car_filter]})
        import_located_ads(engine, tmp_path, ads)
        alerts.send_car_alerts(engine, settings)
        import_located_ads(engine, tmp_path, ads.assign(price=ads["price"] - 500), DAY + timedelta(days=1))

        alerts.send_car_alerts(engine, settings)

    (body,) = webhook.messages
    assert body.count("Price cut") == body.count(f"Price cut from {ads['price'].iloc[1]:,}") == 1


def test_alert_filter_needs_the_whole_area():
    with pytest.raises(CarpriceError, match="near, radius_km and market"):
        parse_alerts({"to": "json://127.0.0.1/", "cars": [{"name": "Local", "near": "Dallas, TX"}]})
