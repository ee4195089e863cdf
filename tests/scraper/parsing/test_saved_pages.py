import quopri
import tomllib

import pytest

from carprice.config.searches import Search
from carprice.core.errors import CarpriceError
from carprice.scraper.parsing.saved_pages import read_saved_page
from carprice.scraper.storage.item_cleaning import clean_ads
from tests.support import mock_pages as pages

CAR = pages.Car("a1", "Škoda", "Octavia", 2019, 74_983, 23_980)
PAGE = pages.render_schema_org_detail_page(CAR).replace("\\u0160", "Š")
BILWEB_SELECTORS = {
    "ad": "div.Card",
    "source_id": "::attr(id)",
    "url": "h3 a",
    "title": "h3",
    "price": ".Card-mainPrice",
    "odometer": "dt:contains('Mil') + dd",
    "year": "dt:contains('År') + dd",
}


def read_rows(content, name="page.html", searches=()):
    return read_saved_page(content, name, searches).cells.to_pylist()


@pytest.mark.parametrize(
    "content",
    [PAGE.encode(), PAGE.encode("utf-8-sig"), PAGE.encode("utf-16"), PAGE.replace("utf-8", "cp1252").encode("cp1252")],
)
def test_any_encoding_gives_the_same_car(content):
    [row] = read_rows(content)
    assert (row["make"], row["price"]) == ("Škoda", "23980")


def test_saved_page_provides_its_url_and_market():
    saved = f"<!-- saved from url=(0031)https://www.dealer.example.at/7 -->\n{PAGE}".encode()
    archive = (
        b'MIME-Version: 1.0\nContent-Type: multipart/related; boundary="b"\n\n--b\nContent-Type: text/html\n'
        b"Content-Transfer-Encoding: quoted-printable\nContent-Location: https://www.dealer.example.at/7\n\n"
    ) + quopri.encodestring(PAGE.encode())
    for [row] in (read_rows(saved), *(read_rows(archive + b"\n--b--\n", name) for name in ("page.mhtml", "PAGE.MHT"))):
        assert (row["url"], row["market"]) == ("https://www.dealer.example.at/ad/a1", "AT")


@pytest.mark.parametrize("content", [b'[{"make": "BMW", "price": 9000}]', b"make,price\nBMW,9000\n", b"", b"\0\1\2"])
def test_other_formats_return_none(content):
    assert read_saved_page(content, "cars.json") is None


@pytest.mark.parametrize(
    ("page", "expected_reason"), [(pages.CHALLENGE, "bot challenge"), (pages.REDESIGN, "no car ads")]
)
def test_page_without_ads_is_rejected(page, expected_reason):
    with pytest.raises(CarpriceError, match=f"page.html: .*{expected_reason}"):
        read_rows(page.encode())


def test_real_pages_have_the_expected_ad_counts(shared):
    directory = shared / "pages"
    for name, case in tomllib.loads((directory / "pages.toml").read_text()).items():
        if "refuse" not in case:
            ads = read_rows((directory / case["path"]).read_bytes(), case["path"])
            low, high = case["count"] if isinstance(case["count"], list) else [case["count"]] * 2
            assert low <= len(ads) <= high, name


def test_selectors_read_a_real_page_with_each_car_twice_and_swedish_mil(shared):
    search = Search("https://bilweb.se/sok/volvo/xc60", selectors=BILWEB_SELECTORS)
    ads = read_rows((shared / "pages/bilweb/search-1.html").read_bytes(), searches=[search])
    cars = clean_ads(ads, search, known_models={}).cars
    assert len(cars) == 3
    first = cars.select(["make", "model", "year", "odometer_km", "price", "currency"]).to_pylist()[0]
    assert list(first.values()) == ["Volvo", "XC60", 2024, 109_910, 414_900, "SEK"]
