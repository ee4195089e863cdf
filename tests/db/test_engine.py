from dataclasses import replace

import pytest

from carprice.core.errors import CarpriceError
from carprice.db.engine import describe_database, open_database, parse_database_url


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg2", "postgresql+psycopg"])
def test_common_url_schemes_open_the_database(settings, scheme):
    url = settings.database_url.replace("postgresql://carprice@", f"{scheme}://carprice:a%2Fb%25@")
    url_settings = replace(settings, database_url=url)

    with open_database(url_settings).connect() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM listings").scalar() == 0
    assert "a%2Fb" not in repr(url_settings)
    assert "a/b" not in describe_database(url_settings)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hun@ter2@localhost/cars",
        "postgresql://me:hun/ter2@localhost/cars",
        "postgresql://me:hun%ter2@localhost/cars",
        "mysql://me:hunter2@localhost/cars",
    ],
)
def test_invalid_url_error_omits_the_password(url):
    with pytest.raises(CarpriceError, match="Invalid database URL") as error:
        parse_database_url(url)
    assert "ter2" not in str(error.value)
