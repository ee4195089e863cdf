"""Fixtures for one trained database, which tests read as a role that may only SELECT."""

from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import pytest

from carprice.db.engine import open_database
from carprice.jobs.time_to_sell import update_time_to_sell
from carprice.services.valuation import ValuationService
from tests.conftest import CommandLine, execute_as_superuser, get_database_name
from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market

HTML_INJECTION = "<img src=x onerror=alert(1)>\"'></a><script>alert(2)</script>{{7*7}}"
FORMULA = '=HYPERLINK("https://cars.example")'


@pytest.fixture(scope="session")
def trained_ads():
    return generate_ads(900)


@pytest.fixture(scope="session")
def trained_settings(settings_factory, server, trained_ads, tmp_path_factory):
    """Each price was $500 higher ten days ago. The best deal holds injection payloads, written past the cleaner."""
    owner_settings = settings_factory()
    directory = tmp_path_factory.mktemp("stock")
    engine = open_database(owner_settings)
    import_ads(engine, directory, trained_ads.assign(price=trained_ads["price"] + 500), as_of=DAY - timedelta(days=10))
    import_ads(engine, directory, trained_ads)
    retrain_test_market(engine)
    update_time_to_sell(engine, "US")
    execute_as_superuser(server, "CREATE ROLE valuer LOGIN")
    with engine.begin() as connection:
        connection.exec_driver_sql("GRANT USAGE ON SCHEMA carprice TO valuer")
        connection.exec_driver_sql("GRANT SELECT ON ALL TABLES IN SCHEMA carprice TO valuer")
        connection.exec_driver_sql(
            """UPDATE ad_records SET title = %(text)s, "trim" = %(text)s, source = %(text)s, city = %(formula)s,
                                     url = 'javascript:alert(3)'
            WHERE ad_id = (SELECT listing_id FROM deals ORDER BY discount DESC, listing_id LIMIT 1)""",
            {"text": HTML_INJECTION, "formula": FORMULA},
        )
    engine.dispose()
    return replace(owner_settings, database_url=server.build_url("valuer", get_database_name(owner_settings)))


@pytest.fixture
def read_only_cli(trained_settings, tmp_path):
    return CommandLine(tmp_path, trained_settings)


@pytest.fixture
def trained_connection(trained_settings):
    engine = open_database(trained_settings)
    with engine.connect() as connection:
        yield connection
    engine.dispose()


@pytest.fixture(scope="session")
def valuation_service():
    return ValuationService()


@pytest.fixture(scope="session")
def server_url(trained_settings, tmp_path_factory):
    with serve_pages(CommandLine(tmp_path_factory.mktemp("serve"), trained_settings, fresh_interpreter=True)) as url:
        yield url


@contextmanager
def serve_pages(command_line):
    """Yield the URL of a real `carprice serve`."""
    with command_line.start("serve", "--port", 0) as process:
        url = process.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:"), process.stderr.read()
        yield url.rstrip("/")
        process.terminate()
        assert "Traceback" not in process.stderr.read()
