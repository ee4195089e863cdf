import pytest

from carprice.config.searches import Search, parse_search
from carprice.core.errors import CarpriceError

URL = "https://cars.example/used?make=vw"
SELECTORS = {"ad": ".card", "url": "a", "title": "h3"}


def test_values_are_normalized():
    table = {"url": f" {URL} ", "site": " Otomoto", "market": "uk", "price_filter": ["min", "max"]}

    assert parse_search(table) == Search(URL, site="otomoto", market="GB", price_filter=("min", "max"))


def test_unset_command_line_options_are_accepted():
    assert parse_search({"url": URL, "market": None, "source": None, "currency": None}) == Search(URL)


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ({"url": "cars.example/used"}, "must be a complete URL"),
        ({"url": "file:///tmp/cars.html"}, "must be a complete URL"),
        ({"url": "me:secret@cars.example/"}, "must be a complete URL"),
        ({"url": "https://me:secret/1@cars.example/"}, "must be a complete URL"),
        ({"url": "https://me:secret@cars.example/"}, "must not contain credentials"),
        ({"market": "Germany"}, 'Invalid market "Germany": expected an ISO code'),
        ({"selectors": {"url": "a"}}, 'must have "ad"'),
        ({"selectors": {"ad": ".card", "title": "h3"}}, 'must have "url"'),
        ({"selectors": {"ad": ".card", "url": "a"}}, 'must have "title"'),
        ({"selectors": SELECTORS, "site": "otomoto"}, "cannot both be set"),
        ({"units": {"odometer": "mil"}}, "require"),
    ],
)
def test_invalid_search_is_rejected_without_its_password(table, expected_message):
    with pytest.raises(CarpriceError, match=expected_message) as raised:
        parse_search({"url": URL} | table)
    assert "secret" not in str(raised.value)
