from urllib.parse import urljoin

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from carprice.core.urls import normalize_url, resolve_web_url
from carprice.ingest.url_columns import normalize_urls

ORIGIN = "https://cars.example"


@pytest.mark.parametrize(
    ("path", "expected_path"),
    [
        ("/ad/7?utm_source=mail&UTM_medium=x&gclid=1", "/ad/7"),
        ("/car.php?gclid=1&ref=7013&fbclid=2", "/car.php?ref=7013"),
        ("/car.php?a=1&searchId=9&b=2#photos", "/car.php?a=1&b=2"),
        ("/stock?utm_source=x#car-12", "/stock#car-12"),
        ("/ad/golf-1234567?ref=search&pos=3&color=red", "/ad/golf-1234567?color=red"),
        ("/details.html?id=42&ref=srp&sid=0123456789abcdef", "/details.html?id=42"),
        ("/car.php?ref=golf-gti", None),
        ("/car.php?sid=31&pos=4", None),
        ("/dealer/482113?ref=7013", None),
        ("/482113/car.php?ref=abc", None),
        ("/car.php?dealer_id=482113&ref=abc", None),
        ("/ad/1234567?preference=a&xgclid=1", None),
        ("/#/cars/golf", None),
    ],
)
def test_only_tracking_is_removed_from_a_url_and_from_a_column(path, expected_path):
    expected = ORIGIN + (expected_path or path)
    assert normalize_url(ORIGIN + path) == expected
    assert normalize_url(expected) == expected
    assert normalize_urls(pa.array([ORIGIN + path, None])).to_pylist() == [expected, None]


@given(
    origin=st.sampled_from(["", ORIGIN, "http://Other.example:8080", "//cdn.example"]),
    segments=st.lists(st.sampled_from(["ad", "7.html", ".", "..", "", "a;", "%20", "é"]), min_size=1, max_size=4),
    suffix=st.sampled_from(["", "?", "?id=7&x=1", "#", "#top"]),
    base=st.sampled_from([ORIGIN, f"{ORIGIN}/used/cars?page=2", "http://me@cars.example:81/cars"]),
)
def test_resolved_link_equals_that_of_urljoin(origin, segments, suffix, base):
    href = f"{origin}/cars/{'/'.join(segments)}{suffix}"
    assert resolve_web_url(href, base) == urljoin(base, href)


@pytest.mark.parametrize("origin", ["http://cars.example:0", "http://cars.example:99999", "http://:80", "ftp://cars"])
def test_link_with_an_invalid_origin_is_not_resolved(origin):
    assert resolve_web_url(f"{origin}/ad/7", f"{ORIGIN}/cars") is None
    assert resolve_web_url("/ad/7", f"{origin}/cars") is None
