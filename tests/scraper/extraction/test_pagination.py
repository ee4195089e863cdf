"""Totals and next pages."""

import pytest

from tests.support.generic_pages import (
    CARS,
    SEARCH_URL,
    build_card,
    build_card_list,
    build_page,
    build_record,
    build_state_page,
    extract,
)

RECORDS = [build_record(car) for car in CARS]
CARDS = build_card_list(map(build_card, CARS))


@pytest.mark.parametrize(
    ("fields", "suffix", "expected_total", "expected_suffix"),
    [
        ({"totalCount": 20}, "?make=all", 20, "?make=all&page=2"),
        ({"totalCount": 18}, "?page=2", 18, "?page=3"),
        ({"totalCount": 18}, "?page=3", 18, None),
        ({"totalCount": 6}, "", 6, None),
        ({"count": 6, "meta": {"total": 40, "page": 1, "lastPage": 7}}, "", 40, "?page=2"),
        ({"pagination": {"currentPage": 7, "totalPages": 7}}, "?p=7", None, None),
        ({"pagination": {"page": 0, "totalPages": 3}}, "", None, "?page=1"),
        ({"total": 30, "offset": 0, "limit": 6}, "", 30, "?offset=6"),
        ({"page": 2, "totalPages": 5}, "?o=2&doors=5", None, "?doors=5&o=3"),
        ({"total": 30}, "?start=6", 30, "?start=12"),
        ({"total": 30}, "/page/2", 30, "/page/3"),
        ({"pageInfo": {"hasNextPage": True, "endCursor": "Y3Vy=="}}, "", None, "?after=Y3Vy%3D%3D"),
        ({"nextCursor": "b2"}, "?cursor=a1", None, "?cursor=b2"),
        ({"pageInfo": {"hasNextPage": False, "endCursor": "Y3Vy"}}, "?after=x", None, None),
        ({"count": 6, "links": {"next": "/search?from=abc"}}, "", None, "?from=abc"),
        ({"total": 30, "next": None}, "?page=5", 30, None),
    ],
)
def test_state_fields(fields, suffix, expected_total, expected_suffix):
    page = extract(build_state_page({"search": {"ads": RECORDS, **fields}}), url=SEARCH_URL + suffix).page
    assert page.total == expected_total
    assert page.next_url == (expected_suffix and SEARCH_URL + expected_suffix)


@pytest.mark.parametrize(
    ("markup", "suffix", "expected_total", "expected_suffix"),
    [
        ('<a rel="next" href="?a=1&amp;page=2">2</a>', "", None, "?a=1&page=2"),
        ('<div class="pager"><a href="/search/b">Weiter</a></div>', "", None, "/b"),
        ('<p><a href="?o=0">1</a><b>2</b><a href="?o=12">3</a></p>', "?o=6", None, "?o=12"),
        ("<h1>1.204 Angebote</h1>", "?seite=4", 1204, "?seite=5"),
        ("<p>Showing 1 - 6 of 45</p>", "", 45, "?page=2"),
        ('<p class="result-count"><b>6</b> cars found</p>', "", 6, None),
        ("<h1>Peugeot 208 cars</h1>", "", None, None),
        ('<a class="next" href="/ad/700101">›</a>', "", None, None),
        ("", "?page=3", None, None),
    ],
)
def test_links_and_text(markup, suffix, expected_total, expected_suffix):
    page = extract(build_page(markup + CARDS), url=SEARCH_URL + suffix).page
    assert page.total == expected_total
    assert page.next_url == (expected_suffix and SEARCH_URL + expected_suffix)


@pytest.mark.parametrize(
    "markup",
    [
        '<div class="pagination"><button>Next</button></div>',
        '<div class="pager"><a href="#">›</a></div>',
        "<button>Load more cars</button>",
    ],
)
def test_control_without_a_url_is_reported(markup):
    page = extract(build_page(CARDS + markup)).page
    assert (page.next_url, page.scripted_next) == (None, True)


def test_next_page_flag_of_an_outer_object_does_not_end_the_search():
    page = extract(build_state_page({"hasNext": False, "search": {"ads": RECORDS, "total": 20}})).page
    assert page.next_url == f"{SEARCH_URL}?page=2"
