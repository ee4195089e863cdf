import pytest

import carprice


@pytest.fixture
def client(settings):
    with carprice.connect(settings.database_url) as client:
        yield client


@pytest.fixture(scope="module")
def trained_client(trained_settings):
    with carprice.connect(trained_settings.database_url) as client:
        yield client
