"""Changing the position in a script's request."""

import pytest
from scrapy import Request

from carprice.scraper.rendering.request_paging import RequestOverride, join_page_url, split_page_url

API_URL = "https://cars.example/api"
FORM = "application/x-www-form-urlencoded"
JSON = "application/json"
OVERRIDE = RequestOverride("/api", None, {"page": "2"})


@pytest.mark.parametrize(
    ("query", "content_type", "body", "expected_query", "expected_body"),
    [
        ("?make=a&make=b&page=1", JSON, "", "?make=a&make=b&page=2", ""),
        ("", JSON, '{"paging": {"page": 1}}', "", '{"paging": {"page": 2}}'),
        ("", JSON, '{"page": "1"}', "", '{"page": "2"}'),
        ("", JSON, '{"variables": {}}', "", '{"variables": {"page": 2}}'),
        ("?page=1", JSON, '{"make": "a"}', "?page=2", '{"make": "a"}'),
        ("", FORM, "page=1&make=a&make=b", "", "make=a&make=b&page=2"),
        ("", FORM, '{"page": 1}', "", '{"page": 2}'),
        ("/facets?page=1", JSON, "", "/facets?page=1", ""),
        ("", JSON, '{"operationName": "Facets", "page": 1}', "", '{"operationName": "Facets", "page": 1}'),
    ],
)
def test_override_changes_only_the_position(query, content_type, body, expected_query, expected_body):
    request = OVERRIDE.apply(Request(API_URL + query, headers={"Content-Type": content_type}, body=body))
    assert (request.url, request.body.decode()) == (API_URL + expected_query, expected_body)


@pytest.mark.parametrize("url", ["https://cars.example/cars?make=a", "https://cars.example/#/used?make=a"])
def test_override_survives_in_a_request_url(url):
    override = RequestOverride("/api", "Search", {"after": "a+b/c=="})
    assert split_page_url(Request(join_page_url(url, override)).url) == (url, override)
