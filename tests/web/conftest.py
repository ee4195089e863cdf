"""A dealer's store: a US market with history and own stock, and a small Indian market with long amounts."""

from contextlib import closing

import httpx
import pytest
from fastapi.testclient import TestClient

from carprice.config.import_options import ImportOptions
from carprice.db.engine import open_database
from carprice.demo.sample_files import build_dealer_export
from carprice.jobs.import_file import import_file
from carprice.jobs.time_to_sell import update_time_to_sell
from carprice.web.dependencies import AppState
from carprice.web.server import create_app
from tests.conftest import CommandLine
from tests.support.dealer_imports import DAY, generate_ads, retrain_test_market
from tests.support.synthetic_history import import_snapshots
from tests.support.trained_database import HTML_INJECTION, serve_pages

OWN_COUNT = 12
RUPEES_PER_DOLLAR = 9_000


def import_frame(engine, directory, frame, **options):
    frame.to_csv(directory / "frame.csv", index=False)
    import_file(engine, directory / "frame.csv", ImportOptions(as_of=DAY, **options))


@pytest.fixture(scope="session")
def dealer_settings(settings_factory):
    return settings_factory()


@pytest.fixture(scope="session")
def dealer_engine(dealer_settings, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dealer")
    engine = open_database(dealer_settings)
    import_snapshots(engine, directory, count=700)
    indian_ads = generate_ads(150, first=2_000)
    rupee_prices = (indian_ads["price"] * RUPEES_PER_DOLLAR).map("₹{}".format)
    import_frame(engine, directory, build_dealer_export(indian_ads).assign(Price=rupee_prices), market="IN")
    for market in ("US", "IN"):
        retrain_test_market(engine, market)
        update_time_to_sell(engine, market)
    own_ads = generate_ads(OWN_COUNT, first=5_000)
    own_ads.loc[own_ads.index[0], "price"] *= 2
    stock = build_dealer_export(own_ads).assign(Cost="$2,000", **{"Days in stock": 70})
    import_frame(engine, directory, stock, market="US", source="mine", own=True, snapshot=True)
    with engine.begin() as connection:
        connection.exec_driver_sql('UPDATE ad_records SET "trim" = %s WHERE own', (HTML_INJECTION,))
    yield engine
    engine.dispose()


@pytest.fixture(scope="session")
def dealer_cli(dealer_engine, dealer_settings, tmp_path_factory):
    return CommandLine(tmp_path_factory.mktemp("serve"), dealer_settings)


@pytest.fixture(scope="session")
def dealer_url(dealer_cli):
    with serve_pages(dealer_cli) as url:
        yield url


@pytest.fixture
def dealer_api(dealer_url):
    with httpx.Client(base_url=dealer_url, params={"market": "US"}, trust_env=False, timeout=120) as client:
        yield client


@pytest.fixture
def client(engine, settings):
    """A client of the test's own database. No socket is opened."""
    with closing(TestClient(create_app(AppState(engine, settings)))) as client:
        yield client
