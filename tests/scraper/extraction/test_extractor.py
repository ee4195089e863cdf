"""Learned layouts, several representations of one page, pages that have no cars, and limits."""

import json

import pytest

from carprice.core.errors import CarpriceError
from carprice.scraper.extraction import Extraction, JavaScriptShellError, PageLayout, PageLimitError, errors
from carprice.scraper.extraction.state import record_lists
from carprice.scraper.parsing.document import Document
from carprice.scraper.parsing.saved_pages import read_saved_page
from carprice.scraper.sites.registry import UnrecognizedPageError, parse_result_page
from tests.support.generic_pages import (
    CARS,
    OTHER_CARS,
    SEARCH_URL,
    build_card,
    build_card_list,
    build_page,
    build_record,
    build_state_page,
    describe_cars,
    extract,
    read_cars,
)

CONTAINER_LIMIT = 5_000  # in place of MAX_STATE_CONTAINERS, which takes seconds to reach
RECORDS = [build_record(car) for car in CARS]
CARDS = build_card_list(map(build_card, CARS))


@pytest.mark.parametrize("page", [build_state_page({"ads": RECORDS}), build_page(CARDS)])
def test_layout_survives_json(page):
    layout = extract(page).layout
    assert PageLayout.from_json(json.loads(json.dumps(layout.to_json()))) == layout
    assert PageLayout.from_json(layout.to_json() | {"version": 0}) is None


def test_layout_keeps_the_id_when_a_better_one_appears():
    layout = extract(
        build_state_page({"ads": [build_record(car, id=None, stockNumber=f"S{car.id}") for car in CARS]})
    ).layout
    later = extract(build_state_page({"ads": [build_record(car, stockNumber=f"S{car.id}") for car in CARS]}), layout)
    assert later.page.ads[0]["source_id"] == "S700101"
    assert not later.is_relearned


@pytest.mark.parametrize(
    ("first_overrides", "later_record"),
    [
        ({"mileage": None}, build_record),
        ({"salePrice": None}, lambda car: build_record(car, price=car.price + 500, salePrice=car.price)),
    ],
)
def test_layout_gains_a_column_that_the_first_page_lacked(first_overrides, later_record):
    layout = extract(build_state_page({"ads": [build_record(car, **first_overrides) for car in OTHER_CARS]})).layout
    later = extract(build_state_page({"ads": list(map(later_record, CARS))}), layout)
    assert read_cars(later) == describe_cars(CARS)
    assert not later.is_relearned


@pytest.mark.parametrize(
    "redesign",
    [
        build_state_page({"search": {"hits": RECORDS}}),
        build_state_page({"ads": [], "search": {"hits": RECORDS}}),
        build_state_page({"ads": [build_record(car, id=None, adId=car.id) for car in CARS]}),
        build_state_page({"ads": [build_record(car, price=None, askingPrice=car.price) for car in CARS]}),
        build_page(CARDS),
    ],
)
def test_redesign_is_relearned(redesign):
    extraction = extract(redesign, extract(build_state_page({"ads": RECORDS})).layout)
    assert read_cars(extraction) == describe_cars(CARS)
    assert extraction.is_relearned


def test_change_to_cents_is_noticed_through_the_visible_prices():
    layout = extract(build_state_page({"ads": RECORDS}, CARDS)).layout
    extraction = extract(
        build_state_page({"ads": [build_record(car, price=car.price * 100) for car in CARS]}, CARDS), layout
    )
    assert read_cars(extraction) == describe_cars(CARS)
    assert extraction.is_relearned


def test_empty_list_at_the_learned_path_is_an_empty_search():
    layout = extract(build_state_page({"ads": RECORDS, "total": 6})).layout
    page = extract(build_state_page({"ads": [], "total": 0, "similar": RECORDS}), layout).page
    assert (page.ads, page.total) == ([], 0)


def build_json_ld(get_offer):
    cars = [
        {"@type": "Car", "name": car.title, "url": car.path, "modelDate": car.year, "mileageFromOdometer": car.km}
        | get_offer(car)
        for car in CARS
    ]
    return (
        f'<script type="application/ld+json">{json.dumps({"@context": "https://schema.org", "@graph": cars})}</script>'
    )


@pytest.mark.parametrize(
    "page",
    [
        build_state_page({"ads": RECORDS}, build_json_ld(lambda car: {})),
        build_page(CARDS + build_json_ld(lambda car: {})),
        build_page(CARDS + build_json_ld(lambda car: {"offers": {"price": car.price + 2500}})),
        build_state_page({"ads": [build_record(car, price=car.price + 2500) for car in CARS]}, CARDS),
        build_state_page({"ads": [build_record(car, mileage=None) for car in CARS]}, CARDS),
    ],
)
def test_representations_complete_and_check_each_other(page):
    document = Document(page, "https://cars.example.de/search")
    first = parse_result_page(document)[1]
    second = parse_result_page(document, layout=first.layout)[1]
    assert read_cars(Extraction(first, first.layout)) == describe_cars(CARS)
    assert second == first


def test_saved_page_with_no_prices_is_rejected():
    with pytest.raises(CarpriceError, match="found 6 cars but no price"):
        read_saved_page(build_page(build_json_ld(lambda car: {})).encode(), "search.html")


def test_page_with_cars_and_a_captcha_widget_is_not_a_challenge():
    page = build_page(f'{CARDS}<form><div class="g-recaptcha"></div></form>')
    assert len(parse_result_page(Document(page, SEARCH_URL))[1].ads) == len(CARS)


def test_challenge_is_not_a_javascript_shell():
    page = build_page("<noscript>Enable JavaScript</noscript><script>run()</script>", "<title>Just a moment...</title>")
    with pytest.raises(UnrecognizedPageError) as error:
        parse_result_page(Document(page, SEARCH_URL))
    assert error.value.is_challenge


def test_javascript_shell_names_the_render_setting():
    with pytest.raises(JavaScriptShellError, match="render = true"):
        extract(build_page('<div id="root"></div><script src="/app.js"></script>'))


NOT_CARS = {
    "flats": [
        ("Sunny flat in Leon", 1998, None, 145_000),
        ("3 Zimmer am Golf Platz", 2004, None, 310_000),
        ("Villa Toledo", 1975, None, 420_000),
    ],
    "motorcycles": [
        ("BMW R 1250 GS", 2020, 21_000, 15_900),
        ("Honda CBR 600", 2012, 34_000, 5_400),
        ("Yamaha MT-07", 2019, 9_000, 6_100),
    ],
    "parts": [
        ("Scheinwerfer BMW 320d", 2012, None, 1_150),
        ("Ford Focus gearbox", 2015, None, 950),
        ("Audi A4 Felgen", 2018, None, 1_200),
    ],
    "toys": [
        ("Porsche 911 1:18", 1973, None, 89),
        ("Ford Mustang 1:24", 1967, None, 65),
        ("Fiat 500 1:18", 1965, None, 59),
    ],
    "phones": [("Galaxy S21", 2021, None, 1_300), ("Note 20 Ultra", 2020, None, 1_250), ("Pixel 8", 2023, None, 1_400)],
}


@pytest.mark.parametrize("category", NOT_CARS)
def test_other_goods_are_not_cars(category):
    items = list(enumerate(NOT_CARS[category], 5001))
    records = [
        {"id": index, "title": title, "year": year, "mileage": km, "price": price}
        for index, (title, year, km, price) in items
    ]
    cards = "".join(
        f'<div><a href="/ad/{index}">{title}</a><p>{year}</p>'
        f"<p>{km or ''} {'km' if km else ''}</p><p>{price} €</p></div>"
        for index, (title, year, km, price) in items
    )
    assert extract(build_state_page({"ads": records})) is None
    assert extract(build_page(cards)) is None


def test_news_are_not_cars():
    articles = "".join(
        f'<article><h2><a href="/news/{car.id}">{car.year} {car.title} review: worth ${car.price:,}?</a></h2>'
        f"<time>04/2026</time><p>We drove it for {car.km:,} km, and prices start at ${car.price:,}.</p></article>"
        for car in CARS
    )
    assert extract(build_page(f"<h1>Volkswagen Golf long-term test</h1>{articles}")) is None


@pytest.mark.parametrize(
    ("build_text", "expected_limit"),
    [
        (lambda: " " * (errors.MAX_PAGE_CHARACTERS + 1), errors.MAX_PAGE_CHARACTERS),
        (lambda: "<br>" * (errors.MAX_HTML_TAGS + 1), errors.MAX_HTML_TAGS),
        (lambda: "<div>" * 1000 + "1 €", errors.MAX_HTML_DEPTH),
        (lambda: "[" * 300 + "1" + "]" * 300, errors.MAX_STATE_DEPTH),
        (lambda: '{"a":' * 50_000, errors.MAX_STATE_DEPTH),
        (lambda: f"[{'[1],' * CONTAINER_LIMIT}[1]]", CONTAINER_LIMIT),
    ],
)
def test_page_past_a_limit_is_rejected(monkeypatch, build_text, expected_limit):
    monkeypatch.setattr(record_lists, "MAX_STATE_CONTAINERS", CONTAINER_LIMIT)
    with pytest.raises(PageLimitError) as error:
        extract(build_text())
    assert error.value.limit == expected_limit


@pytest.mark.parametrize(
    ("document", "is_response"),
    [
        ({"results": RECORDS, "pagination": {"total": 60}}, True),
        (RECORDS, False),
        ({"cars": RECORDS}, False),
        ({"total": 6, "cars": [record | {"scraped_at": "2024-03-01"} for record in RECORDS]}, False),
        ({"total": 6, "generated_at": "2024-03-01T08:00:00Z", "cars": RECORDS}, False),
    ],
)
def test_saved_json_goes_to_the_file_reader_unless_it_is_a_response(document, is_response):
    assert (read_saved_page(json.dumps(document).encode(), "cars.json") is not None) == is_response


def test_own_page_of_a_motorcycle_by_a_car_maker_is_not_a_car():
    rows = "<dl><dt>Marke</dt><dd>BMW</dd><dt>Erstzulassung</dt><dd>1994</dd><dt>km</dt><dd>60.000</dd></dl>"
    page = build_page(f"<h1>BMW R 80 G/S Umbau</h1><p>5.100 €</p>{rows}", "<title>Motorrad kaufen</title>")
    assert extract(page) is None


@pytest.mark.parametrize(("members", "expected_count"), [({"itemListElement": []}, 6), ({"numberOfItems": 0}, 0)])
def test_empty_markup_hides_cards_only_if_it_counts_no_results(members, expected_count):
    markup = json.dumps({"@context": "https://schema.org", "@type": "ItemList", **members})
    page = build_page(f'{CARDS}<script type="application/ld+json">{markup}</script>')
    assert len(parse_result_page(Document(page, SEARCH_URL))[1].ads) == expected_count
