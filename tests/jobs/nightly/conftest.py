from contextlib import contextmanager
from datetime import timedelta

import numpy as np
import pytest

from carprice.db.backup import create_backup
from carprice.db.engine import open_database
from carprice.demo.http_server import serve_ads
from carprice.demo.synthetic_market import SyntheticMarket
from carprice.pricing.models import gaussian_process_fitting
from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market, write_stock
from tests.support.polling import wait_until

WATCHED_DIRECTORY_TOML = '[[folder]]\npath = "exports"\nmarket = "US"\nsource = "dealer"\n'
BLOCKED_BACKENDS_SQL = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"

UPDATABLE_MARKET = "CA"
UPDATABLE_AD_COUNT = 1_100  # a smaller market is always fitted in full
CHANGED_SHARE = 0.01
NEXT_DAY = DAY + timedelta(days=1)


@pytest.fixture(scope="session")
def first_night_backup(settings_factory, tmp_path_factory):
    """The backup of a market after its first retrain. Its model has as many blocks as a large market's."""
    directory = tmp_path_factory.mktemp("first_night")
    engine = open_database(settings_factory())
    import_ads(engine, directory, generate_ads(UPDATABLE_AD_COUNT), UPDATABLE_MARKET, snapshot=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gaussian_process_fitting, "BLOCK_SIZES", ((np.inf, 40, 10),))
        retrain_test_market(engine, UPDATABLE_MARKET)
    create_backup(engine, directory / "first_night.backup")
    engine.dispose()
    return directory / "first_night.backup"


def import_second_night(engine, directory, as_of=NEXT_DAY):
    """Import the snapshot that follows `first_night_backup`, with new, ended and repriced ads."""
    ads = SyntheticMarket(DAY, repost_share=0).advance_one_day(generate_ads(UPDATABLE_AD_COUNT), CHANGED_SHARE, 50_000)
    return import_ads(engine, directory, ads, UPDATABLE_MARKET, as_of, snapshot=True)


@pytest.fixture
def configure(carprice):
    return (carprice.directory / "carprice.toml").write_text


@pytest.fixture
def export_directory(carprice):
    """A watched directory with 60 cars in it."""
    return write_stock(carprice.directory / "exports/stock.csv", generate_ads(60)).parent


@pytest.fixture
def search_toml():
    """The carprice.toml table of a site with 40 cars."""
    with serve_ads(generate_ads(40, first=1000), per_page=20) as url:
        yield f'[[search]]\nurl = "{url}"\nname = "site"\nmarket = "US"\n'


@pytest.fixture
def block_writes(engine, query):
    """A context manager that locks a table against writes, and yields a function that waits for a blocked writer."""

    @contextmanager
    def block_writes(table):
        with engine.connect() as connection:
            connection.exec_driver_sql(f"LOCK {table} IN SHARE MODE")
            yield lambda: wait_until(lambda: query(BLOCKED_BACKENDS_SQL))
            connection.invalidate()  # the server may be gone

    return block_writes
